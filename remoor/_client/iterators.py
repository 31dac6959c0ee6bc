"""The async iterators that `events()`, `outputs()` and `async for event in turn` give.

They behave like async generators, with one exception that is the reason for these classes. A
generator is finished by any exception that passes through it, so after
`wait_for(anext(outputs), 1)` had timed out it would end as if the turn were complete. Here a
cancelled wait changes nothing, and the next one goes on from the same place.
"""

import asyncio
import inspect
from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import Any, TypeVar

from remoor._client.data import Event, result_of, unpack_or_bytes
from remoor._client.reader import Reader
from remoor._client.withdrawal import Withdrawals, Withdrawn
from remoor.protocol.client import Entry
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import unpack

T = TypeVar("T")
_SKIP: Any = object()
"""Stands for an entry that has no item for this iterator."""


class _ReaderIterator(AsyncGenerator[T, None]):
    """Closing or dropping it closes its reader, which then no longer slows the agent."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._items: Iterator[T] = iter(())

    def __del__(self) -> None:
        self._reader.close_soon()

    @abstractmethod
    def _first_item(self, entry: Entry, incarnation: str, skip: int) -> T:
        """Return the first item that an entry stands for, or `_SKIP`. Put the rest in `_items`."""

    async def __anext__(self) -> T:
        for item in self._items:
            return item
        reader = self._reader
        try:
            while reader.buffer or await reader.wait():
                entry, incarnation, skip = reader.take()
                if (item := self._first_item(entry, incarnation, skip)) is not _SKIP:
                    return item
        except asyncio.CancelledError:
            # A cancelled task keeps its traceback, and so this frame. If the frame kept the
            # iterator from being dropped, the agent would wait for a reader that nobody reads.
            del self
            raise
        except RemoorError:
            reader.close()
            raise
        raise StopAsyncIteration

    async def aclose(self) -> None:
        self._items = iter(())
        self._reader.close()

    async def asend(self, value: None) -> T:
        return await self.__anext__()

    async def athrow(self, typ: Any, val: Any = None, tb: Any = None) -> T:
        await self.aclose()
        return await super().athrow(typ, val, tb)


class EventIterator(_ReaderIterator[Event]):
    @property
    def has_more(self) -> bool:
        """Whether the next event has arrived already."""
        return self._reader.has_more

    def _first_item(self, entry: Entry, incarnation: str, skip: int) -> Event:
        first = entry.seq + skip
        if entry.count > 1:
            numbered = enumerate(self._reader.values(entry, skip), first)
            self._items = _events(numbered, incarnation, entry)
            return next(self._items, _SKIP)
        if skip:
            return _SKIP  # type: ignore[no-any-return]
        seq = first if entry.count else first - 1  # A gap repeats the number before it.
        data = unpack_or_bytes(entry.data, self._reader.queue.connection.keeps_packed)
        cursor = f"{incarnation}.{seq}"
        return Event(seq, cursor, entry.kind, entry.turn, data, entry.time, entry.user)


def _events(numbered: Iterator[tuple[int, Any]], incarnation: str, entry: Entry) -> Iterator[Event]:
    kind, turn, time = entry.kind, entry.turn, entry.time
    for seq, data in numbered:
        yield Event(seq, f"{incarnation}.{seq}", kind, turn, data, time)


class OutputIterator(_ReaderIterator[Any]):
    """Yields a turn's outputs, and raises if a new attempt withdraws some of those."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader)
        self._withdrawals = Withdrawals()
        self._known_withdrawn: bytes | None = None

    def _first_item(self, entry: Entry, incarnation: str, skip: int) -> Any:
        # The supervisor says what is withdrawn ahead of the log, so that it can be skipped.
        if (ranges := self._reader.withdrawn) and ranges is not self._known_withdrawn:
            self._known_withdrawn = ranges
            if positions := self._withdrawals.withdraw(unpack(ranges)):
                self._reader.put_back(entry, incarnation, skip)
                return self._withdrawn(positions)
        if entry.kind == "output":
            if not self._withdrawals.give(entry, skip):
                return _SKIP
            if entry.count == 1:
                return _SKIP if skip else unpack_or_bytes(entry.data)
            self._items = self._reader.values(entry, skip)
            return next(self._items, _SKIP)
        if entry.kind == "turn_ended":
            result_of(entry.data)  # Raises unless the turn completed.
        elif entry.kind == "turn_resumed":
            if positions := self._withdrawals.withdraw(unpack(entry.data)["withdrawn"]):
                return self._withdrawn(positions)
        elif entry.kind == "gap":
            why = unpack_or_bytes(entry.data)["reason"]
            raise RemoorError("gap", f"outputs are missing: {why}")
        return _SKIP

    def _withdrawn(self, positions: list[int]) -> Any:
        raise RemoorError(
            "withdrawn",
            f"the turn was started again, and withdrew {len(positions)} of the outputs that were"
            " read; read it again, or pass on_withdraw",
        )


class MarkingOutputIterator(OutputIterator):
    """Yields a `Withdrawn` in place of raising, so that its consumer can act on that and go on."""

    def _withdrawn(self, positions: list[int]) -> Any:
        return Withdrawn(positions)


class NotifyingOutputIterator(MarkingOutputIterator):
    def __init__(self, reader: Reader, on_withdraw: Callable[[list[int]], object]) -> None:
        super().__init__(reader)
        self._on_withdraw = on_withdraw

    async def __anext__(self) -> Any:
        try:
            while type(item := await super().__anext__()) is Withdrawn:
                if inspect.isawaitable(result := self._on_withdraw(item.positions)):
                    await result
        except asyncio.CancelledError:
            del self
            raise
        return item
