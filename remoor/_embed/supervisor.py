"""The public `Supervisor`. It checks its arguments, and leaves the running to a `Server`."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Self

from remoor._client.client import Client
from remoor._client.connection import Connection, Stopped
from remoor._embed.hosting import Hosting
from remoor._embed.on_event import OnEvent, deliver_to
from remoor._link.channel import Channel
from remoor.protocol.address import parse_origin
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.policy import Policy
from remoor.supervisor.lifecycle.server import Parts, Server
from remoor.supervisor.lifecycle.sqlite_server import SqliteServer
from remoor.supervisor.stats import Stats
from remoor.supervisor.store.schema import MAX_VALUE_BYTES
from remoor.supervisor.transport.access import Auth, check_auth
from remoor.supervisor.transport.listeners import Listeners, MakeHttpListener
from remoor.supervisor.workers.pool import Workers


class Supervisor:
    """Runs an agent for many sessions, and keeps those sessions across disconnects and crashes.

    Entering it with `async with` starts the workers, opens the store and listens. Leaving gives
    running turns `policy.drain` seconds to end, and then stops everything. It can be entered once.

        async def echo(turn):
            return turn.input

        async with remoor.Supervisor(echo, workers=2, store="chat.db") as supervisor:
            async with supervisor.connect() as client:
                session = await client.open("chat")
                turn = await session.submit("hello")
                print(await turn.result())

    Args:
        agent: A function that takes a turn, or a class that takes a session and has a `turn`
            method. Either may be async or plain. It may also be an agent of pydantic-ai or OpenAI
            Agents, or a compiled LangGraph graph. Give "package.module:name" to have it imported
            only where it runs. To serve several, give a dict of them by name: `Client.open` then
            takes the name as `agent`, and the default is the first.
        workers: How many worker processes share the agents, or "per-session" for one each. With
            0, agents run in this process, and one that is stuck cannot be killed.
        listen: An address or several: `ipc:///path`, `tcp://host:port` or `http://host:port`.
            Port 0 picks a free one. With none, clients come only from `connect`.
        store: The path of a SQLite file, or a `postgresql://` URL that several supervisors may
            share. With None, sessions end with the supervisor.
        policy: The timeouts and limits.
        auth: Who may connect over `tcp` and `http`, which both need it. It is a dict from each
            token to a tenant's name or a `Grant`, or a function, async or plain, that takes a
            token and returns one of those, or None to refuse. Removing a token from the dict
            ends its connections within `policy.reauth`.
        secret_key: A key from `remoor keygen`. It encrypts `tcp`, which needs it beyond loopback.
        handoff: Whether to take over from a supervisor that is running on the same SQLite file.
            Running turns go on.
        peer_address: On PostgreSQL, the `tcp://host:port` at which other nodes reach this one. The
            default is a free port on the address that reaches the database.
        lifespan: A function with no arguments, or its "package.module:name", that returns a
            context manager, async or plain. Each worker enters it before its first agent and
            leaves it after its last. Agents find what it yields in `session.resources`.
        on_event: A function of `(tenant, key, event)`, async or plain, or its
            "package.module:name". This process calls it for every `turn_ended` and `question`, in
            each session's order, and again if it raises. With a store, a crash loses no call but
            may repeat one, which then has the same `event.cursor`.
        origins: Other sites, such as "http://localhost:5173", whose pages may call an `http://`
            listener. They still need a token.

    Raises:
        RemoorError: `invalid` for a bad argument. Entering raises `invalid` if an agent cannot
            be loaded, the lifespan fails or the store is not usable, `conflict` if another
            supervisor runs on the SQLite file, `unsafe_socket` if other users could replace an
            `ipc` socket, and `unavailable` if an address or the store cannot be opened.
    """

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
        lifespan: Callable[[], Any] | str | None = None,
        on_event: OnEvent | str | None = None,
        origins: str | Iterable[str] = (),
    ) -> None:
        if not isinstance(policy, Policy):
            raise RemoorError("invalid", f"policy must be a Policy, not {type(policy).__name__}")
        if store is not None and not isinstance(store, str | os.PathLike):
            raise RemoorError("invalid", "store must be None, a file's path or postgresql://...")
        check_auth(auth)
        self.policy = policy
        if store is not None and policy.value_bytes > MAX_VALUE_BYTES:
            policy = replace(policy, max_message_bytes=MAX_VALUE_BYTES)
        self._auth = auth
        self._origins = [*map(parse_origin, [origins] if isinstance(origins, str) else origins)]
        self._entered = False
        self._pid = os.getpid()
        listeners = Listeners(listen, auth is not None, secret_key, policy, self._load_http)
        hosting = Hosting(agent, lifespan, workers, policy)
        deliver = None if on_event is None else deliver_to(on_event)
        parts = Parts(policy, hosting, listeners, auth, tuple(hosting.agents), deliver)
        location = None if store is None else os.fspath(store)
        self._server = _server_for_store(parts, location, handoff, peer_address)

    async def __aenter__(self) -> Self:
        if self._entered:
            raise RemoorError("invalid", "a Supervisor runs once; make a new one")
        self._entered, self._pid = True, os.getpid()
        await self._server.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        if os.getpid() == self._pid:  # A forked child must not stop its parent's supervisor.
            await self._server.stop()

    @property
    def addresses(self) -> list[str]:
        """The addresses that it listens on, in the order given, with the ports that were picked."""
        return self._server.listeners.addresses

    @property
    def ready(self) -> bool:
        """Whether it takes new work: it is running, is not draining, and its store works."""
        return self._server.ready

    def connect(self, tenant: str | Grant = "default") -> Client:
        """Return a client in this process, to use with `async with`.

        It needs no address and no token. It acts for the tenant of this name with full rights, or
        with those of a `Grant`. Entering it raises `unavailable` if the supervisor is not running.
        """
        grant = tenant if isinstance(tenant, Grant) else Grant(tenant)
        return self._client(grant, self._server.connect)

    async def wait(self) -> None:
        """Wait until the supervisor has stopped, or has handed over to a successor.

        Raises `RemoorError` if it had to stop by itself, as when another supervisor took its
        socket.
        """
        await self._server.stopped.wait()
        if self._server.failure:
            raise self._server.failure

    def stats(self) -> Stats:
        """Return a snapshot of the counters and gauges from which the metrics are made."""
        return self._server.snapshot()

    async def _replace_workers(self) -> None:
        """Switch to workers that import the agent afresh. `remoor serve --reload` calls this."""
        assert self._server.pool is not None
        await self._server.pool.replace_workers()

    def _connect_request(self, grant: Grant) -> Client:
        """Return a client for one HTTP request. After a handoff, it goes on with the successor."""
        return self._client(grant, self._server.connect_request)

    def _client(self, grant: Grant, connect: Callable[[Grant], Channel]) -> Client:
        async def dial() -> Channel:
            if self._server.stopped.is_set() or not self._entered or os.getpid() != self._pid:
                raise Stopped("unavailable", "the supervisor is not running")
            return connect(grant)

        return Client(Connection(dial, tenant=grant.tenant))

    def _load_http(self) -> MakeHttpListener:
        from remoor.web.listening import HttpListener  # This needs the `web` extra.

        return partial(HttpListener, self)

    def _accept(self, channel: Channel, grant: Grant | None = None) -> None:
        self._server.accept(channel, grant)


def _server_for_store(
    parts: Parts, store: str | None, handoff: bool, peer_address: str | None
) -> Server:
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
        from remoor.supervisor.cluster.server import ClusterServer

        return ClusterServer(parts, store, peer_address)
    if peer_address is not None:
        raise RemoorError("invalid", "peer_address is for nodes that share a postgresql:// store")
    if store is not None:
        return SqliteServer(parts, store, handoff)
    if handoff:
        raise RemoorError("invalid", "a handoff needs the SQLite file of the one running")
    return Server(parts)
