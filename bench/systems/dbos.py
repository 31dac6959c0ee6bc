"""DBOS on SQLite, as the peer for durable steps. It is a library, so it runs in this process."""

import asyncio
import contextlib
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS

from bench.trial import Trial


@DBOS.step()
def double(number: int) -> int:
    return 2 * number


@DBOS.workflow()
def add_up(count: int) -> int:
    return sum(double(number) for number in range(count))


@contextlib.asynccontextmanager
async def steps(trial: Trial, at_once: int) -> AsyncIterator[Callable[[int, int], Awaitable[int]]]:
    """Gives a function that runs one workflow of so many steps."""
    path = trial.folder / "dbos.db"
    # DBOS leaves SQLite's rollback journal on, which syncs several times for each commit. The
    # write-ahead log syncs once, as it does for remoor.
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode = WAL")
    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{path}", "enable_otlp": False})
    DBOS.launch()
    loop = asyncio.get_running_loop()
    try:
        with ThreadPoolExecutor(at_once) as threads:
            yield lambda _, count: loop.run_in_executor(threads, add_up, count)
    finally:
        DBOS.destroy()
