"""Copies of agents for one turn, whose models and tools make their calls in steps."""

import copy
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from agents import (
    Agent,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    FunctionTool,
    Handoff,
    LocalShellTool,
    ShellTool,
    Tool,
)
from agents.sandbox import SandboxAgent

from remoor import RemoorError
from remoor.adapters.openai_agents._items import Items
from remoor.adapters.openai_agents._model import recorded_model
from remoor.adapters.openai_agents._servers import connected
from remoor.adapters.openai_agents._tool import recorded_tool

if TYPE_CHECKING:
    from remoor import AgentTurn


class Copies:
    """`cleanup` is left with the connections of the MCP servers that the copies have used."""

    def __init__(
        self, turn: "AgentTurn", items: Items, cleanup: AsyncExitStack, durable: bool
    ) -> None:
        self._turn = turn
        self._items = items
        self._cleanup = cleanup
        self._durable = durable
        self._copies: dict[int, tuple[Agent[Any], Agent[Any]]] = {}
        """Each original and its copy, under the original's id."""

    def __contains__(self, agent: object) -> bool:
        return any(agent is copied for _, copied in self._copies.values())

    def of(self, agent: Agent[Any]) -> Agent[Any]:
        if id(agent) not in self._copies:
            if self._durable:
                check_recordable(agent)
            copied = agent.clone()
            self._copies[id(agent)] = agent, copied  # Agents may hand off to each other in a ring.
            copied.model = recorded_model(agent.model, self._turn, self._items)
            copied.handoffs = [
                self.of(each) if isinstance(each, Agent) else self._handoff(each)
                for each in agent.handoffs
            ]
            self._record_tools(copied)
        return self._copies[id(agent)][1]

    def _handoff(self, handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        async def to_copy(*arguments: Any) -> Agent[Any]:
            return self.of(await handoff.on_invoke_handoff(*arguments))

        copied = copy.copy(handoff)
        copied.on_invoke_handoff = to_copy
        return copied

    def _record_tools(self, agent: Agent[Any]) -> None:
        """The tools of MCP servers are known only once the run asks for all tools."""
        get_all_tools, unconnected = agent.get_all_tools, list(agent.mcp_servers)

        async def get_recorded_tools(run_context: Any) -> list[Tool]:
            while unconnected:
                await self._cleanup.enter_async_context(connected(unconnected.pop(0)))
            return [
                recorded_tool(tool, self._turn, self._items)
                if isinstance(tool, FunctionTool)
                else tool
                for tool in await get_all_tools(run_context)
            ]

        vars(agent)["get_all_tools"] = get_recorded_tools


def check_recordable(agent: Agent[Any]) -> None:
    """Refuse the tools that run here and are not functions. Each attempt would repeat them."""
    for part in (agent, *agent.tools):
        hosted = isinstance(part, ShellTool) and part.executor is None
        if isinstance(part, _NOT_RECORDED) and not hosted:
            why = f"the calls of a {type(part).__name__} cannot be recorded"
            advice = "remoor.adapters.openai_agents.wrap(agent, durable=False)"
            raise RemoorError("invalid", f"{why}, so serve {agent.name!r} with {advice}")


_NOT_RECORDED = (ApplyPatchTool, ComputerTool, CustomTool, LocalShellTool, ShellTool, SandboxAgent)
"""The SDK gives a `SandboxAgent` its tools in a copy of its own."""
