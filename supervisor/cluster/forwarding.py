"""Any node serves any session: a client's requests go on to the holder, and replies come back."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from remoor._link.link import Link
from remoor.actors.effects import Consult, Forward
from remoor.actors.messages import From, Surveyed
from remoor.actors.runtime import Actor
from remoor.actors.storage import Holder
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError
from remoor.protocol.link import VERSION
from remoor.protocol.peer import CLIENT_GONE
from remoor.supervisor.cluster.peers import Peers
from remoor.supervisor.frontend import Connection
from remoor.supervisor.node import Node


class Forwarding:
    """Performs a node's `Forward` and `Consult` effects."""

    def __init__(self, node: Node, peers: Peers) -> None:
        self.peers = peers
        self._node = node
        self._tasks: set[asyncio.Task[None]] = set()
        node.performers[Forward] = self._forward
        node.performers[Consult] = lambda actor, effect: self.spawn(self._consult(actor, effect))

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def _forward(self, actor: Actor, effect: Forward) -> None:
        asker, holder = effect.asker, effect.holder
        connection = self._node.frontend.connections.get(asker.peer.connection)
        if connection is None:
            return
        if connection.admission.forwarded and not isinstance(asker.request, c.Unname):
            connection.send(actor, _try_again(asker.request.id))  # One hop, or start over.
            return
        if holder.node not in connection.upstreams:
            connection.upstreams[holder.node] = Upstream(self, connection, holder)
        connection.upstreams[holder.node].tell(asker)

    async def _consult(self, directory: Actor, effect: Consult) -> None:
        """If the holder does not answer, the listing shows what the store has."""
        infos: list[c.Info] = []
        with suppress(RemoorError, TimeoutError):
            async with asyncio.timeout(self._node.world.policy.lease):
                outgoing = await self.peers.reach(effect.holder)
                infos = await outgoing.survey(effect.tenant, effect.keys)
        directory.tell(Surveyed(effect.listing, infos))


class Upstream:
    """One client's connection to one holder. To the front-end it stands for the sessions there."""

    def __init__(self, forwarding: Forwarding, connection: Connection, holder: Holder) -> None:
        self._connection = connection
        self._holder = holder
        self._link: Link | None = None
        self._early: list[c.Request] = []
        self._unanswered: set[int] = set()
        """Requests with no handle. The others are sent again when their handle has moved."""
        self._closed = False
        forwarding.spawn(self._connect(forwarding.peers))

    @property
    def backlog(self) -> int:
        return len(self._early)

    def tell(self, message: object) -> None:
        if not isinstance(message, From):
            return
        request = message.request
        if not isinstance(request, c.HandleRequest):
            self._unanswered.add(request.id)
        if self._link:
            self._link.send(request)
        else:
            self._early.append(request)

    def close(self, client_gone: bool) -> None:
        """Unless it is told that the client has gone, the holder expects it back."""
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
            self._link.flush()  # The frame that has the hello must be small.
            for request in self._early:
                self._link.send(request)
            self._early.clear()

    def _receive(self, message: object) -> None:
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
