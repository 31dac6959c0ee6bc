"""`TailedEvents`: keeps streaming cheap on SQLite, where a commit writes whole pages.

In the table `events`, each session's newest rows are indexed on a page of their own. If a commit
put one output from each of 200 sessions there, it would write 200 pages for a few kilobytes of
text. So a commit appends the small runs of all its sessions to the *tail*, side by side. Later,
all that a session has in the tail moves to `events` as one row.

The tail is a ring of blocks. Each block is one row of the table `tail`, and fills one page. Blocks
are overwritten rather than deleted, because allocating and freeing a page would each write more
pages. Before a block is overwritten, the sessions that have events in it are flushed to `events`.

The events that are only in the tail are also kept in memory, by session, so the table `tail` is
read only at start-up and after a failed commit. It may hold events that have been flushed, or whose
session has been erased. Those are recognised, and skipped.
"""

from collections.abc import Iterable
from functools import cached_property
from itertools import islice, takewhile

import msgspec
from msgspec import Raw, Struct

from remoor.actors.storage import ReadLog
from remoor.protocol.client import Entry
from remoor.protocol.policy import KIB
from remoor.supervisor.store.events import Events, Run
from remoor.supervisor.store.sql import SLICE_ROWS, Slices, Sql

BLOCKS = 1024
BLOCK_BYTES = 4000
"""With its row's other columns, a block just fits in one of SQLite's pages."""
MAX_PENDING_BYTES = 32 * KIB
"""A session with this much in the tail is flushed at once. That bounds what one commit flushes."""

_encode = msgspec.msgpack.Encoder().encode
_decode_block = msgspec.msgpack.Decoder(list[Run]).decode

_WRITE_BLOCKS = """
    INSERT INTO tail VALUES {rows} ON CONFLICT (slot) DO UPDATE
    SET number = excluded.number, runs = excluded.runs, padding = excluded.padding"""
_HEADS = """
    SELECT id, (SELECT max(last) FROM events WHERE session = id) FROM sessions
    WHERE id IN ({list})"""


class Pending(Struct, gc=False):
    """A session's events that are in the tail, and not yet in `events`."""

    run: Run
    first_block: int
    size: int = 0


class Tail(Struct):
    """What is kept in memory about the tail. Blocks are numbered from 0, without wrapping."""

    pending: dict[str, Pending] = {}
    """By session, in order of `first_block`."""
    block: int = 0
    """The number of the block that is being filled."""
    runs: list[Raw] = []
    """What that block holds."""
    used: int = 0
    has_erased_events: bool = False

    def remember(self, run: Run, size: int) -> None:
        if pending := self.pending.get(run.session):
            pending.run.entries += run.entries
            pending.run.size, pending.run.last_signal_seq = run.size, run.last_signal_seq
        else:
            copy = Run(run.session, run.size, run.last_signal_seq, [*run.entries])
            pending = self.pending[run.session] = Pending(copy, self.block)
        pending.size += size

    def start_block(self) -> None:
        self.block, self.runs, self.used = self.block + 1, [], 0

    def sessions_before(self, block: int) -> Iterable[str]:
        """The sessions that would lose events if the blocks before this one were gone."""
        return takewhile(lambda id: self.pending[id].first_block < block, self.pending)


class TailedEvents(Events):
    """The sessions' logs, for a database that has one writer. The ring has `blocks` blocks."""

    def __init__(self, sql: Sql, blocks: int = BLOCKS) -> None:
        super().__init__(sql)
        self._blocks = blocks
        self._last_block = 0
        sql.on_rollback = self._read_again

    def append(self, runs: list[Run]) -> None:
        if not runs:
            return
        tail, large = self._tail, []
        changed: dict[int, list[Raw]] = {}
        for run in runs:
            data = _encode(run)
            tail.remember(run, len(data))
            if len(data) > BLOCK_BYTES or tail.pending[run.session].size > MAX_PENDING_BYTES:
                large.append(run.session)
                continue
            if tail.used + len(data) > BLOCK_BYTES:
                tail.start_block()
            tail.runs.append(Raw(data))
            tail.used += len(data)
            changed[tail.block] = tail.runs
        self.flush([*large, *tail.sessions_before(tail.block - self._blocks + 1)])
        self.sql.for_rows(_WRITE_BLOCKS, [self._row(*block) for block in changed.items()])

    def read(self, query: ReadLog) -> list[Entry]:
        if entries := super().read(query):
            return entries
        run = self.newer_run(query.id)
        return [e for e in run.entries if e.seq + e.count > query.seq] if run else []

    def newer_run(self, session: str) -> Run | None:
        pending = self._tail.pending.get(session)
        return pending.run if pending else None

    def flush(self, sessions: Iterable[str]) -> None:
        pending = self._tail.pending
        self.insert([pending.pop(id).run for id in sessions if id in pending])

    def forget(self, sessions: Iterable[str]) -> None:
        for id in sessions:
            self._tail.pending.pop(id, None)
            self._tail.has_erased_events = True

    @property
    def needs_scrub(self) -> bool:
        return self._tail.has_erased_events

    def scrub(self) -> Slices[None]:
        """Flush and delete the blocks that exist now. Later commits go on in new ones."""
        self._tail.start_block()
        self._tail.has_erased_events = False
        end = self._tail.block
        while sessions := list(islice(self._tail.sessions_before(end), SLICE_ROWS // 4)):
            with self.sql.transaction():
                self.flush(sessions)
            yield
        old = f"SELECT slot FROM tail WHERE number < ? LIMIT {SLICE_ROWS}"
        while self.sql.execute(f"SELECT 1 FROM ({old}) LIMIT 1", end):
            with self.sql.transaction():
                self.sql.execute(f"DELETE FROM tail WHERE slot IN ({old})", end)
            yield

    def _row(self, number: int, runs: list[Raw]) -> tuple[int, int, bytes, bytes]:
        """The padding keeps SQLite from moving rows between pages as they grow and shrink."""
        data = _encode(runs)
        return number % self._blocks, number, data, bytes(max(BLOCK_BYTES - len(data), 0))

    @cached_property
    def _tail(self) -> Tail:
        rows = self.sql.execute("SELECT number, runs FROM tail")
        blocks = [(number, _decode_block(data)) for number, data in sorted(rows)]
        sessions = {(run.session,): None for _, runs in blocks for run in runs}
        heads = dict(self.sql.for_rows(_HEADS, list(sessions)))
        tail = Tail(has_erased_events=len(heads) < len(sessions))
        for tail.block, runs in blocks:
            for run in runs:
                if run.session in heads and run.last > (heads[run.session] or 0):
                    tail.remember(run, len(_encode(run)))
        tail.block = max(tail.block, self._last_block) + 1
        return tail

    def _read_again(self) -> None:
        """After a rollback, memory may hold what the table does not.

        Block numbers must not be used twice, or a scrub that is under way could delete a new block.
        """
        if tail := vars(self).pop("_tail", None):
            self._last_block = tail.block
