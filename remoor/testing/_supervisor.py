"""The real supervisor, with its policy's times on a manual clock, and faults on demand."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from remoor import _embed
from remoor._client.client import Client
from remoor._client.session import check_seconds
from remoor._link.channel import Channel
from remoor.actors.session.state import Session
from remoor.protocol.errors import RemoorError
from remoor.testing._clock import ManualClock

QUIET_PASSES = 25
"""Passes of the loop with nothing to do, after which no message is still on its way."""
TURN_PATIENCE = 0.05
RECONNECT_PATIENCE = 10


class Supervisor(_embed.Supervisor):
    """`remoor.Supervisor`, where time passes only in `advance`.

    Agents, and a client's own timeouts, stay on real time. So before the clock moves, an agent
    that is starting or stopping gets up to `patience` real seconds to finish that.
    """

    def __init__(self, agent: Any, *, patience: float = 1.0, **options: Any) -> None:
        super().__init__(agent, **options)
        self._patience = patience
        self._clock = self._tenure.clock = ManualClock()

    async def __aexit__(self, *exception: object) -> None:
        """Turns that are still running are interrupted: nobody is left to advance the clock."""
        stopping = asyncio.ensure_future(super().__aexit__(*exception))
        while not stopping.done():
            await self.advance(max(self.policy.drain or 0, self.policy.kill_after or 0, 1))
            await asyncio.wait([stopping], timeout=0.01)
        await stopping

    @property
    def now(self) -> float:
        """Seconds advanced so far."""
        return self._clock.now()

    async def advance(self, seconds: float) -> None:
        """Let time pass. Each deadline on the way takes effect, in order, before the next."""
        check_seconds("seconds", seconds)
        target = self._clock.now() + seconds
        await self._settle()
        while self._clock.step_towards(target):
            await self._settle()

    async def drop_connection(self, client: Client) -> None:
        """Cut a client's connection, and return when it has reconnected."""
        async with self.offline(client):
            pass

    @asynccontextmanager
    async def offline(self, client: Client) -> AsyncIterator[None]:
        """Cut a client's connection, and keep it from reconnecting until the block ends."""
        connection, online = client._connection, asyncio.Event()
        dial = connection._dial

        async def dial_later() -> Channel:
            await online.wait()
            return await dial()

        connection._dial = dial_later
        try:
            if connection.link:
                connection.link.lost("the test dropped the connection")
            await self._until(lambda: not self._serves(client), RECONNECT_PATIENCE)
            await self._settle()
            yield
        finally:
            connection._dial = dial
            online.set()
        await self._until(lambda: bool(connection.link or connection.error), RECONNECT_PATIENCE)
        await self._settle()

    async def crash_agent(self, key: str, tenant: str = "default") -> None:
        """Kill the session's worker or, with `workers=0`, do the same to its agent alone."""
        await self._settle()
        session = next((s for s in self._sessions() if (s.tenant, s.key) == (tenant, key)), None)
        agent, pool = session and session.agent, self._tenure.pool
        if not (session and agent and pool and (worker := pool.agents.get(agent.id))):
            raise RemoorError("not_found", f"session {key!r} has no agent; submit a turn first")
        if worker.tree:
            worker.tree.kill()
        else:
            worker.abandon(agent.id, "the test crashed its agent")
        await self._until(lambda: session.agent is not agent, RECONNECT_PATIENCE)
        await self._settle()

    async def _settle(self) -> None:
        await self._quiet()
        if any(map(_changing, self._sessions())):
            await self._until(lambda: not any(map(_changing, self._sessions())), self._patience)
        await self._until(lambda: not any(s.turn for s in self._sessions()), TURN_PATIENCE)
        await self._quiet()

    async def _quiet(self) -> None:
        passes = 0
        while passes < QUIET_PASSES and (node := self._tenure.node):
            await asyncio.sleep(0)
            # A turn that floods is never quiet, so only the store's work is waited for in full.
            waiting = not node.journal.idle and not any(s.turn for s in self._sessions())
            passes = 0 if waiting else passes + 1

    async def _until(self, condition: Callable[[], bool], patience: float) -> None:
        loop = asyncio.get_running_loop()
        give_up = loop.time() + patience
        while not condition() and loop.time() < give_up:
            await asyncio.sleep(0.001)

    def _sessions(self) -> list[Session]:
        return list(self._tenure.node.sessions()) if self._tenure.node else []

    def _serves(self, client: Client) -> bool:
        connections = self._tenure.node.frontend.connections if self._tenure.node else {}
        peers = [getattr(connection, "peer", None) for connection in connections.values()]
        return any(peer and peer.client == client._connection.hello.client for peer in peers)


def _changing(s: Session) -> bool:
    return bool((s.agent and s.agent.phase != "ready") or (s.turn and s.turn.stopping))
