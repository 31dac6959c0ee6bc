"""`Reader`: receives a session's events from a cursor on, and buffers them for an iterator.

Flow control is by credit. The supervisor sends up to `WINDOW` bytes, and the reader grants more as
its events are consumed. Credit also tells the supervisor that somebody is iterating: it slows the
agent down for such a reader, but only briefly for one that may never be read.
"""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from operator import length_hint
from typing import Any

from remoor._client.data import INTERRUPTED
from remoor._client.handle import Handle
from remoor._client.pending import RequestQueue
from remoor.protocol import client as c
from remoor.protocol import cursor
from remoor.protocol.errors import RemoorError, error
from remoor.protocol.policy import KIB
from remoor.protocol.values import LARGE_VALUE, unpack_run

WINDOW = 256 * KIB

Received = tuple[c.Entry, str, int]
"""An entry, its incarnation, and how many of its events to skip because they were seen before."""


class Reader:
    """Reads after the cursor `after`: the whole log, or the events of `turn`, which `store` has.

    It starts receiving before it is iterated, and holds at most a window and one more entry.
    """

    queue: RequestQueue

    def __init__(
        self,
        handle: Handle,
        after: tuple[str, int],
        *,
        follow: bool = True,
        turn: str | None = None,
        store: str | None = None,
    ) -> None:
        self.queue = handle
        self.about_turn = turn is not None
        self.buffer: deque[Received] = deque()
        self.ended: bytes | None = None
        """The data of its turn's `turn_ended`, once that has been received."""
        self.withdrawn: bytes | None = None
        """The ranges of its turn's outputs that are known to be withdrawn, as a packed list."""
        self._done = False
        self._incarnation, self._seq = after
        self._follow = follow
        self._turn = turn
        self._store = store
        self._id: int | None = None
        """The id of the request that the supervisor is answering, if there is one."""
        self._buffered_bytes = self._unacked_bytes = 0
        self._error: RemoorError | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._iterated = self._credit_sent = self._result_awaited = False
        self._values: Iterator[Any] = iter(())
        self._last_position = (0, 0)

    def follow_submit(self, id: int, store: str | None) -> None:
        """Receive the events that a `Submit` asked for, in place of sending a `Read`."""
        self._id, self._store = id, store
        self.queue.pending[self] = None
        self.queue.connection.replies[id] = self._replied

    # For the iterator.

    @property
    def has_more(self) -> bool:
        return bool(self.buffer or length_hint(self._values))

    async def wait(self) -> bool:
        """Wait until `buffer` has an entry. False at the end. Cancelling this loses nothing."""
        while not self.buffer:
            if self._error:
                raise error(self._error.code, self._error.message)
            if self._done:
                return False
            if self._waiter and not self._waiter.done():
                raise RuntimeError("another task is already waiting on this iterator")
            self._mark_iterated()
            self._waiter = self.queue.connection.loop.create_future()
            await self._waiter
        return True

    def take(self) -> Received:
        """Remove the oldest entry from `buffer`."""
        if not self._iterated:
            self._mark_iterated()
        received = self.buffer.popleft()
        weight = c.ENTRY_WEIGHT + len(received[0].data)
        self._buffered_bytes -= weight
        self._unacked_bytes += weight
        if self._unacked_bytes >= WINDOW // 2:
            self._send_credit()
        return received

    def put_back(self, entry: c.Entry, incarnation: str, skip: int) -> None:
        """Undo the last `take`."""
        weight = c.ENTRY_WEIGHT + len(entry.data)
        self.buffer.appendleft((entry, incarnation, skip))
        self._buffered_bytes += weight
        self._unacked_bytes = max(self._unacked_bytes - weight, 0)

    def values(self, entry: c.Entry, skip: int) -> Iterator[Any]:
        """Unpack an entry of several values. The reader watches this iterator for progress."""
        values = unpack_run(entry.data, entry.count)
        self._values = iter(values[skip:] if skip else values)
        return self._values

    def close(self) -> None:
        """Discard what is buffered, and tell the supervisor to send no more."""
        connection = self.queue.connection
        self.buffer.clear()
        self._error = None
        if self._id is not None:
            connection.send(c.Unread(self._id, False, self.queue.number))
        if not self._done:
            self._finish()

    def close_soon(self) -> None:
        """`close`, for a `__del__`, which may run on any thread and in the middle of anything."""
        if not self._done:
            with suppress(RuntimeError):  # The loop has closed.
                self.queue.connection.loop.call_soon_threadsafe(self.close)

    def note_result_awaited(self) -> None:
        """The supervisor takes an `Await` to mean that nobody iterates the turn, and stops slowing
        the agent for this reader. If somebody does iterate, say so at once."""
        self._result_awaited = True
        self._announce_iteration()

    # For the queue: see `Pending`.

    def send(self) -> None:
        connection = self.queue.connection
        self._id, self._unacked_bytes, self._credit_sent = connection.next_id(), 0, False
        after = cursor.write(self._incarnation, self._seq)
        window = max(WINDOW - self._buffered_bytes, 0)
        read = c.Read(self._id, False, self.queue.number, after, window, self._follow, self._turn)
        try:
            connection.send(read, self._replied)
        except RemoorError as unsendable:
            self.fail(unsendable)

    def suspend(self) -> None:
        if self._id is not None:
            self.queue.connection.replies.pop(self._id, None)
            self._id = None

    def check_store(self, store: str) -> None:
        if self._turn and self._store not in (None, store):
            self.ended = INTERRUPTED
            entry = c.Entry(self._seq + 1, 1, "turn_ended", self._turn, INTERRUPTED)
            self.buffer.append((entry, self._incarnation, 0))
            self._finish()

    def fail(self, why: RemoorError) -> None:
        self._error = why
        self._finish()

    def _replied(self, reply: c.Events | c.Refused) -> None:
        if isinstance(reply, c.Refused):
            self.fail(error(reply.code, reply.message))
            return
        handle: Handle = self.queue  # type: ignore[assignment]
        self.withdrawn = reply.withdrawn or self.withdrawn
        for entry in reply.entries:
            skip = max(self._seq + 1 - entry.seq, 0) if entry.count else 0
            self._incarnation, self._seq = handle.incarnation, entry.seq + entry.count - 1
            self._buffered_bytes += c.ENTRY_WEIGHT + len(entry.data)
            self.buffer.append((entry, self._incarnation, skip))
            if len(entry.data) > LARGE_VALUE and entry.count <= 1 and not skip:
                self._announce_large(entry)
            if self._turn and entry.kind == "turn_ended":
                self.ended = entry.data
        self._store = handle.store
        if reply.end:
            self._finish()
            return
        self._announce_iteration()
        self._wake()

    def _announce_large(self, entry: c.Entry) -> None:
        if observer := self.queue.connection.on_large_entry:
            observer(self._incarnation, entry)

    def _mark_iterated(self) -> None:
        if not (self._iterated or self._done):
            self.queue.connection.progress_reporters[self._report_progress] = None
            self._iterated = True
            self._announce_iteration()

    def _announce_iteration(self) -> None:
        """Send the first credit once it matters. Most turns are short, and end without one."""
        if (
            self._iterated
            and not self._credit_sent
            and (self._result_awaited or self._buffered_bytes + self._unacked_bytes >= WINDOW // 2)
        ):
            self._send_credit()

    def _report_progress(self) -> None:
        """Send credit early if the consumer is behind but has moved since the last call.

        A slow consumer may need longer than `reader_timeout` for half a window, and the supervisor
        would then take it for a stalled one.
        """
        left = length_hint(self._values)
        if (self._unacked_bytes, left) != self._last_position and (self.buffer or left):
            self._send_credit()
        self._last_position = (self._unacked_bytes, left)

    def _send_credit(self) -> None:
        if self._id is not None:
            credit = c.Credit(self._id, False, self.queue.number, self._unacked_bytes)
            self.queue.connection.send(credit)
            self._unacked_bytes, self._credit_sent = 0, True

    def _finish(self) -> None:
        """Nothing more will be received. What is buffered can still be consumed."""
        self._done = True
        self.queue.connection.progress_reporters.pop(self._report_progress, None)
        self.suspend()
        self.queue.discard(self)
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
