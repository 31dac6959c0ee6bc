"""The event log: all of it in the store, if there is one, and its newest part in memory."""

from bisect import bisect_left, bisect_right
from operator import attrgetter
from typing import Any

from remoor.actors.messages import Pressure
from remoor.actors.session.state import Session
from remoor.protocol.client import ENTRY_WEIGHT, Entry
from remoor.protocol.policy import MIB, bound
from remoor.protocol.values import splice

_seq = attrgetter("seq")


def append(s: Session, kind: str, turn: str | None, data: bytes, count: int = 1) -> None:
    entry = Entry(s.head + 1, count, kind, turn, data)
    weight = ENTRY_WEIGHT + len(data)
    s.entries.append(entry)
    s.sizes.append(s.size)
    s.head += count
    s.size += weight
    world = s.world
    world.log_size += weight
    if world.durable:
        write = s.changes()
        write.entries.append(entry)
        write.size, write.heard = s.size, s.agent.heard if s.agent else 0
        if (limit := world.policy.log_bytes) is not None and s.size > limit:
            stride = min(limit // 8 + 1, 4 * MIB)
            if s.size // stride != (s.size - weight) // stride:
                write.trim = s.size - limit


def event(s: Session, kind: str, turn: str | None, /, **fields: Any) -> None:
    """Log an event other than an output. Each goes with a change to the record."""
    append(s, kind, turn, splice(**fields))
    s.dirty = True


def first(s: Session) -> int:
    """The oldest seq in memory."""
    return s.entries[0].seq if s.entries else s.head + 1


def index(s: Session, seq: int) -> int:
    """The place in memory of the entry that holds `seq`."""
    if seq > s.head:
        return len(s.entries)
    if seq >= s.entries[-1].seq:
        return len(s.entries) - 1
    return bisect_right(s.entries, seq, key=_seq) - 1


def lag(s: Session, seq: int) -> int:
    """The weight from `seq` to the head; 0 if that is no longer in memory."""
    return s.size - s.sizes[index(s, seq)] if first(s) <= seq <= s.head else 0


def trim(s: Session) -> None:
    """Drop the oldest entries, but none that a pacing reader has yet to be sent."""
    world = s.world
    if s.sizes and s.size - s.sizes[0] > world.log_share:
        # An eighth at a time, so that the lists are not shifted for every entry.
        count = bisect_left(s.sizes, s.size - world.log_share * 7 / 8)
        for reader in s.readers.values():
            if reader.paces and reader.next >= first(s):
                count = min(count, index(s, reader.next))
        drop(s, count)
    if not world.squeezing and world.log_size > bound(world.policy.total_replay_bytes):
        world.squeezing = True
        s.tell(Pressure())


def drop(s: Session, count: int) -> None:
    if count:
        s.world.log_size -= (s.sizes[count] if count < len(s.sizes) else s.size) - s.sizes[0]
        del s.entries[:count], s.sizes[:count]
