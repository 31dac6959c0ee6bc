"""`Link`: messages over a channel, with batching, flow control and pings."""

import asyncio
import struct
from collections import deque
from collections.abc import Callable
from typing import Any

from remoor._link.channel import Channel, MemoryChannel
from remoor.protocol.errors import RemoorError
from remoor.protocol.link import Ack, Bye, Codec, Message, Ping, encode_into

FRAME_WEIGHT = 256
"""What a frame costs beyond its length, so that a window also bounds the number of frames."""
ACK_EVERY = 256 * 1024
WINDOW = 4 * ACK_EVERY
"""Bulk messages wait while this much is unacknowledged. Others go ahead of them."""
FULL_FRAME = 256 * 1024
SILENT_TICKS = 4

_HEADER = bytearray(b"\xdd\0\0\0\0")
_write_count = struct.Struct(">I").pack_into


class Link:
    """All that is sent in one pass of the loop travels as one frame.

    `on_lost` is called once, unless `close` comes first. It gets the peer's `Bye` if there was
    one, and `unavailable` otherwise.
    """

    def __init__(
        self,
        channel: Channel,
        codec: Codec,
        on_message: Callable[[Any], None],
        on_lost: Callable[[RemoorError], None],
    ) -> None:
        self.channel = channel
        self.on_message = on_message
        self.on_lost = on_lost
        self.on_ack: Callable[[], None] | None = None
        self.max_frame = 2**32
        self.max_unread = 2**63
        self.closed = False
        self._codec = codec
        self._loop = asyncio.get_running_loop()
        self._buffer = _HEADER.copy()
        self._count = 0
        self._bulk: deque[Message] = deque()
        self._sent = self._acked = self._received = self._reported = 0
        self._silence = 0
        self._timer: asyncio.TimerHandle | None = None
        channel.open(self)

    def send(self, message: Message) -> None:
        if self.closed:
            return
        if not self._count:
            self._loop.call_soon(self.flush, True)
        encode_into(message, self._buffer, -1)
        self._count += 1
        if len(self._buffer) >= FULL_FRAME:
            self.flush()

    def send_bulk(self, message: Message) -> None:
        """Send after earlier bulk messages, once the peer keeps up."""
        if self._bulk or self._sent - self._acked >= WINDOW:
            self._bulk.append(message)
        else:
            self.send(message)

    def flush(self, from_loop: bool = False) -> None:
        if not self._count or self.closed:
            return
        frame, self._buffer = self._buffer, _HEADER.copy()
        _write_count(frame, 1, self._count)
        self._count = 0
        if self._sent - self._acked > self.max_unread:
            self._loop.call_soon(self.lost, "the peer asks for more than it reads")
            return
        self._sent += len(frame) + FRAME_WEIGHT
        if from_loop and type(self.channel) is MemoryChannel:
            self.channel.hand_over(bytes(frame))
        else:
            self.channel.write(bytes(frame))

    def watch(self, timeout: float | None) -> None:
        """Ping a quiet peer, and count it as lost within `timeout` of its last frame.

        Silence is counted in ticks, not in time, so a pause of this process is one tick at most.
        """
        if self._timer:
            self._timer.cancel()
        if timeout is not None and not self.closed:
            self._timer = self._loop.call_later(timeout / (SILENT_TICKS + 1), self._tick, timeout)

    def close(self, why: RemoorError | None = None) -> None:
        if self.closed:
            return
        while self._bulk and not why:
            self.send(self._bulk.popleft())
        if why:
            self.send(Bye(why.code, why.message))
        self.flush()
        self._shut()

    def drop(self, why: RemoorError) -> None:
        """Tell the peer why, close, and report the loss."""
        if not self.closed:
            self.close(why)
            self.on_lost(why)

    def frame(self, frame: bytes) -> None:
        self._silence = 0
        self._received += len(frame) + FRAME_WEIGHT
        try:
            if len(frame) > self.max_frame:
                raise RemoorError("too_large", f"a frame is over {self.max_frame} bytes")
            messages = self._codec.decode(frame)
        except RemoorError as exc:
            self.drop(exc)
            return
        pinged = False
        for message in messages:
            kind = type(message)
            if self.closed:
                return
            if kind is Ack:
                self._acknowledged(message.received)
            elif kind is Ping:
                pinged = True
            elif kind is Bye:
                self._shut()
                self.on_lost(RemoorError(message.code, message.message))
            else:
                self.on_message(message)
        if pinged or self._received - self._reported >= ACK_EVERY:
            self._reported = self._received
            self.send(Ack(self._received))

    def lost(self, reason: str) -> None:
        if not self.closed:
            self._shut()
            self.on_lost(RemoorError("unavailable", reason))

    def _acknowledged(self, received: int) -> None:
        self._acked = min(received, self._sent)
        while self._bulk and self._sent - self._acked < WINDOW:
            self.send(self._bulk.popleft())
        if self.on_ack:
            self.on_ack()

    def _tick(self, timeout: float) -> None:
        if self._silence >= SILENT_TICKS:
            self.lost(f"the peer was silent for {timeout:g}s")
            return
        if self._silence:
            self.send(Ping())
        self._silence += 1
        self.watch(timeout)

    def _shut(self) -> None:
        self.closed = True
        self._bulk.clear()
        self.watch(None)
        self.channel.close()
