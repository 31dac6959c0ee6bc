"""`Adapter`: the base of the agent classes that `wrap` makes."""

import functools
import inspect
from typing import TYPE_CHECKING, Any, ClassVar

import remoor

if TYPE_CHECKING:
    from remoor import AgentSession, AgentTurn


class Adapter:
    """Runs a framework's agent for one session. A subclass adds the `turn` method."""

    per_turn: ClassVar[tuple[str, ...]]
    """The options that may be functions of the turn."""
    reserved: ClassVar[tuple[str, ...]]
    """The arguments of the framework's call that the adapter gives itself."""

    agent: ClassVar[Any]
    options: ClassVar[dict[str, Any]]
    durable: ClassVar[bool]

    def __init__(self, session: "AgentSession") -> None:
        self.session = session

    @classmethod
    def serving(cls, agent: Any, durable: bool, options: dict[str, Any], call: Any) -> type:
        """Make the agent class for `agent`. `options` are keyword arguments of `call`."""
        allowed = [name for name in inspect.signature(call).parameters if name not in cls.reserved]
        if unknown := [name for name in options if name not in allowed]:
            why = f"wrap has no option {unknown[0]!r}; it has durable, {', '.join(allowed)}"
            raise remoor.RemoorError("invalid", why)
        members = {"agent": agent, "options": options, "durable": durable}
        served = type(cls.__name__, (cls,), members)
        return remoor.durable(served) if durable else served

    async def options_for(self, turn: "AgentTurn") -> dict[str, Any]:
        options = dict(self.options)
        for name in self.per_turn:
            option = options.get(name)
            if inspect.isroutine(option) or isinstance(option, functools.partial):
                value = option(turn)
                options[name] = await value if inspect.isawaitable(value) else value
        return options
