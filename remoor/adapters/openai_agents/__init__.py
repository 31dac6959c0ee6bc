"""An `Agent` of the OpenAI Agents SDK as a durable remoor agent.

The SDK has no hook for durability. So each turn runs copies of the agents, whose models and tools
make their calls in steps. A later attempt runs from the top, and finished calls return their
records.

    _agent      a turn: its input, its approvals, and what it leaves in `state`
    _copies     the copies of the agents, and of those that they hand off to
    _model      a model's call as a step
    _tool       a tool's call as a step
    _items      the SDK's items as parts
    _servers    connects MCP servers while turns use them
"""

# ruff: noqa: E402
from remoor.adapters._frameworks import OPENAI_AGENTS

OPENAI_AGENTS.require()

from typing import Any

from agents import Runner

from remoor.adapters.openai_agents._agent import OpenAIAgent
from remoor.adapters.openai_agents._copies import check_recordable

__all__ = ["wrap"]


def wrap(agent: Any, *, durable: bool = True, **options: Any) -> type:
    """Make a remoor agent of an OpenAI Agents `Agent`.

        served = wrap(agent, context=lambda turn: Customer(turn.user), max_turns=30)

    Args:
        agent: The agent at which every turn starts. It is not changed.
        durable: With False, a turn whose worker dies ends `interrupted` instead of going on.
        options: Keyword arguments for `Runner.run_streamed`, such as `context`, `max_turns` and
            `run_config`. `context` and `run_config` may be functions of the turn, async or plain,
            which each attempt calls.

    Raises:
        RemoorError: `invalid` for another kind of agent, for an unknown option, and for a durable
            agent with a tool whose calls cannot be recorded, such as a `ShellTool`.
    """
    OPENAI_AGENTS.check(agent)
    if durable:
        check_recordable(agent)
    return OpenAIAgent.serving(agent, durable, options, Runner.run_streamed)
