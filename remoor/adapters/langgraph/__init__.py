"""A compiled LangGraph graph as a durable remoor agent.

The graph gets a checkpointer that lives in memory for one turn. As each node ends, a step records
what the checkpointer has been given. A later attempt fills a new checkpointer from those records,
and the graph goes on from there. Only the turn's last checkpoint is kept in `state`.

    _agent      a turn: its input, its questions, and what it leaves in `state`
    _interrupts the graph's interrupts as questions
    _call_order keeps concurrent tool calls from getting each other's answers
    _subgraphs  keeps them from getting each other's subgraphs
    _recorder   runs the graph, and records or replays its progress
    _outputs    the nodes' tokens and messages, as parts
    _saver      the checkpointer
    _threads    its plain methods, for a graph that a node runs on a thread
    _packing    values as bytes, with each message stored once
"""

# ruff: noqa: E402
from remoor.adapters._frameworks import LANGGRAPH

LANGGRAPH.require()

from typing import Any

from langgraph.pregel import Pregel

from remoor import RemoorError
from remoor.adapters.langgraph._agent import LangGraphAgent

__all__ = ["wrap"]


def wrap(agent: Any, *, durable: bool = True, **options: Any) -> type:
    """Make a remoor agent of a compiled graph.

        served = wrap(graph, context=lambda turn: {"user": turn.user})

    Args:
        agent: The graph. It runs with remoor's checkpointer in place of its own, and with the
            session's key as its `thread_id`.
        durable: With False, a turn whose worker dies ends `interrupted` instead of going on.
        options: Keyword arguments for `graph.astream`, such as `config` and `context`. Those two
            may be functions of the turn, async or plain, which each attempt calls.

    Raises:
        RemoorError: `invalid` for anything but a compiled graph, or an unknown option.
    """
    LANGGRAPH.check(agent)
    if not isinstance(agent, Pregel):
        raise RemoorError("invalid", "the graph is not compiled; serve what its compile() returns")
    return LangGraphAgent.serving(agent, durable, options, Pregel.astream)
