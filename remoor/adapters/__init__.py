"""Agents of pydantic-ai, LangGraph and OpenAI Agents, as durable remoor agents.

`Supervisor(agent)` adapts such an agent by itself. To give options, call the `wrap` of its
framework's module:

    from remoor.adapters.pydantic_ai import wrap

    served = wrap(agent, deps=lambda turn: turn.session.resources)

The adapters use only remoor's public interface, and a framework is imported only with its module.

    pydantic_ai, langgraph, openai_agents    one adapter each
    _frameworks     how each framework's agents are recognised, and which releases are supported
    _adapter        the agent class that `wrap` makes, and its options
    _prompt         a turn's input, as text and files
    _calls          tool calls as parts, and their approvals
    _messages       a conversation's messages as bytes, converted once each
"""

import importlib
from typing import Any

from remoor.adapters._frameworks import framework_of

__all__ = ["adapt", "is_framework_agent"]


def is_framework_agent(agent: object) -> bool:
    """Whether this is an agent of one of the three frameworks. It imports none of them."""
    return framework_of(agent) is not None


def adapt(agent: Any) -> Any:
    """Wrap a framework's agent with the default options, and return any other object as it is.

    Raises `RemoorError` if the framework's release is not supported.
    """
    if framework := framework_of(agent):
        return importlib.import_module(f"{__name__}.{framework.adapter}").wrap(agent)
    return agent
