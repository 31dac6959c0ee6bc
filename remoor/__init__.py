"""remoor: a session supervisor for Python agent runtimes.

    async def shout(turn):
        yield turn.input.upper()

    async with remoor.Supervisor(shout) as supervisor, supervisor.connect() as client:
        session = await client.open("chat")
        turn = await session.submit("hello")
        async for output in turn.outputs():
            print(output)

A `Supervisor` runs agents within the limits of a `Policy`, and `connect` reaches one that runs
elsewhere. A program uses a `Client`, a `Session` and a `Turn`. An agent gets an `AgentTurn` and an
`AgentSession`.

Public modules:
    blocking    The client and the supervisor without `await`.
    agents      The built-in shell agent.
    parts       The outputs that every front end understands: text, reasoning and tool calls.
    adapters    Agents of pydantic-ai, LangGraph and OpenAI Agents, with options.
    testing     A supervisor on a clock that a test advances. `_pytest_plugin` has its fixture.
    web         REST, server-sent events, the WebSocket, metrics and the console.
    acp         The Agent Client Protocol, as its host and as its server.

The rest is private, and docs/architecture.md leads through it:
    protocol, actors, supervisor    The messages; what the supervisor decides; what it does.
    _client, _worker, _link         The client; the worker; the connections between all three.
    _embed, _cli                    `Supervisor`, and the `remoor` command.
    _keeper                         The process that leaves none of a command's descendants behind.
    _loop, _fork                    The event loop, and what a forked child must let go of.
    _retractions                    What a replay leaves out: withdrawn outputs and replaced turns.
    _log, _text                     The log, and users' text made safe for it.
    _fair_queue, _home              A queue that is fair to tenants, and the default paths.
"""

import importlib
from typing import TYPE_CHECKING

from remoor._client.client import Client
from remoor._client.connect import connect
from remoor._client.data import Event, Page, SessionInfo, TurnInfo
from remoor._client.session import Session
from remoor._client.turn import Turn
from remoor.protocol.errors import RemoorError, StepError, TurnError
from remoor.protocol.grant import Grant
from remoor.protocol.policy import Policy

__all__ = [
    "AgentSession",
    "AgentTurn",
    "Answer",
    "Client",
    "Event",
    "Grant",
    "Page",
    "Policy",
    "RemoorError",
    "Session",
    "SessionInfo",
    "StepError",
    "Supervisor",
    "Turn",
    "TurnError",
    "TurnInfo",
    "connect",
    "durable",
]

if TYPE_CHECKING:
    from remoor._embed import Supervisor
    from remoor._worker.marking import durable
    from remoor._worker.questions import Answer
    from remoor._worker.session import AgentSession
    from remoor._worker.turn import AgentTurn
else:
    # Clients and workers start faster without the supervisor's half.
    _LAZY = {
        "Supervisor": "_embed",
        "AgentSession": "_worker.session",
        "AgentTurn": "_worker.turn",
        "Answer": "_worker.questions",
        "durable": "_worker.marking",
    }

    def __getattr__(name: str) -> object:
        if name in _LAZY:
            return getattr(importlib.import_module(f"remoor.{_LAZY[name]}"), name)
        if name in ("acp", "adapters", "agents", "blocking", "parts", "testing", "web"):
            return importlib.import_module(f"remoor.{name}")
        raise AttributeError(f"module 'remoor' has no attribute {name!r}")
