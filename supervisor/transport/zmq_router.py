"""`Router`: presents one ZeroMQ ROUTER socket as a channel for each peer.

libzmq identifies a peer by its routing id, but reports connects and disconnects by descriptor. A
peer's first message tells us which descriptor goes with which id. Descriptors are reused at once,
so that message may come from a connection that has since ended, and name a descriptor that is now
another peer's. We find that out by replying, because a send to a peer that has gone fails.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

import zmq

from remoor._link.channel import Channel, Receiver
from remoor._link.pump import (
    FRAME_COST,
    LINGER_SECONDS,
    NOBLOCK,
    ROUTING_ID_BYTES,
    SNDMORE,
    Pump,
    Socket,
    send,
)
from remoor._link.socket_path import same_user
from remoor.supervisor.transport.descriptors import bytes_sent_to, hang_up, running_out

MAX_UNAUTHENTICATED = 2048
"""How many connections may be waiting to authenticate. One more disconnects the oldest."""
UNAUTHENTICATED_SECONDS = 10.0
UNAUTHENTICATED_BYTES = 64 * 1024
SWEEP_SECONDS = 0.01
"""The pause between checks of the unauthenticated connections, for each 200 of them. libzmq keeps
reading in between, so a longer pause would let them send more than their allowance."""
QUEUED_FRAMES = 256
"""How many unread frames libzmq queues for one peer. Further ones wait in the kernel."""
LAST_FRAMES_SECONDS = 0.25
"""A peer's loss is reported when the socket has no more frames, or after this long if other peers
keep it busy."""


@dataclass(eq=False, slots=True)
class _Connection:
    descriptor: int
    deadline: float
    peer: "_Peer | None" = None


class _Peer(Channel):
    """One peer's channel. Each end sends an empty frame as a greeting, and another as a goodbye."""

    __slots__ = ("allowance", "connection", "id", "receiver", "router", "writable")

    def __init__(self, router: "Router", id: bytes) -> None:
        self.router = router
        self.id = id
        self.connection: _Connection | None = None
        self.receiver: Receiver | None = None
        self.writable = True
        self.allowance: int | None = UNAUTHENTICATED_BYTES
        """The bytes that it may still send, or None once it has authenticated."""

    def open(self, receiver: Receiver) -> None:
        self.receiver = receiver

    def write(self, frame: bytes) -> None:
        if self.writable:
            self.router.send(self, frame)

    def close(self) -> None:
        self.receiver = None
        self.router.disconnect(self, LINGER_SECONDS)

    def admit(self) -> None:
        if self.writable:
            self.router.admit(self)

    def end(self, reason: str, linger: float = 0) -> None:
        receiver, self.receiver = self.receiver, None
        self.router.disconnect(self, linger)
        if receiver:
            receiver.lost(reason)


class Router:
    """Calls `accept` for each new peer. It must open or close the channel before it returns."""

    def __init__(
        self, context: zmq.Context[Socket], accept: Callable[[Channel], None], *, tcp: bool
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._accept: Callable[[Channel], None] | None = accept
        self._tcp = tcp
        self._peers: dict[bytes, _Peer] = {}
        self._connections: dict[int, _Connection] = {}
        self._unauthenticated: dict[_Connection, None] = {}  # Oldest first.
        self._closing: set[_Connection] = set()
        self._gone: dict[_Peer, float] = {}
        self._sweeper: asyncio.TimerHandle | None = None
        self._emptied = asyncio.Event()
        self._pump = Pump(
            context,
            zmq.ROUTER,
            zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED,
            read=self._read,
            on_event=self._event,
            on_idle=self._idle,
        )
        self.socket = self._pump.socket
        self.socket.router_mandatory = True
        self.socket.rcvhwm = QUEUED_FRAMES
        # With a domain, libzmq refuses ZMTP 1.0, for which almost any garbage would pass.
        self.socket.zap_domain = b"remoor"

    def bind(self, endpoint: str, descriptor: int) -> None:
        """Accept from a listening socket, which libzmq then owns."""
        self.socket.use_fd = descriptor
        self.socket.bind(endpoint)
        self._pump.poke()

    async def disconnect_all(self) -> None:
        """Take no more peers, say goodbye to each, and return when all have hung up."""
        self._accept = None
        for peer in list(self._peers.values()):
            peer.end("the supervisor stopped listening", LINGER_SECONDS)
        if self._peers:
            self._emptied.clear()
            await self._emptied.wait()

    def close(self) -> None:
        for peer in self._peers.values():
            peer.writable, peer.connection = False, None
        if self._sweeper:
            self._sweeper.cancel()
        self._pump.close()

    def send(self, peer: _Peer, frame: bytes) -> bool:
        """Send a frame, and return whether the peer is still there."""
        self._pump.poke()
        try:
            send(self.socket, peer.id, NOBLOCK | SNDMORE)
        except zmq.ZMQError:  # With no high-water mark, the one cause is that the peer has gone.
            self._mark_gone(peer)
            return False
        send(self.socket, frame, NOBLOCK)
        return True

    def admit(self, peer: _Peer) -> None:
        """Lift the limits from a peer that has authenticated."""
        peer.allowance = None
        if peer.connection:
            self._unauthenticated.pop(peer.connection, None)

    def disconnect(self, peer: _Peer, linger: float) -> None:
        """Say goodbye, and hang up on a peer that has not done so itself after `linger`."""
        if peer.writable and self.send(peer, b"") and (connection := peer.connection):
            connection.deadline = self._loop.time() + linger
            self._closing.add(connection)
            self._sweep_soon()
        peer.writable = False

    def _read(self) -> int:
        socket = self.socket
        id = socket.recv(NOBLOCK)
        peer = self._peers.get(id)
        if peer is None:
            return self._read_greeting(id)
        # An uncopied frame carries its `more` flag, which is slow to ask the socket for.
        part = socket.recv(NOBLOCK, False)
        frame = part.bytes
        size = len(frame)
        if part.more:
            size += self._discard_after(part)
            peer.end("the peer sent a multipart message")
        elif not size:
            peer.end("the peer closed the connection")
        elif peer.allowance is not None and size > peer.allowance:
            peer.end("the peer sent too much before it was admitted")
        elif peer.receiver:
            if peer.allowance is not None:
                peer.allowance -= size
            peer.receiver.frame(frame)
        return size

    def _discard_after(self, part: zmq.Frame) -> int:
        size = 0
        while part.more:
            part = self.socket.recv(NOBLOCK, copy=False)
            size += len(part) + FRAME_COST
        return size

    def _read_greeting(self, id: bytes) -> int:
        """Read a new peer's first message, match it to its connection, and return its size."""
        frame = self.socket.recv(NOBLOCK, copy=False)
        size = len(frame) + self._discard_after(frame)
        self._pump.read_events()
        descriptor = int(frame.get(zmq.SRCFD))
        connection = self._connections.get(descriptor)
        peer = self._peers[id] = _Peer(self, id)
        well_formed = not size and len(id) >= ROUTING_ID_BYTES and (self._tcp or same_user(frame))
        if connection is None:
            self._mark_gone(peer)
        elif self.send(peer, b""):
            if connection.peer:
                # That peer had the descriptor earlier, and libzmq had not yet forgotten it.
                self._mark_gone(connection.peer)
            connection.peer, peer.connection = peer, connection
        if well_formed and self._accept and not running_out(descriptor):
            self._accept(peer)
        else:
            self.disconnect(peer, 0)
        return size

    def _event(self, event: int, descriptor: int) -> None:
        if ended := self._connections.pop(descriptor, None):
            if ended.peer:
                self._mark_gone(ended.peer)
            self._unauthenticated.pop(ended, None)
            self._closing.discard(ended)
        if event == zmq.EVENT_ACCEPTED:
            connection = self._connections[descriptor] = _Connection(descriptor, 0)
            self._mark_unauthenticated(connection)
            if running_out(descriptor):
                connection.deadline = 0

    def _mark_unauthenticated(self, connection: _Connection) -> None:
        connection.peer = None
        connection.deadline = self._loop.time() + UNAUTHENTICATED_SECONDS
        self._closing.discard(connection)
        self._unauthenticated[connection] = None
        self._sweep_soon()

    def _mark_gone(self, peer: _Peer) -> None:
        """Stop writing to a peer. Its loss is reported after the frames that it had sent."""
        if peer.connection:
            # If the connection is still open, it belongs to another peer, which is yet to be seen.
            self._mark_unauthenticated(peer.connection)
        peer.writable, peer.connection = False, None
        self._gone.setdefault(peer, self._loop.time() + LAST_FRAMES_SECONDS)
        self._pump.poke()
        self._sweep_soon()

    def _idle(self) -> None:
        if self._gone:
            for peer in list(self._gone):
                self._forget(peer)

    def _forget(self, peer: _Peer) -> None:
        del self._gone[peer], self._peers[peer.id]
        if not self._peers:
            self._emptied.set()
        peer.end("the peer closed the connection")

    def _sweep_soon(self) -> None:
        if not self._sweeper:
            delay = SWEEP_SECONDS * (
                1 + min(len(self._unauthenticated), MAX_UNAUTHENTICATED) // 200
            )
            self._sweeper = self._loop.call_later(delay, self._sweep)

    def _sweep(self) -> None:
        """Hang up on connections that are over a limit, and report the peers that have gone."""
        self._sweeper = None
        if self._unauthenticated or self._closing or self._gone:
            self._sweep_soon()
        now = self._loop.time()
        surplus = len(self._unauthenticated) - MAX_UNAUTHENTICATED
        for age, connection in enumerate(list(self._unauthenticated)):
            if (
                age < surplus
                or connection.deadline <= now
                or bytes_sent_to(connection.descriptor, tcp=self._tcp) > UNAUTHENTICATED_BYTES
            ):
                self._hang_up(connection)
        for connection in [each for each in self._closing if each.deadline <= now]:
            # If the send fails, the peer has gone, and its descriptor may be another peer's by now.
            if connection.peer and self.send(connection.peer, b""):
                self._hang_up(connection)
        for peer in [each for each, deadline in self._gone.items() if deadline <= now]:
            self._forget(peer)

    def _hang_up(self, connection: _Connection) -> None:
        def still_open() -> bool:
            self._pump.read_events()  # libzmq reports a disconnect before it frees the descriptor.
            return self._connections.get(connection.descriptor) is connection

        hang_up(connection.descriptor, still_open)
