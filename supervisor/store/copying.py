"""Copies a session's history to a new incarnation, in slices, for a fork.

The original goes on running in the meantime. Its past does not change, but it may drop the oldest
part of its log or its oldest states, or be erased. So the copy is checked when it is complete.
"""

from remoor.actors.storage import CONFIG, Copied, CopyHistory
from remoor.protocol.client import ENTRY_WEIGHT
from remoor.supervisor.store import states
from remoor.supervisor.store.events import Events, Run, decode_entries
from remoor.supervisor.store.sql import SLICE_ROWS, Slices, Sql, one_slice

UNCLAIMED_SECONDS = 3600
"""A copy is erased if it has not become a session after this long."""

_RECORD = "SELECT record FROM sessions WHERE id = ? AND tenant = ?"
_PART = "SELECT data FROM parts WHERE session = ? AND name = ?"
# A `Tidy` that is under way keeps a row whose time has changed, for the next one.
_ERASE_AGAIN = "INSERT INTO erasures VALUES (?, 1, 0) ON CONFLICT (session) DO UPDATE SET due = 1"
_RUNS = f"""
    SELECT last, length(entries) FROM events WHERE session = ? AND last <= ?
    ORDER BY last DESC LIMIT {SLICE_ROWS}"""
_TURNS = f"""
    SELECT t.number, t.last_seq, length(t.data) + coalesce(length(i.data), 0)
    FROM turns t LEFT JOIN inputs i ON i.session = t.session AND i.number = t.number
    WHERE t.session = ? AND t.number < ? ORDER BY t.number DESC LIMIT {SLICE_ROWS}"""
# A turn that was replaced only after the copy's last event stands in the copy.
_COPY_TURNS = """
    INSERT INTO turns SELECT ?, number, id, digest, first_seq, started_seq, last_seq,
        CASE WHEN replaced_at < ? THEN replaced_at END, user_name, submitted, started, ended,
        withdrawn, data
    FROM turns WHERE session = ? AND number IN ({list})"""
_COPY_STATE = """
    INSERT INTO states SELECT ?, version, layout, data FROM states
    WHERE session = ? AND version = ?"""
_COPY_NUMBERED = """
    INSERT INTO {table} SELECT ?, number, data FROM {table}
    WHERE session = ? AND number IN ({{list}})"""


def copy_history(sql: Sql, events: Events, query: CopyHistory, now: float) -> Slices[Copied | None]:
    if not sql.execute(_RECORD, query.id, query.tenant.encode()):
        return None
    due = now + UNCLAIMED_SECONDS
    with sql.transaction():
        sql.insert("erasures", [(query.to, due, 0)])
        events.flush([query.id])
    copied = yield from _copy(sql, events, query)
    if not sql.execute("SELECT 1 FROM erasures WHERE session = ? AND due = ?", query.to, due):
        with sql.transaction():  # The fork was given up. What was copied since must go as well.
            sql.execute(_ERASE_AGAIN, query.to)
        return None
    return copied


def _copy(sql: Sql, events: Events, query: CopyHistory) -> Slices[Copied | None]:
    original = (query.id, query.tenant.encode())
    versions = yield from _copy_states(sql, query)
    # The states that are within reach now were not dropped while they were being copied.
    records = sql.execute(_RECORD, *original)
    first_seq, size = yield from _copy_log(sql, events, query)
    turn_count = yield from _copy_turns(sql, query, first_seq)
    configs = sql.execute(_PART, query.id, CONFIG.encode())
    if versions is None or turn_count is None or not sql.execute(_RECORD, *original):
        return None
    state, config = states.read(sql, query.to, query.seq), configs[0][0] if configs else None
    return Copied(size, turn_count, state, versions, records[0][0], config)


def _copy_states(sql: Sql, query: CopyHistory) -> Slices[tuple[int, ...] | None]:
    """Returns the versions that were copied, or None if the newest was dropped too soon."""
    listed = "SELECT version, layout FROM states WHERE session = ? AND version < ? ORDER BY version"
    rows = sql.execute(listed, query.id, query.seq)
    numbers = sorted(_chunks_of(rows))
    for start in range(0, len(numbers), SLICE_ROWS):
        with sql.transaction():
            chunks = [(number,) for number in numbers[start : start + SLICE_ROWS]]
            sql.for_rows(_COPY_NUMBERED.format(table="chunks"), chunks, query.to, query.id)
        yield
    for version, _ in rows:
        with sql.transaction():
            sql.execute(_COPY_STATE, query.to, query.id, version)
        yield
    copied = sql.execute(listed, query.to, query.seq)
    if copied[-1:] != rows[-1:] or not set(copied) <= set(rows):
        return None
    # The chunks of a dropped version would never be deleted, and their numbers could be used again.
    unused = sorted(set(numbers) - _chunks_of(copied))
    for start in range(0, len(unused), SLICE_ROWS):
        with sql.transaction():
            some = unused[start : start + SLICE_ROWS]
            sql.delete("chunks", "session, number", [(query.to, number) for number in some])
        yield
    return tuple(version for version, _ in copied)


def _chunks_of(versions: list[tuple[int, bytes | None]]) -> set[int]:
    return states.chunks_in(states.decode_layout(layout) for _, layout in versions if layout)


def _copy_log(sql: Sql, events: Events, query: CopyHistory) -> Slices[tuple[int, int]]:
    """Copy from the newest event backwards. Returns the first seq copied, and the log's weight."""
    holding_last = "SELECT min(last) FROM events WHERE session = ? AND last >= ?"
    ((last,),) = sql.execute(holding_last, query.id, query.seq)
    first_seq, total_size, room = query.seq + 1, 0, query.log_bytes
    while room >= 0 and (sizes := one_slice(sql.execute(_RUNS, query.id, last))):
        between = "WHERE session = ? AND last BETWEEN ? AND ? ORDER BY last DESC"
        rows = sql.execute(
            f"SELECT size, entries FROM events {between}", query.id, sizes[-1][0], last
        )
        runs = []
        for size, data in rows:
            run = Run(query.to, size, 0, [])
            for entry in reversed(decode_entries(data)):
                weight = ENTRY_WEIGHT + len(entry.data)
                if entry.seq > query.seq:
                    run.size -= weight
                elif (room := room - weight) >= 0:
                    run.entries.append(entry)
                    first_seq = entry.seq
            run.entries.reverse()
            total_size = max(total_size, run.size)
            runs.append(run)
        with sql.transaction():
            events.insert(run for run in runs if run.entries)
        last = sizes[-1][0] - 1
        yield
    return first_seq, total_size


def _copy_turns(sql: Sql, query: CopyHistory, first_seq: int) -> Slices[int | None]:
    """Copy the turns that ended in the copied log.

    Returns the highest number of an ended turn, or None if the copy does not end where a turn does.
    """
    highest, before, at_an_end = 0, 2**62, query.seq == 0
    while rows := one_slice(sql.execute(_TURNS, query.id, before)):
        ended = [(number, last_seq) for number, last_seq, _ in rows if last_seq <= query.seq]
        wanted = [(number,) for number, last_seq in ended if last_seq >= min(first_seq, query.seq)]
        with sql.transaction():
            sql.for_rows(_COPY_TURNS, wanted, query.to, query.seq, query.id)
            sql.for_rows(_COPY_NUMBERED.format(table="inputs"), wanted, query.to, query.id)
        highest, before = max([highest, *(number for number, _ in ended)]), rows[-1][0]
        at_an_end |= any(last_seq == query.seq for _, last_seq in ended)
        yield
    return highest if at_an_end else None
