"""The front-end: greets connections of any transport, and routes their requests to actors.

A connection begins with a `Hello`, which is answered with a `Welcome` once its token is accepted.
Its requests then wait in a `Backlog`, so that one client's flood cannot delay the others. A request
with a handle goes straight to that handle's session, and any other to the directory.

The front-end only follows what the sessions say. It learns where a handle is attached from the
`Opened` that it passes on, and forgets it at a `Detached` or a `Moved`. When a connection is lost,
it sends a `Disconnected` to the session of each handle, and the session decides what that means.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from remoor._link.channel import Channel
from remoor._link.link import FULL_FRAME, Link
from remoor._log import log
from remoor.actors.context import NodeContext
from remoor.actors.effects import Send, store_failed
from remoor.actors.messages import Call, Disconnected, Peer
from remoor.actors.permissions import authorise, may_use
from remoor.actors.runtime import Actor, Dispatcher
from remoor.actors.visibility import View, sees_all
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.link import VERSION, Ack, Bye, Codec, Ping, Undecoded, Unknown
from remoor.protocol.peer import CLIENT_GONE
from remoor.protocol.policy import KIB, MIB, bound
from remoor.supervisor.transport.access import screen
from remoor.supervisor.transport.backlog import Backlog, EncodingBudget
from remoor.supervisor.transport.reauth import Check, Reauth

HELLO_BYTES = 8192
HELLO_TIMEOUT = 10
MAX_HANDLES = 250_000
"""Handles on one connection. The directory's mailbox holds as many, so all can resume at once."""
MAX_MAILBOX = 16_384
"""Messages waiting for one session, beyond which requests are refused."""
MAX_UNREAD = 256 * MIB
"""A client is dropped once its unread replies exceed this and one value of the largest size."""
MAX_BACKLOG = 4 * MAX_HANDLES
MAX_BACKLOG_BYTES = 256 * MIB
"""A client is dropped once its requests that wait to be routed exceed either of these bounds.
`MAX_BACKLOG` also bounds its replies that wait to be encoded."""

_CODEC = Codec((c.Hello, c.ActAs, c.Probe, *c.REQUESTS), lazy_above=FULL_FRAME + 64 * KIB)
"""A longer frame is decoded one message at a time. remoor's clients send one only for a large
value, but another client could fill it with so many requests that decoding would stall the loop."""


@dataclass(frozen=True)
class Admission:
    """What the transport already knows of a new connection.

    With a `grant`, no token is needed. `same_user` says that the kernel reports the peer's user to
    be our own. `lineage` is set for an agent's own client, and has the incarnations of the
    agent's session and of its ancestors. If none of these is set, the token decides.
    """

    grant: Grant | None = None
    same_user: bool = False
    lineage: tuple[str, ...] = ()
    forwarded: bool = False
    """The client is connected to another node, which checks its requests and notices its loss."""


class Target(Protocol):
    """Where a handle's requests go: a session's actor, or the node that holds the session."""

    @property
    def backlog(self) -> int: ...
    def tell(self, message: object) -> None: ...


class Upstream(Target, Protocol):
    """A client's forwarded connection to another node of a cluster."""

    def close(self, client_gone: bool) -> None: ...


class FrontEnd:
    """The table of connections, and what they share.

    `is_held` says whether an actor's effects are waiting for a commit. While the store is failing,
    such an actor cannot reply, so the front-end refuses requests for it.
    """

    def __init__(
        self,
        context: NodeContext,
        dispatcher: Dispatcher,
        directory: Actor,
        authenticate: Callable[[str | None], Awaitable[Grant | None]] | None,
        is_held: Callable[[Any], bool],
    ) -> None:
        self.context = context
        self.dispatcher = dispatcher
        self.encoding = EncodingBudget()
        self.directory = directory
        self.authenticate = authenticate
        self.token_check: Callable[[str], Check | None] = lambda token: None
        """Gives what checks an accepted token again. The server sets this, and `status`."""
        self.status: Callable[[c.Probe], c.Status] | None = None
        self.is_held = is_held
        self.epoch = context.new_id()
        self.connections: dict[int, Connection] = {}
        self.clients: dict[tuple[Grant, str], list[Connection]] = {}
        """Each client's own connections, in the order of their welcomes."""
        self._numbers = itertools.count(1)

    def accept(self, channel: Channel, admission: Admission) -> None:
        number = next(self._numbers)
        self.connections[number] = Connection(self, number, channel, admission)

    def send(self, actor: Actor, effect: Send) -> None:
        """Pass an actor's message to its client, or drop it if that connection has ended."""
        if connection := self.connections.get(effect.peer.connection):
            connection.send(actor, effect.message)
        elif isinstance(effect.message, c.Opened):  # The session must not keep the new binding.
            actor.tell(Disconnected(effect.peer, effect.message.handle))

    def disconnect(self, actor: Actor, unsent: Send) -> None:
        """End the connection of a client whose message could not be sent."""
        if connection := self.connections.get(unsent.peer.connection):
            connection.drop(RemoorError("unavailable", "a message to this client was lost"))
        if isinstance(unsent.message, c.Opened):
            actor.tell(Disconnected(unsent.peer, unsent.message.handle))

    def hang_up(self) -> None:
        """Close every connection. This is not the loss of an owner: no session hears of it."""
        for connection in list(self.connections.values()):
            connection.close()


class Connection:
    """One client connection: first its handshake, and then the routing of its requests."""

    peer: Peer
    _incoming: Backlog

    def __init__(
        self, front: FrontEnd, number: int, channel: Channel, admission: Admission
    ) -> None:
        self.handles: dict[int, Target] = {}
        self.upstreams: dict[int, Upstream] = {}
        self._front = front
        self._number = number
        self.admission = admission
        self._limit = front.context.policy.value_bytes
        self._login: asyncio.Task[None] | None = None
        self._reauth: Reauth | None = None
        self._siblings: list[Connection] = []
        """All the open connections of this client, with the oldest first."""
        self._outdated = False
        """True once the client has retried an `Open` on a later connection."""
        self._outgoing: Backlog | None = None
        self._view: View | None = None
        """What filters the messages to this client, if its grant may not see all of them."""
        self._queued_up_to = 0
        """The link's `received_bytes` at the last request. Its growth is the next one's size."""
        self._moved: set[int] = set()
        """The handles that were told to attach again, and have not yet asked to."""
        self._link = Link(channel, _CODEC, self._hello, self._lost)
        self._link.max_frame = self._link.max_unread = HELLO_BYTES
        late = RemoorError("unavailable", f"the handshake took over {HELLO_TIMEOUT}s")
        self._timer = asyncio.get_running_loop().call_later(HELLO_TIMEOUT, self._link.drop, late)

    def send(self, actor: Target, message: Any) -> None:
        """Send a message from `actor`, and note what it says about where a handle is attached."""
        kind = type(message)
        if kind is c.Events:
            self._deliver(self._send_events, message)
            return
        if kind is c.Opened:
            if (earlier := self.handles.get(message.handle, actor)) is not actor:
                earlier.tell(Disconnected(self.peer, message.handle))
            self.handles[message.handle] = actor
        elif kind is c.Moved or kind is c.Detached:
            if self.handles.get(message.handle, actor) is not actor:
                return  # The handle is attached to another actor by now.
            if self.handles.pop(message.handle, None) and kind is c.Moved:
                self._moved.add(message.handle)
        if self._view:
            message = self._view.show(message)
        # Events wait in the bulk queue. The news that a session has ended goes there too, or it
        # would overtake the last events, and the client would stop reading before `closed`.
        if kind in (c.Detached, c.Refused) and message.code == "not_found":
            self._deliver(self._link.send_bulk, message)
        else:
            self._deliver(self._link.send, message)

    def drop(self, why: RemoorError) -> None:
        """Tell the client why, and treat the connection as lost."""
        self._link.drop(why)

    def close(self, client_gone: bool = False) -> None:
        """End the connection without telling any local session."""
        if self._outgoing:
            self._outgoing.finish()
        self._link.close()
        for upstream in self.upstreams.values():
            upstream.close(client_gone)
        self._timer.cancel()
        if self._login:
            self._login.cancel()
        if self._reauth:
            self._reauth.close()
        self._front.connections.pop(self._number, None)
        if self in self._siblings:
            self._siblings.remove(self)
            if not self._siblings:
                del self._front.clients[self.peer.grant, self.peer.client]

    def _send_events(self, events: c.Events) -> None:
        if not self._link.hand_over(events):
            self._link.send_bulk(events)

    def _deliver(self, send: Callable[[Any], None], message: object) -> None:
        """Encode a message now or, if this pass of the loop has encoded enough, in a later one."""
        link, budget, waiting = self._link, self._front.encoding, self._outgoing
        if budget.spent or (waiting and waiting.calls):
            if waiting is None:
                waiting = self._outgoing = Backlog(self._front.dispatcher, self.peer.grant.tenant)
            waiting.add(send, message)
            if waiting.backlog > MAX_BACKLOG:
                self._drop(RemoorError("capacity", "this client asks for more than it reads"))
            return
        before = link.encoded_bytes
        send(message)
        budget.count(self._number, link.encoded_bytes - before)

    def _drop(self, why: RemoorError) -> None:
        """End the connection of a client that has been welcomed, and forget what it asked."""
        if not self._link.closed:
            self._incoming.clear()
            self._link.drop(why)

    def _lost_after_welcome(self, why: RemoorError) -> None:
        """Queue the loss behind the requests that arrived before it, so those are still served."""
        if self._outgoing:
            self._outgoing.clear()
        self._incoming.add(self._lost, why)

    def _lost(self, why: RemoorError) -> None:
        """Close the connection, and tell the session of each handle.

        If only the link from a forwarding node broke, the client is expected back through another.
        So is one whose token was revoked, with a new one.
        """
        if why.code not in ("unavailable", CLIENT_GONE):
            log.warning("connection refused", code=why.code, reason=why.message)
        returning = why.code == c.REVOKED or (self.admission.forwarded and why.code != CLIENT_GONE)
        self.close(client_gone=not returning)
        self._end_next_handle(returning)

    def _end_next_handle(self, returning: bool) -> None:
        """End one handle and queue the next, because ending all at once could stall the loop."""
        if self.handles:
            handle, actor = self.handles.popitem()
            actor.tell(Disconnected(self.peer, handle, returning))
            self._incoming.add(self._end_next_handle, returning)

    def _hello(self, hello: object) -> None:
        if isinstance(hello, c.ActAs | c.Probe) and not self._login:
            self._serve_web_app(hello)
        elif not isinstance(hello, c.Hello) or self._login:
            self._link.drop(RemoorError("invalid", "say hello first, and wait for the welcome"))
        elif hello.version != VERSION:
            why = f"this supervisor speaks protocol {VERSION}, not {hello.version}; upgrade one"
            self._link.drop(RemoorError("version", why))
        elif self.admission.grant:
            self._welcome(hello, self.admission.grant)
        elif self.admission.same_user and not (hello.token and self._front.authenticate):
            self._welcome(hello, Grant(hello.tenant or "default", user=hello.user))
        else:
            self._login = asyncio.create_task(self._check_token(hello))

    def _serve_web_app(self, message: c.ActAs | c.Probe) -> None:
        """Only our own user may state a grant, and only once. The frames after that come from the
        web app's client, who must not be able to state another."""
        if not self.admission.same_user or self.admission.grant:
            why = "only an ipc peer may state a grant or ask for the status, and only at first"
            self._link.drop(RemoorError("forbidden", why))
        elif isinstance(message, c.ActAs):
            self.admission = replace(self.admission, grant=message.grant)
        else:
            if self._front.status:
                self._link.send(self._front.status(message))
            self.close()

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
            check = self._front.token_check(hello.token or "")
            self._reauth = Reauth(check, grant, self._front.context.policy.reauth, self._revoked)
            self._welcome(hello, grant)

    def _revoked(self, why: RemoorError) -> None:
        self._drop(RemoorError(c.REVOKED, why.message))

    def _welcome(self, hello: c.Hello, grant: Grant) -> None:
        for what in ("tenant", "user"):
            if getattr(hello, what) not in (None, getattr(grant, what)):
                self._link.drop(RemoorError("unauthorized", f"the token is not for that {what}"))
                return
        context, link = self._front.context, self._link
        self.peer = Peer(
            self._number, hello.client, grant, self.admission.lineage, self.admission.forwarded
        )
        # Forwarded connections can arrive in any order, so the later one may not be the newer.
        if not self.admission.forwarded:
            self._siblings = self._front.clients.setdefault((grant, hello.client), [])
            self._siblings.append(self)
            self._view = None if sees_all(grant) else View(grant)
        self._timer.cancel()
        link.channel.admit()
        self._incoming = Backlog(self._front.dispatcher, grant.tenant)
        link.on_message, link.on_lost = self._queue_request, self._lost_after_welcome
        link.max_frame, link.max_unread = self._limit + c.FRAME_SLACK, self._limit + MAX_UNREAD
        # An agent's client lasts as long as the agent, even if that blocks its loop for a while.
        watched = not (self.admission.lineage or self.admission.forwarded)
        timeout = context.policy.client_timeout if watched else None
        link.watch(timeout)
        if watched and context.shared:
            # A frozen node loses its sessions after `lease`, so its clients should wait no longer.
            timeout = min(bound(timeout), bound(context.policy.lease))
        limits = (self._limit, timeout, context.policy.reader_timeout)
        welcome = c.Welcome(VERSION, self._front.epoch, context.store, grant.tenant, *limits)
        welcome.features, welcome.user, welcome.prefix = c.FEATURES, grant.user, grant.prefix
        welcome.agents = tuple(name for name in context.agent_names if may_use(grant, name))
        link.send(welcome)

    def _queue_request(self, request: object) -> None:
        incoming, received = self._incoming, self._link.received_bytes
        incoming.add(self._request, request, received - self._queued_up_to)
        self._queued_up_to = received
        if incoming.size > self._limit + MAX_BACKLOG_BYTES or len(incoming.calls) > MAX_BACKLOG:
            self._drop(RemoorError("capacity", "this client sends too fast"))

    def _request(self, request: Any) -> None:
        if isinstance(request, c.Request):
            try:
                if not self.admission.forwarded:
                    in_reach = authorise(request, self.peer.grant)
                    screen(request, self._limit)
                    if not in_reach:
                        self.send(self._front.directory, request.nothing_found())
                        return
                if not (self._moved and self._is_void(request)):
                    self._target(request).tell(Call(self.peer, request))
            except RemoorError as exc:
                if request.traits.replies:
                    self.send(self._front.directory, c.Refused(request.id, exc.code, exc.message))
        elif isinstance(request, Undecoded):
            self._decode_next(request)
        elif isinstance(request, Ack | Ping | Bye):  # It was in a frame that was left undecoded.
            self._link.receive([request])
        elif not isinstance(request, Unknown):
            self._drop(RemoorError("invalid", "say hello only once"))
        elif request.id is not None:
            why = f"this supervisor does not know {request.tag!r:.80}; upgrade it"
            self._link.send(c.Refused(request.id, "version", why))

    def _decode_next(self, frame: Undecoded) -> None:
        try:
            message = next(frame.messages, None)
        except RemoorError as exc:
            self._drop(exc)
            return
        if message is not None:
            self._incoming.add_first(self._decode_next, frame)
            self._request(message)

    def _is_void(self, request: c.Request) -> bool:
        """Whether the client sent this request before it learned that its handle had moved.

        Such a request is dropped without a reply. The client will send it again under the same id,
        and could take a refusal of this copy for the reply to that one.
        """
        void = isinstance(request, c.HandleRequest) and request.handle in self._moved
        if isinstance(request, c.Open | c.Detach):
            self._moved.discard(request.handle)
        return void

    def _target(self, request: c.Request) -> Target:
        front = self._front
        if not isinstance(request, c.HandleRequest):
            if isinstance(request, c.Open):
                self._check_open(request)
            return _unless_full(front.directory, MAX_HANDLES)
        actor = self.handles.get(request.handle)
        if actor is None:
            raise RemoorError("not_found", "this handle is not attached; open the session again")
        if not request.traits.replies:  # Losing a credit would stall its reader for good.
            if actor.backlog >= 2 * MAX_MAILBOX:
                self._drop(RemoorError("capacity", "this client sends too fast"))
            return actor
        if front.context.store_error and front.is_held(actor):
            raise store_failed(front.context.store_error)
        return _unless_full(actor, MAX_MAILBOX)

    def _check_open(self, request: c.Open) -> None:
        """Refuse an `Open` on a connection that its client has left, or that has too many handles.

        An `Open` can be delayed on an old connection until after its retry on a new one. If the
        session has been closed in between, the late copy would create it again.
        """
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
