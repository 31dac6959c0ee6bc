"""Finding the agent: by name, or as a pickle of the host's object."""

import inspect
import pickle
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from remoor.protocol.errors import RemoorError
from remoor.protocol.worker import Setup

Agent = Callable[..., Any]

NOT_COPIED = "it cannot be copied to a worker, so put it in a module and name it as 'module:name'"


def load(setup: Setup) -> Agent:
    sys.path[:] = dict.fromkeys([*setup.path, *sys.path])
    if setup.name:
        return by_name(setup.name)
    try:
        return checked(pickle.loads(setup.pickle or b""))
    except Exception as exc:
        raise RemoorError("invalid", f"{NOT_COPIED} ({summary(exc)})") from exc


def by_name(name: str) -> Agent:
    module, colon, attribute = name.partition(":")
    if not (module and colon and attribute):
        raise RemoorError("invalid", f"{name!r} must have the form 'package.module:name'")
    try:
        return checked(pkgutil.resolve_name(name))
    except RemoorError:
        raise
    except (Exception, SystemExit) as exc:
        raise RemoorError("invalid", f"importing {name!r} raised {summary(exc)}") from exc


def checked(agent: object) -> Agent:
    if not callable(agent):
        raise RemoorError("invalid", f"an agent is a function or a class, not {agent!r:.80}")
    if inspect.isclass(agent) and not callable(getattr(agent, "turn", None)):
        raise RemoorError("invalid", f"the agent class {agent.__name__} needs a turn method")
    return agent


def is_async(function: object) -> bool:
    return any(
        inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate)
        for candidate in (function, type(function).__call__)
    )


def summary(exc: BaseException) -> str:
    """An exception in one bounded piece of valid Unicode."""
    try:
        text = str(exc)
    except Exception:
        text = ""
    named = f"{type(exc).__name__}: {text}" if text else type(exc).__name__
    return named[:4000].encode(errors="backslashreplace").decode()
