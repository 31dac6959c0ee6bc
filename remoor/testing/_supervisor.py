"""The real supervisor, with its policy's times on a manual clock, and faults on demand."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Self, cast

from remoor import _embed
from remoor._client.checks import check_seconds
from remoor._client.client import Client
from remoor._link.channel import Channel
from remoor.actors.effects import Launch
from remoor.actors.runtime import Actor
from remoor.actors.session.session import Session
from remoor.protocol.errors import RemoorError
from remoor.testing._clock import ManualClock
from remoor.testing._crashes import PlannedCrash, WatchedSession

QUIET_PASSES = 25
"""After this many passes of the loop with no commit under way, every message has arrived."""
TURN_PATIENCE = 0.05
"""Real seconds that running turns get to end, before the clock moves."""
RECONNECT_PATIENCE = 10
"""Real seconds to wait for an injected fault, or the recovery from it, to take effect."""


class Supervisor(_embed.Supervisor):
    """A `remoor.Supervisor` whose policy's time passes only in `advance`.

    It takes the same arguments, such as `workers`, `store`, `policy` and `lifespan`. Agents, and
    a client's own timeouts, stay on real time. So before the clock moves, an agent that is
    starting or stopping, or a call of `on_event`, gets up to `patience` real seconds to finish.
    """

    def __init__(self, agent: Any, *, patience: float = 1.0, **options: Any) -> None:
        super().__init__(agent, **options)
        self._patience = patience
        self._clock = self._server.clock = ManualClock()
        self._planned_crashes: list[PlannedCrash] = []

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        if node := self._server.node:
            node.performers[Launch] = self._launch
        return self

    async def __aexit__(self, *exception: object) -> None:
        """Stop, advancing the clock through the drain, so running turns end `interrupted`."""
        stopping = asyncio.ensure_future(super().__aexit__(*exception))
        while not stopping.done():
            await self.advance(max(self.policy.drain or 0, self.policy.kill_after or 0, 1))
            await asyncio.wait([stopping], timeout=0.01)
        await stopping

    @property
    def now(self) -> float:
        """How many seconds the clock has been advanced in all."""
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
        """Kill the session's worker or, with `workers=0`, fence its agent alone.

        Returns once the session has noticed. Raises `not_found` if it has no agent.
        """
        await self._settle()
        agent, pool = self._agent_of(tenant, key), self._server.pool
        if not (agent and pool and agent in pool.agents):
            raise RemoorError("not_found", f"session {key!r} has no agent; submit a turn first")
        self._kill(agent)
        await self._until(lambda: self._agent_of(tenant, key) != agent, RECONNECT_PATIENCE)
        await self._settle()

    def crash_at_step(
        self, key: str, step: str, *, recorded: bool = False, tenant: str = "default"
    ) -> Awaitable[None]:
        """Crash a durable turn's agent, as `crash_agent` does, when a step of this name next ends.

            crash = supervisor.crash_at_step("order-7", "pay")
            turn = await session.submit(7)
            await crash
            await supervisor.advance(1)  # The pause before the next attempt.

        By default the step's function has run but its outcome is lost, so it runs again. With
        `recorded`, the crash comes just after the outcome is recorded. Await the result of this
        call to wait for the crash.
        """
        happened = asyncio.get_running_loop().create_future()
        self._planned_crashes.append(PlannedCrash(tenant, key, step, recorded, happened))
        return happened

    def _launch(self, actor: Actor, launch: Launch) -> None:
        assert self._server.pool is not None
        watched = WatchedSession(actor, launch.start, self._planned_crashes, self._kill)
        self._server.pool.launch(cast(Actor, watched), launch)

    def _kill(self, agent: str) -> None:
        assert self._server.pool is not None
        worker = self._server.pool.agents[agent]
        if worker.tree:
            worker.tree.kill()
        else:
            worker.abandon(agent, "the test crashed its agent")

    async def _settle(self) -> None:
        await self._quiet()
        if any(map(_changing, self._sessions())):
            await self._until(lambda: not any(map(_changing, self._sessions())), self._patience)
        await self._until(lambda: not self._any_turn(), TURN_PATIENCE)
        await self._quiet()
        await self._until(self._has_notified, self._patience)

    async def _quiet(self) -> None:
        passes = 0
        while passes < QUIET_PASSES and (node := self._server.node):
            await asyncio.sleep(0)
            # A turn that floods is never quiet, so only the store's work is waited for in full.
            waiting = not node.journal.idle or node.dispatcher.has_resting_tenants
            waiting = waiting and not self._any_turn()
            passes = 0 if waiting else passes + 1

    async def _until(self, condition: Callable[[], bool], patience: float) -> None:
        loop = asyncio.get_running_loop()
        give_up = loop.time() + patience
        while not condition() and loop.time() < give_up:
            await asyncio.sleep(0.001)

    def _sessions(self) -> list[Session]:
        return list(self._server.node.sessions()) if self._server.node else []

    def _has_notified(self) -> bool:
        notifier = self._server.node and self._server.node.notifier
        return not notifier or notifier.idle

    def _any_turn(self) -> bool:
        return any(map(_has_a_turn_at_work, self._sessions()))

    def _agent_of(self, tenant: str, key: str) -> str | None:
        node = self._server.node
        actor = node and node.directory.sessions.of(tenant).get(key)
        return actor.session.agent.id if actor else None

    def _serves(self, client: Client) -> bool:
        connections = self._server.node.frontend.connections if self._server.node else {}
        peers = [getattr(connection, "peer", None) for connection in connections.values()]
        return any(peer and peer.client == client._connection.hello.client for peer in peers)


def _has_a_turn_at_work(session: Session) -> bool:
    """A turn that only waits needs no real time, unless what it waits for has just come."""
    if not session.turns.is_busy:
        return False
    wait_is_over = bool(session.questions.undelivered) or session.sleeps.any_over
    return wait_is_over or session.attempts.waiting_since is None


def _changing(session: Session) -> bool:
    """Whether an agent is starting or stopping, or is being asked to give up its turn."""
    if session.attempts.asked_to_suspend or session.attempts.reading_since is not None:
        return True
    if session.agent.phase != "ready":
        return session.agent.phase != "none"
    return session.turns.current is not None and session.turns.current.phase == "stopping"
