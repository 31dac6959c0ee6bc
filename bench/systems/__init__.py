"""The systems under test. Each module has a system's client and, run as a program, its server.

remoor      remoor itself, in each of its setups.
starlette   Plain servers of server-sent events, alone and with Redis.
websockets  A plain asyncio server with the agent in it.
socketio    The same on `python-socketio`.
threads     A hand-written gateway, with locks and a thread for each turn.
ray         A Ray actor.
relay       A bare ZeroMQ relay, which shows what two hops cost by themselves.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any, Protocol

from bench.agent import Event, Job
from bench.verify import Check, require


class Connection(Protocol):
    async def open(self, key: str) -> None:
        """Create a session."""

    async def run(self, key: str, check: Check) -> None:
        """Run the check's job as one turn, show it each event, and finish it."""


Connect = Callable[[], contextlib.AbstractAsyncContextManager[Connection]]

Message = tuple[str, str, Any]
"""What the peers send: a kind, a session's key and a body.

A client sends `open` and `turn`. A server sends `event`, and `done` after each request.
"""


class Multiplexed:
    """A peer's client: many sessions on one connection.

    Events go straight to their check, with no queue or task between, which is the cheapest way.
    """

    def __init__(self, send: Callable[[Message], Any]) -> None:
        self._send = send
        self._checks: dict[str, Check] = {}
        self._waiting: dict[str, asyncio.Future[None]] = {}
        self._strays = 0

    async def open(self, key: str) -> None:
        await self._request("open", key, None)

    async def run(self, key: str, check: Check) -> None:
        self._checks[key] = check
        await self._request("turn", key, check.job)
        check.finish()

    def receive(self, kind: str, key: str, event: Event) -> None:
        if kind == "done":
            self._checks.pop(key, None)
            self._waiting.pop(key).set_result(None)
        elif check := self._checks.get(key):
            check.see(event)
        else:
            self._strays += 1

    def finish(self) -> None:
        require(not self._strays, f"{self._strays} events came outside any turn")

    async def _request(self, kind: str, key: str, job: Job | None) -> None:
        done = self._waiting[key] = asyncio.get_running_loop().create_future()
        if sending := self._send((kind, key, job)):
            await sending
        await done


def announce(address: str) -> None:
    print(f"listening on {address}", flush=True)
