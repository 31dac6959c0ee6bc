"""Context variables that tell which agent and turn the running code belongs to.

Tasks, callbacks and `asyncio.to_thread` inherit them, so they also identify the code of libraries
that an agent uses. They label log records, and choose the thread pool for blocking calls.
"""

from concurrent.futures import Executor
from contextvars import ContextVar
from typing import Any, NamedTuple


class AgentScope(NamedTuple):
    tenant: str
    key: str
    executor: Executor


current_agent: ContextVar[AgentScope | None] = ContextVar("remoor_agent", default=None)
current_turn: ContextVar[str | None] = ContextVar("remoor_turn", default=None)


def log_attributes() -> dict[str, Any]:
    """Return what a log record gains when agent code makes it. Other code's gains nothing."""
    if agent := current_agent.get():
        turn = current_turn.get()
        return {"remoor_tenant": agent.tenant, "remoor_session": agent.key, "remoor_turn": turn}
    return {}
