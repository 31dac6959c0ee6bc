"""The row of each session, with its parts and its entries in the inbox."""

from typing import Any

from remoor.actors import storage as q
from remoor.supervisor.store import states, turns
from remoor.supervisor.store.events import Events
from remoor.supervisor.store.sql import Sql

_UPSERT = """
    INSERT INTO sessions VALUES {rows} ON CONFLICT (tenant, key) DO UPDATE
    SET last_active = excluded.last_active, oldest_open_turn = excluded.oldest_open_turn,
        record = excluded.record"""
# SQLite rewrites the index of each column that is set, even if the value stays the same.
_UPSERT_ALL_COLUMNS = f"""{_UPSERT},
        id = excluded.id, root = excluded.root, parent = excluded.parent, agent = excluded.agent,
        state = excluded.state, inactive_since = excluded.inactive_since,
        wake_at = excluded.wake_at"""
_UPSERT_PARTS = """
    INSERT INTO parts VALUES {rows} ON CONFLICT (session, name)
    DO UPDATE SET data = excluded.data"""

_IS_ORPHAN = "s.parent IS NOT NULL AND NOT EXISTS (SELECT 1 FROM sessions WHERE id = s.parent)"
# A child closes with its parent. If the supervisor dies before the child has heard, the next one
# loads the child because it is active, and the child then finds that it is an orphan.
_ACTIVATE_ORPHANS = f"UPDATE sessions AS s SET state = 'active' WHERE {_IS_ORPHAN} AND"
_ERASE_SOON = """
    INSERT INTO erasures VALUES {rows} ON CONFLICT (session)
    DO UPDATE SET due = 0, steps_before = 0"""

_READ = f"""
    SELECT s.key, s.id, s.record, e.last, e.size, e.last_signal_seq, s.oldest_open_turn,
        {_IS_ORPHAN}, EXISTS (SELECT 1 FROM sessions WHERE parent = s.id)
    FROM sessions s LEFT JOIN events e
        ON e.session = s.id AND e.last = (SELECT max(last) FROM events WHERE session = s.id)
    WHERE s.tenant = ? AND s.key IN ({{list}})"""
_NAMES = "SELECT key, name, version FROM names WHERE tenant = ? AND key IN ({list})"
_PARTS = "SELECT session, name, data FROM parts WHERE session IN ({list})"

LAST_SEQ = 2**62


def write(sql: Sql, writes: list[q.Write]) -> None:
    rows = [(w, w.row) for w in writes if w.row]
    sql.for_rows(_UPSERT, [_columns(w, row) for w, row in rows if not row.state_changed])
    sql.for_rows(_UPSERT_ALL_COLUMNS, [_columns(w, row) for w, row in rows if row.state_changed])
    children = [(w.id,) for w, row in rows if row.parent and row.state_changed]
    sql.for_rows(f"{_ACTIVATE_ORPHANS} id IN ({{list}})", children)

    parts = [(w.id, name.encode(), data) for w in writes for name, data in w.parts.items()]
    sql.delete("parts", "session, name", [part[:2] for part in parts if part[2] is None])
    sql.for_rows(_UPSERT_PARTS, [part for part in parts if part[2] is not None])

    inbox = [(w, id.encode(), entry) for w in writes for id, entry in w.inbox.items()]
    sql.delete("inbox", "session, question", [(w.id, id) for w, id, entry in inbox if not entry])
    for_each_user = [
        (w.id, id, user.encode(), w.tenant.encode(), w.key.encode(), entry.asked)
        for w, id, entry in inbox
        if entry
        for user in entry.users
    ]
    sql.insert("inbox", for_each_user)


def erase(sql: Sql, writes: list[q.Write]) -> None:
    """Make sessions vanish, and leave the deleting of their contents to `erasing.py`."""
    addresses = [(w.tenant.encode(), w.key.encode()) for w in writes]
    ids = [(w.id,) for w in writes]
    for address, w in zip(addresses, writes, strict=True):
        sql.execute(
            "DELETE FROM sessions WHERE tenant = ? AND key = ? AND id IN (?, '')", *address, w.id
        )
    sql.delete("names", "tenant, key", addresses)
    sql.for_rows("DELETE FROM inbox WHERE session IN ({list})", ids)
    sql.for_rows(f"{_ACTIVATE_ORPHANS} parent IN ({{list}})", ids)
    sql.for_rows(_ERASE_SOON, [(w.id, 0, 0) for w in writes])


def load(sql: Sql, events: Events, tenant: str, key: str) -> q.Stored | None:
    address = (tenant.encode(), key.encode())
    rows = sql.for_rows(_READ, [address[1:]], address[0])
    if not rows:
        return None
    _, id, _, _, _, _, oldest_open_turn, _, _ = rows[0]
    if not id:  # The session's creation was cut short after it had claimed a name.
        with sql.transaction():
            for table in ("names", "sessions"):
                sql.execute(f"DELETE FROM {table} WHERE tenant = ? AND key = ?", *address)
        return None
    stored = _with_details(sql, events, tenant, rows)[key]
    stored.state = states.read(sql, id, LAST_SEQ)
    if oldest_open_turn is not None:
        stored.inputs = turns.open_inputs(sql, id, oldest_open_turn)
    return stored


def describe(sql: Sql, events: Events, tenant: str, keys: list[bytes]) -> dict[str, q.Stored]:
    """Read sessions without their states and inputs."""
    rows = sql.for_rows(_READ, [(key,) for key in keys], tenant.encode())
    return _with_details(sql, events, tenant, [row for row in rows if row[1]])


def children(sql: Sql, query: q.FindChildren) -> dict[str, str]:
    page = "SELECT key, id FROM sessions WHERE parent = ? ORDER BY key LIMIT ?"
    rows = sql.execute(page, query.id, query.limit)
    return {key.decode(): id for key, id in rows}


def _with_details(sql: Sql, events: Events, tenant: str, rows: list[Any]) -> dict[str, q.Stored]:
    by_key, by_id = {}, {}
    for key, id, record, head, size, last_signal_seq, _, orphaned, has_children in rows:
        if run := events.newer_run(id):
            head, size, last_signal_seq = run.last, run.size, run.last_signal_seq
        stored = q.Stored(record, {}, {}, head or 0, size or 0, last_signal_seq or 0)
        stored.orphaned = bool(orphaned)
        if has_children:
            stored.children = children(sql, q.FindChildren(id, q.LISTED_CHILDREN))
        by_key[key] = by_id[id] = stored
    for key, name, version in sql.for_rows(_NAMES, [(key,) for key in by_key], tenant.encode()):
        by_key[key].names[name.decode()] = version.decode()
    for id, name, data in sql.for_rows(_PARTS, [(id,) for id in by_id]):
        by_id[id].parts[name.decode()] = data
    return {key.decode(): stored for key, stored in by_key.items()}


def _columns(w: q.Write, row: q.Row) -> tuple[Any, ...]:
    identity = (w.tenant.encode(), w.key.encode(), w.id, row.root.encode(), row.parent)
    indexed = (row.agent_name.encode(), row.state, row.inactive_since, row.wake_at, row.last_active)
    return (*identity, *indexed, row.oldest_open_turn, row.record)
