"""The real SQL on a database in memory, behind a store that is late and sometimes fails."""

import asyncio
import functools
import sqlite3

from remoor.actors.storage import Release
from remoor.supervisor.store import sqlite
from remoor.supervisor.store.database import Database
from remoor.supervisor.store.schema import SQLITE_TABLES, TABLES
from remoor.supervisor.store.tail import TailedEvents
from tests.simulation.network import Queue

SESSION_TABLES = [table for table in TABLES | SQLITE_TABLES if table not in ("meta", "calls")]
TAIL_BLOCKS = 2
"""So few that a history goes round the ring."""
SLOW_COMMIT_SECONDS = 0.2


@functools.cache
def _connection():
    """One for all histories: making tables and preparing statements would cost more than a run."""
    connection = sqlite3.connect(":memory:", isolation_level=None, cached_statements=512)
    sqlite.initialise(connection, "")
    return connection


class Disk:
    """A disk outlives its supervisors. `trouble` is None, "full", "unreadable" or "unsure"."""

    def __init__(self, id):
        self.connection = _connection()
        self.trouble = None
        self.slow_until = 0
        self.on_error = None
        """Called each time that the trouble makes a statement or a commit fail."""
        self.erase(id)

    def erase(self, id):
        self.id = id
        for table in (*SESSION_TABLES, "calls"):
            self.connection.execute(f"DELETE FROM {table}")

    def rows(self):
        count = "SELECT count(*) FROM {}".format
        return {
            f"rows in {t}": self.connection.execute(count(t)).fetchone()[0] for t in SESSION_TABLES
        }


class Driver(sqlite.Sqlite):
    def __init__(self, disk):
        self._disk = disk
        self._opened = False
        super().__init__(disk.connection)
        self._opened = True

    def execute(self, sql, values=()):
        trouble = self._disk.trouble if self._opened and sql != "ROLLBACK" else None
        if trouble == "unreadable" or (trouble == "full" and sql == "COMMIT"):
            self._disk.on_error()
            raise sqlite3.OperationalError(f"the disk is {trouble}")
        return self._connection.execute(sql, values).fetchall()


class Store:
    """A supervisor may die before a batch is committed, or between that and hearing of it."""

    durable = True

    def __init__(self, disk, timing, process, unix, history):
        self.id = disk.id
        self.queue = Queue("the store", process)
        self._disk, self._timing, self._history = disk, timing, history
        self._database = Database(Driver(disk), unix, lambda sql: TailedEvents(sql, TAIL_BLOCKS))
        # This is the only node, so giving up a lease needs no work.
        self._database.query_handlers.setdefault(Release, lambda query: None)

    def run(self, writes, queries, probe, done):
        if writes and (now := self._timing.loop.now) < self._disk.slow_until:
            self.queue.free_at = max(self.queue.free_at, now + SLOW_COMMIT_SECONDS)
        self._timing.post(self.queue, self._run, writes, queries, probe, done)

    def _run(self, writes, queries, probe, done):
        error, answers = self._database.run(writes, queries, probe)
        if error is None:
            for write in writes:
                if write.entries:
                    last = write.entries[-1]
                    self._history.record("committed", id=write.id, head=last.seq + last.count - 1)
        if writes and self._disk.trouble == "unsure":
            self._disk.on_error()
            error, self._disk.trouble = "the commit's outcome is unknown", None
        self._timing.post(self.queue, done, error, answers)

    async def close(self):
        self._timing.post(self.queue, (flushed := asyncio.Event()).set)
        await flushed.wait()
