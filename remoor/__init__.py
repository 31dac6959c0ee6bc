"""remoor: a session supervisor for Python agent runtimes."""

import importlib
from typing import TYPE_CHECKING

from remoor._client.client import Client
from remoor._client.connect import connect
from remoor._client.data import Event, SessionInfo
from remoor._client.session import Session
from remoor._client.turn import Turn
from remoor.protocol.errors import RemoorError, TurnError
from remoor.protocol.grant import Grant
from remoor.protocol.policy import Policy

__all__ = [
    "AgentSession",
    "AgentTurn",
    "Client",
    "Event",
    "Grant",
    "Policy",
    "RemoorError",
    "Session",
    "SessionInfo",
    "Supervisor",
    "Turn",
    "TurnError",
    "connect",
]

if TYPE_CHECKING:
    from remoor._embed import Supervisor
    from remoor._worker.session import AgentSession
    from remoor._worker.turn import AgentTurn
else:
    # Clients and workers start faster without the supervisor's half.
    _LAZY = {"Supervisor": "_embed", "AgentSession": "_worker.session", "AgentTurn": "_worker.turn"}

    def __getattr__(name: str) -> object:
        if name in _LAZY:
            return getattr(importlib.import_module(f"remoor.{_LAZY[name]}"), name)
        if name in ("acp", "agents", "blocking", "testing", "web"):
            return importlib.import_module(f"remoor.{name}")
        raise AttributeError(f"module 'remoor' has no attribute {name!r}")
