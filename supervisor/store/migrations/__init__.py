"""Brings a store of an older format up to date, in slices.

The module `format_N` turns format N - 1 into format N. It has a list of stages, and each stage is
called again and again, in a transaction each time, until it says that it is done. The same
transaction records in the table `meta` how far the migration has come. So a crash loses at most one
slice, the next start goes on from there, and several nodes can work on one migration at once.

The first transaction also raises the store's format, so that no older version opens it half done.
"""

import asyncio
import json
import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, NamedTuple, Protocol

from remoor._log import log
from remoor.protocol.errors import RemoorError
from remoor.supervisor.store.migrations import format_2
from remoor.supervisor.store.schema import FORMAT
from remoor.supervisor.store.sql import Driver, Sql, reason

REPORT_EVERY = 2
"""The seconds between two lines of progress in the log."""

Stage = Callable[[Sql, Any], tuple[Any, int]]
"""Does a slice, from a place that is None at first. Returns the next place, as a value that JSON
can hold, or None at the end, and how many rows it has dealt with."""

MIGRATIONS: dict[int, list[tuple[str, Stage]]] = {2: format_2.STAGES}
"""By the format that each leads to. A stage's name says what its rows are."""


class Migrating(Driver, Protocol):
    def read_format(self) -> int: ...
    def raise_format(self, format: int) -> None: ...


class Progress(NamedTuple):
    stage: int = 0
    place: Any = None
    rows: int = 0


class Migration:
    """Migrates the store of `driver`, if that is needed."""

    def __init__(self, driver: Migrating) -> None:
        self._driver = driver
        self._sql = Sql(driver)
        self._report_at = 0.0

    async def run(self, thread: Executor) -> None:
        """Do each slice on `thread`, so that the migration can be cancelled between two."""
        more = await asyncio.wrap_future(thread.submit(self.is_needed))
        while more:
            more = await asyncio.wrap_future(thread.submit(self.advance))

    def is_needed(self) -> bool:
        return self._driver.read_format() < FORMAT or self._read_progress() is not None

    def advance(self) -> bool:
        """Do one slice, and return whether there is more to do."""
        with self._sql.transaction():
            self._driver.lock(("schema",))
            format, progress = self._driver.read_format(), self._read_progress()
            if progress is None and format >= FORMAT:
                log.info("store migrated", format=format)
                return False
            if progress is None:
                format, progress = format + 1, Progress()
                self._driver.raise_format(format)
            name, stage = MIGRATIONS[format][progress.stage]
            place, rows = stage(self._sql, progress.place)
            progress = Progress(progress.stage, place, progress.rows + rows)
            self._report(format, name, progress)
            self._write_progress(format, progress if place else Progress(progress.stage + 1))
        return True

    def _read_progress(self) -> Progress | None:
        rows = self._sql.execute("SELECT value FROM meta WHERE name = 'migration'")
        return Progress(*json.loads(rows[0][0])) if rows else None

    def _write_progress(self, format: int, progress: Progress) -> None:
        self._sql.execute("DELETE FROM meta WHERE name = 'migration'")
        if progress.stage < len(MIGRATIONS[format]):
            self._sql.execute("INSERT INTO meta VALUES ('migration', ?)", json.dumps(progress))

    def _report(self, format: int, name: str, progress: Progress) -> None:
        if time.monotonic() >= self._report_at:
            self._report_at = time.monotonic() + REPORT_EVERY
            stage = f"{progress.stage + 1} of {len(MIGRATIONS[format])}"
            log.info("migrating the store", format=format, stage=stage, **{name: progress.rows})


def cannot_migrate(store: str, cause: Exception) -> RemoorError:
    why = (
        f"cannot migrate {store} ({reason(cause)}); the next start goes on from where this stopped"
    )
    return RemoorError("unavailable", why)
