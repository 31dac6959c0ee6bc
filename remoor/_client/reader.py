"""A reader: a cursor, and the events received ahead of whoever iterates."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from operator import length_hint
from typing import Any

from remoor._client.data import INTERRUPTED, Event, readable, result_of
from remoor._client.handle import Handle
from remoor._client.pending import Lane
from remoor.protocol import client as c
from remoor.protocol import cursor
from remoor.protocol.errors import RemoorError, error
from remoor.protocol.policy import KIB
from remoor.protocol.values import unpack_run

WINDOW = 256 * KIB

Run = tuple[c.Entry, str, int]
"""An entry, its incarnation, and how many of its events come before the cursor."""


class Reader:
    """It starts before it is iterated, and holds at most a window and one more entry."""

    lane: Lane

    def __init__(
        self,
        handle: Handle,
        after: tuple[str, int],
        *,
        follow: bool = True,
        turn: str | None = None,
        store: str | None = None,
    ) -> None:
        self.lane = handle
        self.about_turn = turn is not None
        self.ended: bytes | None = None
        """The data of its turn's `turn_ended`, once that has been received."""
        self.done = False
        self._incarnation, self._seq = after
        self._follow = follow
        self._turn = turn
        self._store = store
        self._id: int | None = None
        self._runs: deque[Run] = deque()
        self._unread = self._owed = 0
        self._error: RemoorError | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._iterated = self._announced = self._insist = False
        self._values: Iterator[Any] = iter(())
        self._shown: tuple[object, int] = (None, 0)

    def follow_submit(self, id: int, store: str | None) -> None:
        """Take the events that a `Submit` with a window has asked for."""
        self._id, self._store = id, store
        self.lane.pending[self] = None
        self.lane.connection.replies[id] = self._replied

    def events(self) -> AsyncGenerator[Event, None]:
        return self._events(_Tether(self))

    def outputs(self) -> AsyncGenerator[Any, None]:
        return self._outputs(_Tether(self))

    async def _events(self, tether: "_Tether") -> AsyncGenerator[Event, None]:
        self._begin()
        try:
            while self._runs or await self._more():
                entry, incarnation, skip = self._take()
                kind, turn, seq = entry.kind, entry.turn, entry.seq + skip - 1
                if not entry.count:
                    yield Event(
                        seq, cursor.write(incarnation, seq), kind, turn, readable(entry.data)
                    )
                    continue
                self._values = iter(_values(entry, skip))
                for value in self._values:
                    seq += 1
                    yield Event(seq, f"{incarnation}.{seq}", kind, turn, value)
        finally:
            self.stop()

    async def _outputs(self, tether: "_Tether") -> AsyncGenerator[Any, None]:
        self._begin()
        try:
            while self._runs or await self._more():
                entry, _, skip = self._take()
                if entry.kind == "output":
                    self._values = iter(_values(entry, skip))
                    for value in self._values:
                        yield value
                elif entry.kind == "turn_ended":
                    result_of(entry.data)
                elif entry.kind == "gap":
                    why = readable(entry.data)["reason"]
                    raise RemoorError("gap", f"outputs are missing: {why}")
        finally:
            self.stop()

    def send(self) -> None:
        connection = self.lane.connection
        self._id, self._owed, self._announced = connection.next_id(), 0, False
        after, window = cursor.write(self._incarnation, self._seq), max(WINDOW - self._unread, 0)
        read = c.Read(self._id, False, self.lane.number, after, window, self._follow, self._turn)
        connection.send(read, self._replied)

    def suspend(self) -> None:
        if self._id is not None:
            self.lane.connection.replies.pop(self._id, None)
            self._id = None

    def check_store(self, store: str) -> None:
        if self._turn and self._store not in (None, store):
            self.ended = INTERRUPTED
            entry = c.Entry(self._seq + 1, 1, "turn_ended", self._turn, INTERRUPTED)
            self._runs.append((entry, self._incarnation, 0))
            self._finish()

    def fail(self, why: RemoorError) -> None:
        self._error = why
        self._finish()

    def stop(self) -> None:
        self.lane.connection.iterating.pop(self, None)
        if self._id is not None:
            self.lane.connection.send(c.Unread(self._id, False, self.lane.number))
        if not self.done:
            self._finish()

    def drop(self) -> None:
        """Stop, from the garbage collector: on any thread, at any moment."""
        if not self.done:
            with suppress(RuntimeError):  # The loop has closed.
                self.lane.connection.loop.call_soon_threadsafe(self.stop)

    def insist(self) -> None:
        """Its turn's result is awaited too, which must not be taken to mean that nobody reads."""
        self._insist = True
        self._announce()

    def show_progress(self) -> None:
        """A slow reader is not a stalled one, though it may take long to use up half a window."""
        position = (self._values, length_hint(self._values))
        if position != self._shown and (self._runs or position[1]):
            self._credit()
        self._shown = position

    def _begin(self) -> None:
        self._iterated = True
        self.lane.connection.iterating[self] = None
        self._announce()

    def _announce(self) -> None:
        """The supervisor waits only briefly for a reader that is not known to be iterated."""
        if (
            self._iterated
            and not self._announced
            and (self._insist or self._unread + self._owed >= WINDOW // 2)
        ):
            self._credit()

    async def _more(self) -> bool:
        while not self._runs:
            if self._error:
                raise error(self._error.code, self._error.message)
            if self.done:
                return False
            self._waiter = self.lane.connection.loop.create_future()
            await self._waiter
        return True

    def _take(self) -> Run:
        run = self._runs.popleft()
        weight = c.ENTRY_WEIGHT + len(run[0].data)
        self._unread -= weight
        self._owed += weight
        if self._owed >= WINDOW // 2:
            self._credit()
        return run

    def _credit(self) -> None:
        if self._id is not None:
            self.lane.connection.send(c.Credit(self._id, False, self.lane.number, self._owed))
            self._owed, self._announced = 0, True

    def _replied(self, reply: c.Events | c.Refused) -> None:
        if isinstance(reply, c.Refused):
            self.fail(error(reply.code, reply.message))
            return
        handle: Handle = self.lane  # type: ignore[assignment]
        for entry in reply.entries:
            skip = max(self._seq + 1 - entry.seq, 0) if entry.count else 0
            self._incarnation, self._seq = handle.incarnation, entry.seq + entry.count - 1
            self._unread += c.ENTRY_WEIGHT + len(entry.data)
            self._runs.append((entry, self._incarnation, skip))
            if self._turn and entry.kind == "turn_ended":
                self.ended = entry.data
        self._store = handle.store
        if reply.end:
            self._finish()
            return
        self._announce()
        self._wake()

    def _finish(self) -> None:
        self.done = True
        self.suspend()
        self.lane.discard(self)
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class _Tether:
    """Stops the reader of a generator that is dropped unstarted, and so runs no `finally`."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def __del__(self) -> None:
        self._reader.drop()


def _values(entry: c.Entry, skip: int) -> list[Any]:
    values = [readable(entry.data)] if entry.count == 1 else unpack_run(entry.data, entry.count)
    return values[skip:] if skip else values
