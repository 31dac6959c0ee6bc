"""The records of durable turns. Each session has one list of them, which is only appended to."""

from remoor.actors.storage import ReadSteps, Write
from remoor.supervisor.store.sql import SLICE_ROWS, Sql, one_slice

_SIZES = f"""
    SELECT number, length(data) FROM steps WHERE session = ? AND number >= ? AND number < ?
    ORDER BY number LIMIT {SLICE_ROWS}"""
_BETWEEN = "FROM steps WHERE session = ? AND number BETWEEN ? AND ?"
_DROP_LATER = """
    INSERT INTO erasures VALUES (?, 0, ?) ON CONFLICT (session)
    DO UPDATE SET due = 0, steps_before = excluded.steps_before"""


def write(sql: Sql, writes: list[Write]) -> None:
    sql.insert("steps", [(w.id, *step) for w in writes for step in w.steps])
    for w in writes:
        if w.drop_steps_before and drop_slice(sql, w.id, w.drop_steps_before):
            sql.execute(_DROP_LATER, w.id, w.drop_steps_before)


def read(sql: Sql, query: ReadSteps) -> list[tuple[int, bytes]]:
    if sizes := one_slice(sql.execute(_SIZES, query.id, query.first, query.end)):
        numbers = (query.first, sizes[-1][0])
        return sql.execute(f"SELECT number, data {_BETWEEN} ORDER BY number", query.id, *numbers)
    return []


def drop_slice(sql: Sql, session: str, before: int) -> bool:
    """Delete some of the records with numbers below `before`. Return whether more may be left."""
    sizes = sql.execute(_SIZES, session, 0, before)
    if dropped := one_slice(sizes):
        sql.execute(f"DELETE {_BETWEEN}", session, 0, dropped[-1][0])
    return len(dropped) < len(sizes) or len(sizes) == SLICE_ROWS
