"""A tenure on PostgreSQL: one node among several, in office for as long as it renews its lease."""

import asyncio

from remoor._embed.tenure import Parts, Tenure
from remoor._log import log
from remoor.protocol.address import Address, parse
from remoor.protocol.errors import RemoorError
from remoor.supervisor.cluster.forwarding import Forwarding
from remoor.supervisor.cluster.holding import SharedDatabase
from remoor.supervisor.cluster.lease import Lease
from remoor.supervisor.cluster.peers import Peers
from remoor.supervisor.node import Node
from remoor.supervisor.store import postgres
from remoor.supervisor.store.threaded import ThreadedStore

REJOIN_EVERY = 0.5


class ClusterTenure(Tenure):
    shared = True

    def __init__(self, parts: Parts, url: str, peer_address: str | None) -> None:
        super().__init__(parts)
        if self.policy.lease is None:
            raise RemoorError("invalid", "on PostgreSQL, lease cannot be never")
        self._url = url
        self._seconds = self.policy.lease
        self._address = None if peer_address is None else parse(peer_address)
        if self._address and (
            self._address.scheme != "tcp" or self._address.host in ("0.0.0.0", "::")
        ):
            raise RemoorError("invalid", "peer_address is tcp://HOST:PORT, as other nodes reach it")
        self._peers: Peers | None = None
        self._lease: Lease | None = None
        self._database: SharedDatabase | None = None

    async def take_office(self) -> None:
        await self.start_workers(self.hosting.pool(None, True, self.stats))
        await self._join()
        await self.listen()
        self.begin_epoch()
        self.office = asyncio.create_task(self._hold_office(), name="remoor lease")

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
        watching = asyncio.create_task(self._until_lease_is_lost())  # That ends the drain too.
        try:
            await super().drain(node)
        finally:
            watching.cancel()

    async def let_go(self) -> None:
        try:
            await self.listeners.close()
            await self._leave()
        finally:
            if self._peers:
                await self._peers.close()

    async def _join(self) -> None:
        assert self.pool is not None
        url, seconds = self._url, self._seconds
        # Each time, because the database may have been replaced or upgraded meanwhile.
        store_id, host = await asyncio.to_thread(postgres.prepare, url, seconds)
        address = self._address or Address("tcp", host, 0)
        self._peers = self._peers or Peers(address, seconds, self.policy.value_bytes)
        self._lease = Lease(url, seconds, self._renewed, self._sweep)
        number = await self._lease.take(self._peers.card)
        database = self._database = SharedDatabase(postgres.Postgres(url, seconds, number))
        self.store = await ThreadedStore.open(lambda: (store_id, database))
        log.info("node joined", node=number, peer_address=self._peers.card.address)

    async def _leave(self) -> None:
        """The agents are dead by now, so the sessions may pass on at once."""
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
        if self._database and self._database.needs_sweep:
            self._database.needs_sweep = False
            self._sweep()

    def _sweep(self) -> None:
        """Load the sessions that have something going on and no holder."""
        if self.node and self.node.world.drain_until is None:
            self.node.directory.recover()

    async def _until_lease_is_lost(self) -> None:
        assert self._lease is not None
        await self._lease.lost.wait()
        log.error("lease lost", reason="it could not be renewed in time")
        self.end_epoch()

    async def _hold_office(self) -> None:
        """A node that has lost its lease starts afresh, as a new one."""
        while self.pool and not self.failure:
            await self._until_lease_is_lost()
            await self.pool.stop()
            await self.hosting.stop()
            self.pool = self.hosting.pool(None, True, self.stats)
            await self._rejoin()
        self.over.set()

    async def _rejoin(self) -> None:
        reported = None
        while not (self.node or self.failure):
            await self._leave()
            try:
                await self._join()
            except RemoorError as exc:
                if exc.message != reported:
                    log.error("cannot rejoin", reason=(reported := exc.message))
                if exc.retryable:
                    await asyncio.sleep(REJOIN_EVERY)
                else:
                    self.failure = exc
            else:
                self.begin_epoch()
