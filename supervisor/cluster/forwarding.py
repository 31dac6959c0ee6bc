"""Forwarding, by which any node serves any session.

The node that has a session loaded is its holder. Another node passes its client's requests on to
the holder, and passes the replies back.
"""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from remoor._link.link import Link
from remoor.actors.effects import Consult, Forward
from remoor.actors.messages import Call, Surveyed
from remoor.actors.runtime import Actor
from remoor.actors.storage import Holder
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError
from remoor.protocol.link import VERSION
from remoor.protocol.peer import CLIENT_GONE
from remoor.supervisor.cluster.peers import Peers
from remoor.supervisor.node import Node
from remoor.supervisor.transport.frontend import Connection


class Forwarding:
    """Performs a node's `Forward` and `Consult` effects."""

    def __init__(self, node: Node, peers: Peers) -> None:
        self.peers = peers
        self._node = node
        self._tasks: set[asyncio.Task[None]] = set()
        node.performers[Forward] = self._forward
        node.performers[Consult] = lambda actor, effect: self.spawn(self._consult(actor, effect))

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` as a task, and keep a reference so that it is not garbage-collected."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def _forward(self, actor: Actor, effect: Forward) -> None:
        call, holder = effect.call, effect.holder
        connection = self._node.frontend.connections.get(call.peer.connection)
        if connection is None:
            return
        if connection.admission.forwarded and not isinstance(call.request, c.Unname):
            # The session has moved. A second hop could lead in a circle, so the client retries.
            connection.send(actor, _try_again(call.request.id))
            return
        if holder.node not in connection.upstreams:
            connection.upstreams[holder.node] = Upstream(self, connection, holder)
        connection.upstreams[holder.node].tell(call)

    async def _consult(self, directory: Actor, effect: Consult) -> None:
        """Ask a holder to describe its sessions for a listing.

        If the holder does not answer, the listing shows what the store has.
        """
        infos: list[c.Info] = []
        with suppress(RemoorError, TimeoutError):
            async with asyncio.timeout(self._node.context.policy.lease):
                outgoing = await self.peers.reach(effect.holder)
                infos = await outgoing.survey(effect.tenant, effect.keys)
        directory.tell(Surveyed(effect.listing, infos))


class Upstream:
    """One client's connection to one holder.

    The front-end treats it as the actor of every session that the client has open on that node.
    """

    def __init__(self, forwarding: Forwarding, connection: Connection, holder: Holder) -> None:
        self._connection = connection
        self._holder = holder
        self._link: Link | None = None
        self._unsent: list[c.Request] = []
        """Requests that wait for the holder's `Welcome`, which says what it understands."""
        self._missing_features: frozenset[str] | None = None
        self._unanswered: set[int] = set()
        """The ids of unanswered requests that use no handle, which are refused if the link is lost.
        The client sends the others again by itself, once it is told that their handle moved."""
        self._closed = False
        forwarding.spawn(self._connect(forwarding.peers))

    @property
    def backlog(self) -> int:
        return len(self._unsent)

    def tell(self, message: object) -> None:
        if not isinstance(message, Call):
            return
        request = message.request
        if not isinstance(request, c.HandleRequest):
            self._unanswered.add(request.id)
        if self._missing_features is None:
            self._unsent.append(request)
        else:
            self._send(request)

    def close(self, client_gone: bool) -> None:
        """Close the tunnel. Unless `client_gone`, the holder expects the client to return."""
        self._closed = True
        if self._link:
            self._link.close(
                RemoorError(CLIENT_GONE, "the client has gone") if client_gone else None
            )

    async def _connect(self, peers: Peers) -> None:
        try:
            outgoing = await peers.reach(self._holder)
        except RemoorError as exc:
            self._lost(exc)
            return
        if outgoing.link.closed:
            self._lost(RemoorError("unavailable", "the holder has gone"))
        elif not self._closed:
            peer = self._connection.peer
            self._link = Link(outgoing.tunnel(peer), c.TO_CLIENT, self._receive, self._lost)
            self._link.send(c.Hello(VERSION, peer.client))

    def _send(self, request: c.Request) -> None:
        """The client knows only this node's features, and the holder may be an older version."""
        assert self._link is not None and self._missing_features is not None
        try:
            request.check_features(self._missing_features, "the node that holds this session")
        except RemoorError as exc:
            if request.traits.replies:
                self._receive(c.Refused(request.id, exc.code, exc.message))
        else:
            self._link.send(request)

    def _receive(self, message: object) -> None:
        if isinstance(message, c.Welcome):
            self._missing_features = message.missing_features()
            unsent, self._unsent = self._unsent, []
            for request in unsent:
                self._send(request)
        if isinstance(message, c.Reply):
            self._unanswered.discard(message.id)
        if isinstance(message, c.Reply | c.Changed | c.Detached | c.Moved):
            self._connection.send(self, message)

    def _lost(self, why: RemoorError) -> None:
        if self._closed:
            return
        connection = self._connection
        del connection.upstreams[self._holder.node]
        for handle in [handle for handle, at in connection.handles.items() if at is self]:
            connection.send(self, c.Moved(handle))
        for id in self._unanswered:
            connection.send(self, _try_again(id))


def _try_again(id: int) -> c.Refused:
    return c.Refused(id, "unavailable", "the node that holds this session is not there", retry=True)
