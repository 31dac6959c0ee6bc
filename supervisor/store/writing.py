"""A batch of writes as SQL: merged per session, and in as few statements as possible.

Each statement hands the GIL back and forth with a busy loop, so their number is the cost.
"""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from remoor.actors.storage import ORPHAN, Write

Execute = Callable[[str, Sequence[Any]], list[Any]]

MAX_MEMOS = 100_000
"""Outcomes of turns, questions and requests that are kept per session."""
PRUNE_EVERY = 1000
MAX_ROWS = 256

_ONE = "WHERE tenant = ? AND key = ? AND id = ?"
_encode = msgspec.msgpack.Encoder().encode


def apply(execute: Execute, writes: list[Write]) -> None:
    sessions, events, parts, memos, trims = [], [], [], [], []
    merged = _merged(writes)
    for w in merged:
        if w.erase:
            _erase(execute, w)
            continue
        if row := w.row:
            address = (w.tenant.encode(), w.key.encode())
            sessions.append((*address, w.id, row.root.encode(), row.rested, row.record))
        if w.entries:
            last = w.entries[-1].seq + w.entries[-1].count - 1
            events.append((w.id, last, w.size, w.heard, _encode(w.entries)))
        if w.trim:
            trims.append((w.id, w.id, w.trim))
        parts += [(w.id, name.encode(), data) for name, data in w.parts.items()]
        memos += [(w.id, name.encode(), *memo) for name, memo in w.memos.items()]

    _many(
        execute,
        "INSERT INTO sessions VALUES {} ON CONFLICT (tenant, key) DO UPDATE SET id = excluded.id,"
        " root = excluded.root, rested = excluded.rested, record = excluded.record",
        sessions,
    )
    _many(execute, "INSERT INTO events VALUES {} ON CONFLICT DO NOTHING", events)
    _many(execute, "INSERT INTO memos VALUES {} ON CONFLICT DO NOTHING", memos)
    _many(
        execute,
        "INSERT INTO parts VALUES {} ON CONFLICT (session, name)"
        " DO UPDATE SET data = excluded.data",
        [part for part in parts if part[2] is not None],
    )
    _many(
        execute,
        "DELETE FROM parts WHERE (session, name) IN (SELECT * FROM (VALUES {}) AS gone)",
        [part[:2] for part in parts if part[2] is None],
    )
    for w in merged:
        for notice in w.notices:
            _notify(execute, w.tenant, *notice)
        if not w.erase and _is_orphan(execute, w):
            _notify(execute, w.tenant, w.key, w.id, ORPHAN)
    for trim in trims:
        execute(
            "DELETE FROM events WHERE session = ? AND last <"
            " (SELECT last FROM events WHERE session = ? AND size > ? ORDER BY last LIMIT 1)",
            trim,
        )
    for session, _, number, _ in memos:
        if number > MAX_MEMOS and number % PRUNE_EVERY == 0:
            old = (session, number - MAX_MEMOS)
            execute("DELETE FROM memos WHERE session = ? AND number <= ?", old)


def _merged(writes: list[Write]) -> list[Write]:
    merged: dict[str, Write] = {}
    for w in writes:
        into = merged.get(w.id) or merged.setdefault(w.id, Write(w.tenant, w.key, w.id))
        if w.entries:
            into.entries += w.entries
            into.size, into.heard = w.size, w.heard
        into.row, into.trim, into.erase = (
            w.row or into.row,
            w.trim or into.trim,
            w.erase or into.erase,
        )
        into.notices += w.notices
        if w.parts or w.memos:
            into.parts |= w.parts
            into.memos |= w.memos
    return list(merged.values())


def _erase(execute: Execute, w: Write) -> None:
    address = (w.tenant.encode(), w.key.encode())
    execute("DELETE FROM sessions WHERE tenant = ? AND key = ? AND id IN (?, '')", (*address, w.id))
    execute("DELETE FROM names WHERE tenant = ? AND key = ?", address)
    for table in ("events", "parts", "memos"):
        execute(f"DELETE FROM {table} WHERE session = ?", (w.id,))


def _is_orphan(execute: Execute, w: Write) -> bool:
    """A child's row can be written after its parent has gone, and before it has heard of that."""
    if not (w.row and w.row.parent):
        return False
    key, id = w.row.parent
    return not execute(f"SELECT 1 FROM sessions {_ONE}", (w.tenant.encode(), key.encode(), id))


def _notify(execute: Execute, tenant: str, key: str, id: str, part: str) -> None:
    """If the supervisor dies before the session hears the news, its successor loads it."""
    relative = (tenant.encode(), key.encode(), id)
    execute(f"UPDATE sessions SET rested = NULL {_ONE}", relative)
    mark = f"INSERT INTO parts SELECT id, ?, ? FROM sessions {_ONE} ON CONFLICT DO NOTHING"
    execute(mark, (part.encode(), b"", *relative))


def _many(execute: Execute, sql: str, rows: Sequence[tuple[Any, ...]]) -> None:
    for start in range(0, len(rows), MAX_ROWS):
        some = rows[start : start + MAX_ROWS]
        places = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        execute(sql.format(places), [value for row in some for value in row])
