"""Readers. Live is replay at the head: `feed` sends a reader the log from its cursor on."""

import math
from collections.abc import Iterable

import msgspec

from remoor.actors.effects import store_failed
from remoor.actors.messages import From
from remoor.actors.session import log, memos
from remoor.actors.session.state import Binding, Memo, Question, Reader, Session, Turn
from remoor.actors.storage import ReadLog
from remoor.protocol import cursor
from remoor.protocol.client import ENTRY_WEIGHT, Credit, Entry, Events, Read, Refused, Unread
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import MIB
from remoor.protocol.values import splice

MAX_READERS = 4096
"""Readers and waiting `result()` calls, per session."""
MAX_WINDOW = MIB


def find_turn(s: Session, turn: str) -> Turn | Memo | None:
    for live in (s.turn, *s.turn.taken, *s.queue) if s.turn else s.queue:
        if live.id == turn:
            return live
    return s.memos.get(memos.of_turn(turn))


def known_turn(s: Session, turn: str) -> Turn | Memo:
    if found := find_turn(s, turn):
        return found
    raise RemoorError("not_found", f"session {s.key!r} has no turn {turn!r}")


def check_room(s: Session) -> None:
    if len(s.readers) + len(s.awaits) >= MAX_READERS:
        raise RemoorError("capacity", f"a session has at most {MAX_READERS} readers; end some")


def read(s: Session, binding: Binding, asker: From, m: Read) -> None:
    check_room(s)
    incarnation, seq = (s.id, 0) if m.after == cursor.START else cursor.read(m.after)
    turn = known_turn(s, m.turn) if m.turn else None
    reader = add(s, binding, m.id, m.window, m.turn, turn)
    if not m.follow:
        reader.until = min(reader.until, s.head)
    if incarnation == s.id and seq <= s.head:
        reader.next = max(reader.next, seq + 1)
    else:
        gap = _gap(s, reader.next, "the cursor is from another log", None)
        s.send(binding.peer, Events(reader.id, [gap]))


def add(
    s: Session, binding: Binding, id: int, window: int, name: str | None, turn: Turn | Memo | None
) -> Reader:
    reader = s.readers[binding.peer.connection, id] = Reader(
        binding,
        id,
        next=(turn.first or s.head + 1) if turn else 1,
        credit=min(window, MAX_WINDOW),
        turn=name,
        until=turn.last if isinstance(turn, Memo) else math.inf,
        since=s.now,
        paces=_may_pace(binding, name),
        iterated=False,
    )
    return reader


def credit(s: Session, binding: Binding, asker: From, m: Credit) -> None:
    if reader := s.readers.get((asker.peer.connection, m.id)):
        reader.credit = min(reader.credit + m.weight, MAX_WINDOW)
        reader.since, reader.iterated = s.now, True
        reader.paces = _may_pace(binding, reader.turn)


def unread(s: Session, binding: Binding, asker: From, m: Unread) -> None:
    s.readers.pop((asker.peer.connection, m.id), None)


def feed_all(s: Session) -> None:
    for reader in list(s.readers.values()):
        if reader.next > reader.until:
            _send(s, reader, ())
        elif reader.next <= s.head and reader.credit > 0 and not reader.fetching:
            _feed(s, reader)


def flush_all(s: Session) -> None:
    """The session is ending: send what memory has, whatever the credit."""
    for reader in list(s.readers.values()):
        while (reader.binding.peer.connection, reader.id) in s.readers:
            reader.credit = MAX_WINDOW
            if reader.next < log.first(s):
                _skip(s, reader, log.first(s), "the session has closed")
            else:
                reader.until = min(reader.until, s.head)
                _send(s, reader, s.entries[log.index(s, reader.next) :])


def fetched(s: Session, query: ReadLog, entries: list[Entry]) -> None:
    if not (reader := _fetcher(s, query)):
        return
    oldest = entries[0].seq if entries else log.first(s)
    if reader.next < oldest:
        _skip(s, reader, oldest, "the log was trimmed (log_bytes)")
    if query.reader in s.readers:
        _send(s, reader, entries)


def fetch_failed(s: Session, query: ReadLog, reason: str) -> None:
    if reader := _fetcher(s, query):
        error = store_failed(reason)
        s.send(reader.binding.peer, Refused(reader.id, error.code, error.message))
        del s.readers[query.reader]


def behind(s: Session) -> bool:
    """Whether a reader that sets the pace is far enough behind for the agent to wait."""
    return any(
        reader.paces and reader.next <= s.head and log.lag(s, reader.next) > s.world.log_share / 2
        for reader in s.readers.values()
    )


def question_data(id: str, question: Question) -> bytes:
    return splice(id=id, value=question.value, session=question.session)


def _may_pace(binding: Binding, turn: str | None) -> bool:
    return binding.role == "owner" or (binding.role == "caller" and turn is not None)


def _fetcher(s: Session, query: ReadLog) -> Reader | None:
    reader = s.readers.get(query.reader)
    if reader is None or query.id != s.id or query.seq != reader.next:
        return None
    reader.fetching = False
    return reader


def _feed(s: Session, reader: Reader) -> None:
    if s.entries and reader.next == s.entries[-1].seq:  # It is live, and needs no search.
        _send(s, reader, s.entries[-1:])
        return
    name = (reader.binding.peer.connection, reader.id)
    if reader.next < log.first(s):
        if s.world.durable:
            reader.fetching = True
            s.effects.append(ReadLog(s.id, reader.next, reader.credit, name))
            return
        _skip(s, reader, log.first(s), "the log was trimmed (replay_bytes)")
        if name not in s.readers:
            return
    entries = s.entries
    _send(s, reader, map(entries.__getitem__, range(log.index(s, reader.next), len(entries))))


def _send(s: Session, reader: Reader, entries: Iterable[Entry]) -> None:
    """Any credit admits one entry, however large. A run is sent whole, even from its middle."""
    batch = []
    for entry in entries:
        if reader.credit <= 0 or reader.next > reader.until:
            break
        if entry.seq + entry.count > reader.next:
            reader.next = entry.seq + entry.count
            if reader.turn is None or reader.turn == entry.turn:
                batch.append(entry)
                reader.credit -= ENTRY_WEIGHT + len(entry.data)
                reader.since = s.now
    _deliver(s, reader, batch)


def _deliver(s: Session, reader: Reader, batch: list[Entry]) -> None:
    end = reader.next > reader.until
    if end:
        del s.readers[reader.binding.peer.connection, reader.id]
    if batch or end:
        s.send(reader.binding.peer, Events(reader.id, batch, end))


def _skip(s: Session, reader: Reader, to: int, reason: str) -> None:
    """Move a reader over events that are gone, and tell it so."""
    start, reader.next = reader.next, to
    if reader.turn is None:
        _deliver(s, reader, [_gap(s, to, reason, to - start)])
        return
    turn = find_turn(s, reader.turn)
    if turn and start > turn.first and not 0 < turn.started < to and to <= reader.until:
        return  # It was in the queue all that while: the events were other turns'.
    if isinstance(turn, Memo) and turn.last < to and turn.data:
        ended = Entry(turn.last, 1, "turn_ended", reader.turn, turn.data)
        lost = [_gap(s, turn.last, reason, None)] if start < turn.last else []
        _deliver(s, reader, [*lost, ended])
    else:
        _deliver(s, reader, [_gap(s, to, reason, None)])


def _gap(s: Session, seq: int, reason: str, missed: int | None) -> Entry:
    questions = [msgspec.Raw(question_data(*item)) for item in s.questions.items()]
    return Entry(seq, 0, "gap", None, splice(reason=reason, missed=missed, questions=questions))
