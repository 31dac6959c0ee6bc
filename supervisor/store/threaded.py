"""A database on a thread of its own, so that the loop never waits for a disk."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from remoor.actors.storage import Query, Write
from remoor.supervisor.store.database import Database
from remoor.supervisor.store.journal import Done


class ThreadedStore:
    durable = True

    def __init__(self, id: str, database: Database, thread: ThreadPoolExecutor) -> None:
        self.id = id
        self.database = database
        self._thread = thread
        self._loop = asyncio.get_running_loop()

    @classmethod
    async def open(cls, connect: Callable[[], tuple[str, Database]]) -> Self:
        thread = ThreadPoolExecutor(1, "remoor-store")
        try:
            return cls(*await asyncio.wrap_future(thread.submit(connect)), thread)
        except BaseException:
            thread.shutdown(wait=False)
            raise

    def run(self, writes: list[Write], queries: list[Query], probe: bool, done: Done) -> None:
        self._thread.submit(
            lambda: self._loop.call_soon_threadsafe(
                done, *self.database.run(writes, queries, probe)
            )
        )

    async def close(self) -> None:
        closed = asyncio.wrap_future(self._thread.submit(self.database.driver.close))
        self._thread.shutdown(wait=False)
        await asyncio.shield(closed)
