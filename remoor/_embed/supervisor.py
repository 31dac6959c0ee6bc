"""The public `Supervisor`: it checks its arguments, and leaves the running to a tenure."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

from remoor._client.client import Client
from remoor._client.connection import Connection, Stopped
from remoor._embed.hosting import Hosting
from remoor._embed.succession import SqliteTenure
from remoor._embed.tenure import Parts, Tenure
from remoor._link.channel import Channel, MemoryChannel
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.policy import Policy
from remoor.supervisor.access import Auth, authenticate, check_auth
from remoor.supervisor.listeners import Listeners
from remoor.supervisor.pool import Workers
from remoor.supervisor.stats import Stats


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
        peer_address: str | None = None,
    ) -> None:
        if not isinstance(policy, Policy):
            raise RemoorError("invalid", f"policy must be a Policy, not {type(policy).__name__}")
        if store is not None and not isinstance(store, str | os.PathLike):
            raise RemoorError("invalid", "store must be None, a file's path or postgresql://...")
        check_auth(auth)
        self.policy = policy
        self._auth = auth
        self._entered = False
        listeners = Listeners(self, listen, auth is not None, secret_key, policy)
        parts = Parts(policy, Hosting(agent, workers, policy), listeners, auth)
        location = None if store is None else os.fspath(store)
        self._tenure = _tenure(parts, location, handoff, peer_address)

    async def __aenter__(self) -> Self:
        if self._entered:
            raise RemoorError("invalid", "a Supervisor runs once; make a new one")
        self._entered = True
        await self._tenure.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._tenure.stop()

    @property
    def addresses(self) -> list[str]:
        """What was bound, with the ports that were picked."""
        return self._tenure.listeners.addresses

    @property
    def ready(self) -> bool:
        """Whether it takes new work now."""
        node = self._tenure.node
        return bool(node and node.world.drain_until is None and not node.world.store_error)

    def connect(self, tenant: str | Grant = "default") -> Client:
        """A client in this process."""
        grant = tenant if isinstance(tenant, Grant) else Grant(tenant)

        async def dial() -> Channel:
            if self._tenure.over.is_set() or not self._entered:
                raise Stopped("unavailable", "the supervisor is not running")
            ours, theirs = MemoryChannel.pair()
            self._accept(theirs, grant)
            return ours

        return Client(Connection(dial, tenant=grant.tenant))

    async def wait(self) -> None:
        """Return once it has handed over or stopped. Raises if it had to stop by itself."""
        await self._tenure.over.wait()
        if self._tenure.failure:
            raise self._tenure.failure

    def stats(self) -> Stats:
        node = self._tenure.node
        return replace(node.stats(), loop_delay=self._tenure.running.delay) if node else Stats()

    def _accept(self, channel: Channel, grant: Grant | None = None) -> None:
        self._tenure.accept(channel, grant)

    async def _authenticate(self, token: str | None) -> Grant | None:
        return await authenticate(self._auth, token)


def _tenure(parts: Parts, store: str | None, handoff: bool, peer_address: str | None) -> Tenure:
    scheme, is_url, _ = (store or "").partition("://")
    if store and is_url:
        if scheme not in ("postgresql", "postgres"):
            raise RemoorError("invalid", "a store is a file's path or starts with postgresql://")
        if handoff:
            raise RemoorError(
                "invalid",
                "there is no handoff on PostgreSQL: to upgrade, start a new node and then stop"
                " the old one, which finishes its turns and hands its sessions on",
            )
        from remoor._embed.membership import ClusterTenure

        return ClusterTenure(parts, store, peer_address)
    if peer_address is not None:
        raise RemoorError("invalid", "peer_address is for nodes that share a postgresql:// store")
    if store is not None:
        return SqliteTenure(parts, store, handoff)
    if handoff:
        raise RemoorError("invalid", "a handoff needs the SQLite file of the one running")
    return Tenure(parts)
