"""`Server`: starts a supervisor, replaces its node when the store fails, and shuts it down."""

import asyncio
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

from remoor._link.channel import Channel, MemoryChannel
from remoor._log import log
from remoor.actors.context import NodeContext, random_id
from remoor.actors.reaper import Clock
from remoor.protocol.client import DEFAULT_AGENT, Probe, Status
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.policy import Policy, bound
from remoor.supervisor.clock import ProcessClock, RunningClock
from remoor.supervisor.node import Node
from remoor.supervisor.notifier import Deliver
from remoor.supervisor.stats import Stats
from remoor.supervisor.store.journal import Store
from remoor.supervisor.store.memory import NoStore
from remoor.supervisor.transport.access import Auth, authenticate
from remoor.supervisor.transport.frontend import Admission
from remoor.supervisor.transport.listeners import Listeners
from remoor.supervisor.transport.reauth import token_check
from remoor.supervisor.workers.pool import Pool
from remoor.supervisor.workers.run_folder import RunFolder

SHUTDOWN_SLACK = 20
"""The seconds that a shutdown may take beyond `drain` and twice `kill_after`. After that it stops
waiting, so that a store which does not answer cannot keep the process alive."""
NOTIFY_SECONDS = 3
"""How long a shutdown waits for `on_event` to take the last events."""
TIDY_SECONDS = 2
"""How long a shutdown spends on deleting what closed sessions have left in the store."""


class Hosting(Protocol):
    """Provides the workers. It knows the agent's code, which this package never imports."""

    def pool(self, folder: RunFolder | None, durable: bool, stats: Stats) -> Pool:
        """Make a pool. Given a `folder`, its workers listen there for a successor."""

    def adopt_survivors(self, pool: Pool) -> None:
        """Add to `pool` the workers that an earlier supervisor left running."""

    async def finished(self) -> None:
        """Wait until the workers that run in this process, with `workers=0`, have ended."""

    async def stop(self) -> None:
        """End the workers that run in this process."""


class Parts(NamedTuple):
    """What every kind of server is built from."""

    policy: Policy
    hosting: Hosting
    listeners: Listeners
    auth: Auth | None
    agent_names: tuple[str, ...] = (DEFAULT_AGENT,)
    on_event: Deliver | None = None


class Server:
    """A server with no store. `SqliteServer` and `ClusterServer` extend it."""

    shared = False
    """Whether other nodes use the same store."""

    def __init__(self, parts: Parts) -> None:
        self.policy, self.hosting, self.listeners, self.auth, self.agent_names = parts[:5]
        self.on_event = parts.on_event
        self.stats = Stats()
        self.clock: Clock | None = None
        """If set, deadlines use this clock instead. `remoor.testing` sets it."""
        self.pool: Pool | None = None
        self.store: Store | None = None
        self.node: Node | None = None
        self.watcher: asyncio.Task[None] | None = None
        """A subclass's task that waits for a successor, or for the lease to be lost."""
        self.failure: RemoorError | None = None
        """Why the server had to stop by itself, if it did."""
        self.stopped = asyncio.Event()
        """Set once the server will serve no more clients."""
        self.is_pid_1 = os.getpid() == 1
        """Whether the end of this process is the end of its container, with all the workers."""
        self.on_taking_over: Callable[[], None] = lambda: None
        """Called when a successor is ready, just before it lets its predecessor exit."""
        self._stopping: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Return once clients are being served. On failure, release everything and raise."""
        self.running_clock: RunningClock = ProcessClock()
        try:
            await self.start_serving()
        except BaseException:
            await self._tear_down()
            raise

    async def stop(self) -> None:
        """Drain the sessions, stop the workers, and release the store and the addresses.

        Cancelling the call skips the drain, but everything is still released.
        """
        self._stopping = self._stopping or asyncio.create_task(self._shut_down())
        await self._stopping

    @property
    def ready(self) -> bool:
        node = self.node
        return bool(node and node.context.drain_until is None and not node.context.store_error)

    def snapshot(self) -> Stats:
        if self.node is None:
            return Stats()
        return replace(self.node.stats(), loop_delay=self.running_clock.loop_delay)

    def accept(self, channel: Channel, grant: Grant | None = None, same_user: bool = False) -> None:
        """Serve a new connection, or close it if there is no node at the moment."""
        if self.node:
            self.node.frontend.accept(channel, Admission(grant, same_user))
        else:
            channel.close()

    def connect(self, grant: Grant) -> Channel:
        """Return the channel for a client in this process."""
        ours, theirs = MemoryChannel.pair()
        self.accept(theirs, grant)
        return ours

    def connect_request(self, grant: Grant) -> Channel:
        """Like `connect`, for an HTTP request, which may have to outlast a handoff."""
        return self.connect(grant)

    async def start_serving(self) -> None:
        """Start the workers, open the store, listen, and begin the first epoch."""
        await self.start_workers(self.hosting.pool(None, False, self.stats))
        self.store = NoStore(random_id())
        self.listen()
        self.begin_epoch()

    async def start_workers(self, pool: Pool) -> None:
        self.pool = pool
        await pool.start()

    def listen(self, inherited: Collection[str] = ()) -> None:
        self.listeners.open(self.accept, self._socket_displaced, inherited)

    def begin_epoch(self, store_error: str | None = None) -> Node:
        """Start a node from what the store holds. Given a `store_error`, the node only reads."""
        store, pool, clock = self.store, self.pool, self.clock or self.running_clock
        assert store is not None and pool is not None
        context = NodeContext(self.policy, store.id, store.durable, clock.unix)
        context.shared, context.store_error = self.shared, store_error
        context.agent_names, context.agent_attempts = self.agent_names, pool.agent_attempts
        check = None if self.auth is None else partial(authenticate, self.auth)
        self.node = Node(
            context, clock, store, pool, self.stats, check, self.store_health_changed, self.on_event
        )
        self.node.frontend.token_check = partial(token_check, self.auth, self.policy)
        self.node.frontend.status = self._status
        self.running_clock.on_tick = self.node.follow_unix_time
        return self.node

    def end_epoch(self) -> None:
        """Discard the node and close its connections. The workers keep running."""
        if self.node:
            self.node.stop()
            self.node = None

    async def drain(self, node: Node) -> None:
        """Wait for the running turns to end and for the sessions to be stored, within a bound."""
        policy = self.policy
        timeout = bound(policy.drain) + 2 * bound(policy.kill_after) + SHUTDOWN_SLACK
        try:
            async with asyncio.timeout(0 if node.context.store_error else min(timeout, 1e9)):
                await node.drain()
        except TimeoutError:
            log.error("shutdown cut short", reason="sessions could not be stopped and stored")
            return
        if node is self.node and node.notifier:
            with suppress(TimeoutError):
                await asyncio.wait_for(node.deliver_notifications(), NOTIFY_SECONDS)
        if node is self.node and node.context.durable:
            with suppress(TimeoutError):
                await asyncio.wait_for(node.tidy(), TIDY_SECONDS)

    async def finish_local_work(self) -> None:
        """Called instead of `drain` when there is no node, as after a handoff."""

    async def release_resources(self) -> None:
        """Free the addresses and the store for the next supervisor."""
        try:
            await self.listeners.close()
        finally:
            await self.close_store()

    async def close_store(self) -> None:
        store, self.store = self.store, None
        if store:
            await store.close()

    def store_health_changed(self, error: str | None) -> None:
        """Replace the node, because its actors may know things that were never committed."""
        if error:
            log.error("store failed", reason=error)
        else:
            log.info("store recovered")
        serving = self.node and self.node.context.drain_until is None
        self.end_epoch()
        if serving:
            self.begin_epoch(error)

    def _status(self, probe: Probe) -> Status:
        return Status(self.ready, self.policy, vars(self.snapshot()) if probe.with_stats else {})

    def _socket_displaced(self) -> None:
        """Stop, because another supervisor has taken our socket's path.

        No new client can reach us, so our present clients must move to that supervisor too.
        """
        self.failure = RemoorError("conflict", "the socket was replaced, so the supervisor stopped")
        log.error("socket displaced")
        self._stopping = self._stopping or asyncio.create_task(self._shut_down())

    async def _shut_down(self) -> None:
        try:
            if self.watcher:
                self.watcher.cancel()
                await asyncio.wait([self.watcher])
            if node := self.node:
                if self.failure:
                    node.frontend.hang_up()
                    await self.listeners.close()
                log.info("shutting down")
                await self.drain(node)
            else:
                await self.finish_local_work()
        finally:
            await self._tear_down()

    async def _tear_down(self) -> None:
        self.stopped.set()
        self.running_clock.stop()
        self.end_epoch()
        try:
            if self.pool:
                await self.pool.stop()
            await self.hosting.stop()
        finally:
            await self.release_resources()
