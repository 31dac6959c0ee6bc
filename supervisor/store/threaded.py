"""Runs a database on a thread of its own, so that the event loop never waits for a disk."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from remoor.actors.storage import Query, Write
from remoor.supervisor.store.database import Database
from remoor.supervisor.store.journal import Done
from remoor.supervisor.store.query_queue import Paused


class ThreadedStore:
    """The journal's `Store`, for a `Database`. Its results are delivered on the event loop."""

    durable = True

    def __init__(self, id: str, database: Database, thread: ThreadPoolExecutor) -> None:
        self.id = id
        self.database = database
        self.thread = thread
        self._loop = asyncio.get_running_loop()

    @classmethod
    async def open(cls, connect: Callable[[], tuple[str, Database]]) -> Self:
        """Call `connect` on the new thread, since a SQLite connection is tied to its thread."""
        thread = ThreadPoolExecutor(1, "remoor-store")
        try:
            return cls(*await asyncio.wrap_future(thread.submit(connect)), thread)
        except BaseException:
            thread.shutdown(wait=False)
            raise

    def run(
        self, writes: list[Write], queries: list[Query | Paused], probe: bool, done: Done
    ) -> None:
        self.thread.submit(
            lambda: self._loop.call_soon_threadsafe(
                done, *self.database.run(writes, queries, probe)
            )
        )

    async def close(self) -> None:
        """Close the database, after the work that has been submitted already."""
        closed = asyncio.wrap_future(self.thread.submit(self.database.driver.close))
        self.thread.shutdown(wait=False)
        await asyncio.shield(closed)
