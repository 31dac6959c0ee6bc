"""A tenure on PostgreSQL: one node among several, in office for as long as it renews its lease."""

import asyncio

from remoor._embed.tenure import Parts, Tenure
from remoor._log import log
from remoor.protocol.address import Address, parse
from remoor.protocol.errors import RemoorError
from remoor.supervisor.cluster.forwarding import Forwarding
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
        self._driver: postgres.Postgres | None = None

    async def take_office(self) -> None:
        self._store_id, host = await asyncio.to_thread(postgres.prepare, self._url, self._seconds)
        await self.start_workers(self.hosting.pool(None, True, self.stats))
        address = self._address or Address("tcp", host, 0)
        self._peers = Peers(address, self._seconds, self.policy.value_bytes)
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
        if self._lease and self._driver:
            self._lease.draining = self._driver.draining = True
        await super().drain(node)

    async def let_go(self) -> None:
        try:
            await self.listeners.close()
            await self._leave()
        finally:
            if self._peers:
                await self._peers.close()

    async def _join(self) -> None:
        assert self._peers is not None and self.pool is not None
        lease = self._lease = Lease(self._url, self._seconds, self.pool.lease, self._sweep)
        number = await lease.take(self._peers.card)
        self._driver = postgres.Postgres(self._url, self._seconds, number)
        database = postgres.SharedDatabase(self._driver)
        self.store = await ThreadedStore.open(lambda: (self._store_id, database))
        log.info("node joined", node=number, peer_address=self._peers.card.address)

    async def _leave(self) -> None:
        """The agents are dead by now, so the sessions may pass on at once."""
        store, self.store, lease, self._lease = self.store, None, self._lease, None
        if self._driver:
            self._driver.abort()
        if store:
            await store.close()
        if lease:
            await lease.give_up()

    def _sweep(self) -> None:
        if self.node and self.node.world.drain_until is None:
            self.node.directory.recover()

    async def _hold_office(self) -> None:
        """A node that has lost its lease starts afresh, as a new one."""
        while self._lease and self.pool:
            await self._lease.lost.wait()
            log.error("lease lost", reason="it could not be renewed in time")
            self.end_epoch()
            await self.pool.stop()
            await self.hosting.stop()
            self.pool = self.hosting.pool(None, True, self.stats)
            while not self.node:
                await self._leave()
                try:
                    await self._join()
                except RemoorError:
                    await asyncio.sleep(REJOIN_EVERY)
                else:
                    self.begin_epoch()
