"""The events that `on_event` has yet to get.

A row is written in the commit that logs its event, is claimed by the supervisor that will deliver
it, and is deleted afterwards. While one node has claimed any row of a session, no other claims one.
So a session's events keep their order, even if the session moves to another node.
"""

import msgspec

from remoor.actors import storage as q
from remoor.protocol.client import Entry
from remoor.supervisor.store.sql import SLICE_ROWS, Sql, one_slice

NOBODY = 0
"""The `holder` of a row that has not been claimed."""

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Entry).decode

_WAITING_SESSIONS = f"""
    SELECT session FROM outbox o WHERE holder = {NOBODY} AND NOT EXISTS (
        SELECT 1 FROM outbox WHERE session = o.session AND holder > {NOBODY} AND holder <> ?)
    ORDER BY logged LIMIT ?"""
# The order is by seq, because the times in a session's log go backward if a clock is set back.
_UNCLAIMED = f"""
    SELECT session, seq, length(entry) FROM outbox
    WHERE holder = {NOBODY} AND session IN ({_WAITING_SESSIONS}) ORDER BY seq LIMIT ?"""
_CLAIM = """
    UPDATE outbox SET holder = ? WHERE (session, seq) IN (SELECT * FROM (VALUES {rows}) AS chosen)
    RETURNING tenant, key, session, entry"""
_RELEASE = f"UPDATE outbox SET holder = {NOBODY} WHERE holder > {NOBODY} AND"


def write(sql: Sql, writes: list[q.Write]) -> None:
    rows = [
        (w.id, entry.seq, w.tenant.encode(), w.key.encode(), entry.time, NOBODY, _encode(entry))
        for w in writes
        for entry in w.outbox
    ]
    sql.insert("outbox", rows)


def claim(sql: Sql, query: q.ClaimNotifications, node: int | None = None) -> list[q.Notification]:
    """`node` is this node's number in a cluster."""
    holder, limit = node or 1, min(query.limit, SLICE_ROWS)
    if not (query.delivered or sql.execute("SELECT 1 FROM outbox LIMIT 1")):
        return []
    with sql.transaction():
        sql.driver.lock(("outbox",))
        sql.delete("outbox", "session, seq", query.delivered)
        if query.afresh:
            sql.execute(f"{_RELEASE} holder = ?", holder)
        if node:
            sql.execute(f"{_RELEASE} holder NOT IN (SELECT id FROM nodes)")
        chosen = one_slice(sql.execute(_UNCLAIMED, holder, limit, limit))
        rows = sql.for_rows(_CLAIM, [row[:2] for row in chosen], holder)
    claimed = [
        q.Notification(tenant.decode(), key.decode(), id, _decode(entry))
        for tenant, key, id, entry in rows
    ]
    return sorted(claimed, key=lambda notification: notification.entry.seq)


def has(sql: Sql, query: q.HasNotifications) -> bool:
    return bool(sql.execute("SELECT 1 FROM outbox WHERE session = ? LIMIT 1", query.id))
