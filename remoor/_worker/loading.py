"""Gets the user's code into a worker: by importing a name, or by copying the host's object."""

import inspect
import io
import logging
import os
import pickle
import pkgutil
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any, NamedTuple

from remoor._worker.errors import describe, describe_with_place
from remoor._worker.marking import unmarked
from remoor.adapters import adapt, is_framework_agent
from remoor.protocol.client import DEFAULT_AGENT
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import check_text
from remoor.protocol.worker import Setup

Agent = Callable[..., Any]

_log = logging.getLogger("remoor")

_NOT_COPIED = "cannot be copied to a worker, so put it in a module and name it as 'module:name'"


class Program(NamedTuple):
    """The user's code, ready to call."""

    agents: dict[str, Agent]
    failed_imports: dict[str, str]
    """Of several agents, those that could not be loaded, each with the reason."""
    lifespan: Callable[[], Any] | None = None


def name_agents(given: Any) -> dict[str, Any]:
    """Check what `Supervisor` was given as its agent, and return the agents by name."""
    if callable(given) or not isinstance(given, Mapping):
        return {DEFAULT_AGENT: _check_given(given)}
    if not given:
        raise RemoorError("invalid", "the dict of agents is empty; give at least one")
    agents = {}
    for name, agent in given.items():
        check_text("an agent's name", name)
        try:
            agents[name] = _check_given(agent)
        except RemoorError as exc:
            raise RemoorError("invalid", f"for {name!r}: {exc.message}") from None
    return agents


def _check_given(agent: Any) -> Any:
    """A name is imported, and a framework's agent is adapted, only where the agent runs."""
    return agent if isinstance(agent, str) or is_framework_agent(agent) else check_agent(agent)


def load(agents: Mapping[str, Any], lifespan: Any) -> Program:
    """Import and check the agents and the lifespan. Each is an object or a "module:name"."""
    return _load(agents, lambda agent: agent, lambda: lifespan)


def add_to_setup(setup: Setup, agents: Mapping[str, Any], lifespan: Any) -> None:
    """In the supervisor's process: put the agents and the lifespan into a worker's `Setup`.

    An object that a worker can import is pickled as its name, and any other by value. One pickler
    takes all the objects, so that functions of one script still share its global variables.
    """
    import cloudpickle  # A worker that imports its agent by name starts faster without it.

    stream = io.BytesIO()
    pickler = cloudpickle.Pickler(stream)

    def dump(value: Any, subject: str, agent: str = "the agent") -> None:
        try:
            pickler.dump(value)
        except Exception as exc:
            why = f"{agent} cannot be loaded: {subject} {_NOT_COPIED} ({describe(exc)})"
            raise RemoorError("invalid", why) from None

    for name, agent in agents.items():
        if isinstance(agent, str):
            setup.agents[name] = agent
        elif len(agents) > 1 and _is_importable(agent):
            # In the pickle, its failure to import would take the objects after it with it.
            setup.agents[name] = f"{agent.__module__}:{agent.__qualname__}"
        else:
            setup.agents[name] = None
            dump(agent, "it", f"the agent {name!r}" if len(agents) > 1 else "the agent")
    if isinstance(lifespan, str):
        setup.lifespan_name = lifespan
    elif lifespan is not None:
        setup.lifespan_pickled = True
        dump(lifespan, "its lifespan")
    setup.pickle = stream.getvalue() or None


def add_path_to_setup(setup: Setup) -> None:
    """In the supervisor's process: put its `sys.path` into a worker's `Setup`."""
    with suppress(FileNotFoundError):  # If it has been removed, relative entries lead nowhere.
        setup.folder = os.getcwdb()
    entries = (os.path.join(setup.folder, os.fsencode(entry)) for entry in sys.path)
    setup.encoded_path = [os.path.normpath(entry) for entry in entries if os.path.isabs(entry)]


def _path_from_setup(setup: Setup) -> list[str]:
    """If the supervisor's current folder has been moved, follow it. A worker starts in it."""
    path, folder = [*setup.path, *map(os.fsdecode, setup.encoded_path)], os.fsdecode(setup.folder)
    if folder and not os.path.exists(folder):
        with suppress(FileNotFoundError):
            moved = (os.path.relpath(e, folder) for e in path if PurePath(e).is_relative_to(folder))
            return [*map(os.path.abspath, moved), *path]
    return path


def load_from_setup(setup: Setup) -> Program:
    """In a worker process: load what `add_to_setup` was given."""
    sys.path[:] = dict.fromkeys([*_path_from_setup(setup), *sys.path])
    unpickler = pickle.Unpickler(io.BytesIO(setup.pickle or b""))
    failure: RemoorError | None = None

    def unpickle(subject: str) -> Any:
        nonlocal failure
        if failure:  # The unpickler has stopped in the middle of an object, and cannot go on.
            raise failure
        try:
            value = unpickler.load()
        except BaseException as exc:
            why = f"{subject} {_NOT_COPIED} ({describe_with_place(exc)})"
            raise (failure := RemoorError("invalid", why)) from exc
        _stand_in_for_script(value)
        return value

    return _load(
        setup.agents or {DEFAULT_AGENT: setup.name},
        lambda name: name or unpickle("it"),
        lambda: unpickle("its lifespan") if setup.lifespan_pickled else setup.lifespan_name,
    )


def _load(
    sources: Mapping[str, Any], get_agent: Callable[[Any], Any], get_lifespan: Callable[[], Any]
) -> Program:
    """Raises `invalid` if the lifespan, or the only agent, cannot be loaded."""
    agents, failed = {}, {}
    for name, source in sources.items():
        try:
            agents[name] = check_agent(adapt(import_if_name(get_agent(source))))
        except RemoorError as exc:
            if len(sources) == 1:
                raise
            _log.debug("the agent %r could not be loaded", name, exc_info=exc)
            failed[name] = exc.message
    return Program(agents, failed, check_lifespan(import_if_name(get_lifespan())))


def check_agent(agent: object) -> Agent:
    if not callable(agent):
        raise RemoorError("invalid", f"an agent is a function or a class, not {agent!r:.80}")
    if inspect.isclass(agent) and not callable(getattr(agent, "turn", None)):
        raise RemoorError("invalid", f"the agent class {agent.__name__} needs a turn method")
    return agent


def check_lifespan(lifespan: object) -> Callable[[], Any] | None:
    # What `contextmanager` makes is callable too, as a decorator, so `callable` is not enough.
    entered = hasattr(type(lifespan), "__enter__") or hasattr(type(lifespan), "__aenter__")
    if lifespan is None or (callable(lifespan) and not entered):
        return lifespan
    raise RemoorError(
        "invalid", f"a lifespan is a function that returns a context manager, not {lifespan!r:.80}"
    )


def is_async(function: object) -> bool:
    """Whether this is an async function or generator, or an object whose `__call__` is one."""
    function = unmarked(function)
    return any(
        inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate)
        for candidate in (function, type(function).__call__)
    )


def _is_importable(agent: Any) -> bool:
    """Whether this is a function or a class that cloudpickle would send as its name alone."""
    import cloudpickle

    if not (inspect.isfunction(agent) or inspect.isclass(agent)):
        return False
    try:
        return bool(cloudpickle.dumps(agent) == pickle.dumps(agent, pickle.HIGHEST_PROTOCOL))
    except Exception:
        return False


def import_if_name(name: object) -> object:
    if not isinstance(name, str):
        return name
    module, colon, attribute = name.partition(":")
    if not (module and colon and attribute):
        raise RemoorError("invalid", f"{name!r} must have the form 'package.module:name'")
    try:
        return pkgutil.resolve_name(name)
    except KeyboardInterrupt:
        raise
    except BaseException as exc:
        why = f"importing {name!r} raised {describe_with_place(exc)}"
        raise RemoorError("invalid", why) from exc


def _stand_in_for_script(value: Any) -> None:
    """If this was copied from the host's script, make our `__main__` look like that script.

    `multiprocessing` pickles a function of the script as `__main__.name`, and its "spawn" method
    imports the file of `__main__` in the child.
    """
    function = inspect.unwrap(getattr(value, "turn", value))
    namespace = getattr(function, "__globals__", {})
    if namespace.get("__name__") == "__main__":
        main = vars(sys.modules["__main__"])
        main.update({name: each for name, each in namespace.items() if not name.startswith("__")})
        if "__file__" in namespace:
            main.update(__file__=namespace["__file__"], __spec__=None)
