"""A real database with no supervisor around it, and the means to count its work."""

import contextlib
import os
import sqlite3
from pathlib import Path
from typing import NamedTuple

from remoor.actors import storage as q
from remoor.protocol.client import ENTRY_WEIGHT, Entry
from remoor.protocol.values import pack
from remoor.supervisor.store import postgres, sqlite
from remoor.supervisor.store.database import Database
from remoor.supervisor.store.query_queue import Paused
from remoor.supervisor.store.schema import TABLES

TENANT = "tenant"
PAGE = 4096


class Cost(NamedTuple):
    """What SQLite did: the instructions that it ran, and the bytes that it added to its log."""

    instructions: int
    written: int


class Store:
    """`place` is the path of a SQLite file, or the URL of a PostgreSQL database."""

    def __init__(self, place):
        self.place = str(place)
        self.on_sqlite = "://" not in self.place
        self._open()

    def _open(self):
        if self.on_sqlite:
            _, self.database = sqlite.connect(self.place, fsync=False)
            self.database.sql.execute("PRAGMA synchronous = OFF")
            self.database.sql.execute("PRAGMA wal_autocheckpoint = 0")  # The log then only grows.
        else:
            postgres.prepare(self.place, 60)
            self.database = Database(postgres.Postgres(self.place, 60))
        self.sql = self.database.sql.execute

    def close(self):
        self.database.driver.close()

    def reopen(self):
        """Forget all that is only in memory, as a crash does."""
        self.close()
        self._open()

    def commit(self, *writes):
        self.database.commit(list(writes))

    def slices(self, query):
        """Work on a query, and yield the answer, or None if there is none yet, after each slice."""
        while isinstance(query, q.Query | Paused):
            (query,) = self.database.answer([query])
            yield None if isinstance(query, Paused) else query

    def ask(self, query):
        *_, answer = self.slices(query)
        assert isinstance(answer, q.Found), answer.reason
        return answer.value

    def load(self, key):
        return self.ask(q.Load(TENANT, key))

    def log_of(self, id):
        entries = []
        while True:
            seq = entries[-1].seq + entries[-1].count if entries else 1
            if not (more := self.ask(q.ReadLog(TENANT, id, seq, 2**20))):
                return entries
            entries += more

    def count(self, table):
        return self.sql(f"SELECT count(*) FROM {table}")[0][0]

    def used_tables(self):
        tables = TABLES | self.database.driver.own_tables
        return {table for table in tables if table != "meta" and self.count(table)}

    # Only on SQLite.

    def cost_of(self, work):
        ticks, connection = [], self.database.driver._connection
        before = os.path.getsize(f"{self.place}-wal")
        connection.set_progress_handler(lambda: ticks.append(None), 10)
        try:
            work()
        finally:
            connection.set_progress_handler(None, 0)
        return Cost(10 * len(ticks), os.path.getsize(f"{self.place}-wal") - before)

    def costs_of_slices(self, query):
        slices, answers, costs = self.slices(query), [None], []
        while answers[-1] is None:
            costs.append(self.cost_of(lambda: answers.append(next(slices))))
        assert isinstance(answers[-1], q.Found), answers[-1].reason
        return costs

    def bytes_on_disk(self):
        return b"".join(file.read_bytes() for file in Path(self.place).parent.glob("store.db*"))

    @contextlib.contextmanager
    def being_read(self):
        with contextlib.closing(sqlite3.connect(self.place, isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM sessions").fetchall()
            yield


class Session:
    """Makes the writes that a session would make, and remembers its log."""

    def __init__(self, key, id=None, tenant=TENANT):
        self.tenant, self.key, self.id = tenant, key, id or f"id of {key!a}"
        self.log, self.size, self.turn_count = [], 0, 0
        self.state = b""

    @property
    def head(self):
        return len(self.log)

    def write(self, **fields):
        return q.Write(self.tenant, self.key, self.id, **fields)

    def row(self, state="hibernated", **fields):
        return self.write(row=q.Row(b"record", self.key, None, state, **fields))

    def emit(self, *values, kind="output"):
        entries = [Entry(self.head + n, 1, kind, "turn", pack(v)) for n, v in enumerate(values, 1)]
        self.log += entries
        self.size += sum(ENTRY_WEIGHT + len(entry.data) for entry in entries)
        return self.write(entries=entries, size=self.size, last_signal_seq=self.head)

    def save(self, version, state, drop=()):
        previous, self.state = self.state, state
        return self.write(states={version: state, **dict.fromkeys(drop)}, previous_state=previous)

    def turn(self, input, *outputs, state=None):
        """All the writes of one turn."""
        first, self.turn_count = self.head + 1, self.turn_count + 1
        writes = [self.emit(input, kind="turn_started"), self.emit(*outputs, "the end")]
        row = q.TurnRow(b"result", first, number=self.turn_count, id=f"t{first}", digest=b"digest")
        row.started_seq, row.last_seq = first, self.head
        writes.append(self.write(inputs={row.number: pack(input)}, turns=[row]))
        return [*writes, self.save(first, state)] if state else writes

    def erase(self):
        return self.write(erase=True)
