"""The real SQL on a database in memory, behind a store that is late and sometimes fails."""

import asyncio
import functools
import sqlite3

from remoor.actors.storage import Release
from remoor.supervisor.store import sqlite
from remoor.supervisor.store.database import Database
from tests.simulation.network import Queue

SESSION_TABLES = ("sessions", "events", "parts", "memos", "names")


@functools.cache
def _connection():
    """One for all histories: making tables and preparing statements would cost more than a run."""
    connection = sqlite3.connect(":memory:", isolation_level=None, cached_statements=512)
    sqlite.initialise(connection, "")
    return connection


class Disk:
    """It outlives supervisors. `trouble` is None, "full", "unreadable" or "unsure"."""

    def __init__(self, id):
        self.connection = _connection()
        self.trouble = None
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
            raise sqlite3.OperationalError(f"the disk is {trouble}")
        return self._connection.execute(sql, values).fetchall()


class Store:
    """A supervisor may die before a batch is committed, or between that and hearing of it."""

    durable = True

    def __init__(self, disk, timing, process, unix):
        self.id = disk.id
        self.queue = Queue("the store", process)
        self._disk, self._timing = disk, timing
        self._database = Database(Driver(disk), unix)
        self._database.finders.setdefault(Release, lambda query: None)  # Nobody else wants a lease.

    def run(self, writes, queries, probe, done):
        self._timing.post(self.queue, self._run, writes, queries, probe, done)

    def _run(self, writes, queries, probe, done):
        error, answers = self._database.run(writes, queries, probe)
        if writes and self._disk.trouble == "unsure":
            error, self._disk.trouble = "the commit's outcome is unknown", None
        self._timing.post(self.queue, done, error, answers)

    async def close(self):
        self._timing.post(self.queue, (flushed := asyncio.Event()).set)
        await flushed.wait()
