"""`EventLog`: a session's events. The store has all of them, and memory has the newest.

Events are numbered from 1, and that number is an event's *seq*. An entry is one event, or a run of
outputs that the worker sent together. Sizes are *weights*: the bytes of data, and a fixed amount
for each entry.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate
from operator import attrgetter
from typing import Any

from msgspec import Struct

from remoor.actors.context import NodeContext
from remoor.actors.effects import Notify
from remoor.actors.session.record import Record
from remoor.actors.session.step import Step
from remoor.actors.storage import Notification
from remoor.protocol.client import ENTRY_WEIGHT, Entry
from remoor.protocol.policy import MIB
from remoor.protocol.values import splice

_seq = attrgetter("seq")


class EventLog(Struct, gc=False):
    head: int = 0
    """The seq of the newest event."""
    size: int = 0
    """The weight of the whole log, including what is no longer kept."""
    entries: list[Entry] = []
    offsets: list[int] = []
    """For each entry in memory, the weight of the whole log before it."""

    def event(
        self, step: Step, kind: str, turn: str | None, user: str | None = None, /, **fields: Any
    ) -> None:
        """Log one event whose data is `fields`. A field of type bytes is a packed value."""
        self.append(step, kind, turn, splice(**fields), 1, user)

    def append(
        self,
        step: Step,
        kind: str,
        turn: str | None,
        data: bytes,
        count: int = 1,
        user: str | None = None,
    ) -> None:
        entry = Entry(self.head + 1, count, kind, turn, data, step.context.unix(), user)
        weight = ENTRY_WEIGHT + len(data)
        self.entries.append(entry)
        self.offsets.append(self.size)
        self.head += count
        self.size += weight
        step.context.log_size += weight
        if not step.context.durable:
            return
        write = step.write()
        write.entries.append(entry)
        write.size = self.size
        if (limit := step.policy.log_bytes) is not None and self.size > limit:
            # The stored log is trimmed a stretch at a time, not with every entry.
            stretch = min(limit // 8 + 1, MIB)
            if self.size // stretch != (self.size - weight) // stretch:
                write.trim = self.size - limit

    def notify(self, step: Step) -> None:
        """Pass the event that has just been logged to `on_event`, if there is one."""
        if not step.context.notifies:
            return
        me, entry = step.identity, self.entries[-1]
        if step.context.durable:
            step.write().outbox += (entry,)
        step.effects.append(Notify(Notification(me.tenant, me.key, me.id, entry)))

    @property
    def head_time(self) -> float | None:
        """The time of the event that has just been logged."""
        return self.entries[-1].time

    @property
    def first(self) -> int:
        """The oldest seq in memory."""
        return self.entries[0].seq if self.entries else self.head + 1

    @property
    def size_in_memory(self) -> int:
        return self.size - self.offsets[0] if self.offsets else 0

    def starting_at(self, seq: int) -> Iterator[Entry]:
        """The entries from the one that holds `seq`, which must not be older than `first`."""
        return map(self.entries.__getitem__, range(self._index(seq), len(self.entries)))

    def size_after(self, seq: int) -> int:
        """The weight from `seq` to the head, or 0 if `seq` is not in memory."""
        return self.size - self.offsets[self._index(seq)] if self.first <= seq <= self.head else 0

    def up_to(self, seq: int, weight: int) -> tuple[list[Entry], int]:
        """The newest entries in memory up to `seq` that fit `weight`, and the log's size there."""
        end = bisect_right(self.entries, seq, key=_seq)
        size = self.offsets[end] if end < len(self.offsets) else self.size
        return self.entries[bisect_left(self.offsets, size - weight) : end], size

    def start_from(self, context: NodeContext, head: int, size: int, entries: list[Entry]) -> None:
        """Begin a fork's log. `entries` are its newest, if they are not in the store."""
        weights = [ENTRY_WEIGHT + len(entry.data) for entry in entries]
        self.head, self.size, self.entries = head, size, entries
        self.offsets = list(accumulate(weights, initial=size - sum(weights)))[:-1]
        context.log_size += self.size_in_memory

    def trim(self, context: NodeContext, keep_from: int) -> None:
        """Drop old entries from memory, down to the log's share, but none from `keep_from` on."""
        # Going an eighth below the share saves shifting the lists for every new entry.
        count = bisect_left(self.offsets, self.size - context.log_share * 7 / 8)
        self._drop(context, min(count, self._index(keep_from)))

    def free_memory(self, context: NodeContext) -> None:
        self._drop(context, len(self.entries))

    def save(self, record: Record) -> None:
        record.head = self.head

    def load(self, record: Record, size: int) -> None:
        self.head, self.size = record.head, size

    def _index(self, seq: int) -> int:
        if seq > self.head:
            return len(self.entries)
        if seq >= self.entries[-1].seq:  # A reader that is live needs no search.
            return len(self.entries) - 1
        return bisect_right(self.entries, seq, key=_seq) - 1

    def _drop(self, context: NodeContext, count: int) -> None:
        kept = self.size - self.offsets[count] if count < len(self.offsets) else 0
        context.log_size -= self.size_in_memory - kept
        del self.entries[:count], self.offsets[:count]
