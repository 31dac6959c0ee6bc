"""Keeps track of the outputs of a durable turn that later attempts have withdrawn."""

from bisect import bisect_left, bisect_right
from operator import itemgetter
from typing import NamedTuple

from remoor.protocol.client import Entry

Range = tuple[int, int]
"""The first and the last seq of some outputs. A range never splits an entry of the log."""


class Withdrawn(NamedTuple):
    """The places, among all that an iterator has yielded, of outputs that were withdrawn since."""

    positions: list[int]


class Withdrawals:
    """What one iterator has handed out, and what it must not hand out."""

    def __init__(self) -> None:
        self._withdrawn: list[Range] = []
        self._given: list[list[int]] = []
        """For each stretch of outputs that were handed out: its first seq, the seq after its last,
        and the place of its first among all of them."""
        self._count = 0

    def give(self, entry: Entry, skip: int) -> bool:
        """Return whether an entry's outputs stand, and if so count them as handed out."""
        if self._withdrawn and self._is_withdrawn(entry.seq):
            return False
        first, end = entry.seq + skip, entry.seq + entry.count
        if self._given and self._given[-1][1] == first:
            self._given[-1][1] = end
        else:
            self._given.append([first, end, self._count])
        self._count += end - first
        return True

    def withdraw(self, ranges: list[Range]) -> list[int]:
        """Return the places of the outputs in these ranges that were handed out.

        A range may be told more than once, and counts only the first time.
        """
        new = sorted((first, last) for first, last in ranges if not self._is_withdrawn(first))
        self._withdrawn = sorted(self._withdrawn + new)
        places: list[int] = []
        for first, last in new:
            start = bisect_right(self._given, first, key=itemgetter(1))
            stop = bisect_left(self._given, last + 1, key=itemgetter(0))
            for given_first, given_end, place in self._given[start:stop]:
                seqs = range(max(first, given_first), min(last + 1, given_end))
                places += (place + seq - given_first for seq in seqs)
        return places

    def _is_withdrawn(self, seq: int) -> bool:
        index = bisect_right(self._withdrawn, seq, key=itemgetter(0))
        return index > 0 and seq <= self._withdrawn[index - 1][1]
