"""The store's SQL, over a thin driver. All of it blocks, and runs on the store's own thread."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol

import msgspec

from remoor.actors import storage as q
from remoor.protocol.client import Entry
from remoor.protocol.policy import KIB, MIB
from remoor.supervisor.store import writing
from remoor.supervisor.store.pointing import is_bind, point

CALL_SECONDS = 24 * 3600
"""For how long the outcome of a bind or an unbind is kept for a retry."""
LEAST_PROBE, MOST_PROBE = 256 * KIB, 64 * MIB
"""A probe is as large as the commit that failed, or that one would come and fail again."""
PAGE_ROWS = 256

_entries = msgspec.msgpack.Decoder(list[Entry]).decode
_pointed = msgspec.msgpack.Decoder(q.Pointed).decode

_LAST_EVENTS = """
    SELECT s.key, s.id, s.record, e.last, e.size, e.heard FROM sessions s
    LEFT JOIN events e ON e.session = s.id
        AND e.last = (SELECT max(last) FROM events WHERE session = s.id)
"""


class Driver(Protocol):
    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        """Run one statement, with `?` for each value, and return its rows."""

    def begin(self) -> None:
        """Start a transaction that may write. Raises if this writer has been fenced off."""

    def close(self) -> None: ...


class Database:
    def __init__(self, driver: Driver, unix: Callable[[], float] = time.time) -> None:
        self.driver = driver
        self.execute = driver.execute
        self._unix = unix
        self._wanted = LEAST_PROBE
        self.finders: dict[type, Callable[[Any], Any]] = {
            q.Load: self.load,
            q.ReadLog: self._read_log,
            q.Recall: self._recall,
            q.Resolve: lambda query: self._resolve(query.tenant, query.name),
            q.Point: self.point,
            q.Page: self.page,
            q.Restless: self.restless,
            q.Rested: self.rested,
        }

    def run(
        self, writes: list[q.Write], queries: list[q.Query], probe: bool
    ) -> tuple[str | None, list[q.Found | q.Failed]]:
        error = None
        try:
            if probe:
                self._probe()
            if writes:
                self.commit(writes)
        except Exception as exc:
            error = reason(exc)
            if not probe:
                self._wanted = min(LEAST_PROBE + sum(map(_payload, writes)), MOST_PROBE)
        answers: list[q.Found | q.Failed] = []
        for query in queries:
            try:
                answers.append(q.Found(query, self.finders[type(query)](query)))
            except Exception as exc:
                answers.append(q.Failed(query, reason(exc)))
        return error, answers

    def commit(self, writes: list[q.Write]) -> None:
        with self.transaction():
            writing.apply(self.execute, writes)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self.driver.begin()
            yield
            self.execute("COMMIT")
        except BaseException:
            with suppress(Exception):  # A failure may have rolled it back already.
                self.execute("ROLLBACK")
            raise

    def load(self, query: q.Load) -> q.Stored:
        tenant, key = query.tenant.encode(), query.key.encode()
        names = self._names(tenant, key, key).get(key, {})
        rows = self.execute(f"{_LAST_EVENTS} WHERE s.tenant = ? AND s.key = ?", (tenant, key))
        if not rows:
            return q.Stored(None, names)
        if not rows[0][2]:  # Its creation was cut short after it had claimed a name.
            with self.transaction():
                for table in ("names", "sessions"):
                    self.execute(f"DELETE FROM {table} WHERE tenant = ? AND key = ?", (tenant, key))
            return q.Stored(None, {})
        parts = self.execute("SELECT name, data FROM parts WHERE session = ?", (rows[0][1],))
        return _stored(rows[0], names, {name.decode(): data for name, data in parts})

    def point(self, query: q.Point) -> q.Pointed:
        tenant, name, call = query.tenant.encode(), query.name.encode(), query.call.encode()
        with self.transaction():
            self.lock_name(tenant, name)
            before = self._resolve(query.tenant, query.name)
            sql = "SELECT outcome FROM calls WHERE tenant = ? AND call = ?"
            if first := self.execute(sql, (tenant, call)):
                return _pointed(first[0][0])._replace(now=before)
            if is_bind(query) and not self._has_session(tenant, query.key or ""):
                return q.Pointed(False, before, before)
            result = point(query, before)
            if result.now != before:  # Writing it back could undo another node's erase.
                self.execute("DELETE FROM names WHERE tenant = ? AND name = ?", (tenant, name))
                if now := result.now:
                    row = (tenant, name, now.key.encode(), now.stamp.encode())
                    self.execute("INSERT INTO names VALUES (?, ?, ?, ?)", row)
            if query.claim is None:
                made, outcome = self._unix(), msgspec.msgpack.encode(result)
                self.execute("DELETE FROM calls WHERE made < ?", (made - CALL_SECONDS,))
                self.execute("INSERT INTO calls VALUES (?, ?, ?, ?)", (tenant, call, made, outcome))
            elif result.done and result.now:
                sql = "INSERT INTO sessions VALUES (?, ?, '', ?, NULL, ?) ON CONFLICT DO NOTHING"
                key = result.now.key.encode()
                self.execute(sql, (tenant, key, key, b""))
            return result

    def lock_name(self, tenant: bytes, name: bytes) -> None:
        """With one writer, the transaction is lock enough."""

    def restless(self, query: q.Restless) -> list[tuple[str, str]]:
        return addresses(self.execute("SELECT tenant, key FROM sessions WHERE rested IS NULL"))

    def rested(self, query: q.Rested) -> list[tuple[str, str]]:
        sql = "SELECT tenant, key FROM sessions WHERE rested <= ? ORDER BY rested LIMIT ?"
        return addresses(self.execute(sql, (query.before, query.limit)))

    def _has_session(self, tenant: bytes, key: str) -> bool:
        sql = "SELECT 1 FROM sessions WHERE tenant = ? AND key = ? AND id <> ''"
        return bool(self.execute(sql, (tenant, key.encode())))

    def _read_log(self, query: q.ReadLog) -> list[Entry]:
        """Sizes first, so that only as many rows are read as the reader has credit for."""
        rows = self.execute(
            "SELECT last, size FROM events WHERE session = ? AND last >= ? ORDER BY last LIMIT ?",
            (query.id, query.seq, PAGE_ROWS),
        )
        if not rows:
            return []
        last = max(last for last, size in rows if size <= rows[0][1] + query.weight)
        blobs = self.execute(
            "SELECT entries FROM events WHERE session = ? AND last BETWEEN ? AND ? ORDER BY last",
            (query.id, query.seq, last),
        )
        return [entry for (blob,) in blobs for entry in _entries(blob)]

    def _recall(self, query: q.Recall) -> bytes | None:
        sql = "SELECT data FROM memos WHERE session = ? AND name = ?"
        rows = self.execute(sql, (query.id, query.memo.encode()))
        return rows[0][0] if rows else None

    def _resolve(self, tenant: str, name: str) -> q.Pointer | None:
        sql = "SELECT key, stamp FROM names WHERE tenant = ? AND name = ?"
        rows = self.execute(sql, (tenant.encode(), name.encode()))
        return q.Pointer(rows[0][0].decode(), rows[0][1].decode()) if rows else None

    def page(self, query: q.Page) -> list[tuple[str, q.Stored]]:
        tenant = query.tenant.encode()
        rows = self.execute(
            f"{_LAST_EVENTS} WHERE s.tenant = ? AND s.key > ? AND s.id <> ''"
            " ORDER BY s.key LIMIT ?",
            (tenant, query.after.encode(), query.limit),
        )
        names = self._names(tenant, rows[0][0], rows[-1][0]) if rows else {}
        return [(row[0].decode(), _stored(row, names.get(row[0], {}), {})) for row in rows]

    def _names(self, tenant: bytes, first: bytes, last: bytes) -> dict[bytes, dict[str, str]]:
        names: dict[bytes, dict[str, str]] = {}
        sql = "SELECT key, name, stamp FROM names WHERE tenant = ? AND key BETWEEN ? AND ?"
        for key, name, stamp in self.execute(sql, (tenant, first, last)):
            names.setdefault(key, {})[name.decode()] = stamp.decode()
        return names

    def _probe(self) -> None:
        with self.transaction():
            self.execute("DELETE FROM parts WHERE session = ''")
            self.execute("INSERT INTO parts VALUES ('', ?, ?)", (b"probe", bytes(self._wanted)))
        with self.transaction():
            self.execute("DELETE FROM parts WHERE session = ''")


def _payload(write: q.Write) -> int:
    values = [entry.data for entry in write.entries] + [data for _, data in write.memos.values()]
    return sum(len(data or b"") for data in (*values, *write.parts.values()))


def _stored(row: Any, names: dict[str, str], parts: dict[str, bytes]) -> q.Stored:
    _, _, record, head, size, heard = row
    return q.Stored(record, names, parts, head or 0, size or 0, heard or 0)


def addresses(rows: list[Any]) -> list[tuple[str, str]]:
    return [(tenant.decode(), key.decode()) for tenant, key in rows]


def reason(exc: Exception) -> str:
    return (str(exc) or type(exc).__name__).splitlines()[0][:200]
