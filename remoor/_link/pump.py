"""`Pump`: one raw ZeroMQ socket and its monitor, driven by the event loop."""

import asyncio
import itertools
import struct
import weakref
from collections.abc import Callable

import zmq
import zmq.backend

from remoor._fork import call_in_children

Socket = zmq.Socket[bytes]

ROUTING_ID_BYTES = 16
"""A routing id is random and this long, so that nobody can claim another connection's."""
LINGER_SECONDS = 1.0
"""How long a closed connection may take to deliver what was written to it."""
PASS_BYTES = 256 * 1024
FRAME_COST = 1024
"""So that a flood cannot starve the loop, one pass stops reading after `PASS_BYTES`. Each frame
counts this much on top of its length, which also bounds the number of small ones."""

# For the hot path: pyzmq's enums and its wrapper around `send` cost as much as the call itself.
NOBLOCK, SNDMORE = int(zmq.NOBLOCK), int(zmq.SNDMORE)
_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
send = zmq.backend.Socket.send

_EVENT = struct.Struct("=HI")
_monitors = itertools.count()


class Pump:
    """Calls `read` for each message, `on_event` for each of the monitor's `events`, and `on_idle`
    whenever no message is left. `read` receives one message and returns its size, or raises
    `zmq.Again`.

    A ZeroMQ descriptor is edge-triggered, and any call on the socket may consume the edge. So
    whoever sends on `socket` must call `poke`, or a message that arrived meanwhile is never read.
    """

    def __init__(
        self,
        context: zmq.Context[Socket],
        kind: int,
        events: int,
        *,
        read: Callable[[], int],
        on_event: Callable[[int, int], None],
        on_idle: Callable[[], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._read, self._on_event, self._on_idle = read, on_event, on_idle
        self._check_scheduled = self.closed = False
        self.socket = context.socket(kind)
        sockets = [self.socket]
        self._dispose = weakref.finalize(self, _dispose, sockets)
        self._dispose.atexit = False  # Another thread's loop may still be using them.
        try:
            self.socket.linger = 0
            self.socket.sndhwm = 0  # The link bounds what is written, in bytes.
            endpoint = f"inproc://monitor-{next(_monitors)}"
            self._monitor = context.socket(zmq.PAIR)
            sockets.append(self._monitor)
            self._monitor.rcvhwm = 0  # A full monitor would block libzmq's I/O thread.
            self.socket.monitor(endpoint, events)
            self._monitor.connect(endpoint)
        except zmq.ZMQError:
            self._dispose()
            raise
        call_in_children(self, Pump._disown)
        self._loop.add_reader(self.socket.fileno(), self._drain)
        self._loop.add_reader(self._monitor.fileno(), self.read_events)
        self.read_events()  # The descriptor signals only after a read has found nothing.

    def poke(self) -> None:
        """Check the socket for messages in the next pass of the loop."""
        if not self._check_scheduled:
            self._check_scheduled = True
            self._loop.call_soon(self._after_poke)

    def read_events(self) -> None:
        """Report every event that has happened so far."""
        while not self.closed and _readable(self._monitor):
            event, _endpoint = self._monitor.recv(), self._monitor.recv()
            self._on_event(*_EVENT.unpack(event))

    def close(self, linger: float = 0) -> None:
        if self.closed:
            return
        self.closed = True
        self._loop.remove_reader(self.socket.fileno())
        self._loop.remove_reader(self._monitor.fileno())
        self.socket.linger = int(linger * 1000)
        self._dispose()

    def _after_poke(self) -> None:
        self._check_scheduled = False
        if self.closed:
            return
        if _readable(self.socket):  # Asking costs half as much as a read that finds nothing.
            self._drain()
        else:
            self._on_idle()

    def _disown(self) -> None:
        """In a forked child, leave the sockets alone. Any call on them could block for ever."""
        self.closed = True
        self._read = lambda: 0
        self._dispose.detach()

    def _drain(self) -> None:
        read = self._read
        try:
            budget = PASS_BYTES - read()
            if not self.closed and not _readable(self.socket):  # Most messages come alone.
                self._on_idle()
                return
            while budget > 0 and not self.closed:
                budget -= read() + FRAME_COST
        except zmq.Again:
            self._on_idle()
            return
        except BaseException:
            self.poke()  # One receiver's bug must not leave the others' messages unread.
            raise
        self.poke()


def _readable(socket: Socket) -> bool:
    return bool(socket.get(_EVENTS) & _POLLIN)  # type: ignore[operator]


def _dispose(sockets: list[Socket]) -> None:
    """Stop the monitor first, since an event that nobody reads blocks libzmq's thread for good."""
    if not sockets[0].closed:
        sockets[0].monitor(None, 0)
    for socket in sockets:
        socket.close()
