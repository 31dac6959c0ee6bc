"""The front-end: greets connections of any transport, and routes their requests to actors."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol

from remoor._link.channel import Channel
from remoor._link.link import Link
from remoor._log import log
from remoor.actors.effects import Send, store_failed
from remoor.actors.messages import Disconnected, From, Peer
from remoor.actors.runtime import Actor
from remoor.actors.world import World
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.link import VERSION, Unknown
from remoor.protocol.peer import CLIENT_GONE
from remoor.protocol.policy import MIB, bound
from remoor.supervisor.access import screen

HELLO_BYTES = 8192
HELLO_TIMEOUT = 10
MAX_HANDLES = 250_000
"""Per connection. The directory's mailbox has the same bound, so that all can resume at once."""
MAX_MAILBOX = 16_384
"""Messages waiting for one session, beyond which requests are refused."""
MAX_UNREAD = 256 * MIB
"""Replies that a client has not read, beyond one value, before it is dropped."""


@dataclass(frozen=True)
class Admission:
    """What the transport knows of a peer. With none of it, the token decides."""

    grant: Grant | None = None
    same_user: bool = False
    lineage: tuple[str, ...] = ()
    forwarded: bool = False
    """It comes through another node, which screens its requests and watches it."""


class Target(Protocol):
    """Where a handle's requests go: a session's actor, or the node that holds the session."""

    @property
    def backlog(self) -> int: ...
    def tell(self, message: object) -> None: ...


class Upstream(Target, Protocol):
    def close(self, client_gone: bool) -> None: ...


class FrontEnd:
    def __init__(
        self,
        world: World,
        directory: Actor,
        authenticate: Callable[[str | None], Awaitable[Grant | None]] | None,
        is_held: Callable[[Any], bool],
    ) -> None:
        self.world = world
        self.directory = directory
        self.authenticate = authenticate
        self.is_held = is_held
        self.epoch = world.new_id()
        self.connections: dict[int, Connection] = {}
        self.clients: dict[tuple[Grant, str], list[Connection]] = {}
        """Each client's own connections, in the order of their welcomes."""
        self._numbers = itertools.count(1)

    def accept(self, channel: Channel, admission: Admission) -> None:
        number = next(self._numbers)
        self.connections[number] = Connection(self, number, channel, admission)

    def send(self, actor: Actor, effect: Send) -> None:
        if connection := self.connections.get(effect.peer.connection):
            connection.send(actor, effect.message)
        elif isinstance(effect.message, c.Opened):  # It died while it was attaching.
            actor.tell(Disconnected(effect.peer, effect.message.handle))

    def hang_up(self) -> None:
        """Close every connection. This is not the loss of an owner: no session hears of it."""
        for connection in list(self.connections.values()):
            connection.close()


class Connection:
    peer: Peer

    def __init__(
        self, front: FrontEnd, number: int, channel: Channel, admission: Admission
    ) -> None:
        self.handles: dict[int, Target] = {}
        self.upstreams: dict[int, Upstream] = {}
        self._front = front
        self._number = number
        self.admission = admission
        self._limit = front.world.policy.value_bytes
        self._login: asyncio.Task[None] | None = None
        self._siblings: list[Connection] = []
        self._outdated = False
        self._link = Link(channel, c.FROM_CLIENT, self._hello, self._lost)
        self._link.max_frame = self._link.max_unread = HELLO_BYTES
        late = RemoorError("unavailable", f"the handshake took over {HELLO_TIMEOUT}s")
        self._timer = asyncio.get_running_loop().call_later(HELLO_TIMEOUT, self._link.drop, late)

    def send(self, actor: Target, message: Any) -> None:
        kind = type(message)
        if kind is c.Events:
            self._link.send_bulk(message)
            return
        if kind is c.Opened:
            if (earlier := self.handles.get(message.handle, actor)) is not actor:
                earlier.tell(Disconnected(self.peer, message.handle))
            self.handles[message.handle] = actor
        elif kind is c.Moved or kind is c.Detached:
            if self.handles.get(message.handle, actor) is not actor:
                return  # The number has gone to another session since.
            self.handles.pop(message.handle, None)
        # The news that a handle has ended must not overtake its last events, nor be overtaken.
        if kind in (c.Detached, c.Refused) and message.code == "not_found":
            self._link.send_bulk(message)
        else:
            self._link.send(message)

    def close(self, client_gone: bool = False) -> None:
        self._link.close()
        for upstream in self.upstreams.values():
            upstream.close(client_gone)
        self._timer.cancel()
        if self._login:
            self._login.cancel()
        self._front.connections.pop(self._number, None)
        if self in self._siblings:
            self._siblings.remove(self)
            if not self._siblings:
                del self._front.clients[self.peer.grant, self.peer.client]

    def _lost(self, why: RemoorError) -> None:
        if why.code not in ("unavailable", CLIENT_GONE):
            log.warning("connection refused", code=why.code, reason=why.message)
        returning = self.admission.forwarded and why.code != CLIENT_GONE
        self.close(client_gone=not returning)
        for handle, actor in self.handles.items():
            actor.tell(Disconnected(self.peer, handle, returning))
        self.handles.clear()

    def _hello(self, hello: object) -> None:
        if not isinstance(hello, c.Hello) or self._login:
            self._link.drop(RemoorError("invalid", "say hello first, and wait for the welcome"))
        elif hello.version != VERSION:
            why = f"this supervisor speaks protocol {VERSION}, not {hello.version}; upgrade one"
            self._link.drop(RemoorError("version", why))
        elif self.admission.grant:
            self._welcome(hello, self.admission.grant)
        elif self.admission.same_user and not (hello.token and self._front.authenticate):
            self._welcome(hello, Grant(hello.tenant or "default"))
        else:
            self._login = asyncio.create_task(self._check_token(hello))

    async def _check_token(self, hello: c.Hello) -> None:
        authenticate = self._front.authenticate
        try:
            grant = await authenticate(hello.token) if authenticate else None
        except RemoorError as exc:
            self._link.drop(exc)
            return
        self._login = None
        if grant is None:
            what = "the token was refused" if hello.token else "this address needs a token"
            self._link.drop(RemoorError("unauthorized", f"{what}; pass a valid one"))
        else:
            self._welcome(hello, grant)

    def _welcome(self, hello: c.Hello, grant: Grant) -> None:
        if hello.tenant not in (None, grant.tenant):
            self._link.drop(RemoorError("unauthorized", "the token is not for that tenant"))
            return
        world, link = self._front.world, self._link
        self.peer = Peer(self._number, hello.client, grant, self.admission.lineage)
        if not self.admission.forwarded:  # Through other nodes, they come in any order.
            self._siblings = self._front.clients.setdefault((grant, hello.client), [])
            self._siblings.append(self)
        self._timer.cancel()
        link.channel.admit()
        link.on_message = self._request
        link.max_frame, link.max_unread = self._limit + c.FRAME_SLACK, self._limit + MAX_UNREAD
        # An agent's client lasts as long as the agent, even if that blocks its loop for a while.
        watched = not (self.admission.lineage or self.admission.forwarded)
        timeout = world.policy.client_timeout if watched else None
        link.watch(timeout)
        if watched and world.shared:  # A client leaves a frozen node as soon as its sessions do.
            timeout = min(bound(timeout), bound(world.policy.lease))
        limits = (self._limit, timeout, world.policy.reader_timeout)
        link.send(c.Welcome(VERSION, self._front.epoch, world.store, grant.tenant, *limits))

    def _request(self, request: Any) -> None:
        if isinstance(request, c.Request):
            try:
                if not self.admission.forwarded:
                    screen(request, self.peer.grant, self._limit)
                self._target(request).tell(From(self.peer, request))
            except RemoorError as exc:
                if not isinstance(request, c.ONE_WAY):
                    self.send(self._front.directory, c.Refused(request.id, exc.code, exc.message))
        elif not isinstance(request, Unknown):
            self._link.drop(RemoorError("invalid", "say hello only once"))
        elif request.id is not None:
            why = f"this supervisor does not know {request.tag!r:.80}; upgrade it"
            self._link.send(c.Refused(request.id, "version", why))

    def _target(self, request: c.Request) -> Target:
        front = self._front
        if not isinstance(request, c.HandleRequest):
            if isinstance(request, c.Open):
                self._check_open(request)
            return _unless_full(front.directory, MAX_HANDLES)
        actor = self.handles.get(request.handle)
        if actor is None:
            raise RemoorError("not_found", "this handle is not attached; open the session again")
        if isinstance(request, c.ONE_WAY):  # Losing one would stall its reader for good.
            if actor.backlog >= 2 * MAX_MAILBOX:
                self._link.drop(RemoorError("capacity", "this client sends too fast"))
            return actor
        if front.world.store_error and front.is_held(actor):
            raise store_failed(front.world.store_error)
        return _unless_full(actor, MAX_MAILBOX)

    def _check_open(self, request: c.Open) -> None:
        """An open that comes after its own retry could create a session that has closed since."""
        if self._outdated:
            raise RemoorError("unavailable", "this client has moved to a later connection")
        if request.again and self._siblings:
            for earlier in self._siblings[: self._siblings.index(self)]:
                earlier._outdated = True
        if len(self.handles) >= MAX_HANDLES:
            raise RemoorError("capacity", f"a connection has at most {MAX_HANDLES} handles")


def _unless_full(actor: Target, limit: int) -> Target:
    if actor.backlog >= limit:
        raise RemoorError("capacity", "too many requests are waiting; send fewer at once")
    return actor
