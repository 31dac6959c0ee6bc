"""`remoor.durable`, which marks an agent's turns as durable."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, overload

from remoor.protocol.errors import RemoorError

Agent = TypeVar("Agent", bound=Callable[..., Any])

_ATTEMPTS = "__remoor_attempts__"


@overload
def durable(agent: Agent, *, attempts: int = 5) -> Agent: ...
@overload
def durable(agent: None = None, *, attempts: int = 5) -> Callable[[Agent], Agent]: ...
def durable(agent: Any = None, *, attempts: int = 5) -> Any:
    """Make an agent whose turns outlive their process. The given one is left as it is.

        @remoor.durable
        async def refund(turn):
            order = await turn.step("look up", fetch_order, turn.input)
            if await turn.ask({"refund": order["total"]}, choices=[True, False]):
                await turn.step("pay", pay, order)

    If its worker or supervisor goes away, a durable turn is run again from the top, on a fresh
    agent. Each `step` and `ask` that it had finished then returns its recorded outcome at once.

    Args:
        agent: A function or a class, async or plain. Leave it out to get a decorator.
        attempts: After this many crashes in a row with nothing new recorded, the turn ends
            `interrupted`.
    """
    if type(attempts) is not int or not 1 <= attempts < 2**31:
        raise RemoorError("invalid", f"attempts must be a whole number from 1, not {attempts!r}")
    if agent is None:
        return functools.partial(durable, attempts=attempts)
    if not callable(agent):
        raise RemoorError("invalid", f"durable takes a function or a class, not {agent!r:.80}")
    marked = _subclass(agent) if inspect.isclass(agent) else _wrapper(agent)
    setattr(marked, _ATTEMPTS, attempts)
    return marked


def attempts_of(agent: object) -> int:
    """Return the `attempts` of a durable agent, and 0 for any other."""
    while isinstance(agent, functools.partial):
        agent = agent.func
    if inspect.isclass(agent) and not hasattr(agent, _ATTEMPTS):
        agent = getattr(agent, "turn", None)
    attempts = getattr(agent, _ATTEMPTS, 0)
    return attempts if type(attempts) is int else 0


def unmarked(agent: object) -> object:
    """Return the function that `durable` was given, which tells whether the agent is async."""
    if isinstance(agent, functools.partial) and attempts_of(agent):
        return unmarked(agent.func)
    return getattr(agent, "__remoor_agent__", agent)


def _subclass(agent: type) -> type:
    names = {name: getattr(agent, name) for name in ("__module__", "__qualname__", "__doc__")}
    return type(agent)(agent.__name__, (agent,), names)


def _wrapper(agent: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(agent, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return agent(*args, **kwargs)

    vars(call)["__remoor_agent__"] = unmarked(agent)
    return call
