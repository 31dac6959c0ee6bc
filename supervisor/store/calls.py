"""The outcomes of calls that no one session can keep, by which their retries are recognised."""

from remoor.supervisor.store.sql import Sql

KEPT_SECONDS = 24 * 3600

# Each new call removes two old ones, so the table shrinks without one commit doing it all.
_DELETE_OLD = """
    DELETE FROM calls WHERE (tenant, call) IN (
        SELECT tenant, call FROM calls WHERE made < ? ORDER BY made LIMIT 2)"""


def record(sql: Sql, tenant: str, call: str, outcome: bytes, now: float) -> None:
    sql.execute(_DELETE_OLD, now - KEPT_SECONDS)
    sql.insert("calls", [(tenant.encode(), call.encode(), now, outcome)])


def outcome(sql: Sql, tenant: str, call: str) -> bytes | None:
    recorded = "SELECT outcome FROM calls WHERE tenant = ? AND call = ?"
    rows = sql.execute(recorded, tenant.encode(), call.encode())
    return rows[0][0] if rows else None
