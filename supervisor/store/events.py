"""The sessions' logs, as runs of events in the table `events`."""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct

from remoor.actors.storage import ReadLog, Write
from remoor.protocol.client import ENTRY_WEIGHT, Entry
from remoor.supervisor.store.sql import SLICE_BYTES, SLICE_ROWS, Slices, Sql

MAX_TRIM_BYTES = 2 * SLICE_BYTES
"""One commit trims at most this much more of a log than it adds. If `log_bytes` has been lowered,
a long log therefore shrinks over many commits, and not in one that would hold up the others."""

encode_entries = msgspec.msgpack.Encoder().encode
decode_entries = msgspec.msgpack.Decoder(list[Entry]).decode

_TRIM = """
    DELETE FROM events WHERE session = ? AND last < (
        SELECT last FROM events WHERE session = ? AND (size > ? OR size > ? + (
            SELECT size FROM events WHERE session = ? ORDER BY last LIMIT 1))
        ORDER BY last LIMIT 1)"""


class Run(Struct, array_like=True, gc=False):
    """Consecutive events of one session. The fields are those of `Write`."""

    session: str
    size: int
    last_signal_seq: int
    entries: list[Entry]

    @property
    def last(self) -> int:
        return self.entries[-1].seq + self.entries[-1].count - 1

    def pieces(self) -> Iterator["Run"]:
        """Cut the run into slices, newest first, since a database limits the size of a row."""
        end, size, weight = len(self.entries), self.size, 0
        for start in reversed(range(end)):
            weight += ENTRY_WEIGHT + len(self.entries[start].data)
            if weight > SLICE_BYTES or not start:
                yield Run(self.session, size, self.last_signal_seq, self.entries[start:end])
                end, size, weight = start, size - weight, 0


class Events:
    """Stores what each session logged in a commit as one row.

    That suits PostgreSQL, which puts a commit's new rows side by side, and logs a change to an
    index rather than the index's page. SQLite uses the subclass `TailedEvents`.
    """

    def __init__(self, sql: Sql) -> None:
        self.sql = sql

    def write(self, writes: list[Write]) -> None:
        self.append([Run(w.id, w.size, w.last_signal_seq, w.entries) for w in writes if w.entries])
        for w in writes:
            if w.trim:
                self.flush([w.id])
                self.sql.execute(_TRIM, w.id, w.id, w.trim, MAX_TRIM_BYTES + w.weight, w.id)

    def append(self, runs: list[Run]) -> None:
        self.insert(runs)

    def insert(self, runs: Iterable[Run]) -> None:
        rows = [
            (run.session, run.last, run.size, run.last_signal_seq, encode_entries(run.entries))
            for whole in runs
            for run in whole.pieces()
        ]
        self.sql.insert("events", rows)

    def read(self, query: ReadLog) -> list[Entry]:
        """Read the sizes first, so as to fetch only as many rows as the reader has credit for."""
        sizes = "SELECT last, size FROM events WHERE session = ? AND last >= ? ORDER BY last"
        rows = self.sql.execute(f"{sizes} LIMIT {SLICE_ROWS}", query.id, query.seq)
        if not rows:
            return []
        last = max(last for last, size in rows if size <= rows[0][1] + query.weight)
        runs = "SELECT entries FROM events WHERE session = ? AND last BETWEEN ? AND ? ORDER BY last"
        blobs = self.sql.execute(runs, query.id, query.seq, last)
        return [entry for (blob,) in blobs for entry in decode_entries(blob)]

    # These matter only if events are kept somewhere else before they reach the table.

    def newer_run(self, session: str) -> Run | None:
        """The session's events that follow those in the table."""
        return None

    def flush(self, sessions: Iterable[str]) -> None:
        """Put all the events of these sessions in the table, within the caller's transaction."""

    def forget(self, sessions: Iterable[str]) -> None:
        """These sessions are being erased."""

    @property
    def needs_scrub(self) -> bool:
        """Whether events of erased sessions may be left outside the table."""
        return False

    def scrub(self) -> Slices[None]:
        """Delete every copy of an event that is outside the table."""
        yield from ()
