"""A channel over a connected Unix socket: each frame is preceded by its length."""

import asyncio
import socket
import threading

from remoor._fork import close_in_children
from remoor._link.channel import Channel, Receiver

READ_BYTES = 256 * 1024
REREAD_SECONDS = 0.02
"""A peer that dies with our bytes unread resets the socket, and uvloop then calls the reader only
once more. If that call gets data, the death would go unnoticed. So each read is followed by
another, this much later, until one finds nothing."""


class _ReadBuffer(threading.local):
    """All the channels of a thread read into this.

    `recv` would allocate `READ_BYTES` and then shrink that to fit. Each remnant that stays in use
    splits the heap, so the process would grow for as long as it ran.
    """

    def __init__(self) -> None:
        self.view = memoryview(bytearray(READ_BYTES))


_read_buffer = _ReadBuffer()


class StreamChannel(Channel):
    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        close_in_children(sock.fileno())
        self._socket = sock
        self._loop = asyncio.get_running_loop()
        self._receiver: Receiver | None = None
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self._reread_timer: asyncio.TimerHandle | None = None

    def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._loop.add_reader(self._socket.fileno(), self._read)

    def write(self, frame: bytes) -> None:
        if self._receiver is None:
            return
        waiting = bool(self._outgoing)
        self._outgoing += len(frame).to_bytes(4)
        self._outgoing += frame
        if not waiting:
            self._send()
            if self._outgoing:
                self._loop.add_writer(self._socket.fileno(), self._writable)

    def close(self) -> None:
        if self._receiver is not None:
            self._receiver = None
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
        if self._reread_timer:
            self._reread_timer.cancel()
        self._socket.close()

    def _send(self) -> None:
        try:
            del self._outgoing[: self._socket.send(self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            self._outgoing.clear()  # The reading side reports the loss, after what is unread.

    def _writable(self) -> None:
        self._send()
        if not self._outgoing:
            self._loop.remove_writer(self._socket.fileno())

    def _reread(self) -> None:
        self._reread_timer = None
        self._read()

    def _read(self) -> None:
        view = _read_buffer.view
        try:
            size = self._socket.recv_into(view)
        except BlockingIOError:
            return
        except OSError:
            size = 0
        if not size and (receiver := self._receiver):
            self.close()
            receiver.lost("the peer closed the connection")
            return
        buffer = self._incoming
        buffer += view[:size]
        while self._receiver and len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
            frame = bytes(memoryview(buffer)[4:end])
            del buffer[:end]
            self._receiver.frame(frame)
        if self._receiver and not self._reread_timer:
            self._reread_timer = self._loop.call_later(REREAD_SECONDS, self._reread)
