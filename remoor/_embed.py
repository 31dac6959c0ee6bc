"""`Supervisor`: the one place where the supervisor's side and the worker's side are joined."""

import asyncio
import os
from collections.abc import Iterable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Self

from remoor._client.client import Client
from remoor._client.connection import Connection, Stopped
from remoor._hosting import Hosting
from remoor._link.channel import Channel, MemoryChannel
from remoor._log import log
from remoor.actors.reaper import Clock
from remoor.actors.world import World, random_id
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.policy import Policy, bound
from remoor.supervisor import handoff as handing
from remoor.supervisor.access import Auth, authenticate, check_auth
from remoor.supervisor.clock import RunningClock
from remoor.supervisor.frontend import Admission
from remoor.supervisor.listeners import Listeners
from remoor.supervisor.node import Node
from remoor.supervisor.pool import Pool, Workers
from remoor.supervisor.run_folder import RunFolder
from remoor.supervisor.stats import Stats
from remoor.supervisor.store import sqlite
from remoor.supervisor.store.journal import Store
from remoor.supervisor.store.memory import NoStore
from remoor.supervisor.store.threaded import ThreadedStore

SHUTDOWN_SLACK = 20
"""Beyond `drain` and twice `kill_after`: a shutdown ends even if the store does not answer."""
RELOCK_SECONDS = 2


class Supervisor:
    """Supervises the sessions of one agent. Use it with `async with`."""

    def __init__(
        self,
        agent: Any,
        *,
        workers: Workers = 0,
        listen: str | Iterable[str] = (),
        store: str | os.PathLike[str] | None = None,
        policy: Policy = Policy(),  # noqa: B008
        auth: Auth | None = None,
        secret_key: str | None = None,
        handoff: bool = False,
    ) -> None:
        if not isinstance(policy, Policy):
            raise RemoorError("invalid", f"policy must be a Policy, not {type(policy).__name__}")
        if store is not None and not isinstance(store, str | os.PathLike):
            raise RemoorError("invalid", "store must be None, a file's path or postgresql://...")
        if handoff and store is None:
            raise RemoorError("invalid", "a handoff needs the SQLite file of the one running")
        check_auth(auth)
        self.policy = policy
        self._hosting = Hosting(agent, workers, policy)
        self._listeners = Listeners(listen, auth is not None, secret_key, policy)
        self._location = None if store is None else os.fspath(store)
        self._auth = auth
        self._handoff = handoff
        self._stats = Stats()
        self._folder: RunFolder | None = None
        self._pool: Pool | None = None
        self._store: Store | None = None
        self._node: Node | None = None
        self._tenure: asyncio.Task[None] | None = None
        self._stopping: asyncio.Task[None] | None = None
        self._entered = False
        self._failure: RemoorError | None = None
        self._over = asyncio.Event()

    async def __aenter__(self) -> Self:
        if self._entered:
            raise RemoorError("invalid", "a Supervisor runs once; make a new one")
        self._entered = True
        self._running_clock = RunningClock()
        try:
            await self._start()
        except BaseException:
            await self._tear_down()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stop()

    @property
    def addresses(self) -> list[str]:
        """What was bound, with the ports that were picked."""
        return self._listeners.addresses

    @property
    def ready(self) -> bool:
        """Whether it takes new work now."""
        world = self._node and self._node.world
        return bool(world and world.drain_until is None and not world.store_error)

    def connect(self, tenant: str | Grant = "default") -> Client:
        """A client in this process."""
        grant = tenant if isinstance(tenant, Grant) else Grant(tenant)

        async def dial() -> Channel:
            if self._over.is_set() or not self._entered:
                raise Stopped("unavailable", "the supervisor is not running")
            ours, theirs = MemoryChannel.pair()
            self._accept(theirs, grant)
            return ours

        return Client(Connection(dial, tenant=grant.tenant))

    async def wait(self) -> None:
        """Return once it has handed over or stopped. Raises if it had to stop by itself."""
        await self._over.wait()
        if self._failure:
            raise self._failure

    def stats(self) -> Stats:
        if self._node is None:
            return Stats()
        return replace(self._node.stats(), loop_delay=self._running_clock.delay)

    def _clock(self) -> Clock:
        return self._running_clock

    def _accept(
        self, channel: Channel, grant: Grant | None = None, same_user: bool = False
    ) -> None:
        if self._node:
            self._node.frontend.accept(channel, Admission(grant, same_user))
        else:
            channel.close()

    async def _authenticate(self, token: str | None) -> Grant | None:
        return await authenticate(self._auth, token)

    async def _start(self) -> None:
        folder = self._folder = RunFolder(self._location) if self._location is not None else None
        taken = folder is not None and not folder.lock()
        if taken and not self._handoff:
            why = f"another supervisor runs on {self._location}; stop it, or ask for a handoff"
            raise RemoorError("conflict", why)
        # All that can fail without troubling a running supervisor comes first.
        if folder and os.path.lexists(folder.store):
            sqlite.check(folder.store)
        self._pool = self._hosting.pool(folder, folder is not None, self._stats)
        await self._pool.start(self.policy.start_timeout and max(self.policy.start_timeout, 60))
        async with AsyncExitStack() as stack:
            if folder and taken:
                await stack.enter_async_context(handing.taking_over(folder))
                if not folder.lock():
                    raise RemoorError("conflict", f"another supervisor took {self._location}")
            await self._serve(self._pool)
        if folder:
            self._tenure = asyncio.create_task(self._hold_office(folder), name="remoor handoff")

    async def _serve(self, pool: Pool) -> None:
        try:
            if folder := self._folder:
                connect = partial(sqlite.connect, folder.store, self.policy.fsync)
                self._store = await ThreadedStore.open(connect)
            else:
                self._store = NoStore(random_id())
            await self._listeners.open(self, self._accept, self._displaced)
        except BaseException:
            await self._let_go()
            raise
        self._hosting.adopt_survivors(pool)
        self._begin_epoch(None)

    def _begin_epoch(self, store_error: str | None) -> None:
        store, pool, clock = self._store, self._pool, self._clock()
        assert store is not None and pool is not None
        world = World(self.policy, store.id, store.durable, clock.unix, store_error=store_error)
        check = self._authenticate if self._auth is not None else None
        self._node = Node(world, clock, store, pool, self._stats, check, self._store_failed)

    def _store_failed(self, reason: str) -> None:
        log.error("store failed", reason=reason)
        if self._node:
            self._node.stop()
            if self._node.world.drain_until is None:
                self._begin_epoch(reason)

    async def _hold_office(self, folder: RunFolder) -> None:
        """Serve until a successor has taken over. If one fails to, take everything back."""
        while True:
            successor = await handing.next_successor(folder)
            log.info("handing over")
            if self._node:
                self._node.stop()
            if self._pool:
                self._pool.release()
            await self._let_go()
            if await successor.takes_over() or not await _relock(folder):
                break
            log.warning("handoff failed", reason="the successor did not start")
            try:
                self._pool = self._hosting.pool(folder, True, self._stats)
                await self._serve(self._pool)
            except RemoorError as exc:
                self._failure = exc
                break
        log.info("handed over")
        await self._hosting.finished()
        self._over.set()

    def _displaced(self) -> None:
        """Nobody new can reach this supervisor, so its clients must go to the one that they can."""
        self._failure = RemoorError(
            "conflict", "the socket was replaced, so the supervisor stopped"
        )
        log.error("socket displaced")
        self._stopping = self._stopping or asyncio.create_task(self._shut_down())

    async def _stop(self) -> None:
        self._stopping = self._stopping or asyncio.create_task(self._shut_down())
        await self._stopping

    async def _shut_down(self) -> None:
        policy = self.policy
        try:
            if self._tenure:
                self._tenure.cancel()
                await asyncio.wait([self._tenure])
            if node := self._node:
                if self._failure:
                    node.frontend.hang_up()
                    await self._listeners.close()
                log.info("shutting down")
                patience = bound(policy.drain) + 2 * bound(policy.kill_after) + SHUTDOWN_SLACK
                await self._drain(node, 0 if node.world.store_error else patience)
        finally:
            await self._tear_down()

    async def _drain(self, node: Node, patience: float) -> None:
        try:
            await asyncio.wait_for(node.drain(), None if patience == bound(None) else patience)
        except TimeoutError:
            log.error("shutdown cut short", reason="sessions could not be stopped and stored")

    async def _tear_down(self) -> None:
        self._over.set()
        self._running_clock.stop()
        if self._node:
            self._node.stop()
        try:
            if self._pool:
                await self._pool.stop()
            await self._hosting.stop()
        finally:
            await self._let_go()

    async def _let_go(self) -> None:
        """Free the addresses and the store for whoever comes next."""
        store, self._store, self._node = self._store, None, None
        try:
            await self._listeners.close()
            if store:
                await store.close()
        finally:
            if self._folder:
                self._folder.unlock()


async def _relock(folder: RunFolder) -> bool:
    """A successor that was killed may hold the lock a moment longer than its connection."""
    for _ in range(int(RELOCK_SECONDS / 0.02)):
        if folder.lock():
            return True
        await asyncio.sleep(0.02)
    return False
