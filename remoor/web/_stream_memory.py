"""`StreamMemory`: bounds what all event streams together hold of large events.

A stream's window bounds its small events, but any credit admits one event however large. So each
stream that stops reading could hold two of `max_message_bytes`, and one of them as JSON too.

Streams that have the same event share one copy of it, and one conversion. If the total is still
too large, streams are ended. Their readers resume from their last id, as after any lost connection.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field

from remoor.protocol.client import Entry
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import MIB

MAX_BYTES = 256 * MIB
STALLED_SECONDS = 1
"""A stream whose write has waited this long is ended ahead of those that are being read."""


@dataclass(eq=False)
class _Event:
    key: Hashable
    data: bytes
    size: int
    holders: int = 0
    block: asyncio.Future[bytes] | None = None


@dataclass(eq=False)
class Holder:
    """One stream. `end` must soon lead to `StreamMemory.release_all`."""

    tenant: str
    end: Callable[[], object]
    writing_since: float = math.inf
    events: dict[int, _Event] = field(default_factory=dict)
    """By the `id` of their data, which the client passes on as it is."""


class StreamMemory:
    def __init__(self) -> None:
        self.total = 0
        self._events: dict[Hashable, _Event] = {}
        self._holders: dict[Holder, None] = {}
        """In the order in which they began to hold something."""

    def hold(self, holder: Holder, incarnation: str, entry: Entry) -> None:
        """Count a large event that has reached a stream, and point it at the shared copy."""
        key = (incarnation, entry.seq) if entry.count else object()  # Each gap is different.
        entry.data = self._hold(holder, key, entry.data)

    def hold_own(self, holder: Holder, data: bytes) -> None:
        """Count bytes that no other stream shares, until they are released like an event."""
        self._hold(holder, object(), data)

    def _hold(self, holder: Holder, key: Hashable, data: bytes) -> bytes:
        if key not in self._events:
            self._events[key] = _Event(key, data, len(data))
            self.total += len(data)
        event = self._events[key]
        if id(event.data) not in holder.events:  # A stream may have two readers.
            holder.events[id(event.data)] = event
            event.holders += 1
        self._holders[holder] = None
        self._make_room()
        return event.data

    async def block(
        self, holder: Holder, data: bytes, render: Callable[[], Awaitable[bytes]]
    ) -> bytes:
        """Return the text of a held event. Only the first stream to ask has it rendered."""
        event = holder.events.get(id(data))
        if event is None:
            raise RemoorError("capacity", "this stream has been ended to free memory")

        async def render_and_count() -> bytes:
            block = await render()
            event.size += len(block)
            self.total += len(block)
            self._make_room()
            return block

        event.block = event.block or asyncio.ensure_future(render_and_count())
        return await asyncio.shield(event.block)

    def release(self, holder: Holder, data: bytes) -> None:
        if event := holder.events.pop(id(data), None):
            event.holders -= 1
            if not event.holders:
                self.total -= event.size
                del self._events[event.key]
                if event.block:
                    event.block.cancel()
        if not holder.events:
            self._holders.pop(holder, None)

    def release_all(self, holder: Holder) -> None:
        for event in list(holder.events.values()):
            self.release(holder, event.data)

    def _make_room(self) -> None:
        """End streams of the tenant that holds the most: the stalled ones, and then the newest.

        The older ones go on, so that some always get through, however many ask at once.
        """
        if self.total <= MAX_BYTES:
            return
        held = {
            (holder.tenant, event) for holder in self._holders for event in holder.events.values()
        }
        by_tenant: Counter[str] = Counter()
        for tenant, event in held:
            by_tenant[tenant] += event.size
        stalled_before = time.monotonic() - STALLED_SECONDS
        candidates = sorted(
            self._holders, key=lambda h: (by_tenant[h.tenant], h.writing_since < stalled_before)
        )
        while self.total > MAX_BYTES and len(candidates) > 1:
            holder = candidates.pop()
            self.release_all(holder)
            holder.end()
