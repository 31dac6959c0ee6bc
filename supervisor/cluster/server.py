"""`ClusterServer`: one node among several, which serves for as long as it renews its lease."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from remoor._log import log
from remoor.actors.messages import PollAlarms
from remoor.protocol.address import Address, parse
from remoor.protocol.errors import RemoorError
from remoor.supervisor.cluster.forwarding import Forwarding
from remoor.supervisor.cluster.lease import Lease
from remoor.supervisor.cluster.peers import Peers
from remoor.supervisor.cluster.shared_database import SharedDatabase
from remoor.supervisor.lifecycle.server import Parts, Server
from remoor.supervisor.node import Node
from remoor.supervisor.store import postgres
from remoor.supervisor.store.migrations import Migration, cannot_migrate
from remoor.supervisor.store.threaded import ThreadedStore

REJOIN_PAUSE_SECONDS = 0.5
OLDER_NODES = "nodes of an older version are running; this one is not ready until they have stopped"


class ClusterServer(Server):
    """A server on the PostgreSQL database at `url`. Other nodes reach it at `peer_address`."""

    shared = True

    def __init__(self, parts: Parts, url: str, peer_address: str | None) -> None:
        super().__init__(parts)
        if self.policy.lease is None:
            raise RemoorError("invalid", "on PostgreSQL, lease cannot be never")
        self._url = url
        self._lease_seconds = self.policy.lease
        self._address = None if peer_address is None else parse(peer_address)
        if self._address and (
            self._address.scheme != "tcp" or self._address.host in ("0.0.0.0", "::")
        ):
            raise RemoorError("invalid", "peer_address is tcp://HOST:PORT, as other nodes reach it")
        self._peers: Peers | None = None
        self._lease: Lease | None = None
        self._database: SharedDatabase | None = None

    async def start_serving(self) -> None:
        await self.start_workers(self.hosting.pool(None, True, self.stats))
        try:
            await self._join()
        except postgres.OlderNodesAreLive:
            self.listen()  # Health probes must be answered during the wait.
        else:
            self.listen()
            self.begin_epoch()
        self.watcher = asyncio.create_task(
            self._rejoin_whenever_lease_is_lost(), name="remoor lease"
        )

    def begin_epoch(self, store_error: str | None = None) -> Node:
        assert self._peers is not None
        node = super().begin_epoch(store_error)
        self._peers.serve(node)
        Forwarding(node, self._peers)
        return node

    def end_epoch(self) -> None:
        super().end_epoch()
        if self._peers:
            self._peers.serve(None)

    async def drain(self, node: Node) -> None:
        if self._lease and self._database:
            self._lease.draining = self._database.draining = True
        # Losing the lease ends the epoch, and with it the drain.
        watching = asyncio.create_task(self._until_lease_is_lost())
        try:
            await super().drain(node)
            if node is self.node and node.context.drain_until is not None:
                # This node still forwards, so its HTTP requests can end as if it were staying.
                await self.listeners.finish_requests(node.context.drain_until - node.clock.now())
        finally:
            watching.cancel()

    async def release_resources(self) -> None:
        try:
            await self.listeners.close()
            await self._leave()
        finally:
            if self._peers:
                await self._peers.close()

    async def _join(self) -> None:
        """Take a lease under a new node number, and open the store under that number."""
        assert self.pool is not None
        url, seconds = self._url, self._lease_seconds
        # This is repeated at each join, because the database may have been replaced or upgraded.
        store_id, host = await asyncio.to_thread(postgres.prepare, url, seconds)
        await self._migrate()
        address = self._address or Address("tcp", host, 0)
        self._peers = self._peers or Peers(address, seconds, self.policy.value_bytes)
        self._lease = Lease(url, seconds, self._renewed, self._load_unheld_sessions)
        number = await self._lease.take(self._peers.identity)
        database = self._database = SharedDatabase(postgres.Postgres(url, seconds, number))
        self.store = await ThreadedStore.open(lambda: (store_id, database))
        log.info("node joined", node=number, peer_address=self._peers.identity.address)

    async def _migrate(self) -> None:
        """Raises `OlderNodesAreLive` if the store has an older format that is still in use."""
        driver = postgres.Postgres(self._url, self._lease_seconds)
        migration, thread = Migration(driver), ThreadPoolExecutor(1, "remoor-migration")
        try:
            await migration.run(thread)
        except postgres.Error as exc:
            raise cannot_migrate("the PostgreSQL store", exc) from None
        finally:
            driver.abort()
            thread.submit(driver.close)
            thread.shutdown(wait=False)

    async def _leave(self) -> None:
        """Close the store and give up the lease.

        The agents must be dead already, because other nodes take the sessions over at once.
        """
        store, self.store, lease, self._lease = self.store, None, self._lease, None
        if self._database:
            self._database.driver.abort()
        try:
            if store:
                await store.close()
        finally:
            if lease:
                await lease.give_up()

    def _renewed(self, until: float) -> None:
        assert self.pool is not None
        self.pool.lease(until)
        if self.node:
            self.node.directory.tell(PollAlarms())
        if self.node and self.node.notifier:  # Another node may have left events undelivered.
            self.node.notifier.poll()
        if self._database and self._database.needs_sweep:
            self._database.needs_sweep = False
            self._load_unheld_sessions()

    def _load_unheld_sessions(self) -> None:
        """Load the active sessions that no node holds, such as those of a node that died."""
        if self.node and self.node.context.drain_until is None:
            self.node.directory.recover()

    async def _until_lease_is_lost(self) -> None:
        assert self._lease is not None
        await self._lease.lost.wait()
        log.error("lease lost", reason="it could not be renewed in time")
        self.end_epoch()

    async def _rejoin_whenever_lease_is_lost(self) -> None:
        """A node that has lost its lease kills its workers, and joins again as a new node."""
        await self._rejoin()  # It may have yet to join for the first time.
        while self.pool and not self.failure:
            await self._until_lease_is_lost()
            await self.pool.stop()
            await self.hosting.stop()
            self.pool = self.hosting.pool(None, True, self.stats)
            await self._rejoin()
        self.stopped.set()

    async def _rejoin(self) -> None:
        reported = None
        while not (self.node or self.failure):
            await self._leave()
            try:
                await self._join()
            except postgres.OlderNodesAreLive:
                if reported != "waiting":
                    log.warning("waiting to migrate the store", reason=OLDER_NODES)
                reported = "waiting"
                await asyncio.sleep(REJOIN_PAUSE_SECONDS)
            except RemoorError as exc:
                if exc.message != reported:
                    log.error("cannot rejoin", reason=(reported := exc.message))
                if exc.retryable:
                    await asyncio.sleep(REJOIN_PAUSE_SECONDS)
                else:
                    self.failure = exc
            else:
                self.begin_epoch()
