"""A supervisor's time in office: starting, replacing a broken node, draining, and letting go."""

import asyncio
from functools import partial
from typing import NamedTuple

from remoor._embed.hosting import Hosting
from remoor._link.channel import Channel
from remoor._log import log
from remoor.actors.reaper import Clock
from remoor.actors.world import World, random_id
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.policy import Policy, bound
from remoor.supervisor.access import Auth, authenticate
from remoor.supervisor.clock import RunningClock
from remoor.supervisor.frontend import Admission
from remoor.supervisor.listeners import Listeners
from remoor.supervisor.node import Node
from remoor.supervisor.pool import Pool
from remoor.supervisor.stats import Stats
from remoor.supervisor.store.journal import Store
from remoor.supervisor.store.memory import NoStore

SHUTDOWN_SLACK = 20
"""Beyond `drain` and twice `kill_after`: a shutdown ends even if the store does not answer."""
LEAST_BOOT_SECONDS = 60
"""For the first workers to import the agent, however short `start_timeout` is."""


class Parts(NamedTuple):
    policy: Policy
    hosting: Hosting
    listeners: Listeners
    auth: Auth | None


class Tenure:
    """This one has no store. Its subclasses add SQLite and PostgreSQL."""

    shared = False

    def __init__(self, parts: Parts) -> None:
        self.policy, self.hosting, self.listeners, self.auth = parts
        self.stats = Stats()
        self.clock: Clock | None = None
        """In place of the running clock, for tests."""
        self.pool: Pool | None = None
        self.store: Store | None = None
        self.node: Node | None = None
        self.office: asyncio.Task[None] | None = None
        """Watches for the end of the tenure: a successor, or a lost lease."""
        self.failure: RemoorError | None = None
        self.over = asyncio.Event()
        self._stopping: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self.running = RunningClock()
        try:
            await self.take_office()
        except BaseException:
            await self._tear_down()
            raise

    async def stop(self) -> None:
        """If this is cancelled, the drain is skipped and everything is still released."""
        self._stopping = self._stopping or asyncio.create_task(self._shut_down())
        await self._stopping

    def accept(self, channel: Channel, grant: Grant | None = None, same_user: bool = False) -> None:
        if self.node:
            self.node.frontend.accept(channel, Admission(grant, same_user))
        else:
            channel.close()

    async def take_office(self) -> None:
        await self.start_workers(self.hosting.pool(None, False, self.stats))
        self.store = NoStore(random_id())
        await self.listen()
        self.begin_epoch()

    async def start_workers(self, pool: Pool) -> None:
        self.pool = pool
        timeout = self.policy.start_timeout
        await pool.start(None if timeout is None else max(timeout, LEAST_BOOT_SECONDS))

    async def listen(self) -> None:
        await self.listeners.open(self.accept, self._displaced)

    def begin_epoch(self, store_error: str | None = None) -> Node:
        store, pool, clock = self.store, self.pool, self.clock or self.running
        assert store is not None and pool is not None
        world = World(self.policy, store.id, store.durable, clock.unix)
        world.shared, world.store_error = self.shared, store_error
        check = None if self.auth is None else partial(authenticate, self.auth)
        self.node = Node(world, clock, store, pool, self.stats, check, self._store_health)
        return self.node

    def end_epoch(self) -> None:
        if self.node:
            self.node.stop()
            self.node = None

    async def drain(self, node: Node) -> None:
        policy = self.policy
        patience = bound(policy.drain) + 2 * bound(policy.kill_after) + SHUTDOWN_SLACK
        try:
            async with asyncio.timeout(0 if node.world.store_error else min(patience, 1e9)):
                await node.drain()
        except TimeoutError:
            log.error("shutdown cut short", reason="sessions could not be stopped and stored")

    async def linger(self) -> None:
        """Stopping with no node, there is nothing to wait for."""

    async def let_go(self) -> None:
        """Free the addresses and the store for whoever comes next."""
        store, self.store = self.store, None
        try:
            await self.listeners.close()
        finally:
            if store:
                await store.close()

    def _store_health(self, error: str | None) -> None:
        if error:
            log.error("store failed", reason=error)
        else:
            log.info("store recovered")
        serving = self.node and self.node.world.drain_until is None
        self.end_epoch()
        if serving:
            self.begin_epoch(error)

    def _displaced(self) -> None:
        """Nobody new can reach this supervisor, so its clients must go to the one that they can."""
        self.failure = RemoorError("conflict", "the socket was replaced, so the supervisor stopped")
        log.error("socket displaced")
        self._stopping = self._stopping or asyncio.create_task(self._shut_down())

    async def _shut_down(self) -> None:
        try:
            if self.office:
                self.office.cancel()
                await asyncio.wait([self.office])
            if node := self.node:
                if self.failure:
                    node.frontend.hang_up()
                    await self.listeners.close()
                log.info("shutting down")
                await self.drain(node)
            else:
                await self.linger()
        finally:
            await self._tear_down()

    async def _tear_down(self) -> None:
        self.over.set()
        self.running.stop()
        self.end_epoch()
        try:
            if self.pool:
                await self.pool.stop()
            await self.hosting.stop()
        finally:
            await self.let_go()
