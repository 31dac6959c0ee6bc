"""`Link`: messages over a channel, with batching, flow control and pings."""

import asyncio
import struct
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import copy_context
from typing import Any

from remoor._link.channel import Channel, MemoryChannel
from remoor.protocol.errors import RemoorError
from remoor.protocol.link import Ack, Bye, Codec, Message, Ping, append_message

FRAME_WEIGHT = 256
"""A frame's *weight* is its length plus this, so that a window also bounds the number of frames."""
ACK_EVERY = 256 * 1024
WINDOW = 4 * ACK_EVERY
"""Bulk messages wait while this much is unacknowledged. Others go ahead of them."""
FULL_FRAME = 256 * 1024
"""A frame of this size is sent at once, without waiting for the end of the loop's pass."""
SILENT_TICKS = 4
"""A peer is lost after this many checks in a row have found nothing new from it."""

_HEADER = bytearray(b"\xdd\0\0\0\0")
_write_count = struct.Struct(">I").pack_into


class Link:
    """Sends and receives messages. All that is sent in one pass of the loop travels as one frame.

    `on_message` gets each message that `codec` decodes. `on_lost` is called once when the
    connection ends, unless `close` comes first. It gets the error in the peer's `Bye` if there was
    one, and `unavailable` otherwise.

    The owner may lower two limits, and the link ends beyond either: `max_frame` is the size of a
    frame from the peer, and `max_unread` the weight of the frames that the peer has not read.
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
        self._context = copy_context()
        """Frames leave in this context, so that no sender's variables reach a peer on this loop."""
        self._buffer = _HEADER.copy()
        self._count = 0
        self._bulk: deque[Message] = deque()
        self._sent = self._acked = self._received = self._reported = 0
        self._silence = 0
        self._timer: asyncio.TimerHandle | None = None
        channel.open(self)

    @property
    def unacknowledged(self) -> int:
        """The weight of the frames that the peer is not known to have read."""
        return self._sent - self._acked

    @property
    def received_bytes(self) -> int:
        """The weight of all the frames that have come from the peer."""
        return self._received

    @property
    def encoded_bytes(self) -> int:
        """The weight of all that has been encoded for the peer, whether it has left or not."""
        return self._sent + len(self._buffer)

    def send(self, message: Message) -> None:
        """Add a message to the next frame. One that cannot be encoded raises `invalid`, and the
        link and its other messages are unharmed."""
        if self.closed:
            return
        append_message(message, self._buffer)
        if not self._count:
            self._loop.call_soon(self.flush, True, context=self._context)
        self._count += 1
        if len(self._buffer) >= FULL_FRAME:
            self.flush()

    def send_bulk(self, message: Message) -> None:
        """Send a message that may be large: after earlier such ones, and within `WINDOW`."""
        if self._bulk or self._sent - self._acked >= WINDOW:
            self._bulk.append(message)
        else:
            self.send(message)

    def hand_over(self, message: Message) -> bool:
        """Give a message as it is to a peer on this loop, and return whether that was possible.

        It saves encoding and a pass of the loop. The peer acts on it before this returns, so it is
        only for messages that the peer merely buffers, and that have their own flow control.
        """
        if type(self.channel) is not MemoryChannel or self._count or self._bulk:
            return False
        if type(peer := self.channel.idle_receiver) is not Link:
            return False
        peer.on_message(message)
        return True

    def flush(self, from_loop: bool = False) -> None:
        """Send the frame so far. `from_loop` says that the event loop itself is the caller, so a
        peer in this process may read the frame at once."""
        if not self._count or self.closed:
            return
        frame, self._buffer = self._buffer, _HEADER.copy()
        _write_count(frame, 1, self._count)
        self._count = 0
        unread = self._sent - self._acked
        self._sent += len(frame) + FRAME_WEIGHT
        if unread > self.max_unread:
            self._loop.call_soon(self.lost, "the peer asks for more than it reads")
            return
        if from_loop and type(self.channel) is MemoryChannel:
            self.channel.write_now(bytes(frame))
        else:
            self.channel.write(bytes(frame))

    def watch(self, timeout: float | None) -> None:
        """Ping a quiet peer, and count it as lost within `timeout` of its last frame.

        Silence is counted in timer ticks and not on a clock. If this process is paused for a long
        time, that counts as one tick, and the peer is not blamed for it.
        """
        if self._timer:
            self._timer.cancel()
        if timeout is not None and not self.closed:
            self._timer = self._loop.call_later(timeout / (SILENT_TICKS + 1), self._tick, timeout)

    def close(self, why: RemoorError | None = None) -> None:
        """Send what is waiting, and end the connection. With `why`, waiting bulk messages are
        dropped, and the peer is told the reason."""
        if self.closed:
            return
        while self._bulk and not why:
            self._send_next_bulk()
        if why:
            self.send(Bye(why.code, why.message.encode(errors="backslashreplace").decode()))
        self.flush()
        self._close_channel()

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
        self.receive(messages)

    def receive(self, messages: Iterable[Any]) -> None:
        """Act on the link's own messages, and pass the others on."""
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
                self._close_channel()
                self.on_lost(RemoorError(message.code, message.message))
            else:
                self.on_message(message)
        if pinged or self._received - self._reported >= ACK_EVERY:
            self._reported = self._received
            self.send(Ack(self._received))

    def lost(self, reason: str) -> None:
        if not self.closed:
            self._close_channel()
            self.on_lost(RemoorError("unavailable", reason))

    def _acknowledged(self, received: int) -> None:
        self._acked = max(self._acked, min(received, self._sent))
        while self._bulk and self._sent - self._acked < WINDOW:
            self._send_next_bulk()
        if self.on_ack:
            self.on_ack()

    def _send_next_bulk(self) -> None:
        try:
            self.send(self._bulk.popleft())
        except RemoorError as exc:
            # The caller of `send_bulk` has returned, and raising here would lose later messages.
            report = {"message": "remoor dropped a message that it cannot encode", "exception": exc}
            self._loop.call_exception_handler(report)

    def _tick(self, timeout: float) -> None:
        if self._silence >= SILENT_TICKS:
            self.lost(f"the peer was silent for {timeout:g}s")
            return
        if self._silence:
            self.send(Ping())
        self._silence += 1
        self.watch(timeout)

    def _close_channel(self) -> None:
        self.closed = True
        self._bulk.clear()
        self.watch(None)
        self.channel.close()
