"""What a session's log has taken back: withdrawn outputs and replaced turns.

A terminal or an editor cannot unprint. So before such a reader replays a log, it reads it once to
learn what to leave out. What is taken back after it has been shown, it can only point out.
"""

from bisect import bisect_right, insort
from operator import itemgetter

from remoor import Event, RemoorError, Session

PAGE_TURNS = 200


class Retractions:
    def __init__(self) -> None:
        self._withdrawn: list[tuple[int, int]] = []
        """The first and last seq of each range of outputs that is left out, in order."""
        self._replaced: set[str] = set()
        self._first_seq: int | None = None

    async def look_ahead(self, session: Session, after: str) -> None:
        """Learn what to leave out of the events from the cursor `after` up to the present."""
        turns = set()
        async for event in session.events(after, follow=False):
            if event.kind == "turn_ended":
                turns.add(event.turn)
            elif event.kind == "turn_resumed":
                for first, last in event.data["withdrawn"]:
                    insort(self._withdrawn, (first, last))
        try:
            await self._find_replaced(session, turns)
        except RemoorError as exc:
            if exc.code != "version":  # A supervisor that cannot list turns cannot replace them.
                raise

    def hides(self, event: Event) -> bool:
        """Whether to leave an event out. Call this for each event, in order."""
        if self._first_seq is None:
            self._first_seq = event.seq
        is_withdrawn = event.kind == "output" and self._is_withdrawn(event.seq)
        return is_withdrawn or event.turn in self._replaced

    def shown_outputs_withdrawn(self, resumed: Event) -> int:
        """Count the outputs that a `turn_resumed` withdraws although they have been shown."""
        start = self._first_seq or 0
        ranges = (each for each in resumed.data["withdrawn"] if not self._is_withdrawn(each[0]))
        return sum(len(range(max(first, start), last + 1)) for first, last in ranges)

    def replaces_shown_turn(self, started: Event) -> bool:
        """Whether a `turn_started` replaces a turn that the reader may have seen."""
        return "replaces" in started.data and started.data["replaces"] not in self._replaced

    def _is_withdrawn(self, seq: int) -> bool:
        index = bisect_right(self._withdrawn, seq, key=itemgetter(0))
        return index > 0 and seq <= self._withdrawn[index - 1][1]

    async def _find_replaced(self, session: Session, turns: set[str | None]) -> None:
        before = None
        while turns and (page := await session.turns(last=PAGE_TURNS, before=before)):
            self._replaced.update(turn.id for turn in page if turn.replaced and turn.id in turns)
            turns.difference_update(turn.id for turn in page)
            before = page[0].id
