"""`Readers`: the clients that are reading the log.

A reader is a cursor and some credit. `feed` sends each reader the log from its cursor on, for as
long as its credit lasts, and the client gives more credit as it consumes the events. Replay and
live streaming are therefore the same code: a live reader is one whose cursor is at the head.

A reader gets each event once and in order, or a `gap` event that says what is missing.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

import msgspec
from msgspec import Struct, field

from remoor.actors.effects import store_failed
from remoor.actors.session.handlers import handles
from remoor.actors.session.parts.attachments import Binding
from remoor.actors.session.parts.deadline import Deadline
from remoor.actors.session.parts.event_log import EventLog
from remoor.actors.session.parts.groups import Groups
from remoor.actors.session.parts.outcomes import Outcomes
from remoor.actors.session.parts.reader import Reader, StalledReaders
from remoor.actors.session.parts.turn import Turn
from remoor.actors.session.step import Step
from remoor.actors.storage import ReadLog
from remoor.actors.visibility import entries_for, questions_for, sees_all
from remoor.protocol import client as c
from remoor.protocol import cursor
from remoor.protocol.client import ENTRY_WEIGHT, Entry
from remoor.protocol.policy import MIB, Policy
from remoor.protocol.values import splice

MAX_CREDIT = MIB
ENTRIES_PER_STEP = 4096
"""About how many entries one answer of the store is turned into, over all its readers."""


class Readers(Struct):
    log: EventLog
    outcomes: Outcomes
    open_questions: Callable[[], list[bytes]]
    """A gap lists the open questions, because the reader may have missed their events."""
    all: dict[tuple[int, int], Reader] = {}
    """By connection and request id."""
    by_binding: Groups[Binding, Reader] = field(default_factory=Groups)
    fetching: Groups[int, Reader] = field(default_factory=Groups)
    """The readers that wait for the store, by their `next_seq`. Each group shares one query."""
    stalled: StalledReaders | None = None
    fed_to: int = 0
    changed: dict[Reader, None] = {}
    """While the log's head is still at `fed_to`, only these readers can have anything to get."""

    @property
    def in_use(self) -> bool:
        return bool(self.all)

    # Starting and ending.

    def add(self, step: Step, binding: Binding, id: int, credit: int, turn: Turn | None) -> Reader:
        start = (turn.first_seq or self.log.head + 1) if turn else 1
        reader = Reader(binding, id, turn, start, min(credit, MAX_CREDIT), step.now)
        reader.paces = reader.may_pace
        self.remove(binding, id)
        self.all[binding.peer.connection, id] = reader
        self.by_binding.add(binding, reader)
        self._update(reader)
        if turn and turn.withdrawn:
            step.send(binding.peer, c.Events(id, [], False, turn.withdrawn))
        return reader

    def read(self, step: Step, binding: Binding, request: c.Read, turn: Turn | None) -> None:
        ours = step.identity.id
        incarnation, seq = (
            (ours, 0) if request.after == cursor.START else cursor.read(request.after)
        )
        reader = self.add(step, binding, request.id, request.window, turn)
        if not request.follow:
            reader.until = self.log.head
        if incarnation == ours and seq <= self.log.head:
            reader.next_seq = max(reader.next_seq, seq + 1)
            self._update(reader)
        else:
            gap = self._gap(reader, reader.next_seq, "the cursor is from another log")
            step.send(binding.peer, c.Events(reader.id, [gap]))

    def tell_withdrawn(self, step: Step, turn: Turn) -> None:
        """Tell a turn's readers ahead of the log, so that they skip what they have yet to read."""
        for reader in self.all.values():
            if reader.turn is turn:
                step.send(reader.binding.peer, c.Events(reader.id, [], False, turn.withdrawn))

    def remove(self, binding: Binding, id: int) -> None:
        if reader := self.all.get((binding.peer.connection, id)):
            self._end(reader)

    def release(self, binding: Binding) -> None:
        for reader in self.by_binding.members(binding):
            self._end(reader)

    def _end(self, reader: Reader) -> None:
        del self.all[reader.key]
        self.by_binding.discard(reader.binding, reader)
        self.fetching.discard(reader.next_seq, reader)
        self.changed.pop(reader, None)
        self.stop_pacing(reader)

    def _update(self, reader: Reader) -> None:
        """Take note that a reader's cursor or credit has changed."""
        self.changed[reader] = None
        if self.stalled:
            self.stalled.discard(reader)
        if reader.credit <= 0 and reader.paces:
            self.stalled = self.stalled or StalledReaders()
            self.stalled.add(reader)

    # Pacing.

    @handles(c.Credit, "readers")
    def add_credit(self, step: Step, binding: Binding, request: c.Credit) -> None:
        if reader := self.all.get((binding.peer.connection, request.id)):
            reader.credit = min(reader.credit + request.weight, MAX_CREDIT)
            reader.since, reader.iterated, reader.paces = step.now, True, reader.may_pace
            self._update(reader)

    def stop_pacing(self, reader: Reader) -> None:
        reader.paces = False
        if self.stalled:
            self.stalled.discard(reader)

    def only_wants_result(self, binding: Binding, turn: Turn) -> None:
        """A client that waits for a turn's result, and has not iterated, is not about to."""
        for reader in self.by_binding.get(binding, ()):
            if reader.turn is turn and not reader.iterated:
                self.stop_pacing(reader)

    def oldest_paced_seq(self) -> int:
        """The oldest event in memory that a pacing reader has yet to be sent, after a `feed`."""
        log = self.log
        return self.stalled.oldest_seq(log.first, log.head + 1) if self.stalled else log.head + 1

    def are_behind(self, step: Step) -> bool:
        """Whether the agent should wait, because a pacing reader would soon miss events."""
        return self.log.size_after(self.oldest_paced_seq()) > step.context.log_share / 2

    def deadlines(self, policy: Policy) -> Iterator[Deadline]:
        if self.stalled:
            yield from self.stalled.deadlines(policy)

    # Sending.

    def feed(self, step: Step) -> None:
        log = self.log
        for reader in list(self.changed if self.fed_to == log.head else self.all.values()):
            if reader.next_seq > reader.last_seq:
                self._send(step, reader, ())
            elif reader.next_seq > log.head or reader.credit <= 0:
                continue
            elif reader.next_seq >= log.first:
                self._send(step, reader, log.starting_at(reader.next_seq))
            elif step.context.durable:
                if reader.next_seq not in self.fetching:
                    self._fetch(step, reader)
                self.fetching.add(reader.next_seq, reader)
            elif self._skip(step, reader, log.first, "the log was trimmed (replay_bytes)"):
                self._send(step, reader, log.starting_at(reader.next_seq))
        self.fed_to = log.head
        self.changed.clear()

    def flush(self, step: Step) -> None:
        """Send what is in memory, whatever the credit, because the session is about to end."""
        log = self.log
        batches = _in_batches(log.entries, {reader.turn_id for reader in self.all.values()})
        for reader in list(self.all.values()):
            reads_on = reader.next_seq >= log.first
            if not reads_on and not self._skip(step, reader, log.first, "the session has closed"):
                continue
            unread, grant = _between(batches[reader.turn_id], reader), reader.binding.peer.grant
            for batch in unread or [[]]:
                shown = batch if sees_all(grant) else list(entries_for(grant, batch))
                self._deliver(step, reader, shown, end=not unread or batch is unread[-1])

    def fetched(self, step: Step, query: ReadLog, entries: list[Entry]) -> None:
        oldest = entries[0].seq if entries else self.log.first
        reason = "the log was trimmed (log_bytes)"
        waiting, most = self._waiting_for(step, query), ENTRIES_PER_STEP // (len(entries) + 1) + 1
        for reader in waiting[:most]:
            self.fetching.discard(query.seq, reader)
            self._update(reader)
            if reader.next_seq >= oldest or self._skip(step, reader, oldest, reason):
                self._send(step, reader, entries)
        if len(waiting) > most:
            self._fetch(step, waiting[most])

    def fetch_failed(self, step: Step, query: ReadLog, reason: str) -> None:
        error = store_failed(reason)
        for reader in self._waiting_for(step, query):
            step.send(reader.binding.peer, c.Refused(reader.id, error.code, error.message))
            self._end(reader)

    def _fetch(self, step: Step, reader: Reader) -> None:
        me = step.identity
        step.effects.append(ReadLog(me.tenant, me.id, reader.next_seq, reader.credit))

    def _waiting_for(self, step: Step, query: ReadLog) -> list[Reader]:
        return [] if query.id != step.identity.id else self.fetching.members(query.seq)

    def _send(self, step: Step, reader: Reader, entries: Iterable[Entry]) -> None:
        """Any credit admits one entry, however large. A run is sent whole, even from its middle."""
        batch = []
        last_seq = reader.last_seq
        for entry in entries_for(reader.binding.peer.grant, entries):
            if reader.credit <= 0 or reader.next_seq > last_seq:
                break
            if entry.seq + entry.count > reader.next_seq:
                reader.next_seq = entry.seq + entry.count
                if reader.turn is None or reader.turn.id == entry.turn:
                    batch.append(entry)
                    reader.credit -= ENTRY_WEIGHT + len(entry.data)
                    reader.since = step.now
        if batch and reader.credit <= 0:
            self._update(reader)
        self._deliver(step, reader, batch, reader.next_seq > last_seq)

    def _deliver(self, step: Step, reader: Reader, batch: list[Entry], end: bool) -> None:
        if end:
            self._end(reader)
        if batch or end:
            step.send(reader.binding.peer, c.Events(reader.id, batch, end))

    # Gaps.

    def _skip(self, step: Step, reader: Reader, to: int, reason: str) -> bool:
        """Move a reader over events that are gone, and tell it. Return whether it reads on."""
        batch = self._in_place_of(reader, to, reason)
        reader.next_seq = to
        self._deliver(step, reader, batch, end=to > reader.last_seq)
        return to <= reader.last_seq

    def _in_place_of(self, reader: Reader, to: int, reason: str) -> list[Entry]:
        """What a reader gets instead of the events from its cursor up to `to`."""
        start, turn = reader.next_seq, reader.turn
        if turn is None:
            return [self._gap(reader, to, reason, missed=to - start)]
        if start > turn.first_seq and not 0 < turn.started_seq < to and to <= reader.last_seq:
            return []  # The turn was queued all that time, so the events were those of other turns.
        outcome = self.outcomes.turn(turn.id)
        if outcome and outcome.data and outcome.last_seq < to:
            # The turn's end is gone from the log too, but its outcome has the same data.
            ended = Entry(outcome.last_seq, 1, "turn_ended", turn.id, outcome.data, outcome.ended)
            gaps = [self._gap(reader, ended.seq, reason)] if start < ended.seq else []
            return [*gaps, *entries_for(reader.binding.peer.grant, [ended])]
        return [self._gap(reader, to, reason)]

    def _gap(self, reader: Reader, seq: int, reason: str, missed: int | None = None) -> Entry:
        shown = questions_for(reader.binding.peer.grant, self.open_questions())
        questions = [msgspec.Raw(data) for data in shown]
        return Entry(seq, 0, "gap", None, splice(reason=reason, missed=missed, questions=questions))


def _in_batches(
    entries: list[Entry], turns: set[str | None]
) -> dict[str | None, list[list[Entry]]]:
    """The entries of each turn, or all of them for None, cut into messages of about `MAX_CREDIT`.

    Readers share these lists. Thousands of them may each be a whole log behind.
    """
    batches: dict[str | None, list[list[Entry]]] = {turn: [] for turn in turns}
    room = dict.fromkeys(turns, 0)
    for entry in entries if turns else ():
        for turn in turns & {None, entry.turn}:
            if room[turn] <= 0:
                batches[turn].append([])
                room[turn] = MAX_CREDIT
            batches[turn][-1].append(entry)
            room[turn] -= ENTRY_WEIGHT + len(entry.data)
    return batches


def _between(batches: list[list[Entry]], reader: Reader) -> list[list[Entry]]:
    """The parts of these batches from a reader's cursor to the last event that it asked for."""
    parts = []
    for batch in batches:
        start = bisect_right(batch, reader.next_seq, key=lambda entry: entry.seq + entry.count)
        stop = bisect_right(batch, reader.last_seq, key=attrgetter("seq"))
        if start < stop:
            parts.append(batch if stop - start == len(batch) else batch[start:stop])
    return parts
