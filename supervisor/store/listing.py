"""Pages of a tenant's sessions, and of its open questions.

A page in order of key is one stretch of an index. A page in order of time, of the keys that have a
given prefix, is harder, because no index has those rows together in that order. There are two ways
to find it:

- Read all the keys with that prefix, and sort them. That is quick if there are few.
- Read all the rows in order of time, and skip other keys. That is quick if there are few others.

Which is quicker is not known beforehand, so both are tried, a slice of each in turn, until one has
finished. A page therefore never costs more than twice what the first way costs, however many rows
lie outside the prefix.
"""

import heapq
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from remoor.actors import storage as q
from remoor.supervisor.store import sessions
from remoor.supervisor.store.events import Events
from remoor.supervisor.store.sql import (
    SLICE_BYTES,
    SLICE_ROWS,
    Slices,
    Sql,
    one_slice,
    starting_with,
)

Place = tuple[Any, ...]
"""A row's time, followed by its key and by whatever else tells it from other rows."""

# How much it takes to describe each session. Its names and its children are rows to be read.
_DESCRIPTION_BYTES = f"""
    SELECT key, length(record)
        + (SELECT coalesce(sum(length(data)), 0) FROM parts WHERE session = s.id)
        + {SLICE_BYTES // 1024} * (
            (SELECT count(*) FROM names WHERE tenant = s.tenant AND key = s.key)
            + (SELECT count(*) FROM (
                SELECT 1 FROM sessions WHERE parent = s.id LIMIT {q.LISTED_CHILDREN}) AS children))
    FROM sessions s WHERE tenant = ? AND key IN ({{list}})"""
_QUESTIONS = """
    WITH wanted (tenant, key, name) AS (VALUES {rows})
    SELECT key, name, (
        SELECT {column} FROM parts WHERE name = wanted.name AND session = (
            SELECT id FROM sessions WHERE tenant = wanted.tenant AND key = wanted.key))
    FROM wanted"""


class Rows(NamedTuple):
    """Some rows of a table with an index on their `keys`, and usually one on `time` and `keys`."""

    source: str
    """The table, and a `WHERE` clause."""
    values: tuple[Any, ...]
    time: str
    keys: tuple[str, ...]
    newest_first: bool
    indexed_by_time: bool = True


def page(sql: Sql, events: Events, query: q.Page) -> Slices[q.Listed]:
    source, tenant = "sessions WHERE tenant = ? AND id <> ''", query.tenant.encode()
    if query.state:  # The last condition lets the database see that the partial index will do.
        source += f" AND state = '{query.state}' AND state <> 'hibernated'"
    rows = Rows(source, (tenant,), "last_active", ("key",), True, indexed_by_time=not query.state)
    time, key, _ = query.after or (math.inf, "", "")
    wanted = query.limit + 1  # The one more shows whether there is a next page.
    if query.recent:
        places = yield from _first_by_time(sql, rows, query.prefix, (time, key.encode()), wanted)
    else:
        places = next(_by_key(sql, rows, query.prefix, key.encode(), wanted))

    shown = places[: query.limit]
    sizes = dict(sql.for_rows(_DESCRIPTION_BYTES, [place[1:] for place in shown], tenant))
    shown = one_slice([(time, key, sizes.get(key)) for time, key in shown])
    found = sessions.describe(sql, events, query.tenant, [key for _, key, _ in shown])
    positions = [q.Position(time, key.decode()) for time, key, _ in shown]
    return q.Listed(positions, found, more=len(places) > len(shown))


def inbox(sql: Sql, query: q.Inbox) -> Slices[q.InboxPage]:
    tenant, limit = query.tenant.encode(), query.limit
    time, key, question = query.after or (-math.inf, "", "")
    after = (time, key.encode(), question.encode())
    while True:
        places = []
        for user in {q.ANYONE, query.user or q.ANYONE}:
            source = "inbox WHERE tenant = ? AND user_name = ?"
            rows = Rows(source, (tenant, user.encode()), "asked", ("key", "question"), False)
            places += yield from _first_by_time(sql, rows, query.prefix, after, limit + 1)
        places.sort()

        sizes = _read_questions(sql, "length(data)", tenant, places[:limit])
        shown = [row[0] for row in one_slice([(at, sizes.get(at)) for at in places[:limit]])]
        questions = [
            (q.Position(time, key.decode(), id.decode()), data)
            for (time, key, id), data in _read_questions(sql, "data", tenant, shown).items()
        ]
        more = len(places) > len(shown)
        if questions or not more:
            return q.InboxPage(questions, more)
        after = shown[-1]  # All of them were settled between two slices.


def _read_questions(sql: Sql, column: str, tenant: bytes, places: list[Place]) -> dict[Place, Any]:
    """Read a column of the questions at these places, in order, leaving out the settled ones."""
    wanted = {(tenant, place[1], q.QUESTION.encode() + place[2]): place for place in places}
    rows = sql.for_rows(_QUESTIONS.replace("{column}", column), list(wanted))
    found = {(tenant, key, name): value for key, name, value in rows if value is not None}
    return {place: found[name] for name, place in wanted.items() if name in found}


def _first_by_time(
    sql: Sql, rows: Rows, prefix: str, after: Place, count: int
) -> Slices[list[Place]]:
    """The first `count` of the rows that follow `after` and whose keys start with `prefix`."""
    if rows.indexed_by_time and not prefix:
        return next(_by_time(sql, rows, after, count))
    first = heapq.nlargest if rows.newest_first else heapq.nsmallest
    follows = after.__gt__ if rows.newest_first else after.__lt__
    by_key = _by_key(sql, rows, prefix, b"", SLICE_ROWS)
    by_time = _by_time(sql, rows, after, SLICE_ROWS)
    sorted_so_far: list[Place] = []
    met_so_far: list[Place] = []
    while True:
        places = next(by_key)
        sorted_so_far = first(count, [*sorted_so_far, *filter(follows, places)])
        if len(places) < SLICE_ROWS:
            return sorted_so_far
        if rows.indexed_by_time:
            places = next(by_time)
            met_so_far += [place for place in places if place[1].startswith(prefix.encode())]
            if len(places) < SLICE_ROWS or len(met_so_far) >= count:
                return met_so_far[:count]
        yield


def _by_key(sql: Sql, rows: Rows, prefix: str, after: bytes, count: int) -> Iterator[list[Place]]:
    """Yield, `count` at a time, the rows whose keys start with `prefix` and follow `after`."""
    keys, (low, high) = ", ".join(rows.keys), starting_with(prefix)
    select = f"SELECT {rows.time}, {keys} FROM {rows.source} AND key <= ?"
    condition, start = ("key > ?", (after,)) if after >= low else ("key >= ?", (low,))
    while True:
        statement = f"{select} AND {condition} ORDER BY {keys} LIMIT ?"
        places = sql.execute(statement, *rows.values, high, *start, count)
        yield places
        condition, start = f"({keys}) > ({_marks(rows.keys)})", places[-1][1:]


def _by_time(sql: Sql, rows: Rows, after: Place, count: int) -> Iterator[list[Place]]:
    """Yield, `count` at a time, all the rows that follow `after`."""
    columns = (rows.time, *rows.keys)
    listed, (sign, way) = ", ".join(columns), ("<", "DESC") if rows.newest_first else (">", "ASC")
    order = ", ".join(f"{column} {way}" for column in columns)
    select = f"SELECT {listed} FROM {rows.source} AND ({listed}) {sign} ({_marks(columns)})"
    while True:
        places = sql.execute(f"{select} ORDER BY {order} LIMIT ?", *rows.values, *after, count)
        yield places
        after = places[-1]


def _marks(columns: tuple[str, ...]) -> str:
    return ", ".join("?" * len(columns))
