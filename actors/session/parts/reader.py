"""`Reader`: one client's place in the log. `StalledReaders`: those that hold the agent back."""

import math
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from remoor.actors.session.parts.attachments import Binding
from remoor.actors.session.parts.deadline import Deadline, after
from remoor.actors.session.parts.turn import Turn
from remoor.protocol.policy import Policy

FIRST_READ_TIMEOUT = 1
"""How many seconds a client that asked for events ahead of time has to begin iterating."""


class Reader(Struct, eq=False):
    binding: Binding
    id: int
    turn: Turn | None
    """The turn whose events it reads, or None for all events."""
    next_seq: int
    credit: int
    since: float
    """When it was last sent something, or gave credit."""
    until: float = math.inf
    """The last seq that it asked for."""
    iterated: bool = False
    """It has given credit, so its client is really reading."""
    paces: bool = False
    """The agent waits for it, rather than let it miss events."""

    @property
    def key(self) -> tuple[int, int]:
        return self.binding.peer.connection, self.id

    @property
    def turn_id(self) -> str | None:
        return self.turn.id if self.turn else None

    @property
    def last_seq(self) -> float:
        return min(self.until, self.turn.last_seq) if self.turn else self.until

    @property
    def may_pace(self) -> bool:
        role = self.binding.role
        return role == "owner" or (role == "caller" and self.turn is not None)


class StalledReaders:
    """The readers that pace the agent and have no credit left.

    Every step asks which of them is furthest behind and which times out first. They are kept so
    that neither question needs a look at each.
    """

    def __init__(self) -> None:
        self._iterated: dict[Reader, int] = {}
        self._not_iterated: dict[Reader, int] = {}
        """Each has its readers' `next_seq`, with the longest stalled first."""
        self._count_at: Counter[int] = Counter()

    def add(self, reader: Reader) -> None:
        (self._iterated if reader.iterated else self._not_iterated)[reader] = reader.next_seq
        self._count_at[reader.next_seq] += 1

    def discard(self, reader: Reader) -> None:
        if seq := self._iterated.pop(reader, 0) or self._not_iterated.pop(reader, 0):
            self._count_at[seq] -= 1
            if not self._count_at[seq]:
                del self._count_at[seq]

    def oldest_seq(self, first: int, default: int) -> int:
        """The lowest seq, from `first` on, that one of them is to be sent next."""
        return min(filter(first.__le__, self._count_at), default=default)

    def deadlines(self, policy: Policy) -> Iterator[Deadline]:
        if reader := next(iter(self._iterated), None):
            yield after(reader.since, policy.reader_timeout), "reader", reader
        if reader := next(iter(self._not_iterated), None):
            yield reader.since + FIRST_READ_TIMEOUT, "reader", reader
