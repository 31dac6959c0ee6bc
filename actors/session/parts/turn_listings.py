"""`TurnListings`: the `turns()` requests for which the store is being read.

They do not wait in `Deferred`, because every later request would then wait behind them, and a
viewer who scrolls through a long chat could hold up its owner's cancel.
"""

from typing import NamedTuple

from msgspec import Struct

from remoor.actors.messages import Call
from remoor.actors.session.step import Step
from remoor.actors.storage import ReadTurns, TurnRow
from remoor.protocol.errors import RemoorError

MAX_LISTINGS = 1024


class TurnListing(NamedTuple):
    call: Call
    query: ReadTurns
    unfinished: list[TurnRow]
    """The turns that had not ended when the store was asked. It has all the others."""


class TurnListings(Struct):
    waiting: dict[int, TurnListing] = {}
    """By the `id()` of the query."""

    @property
    def in_use(self) -> bool:
        return bool(self.waiting)

    def ask(self, step: Step, listing: TurnListing) -> None:
        if len(self.waiting) >= MAX_LISTINGS:
            why = f"{MAX_LISTINGS} listings of this session's turns are waiting; try again later"
            raise RemoorError("capacity", why)
        self.waiting[id(listing.query)] = listing
        step.effects.append(listing.query)

    def answered(self, query: ReadTurns) -> TurnListing | None:
        """Return the listing that a query was for, unless the session has started over since."""
        return self.waiting.pop(id(query), None)
