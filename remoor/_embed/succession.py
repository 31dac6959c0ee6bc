"""A tenure on a SQLite file: it adopts what its predecessor left, and hands over when asked."""

import asyncio
import os
from contextlib import AsyncExitStack, suppress
from functools import partial

from remoor._embed.tenure import Parts, Tenure
from remoor._log import log
from remoor.protocol.errors import RemoorError
from remoor.supervisor import handoff
from remoor.supervisor.run_folder import RunFolder
from remoor.supervisor.store import sqlite
from remoor.supervisor.store.threaded import ThreadedStore

RELOCK_SECONDS = 2


class SqliteTenure(Tenure):
    def __init__(self, parts: Parts, path: str, handoff: bool) -> None:
        super().__init__(parts)
        self._path = path
        self._handoff = handoff
        self._folder: RunFolder | None = None

    async def take_office(self) -> None:
        folder = self._folder = RunFolder(self._path)
        taken = not folder.lock()
        if taken and not self._handoff:
            why = f"another supervisor runs on {self._path}; stop it, or ask for a handoff"
            raise RemoorError("conflict", why)
        # All that can fail without troubling a running supervisor comes first.
        if os.path.lexists(folder.store):
            sqlite.check(folder.store)
        await self.start_workers(self.hosting.pool(folder, True, self.stats))
        async with AsyncExitStack() as stack:
            if taken:
                await stack.enter_async_context(handoff.taking_over(folder))
                if not folder.lock():
                    raise RemoorError("conflict", f"another supervisor took {self._path}")
            await self._serve(folder)
        self.office = asyncio.create_task(self._hold_office(folder), name="remoor handoff")

    async def linger(self) -> None:
        """After a handoff, turns that run in this process get the same time as in a drain."""
        if not self.failure:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.hosting.finished(), self.policy.drain)

    async def let_go(self) -> None:
        try:
            await super().let_go()
        finally:
            if self._folder:
                self._folder.unlock()

    async def _serve(self, folder: RunFolder) -> None:
        assert self.pool is not None
        try:
            connect = partial(sqlite.connect, folder.store, self.policy.fsync)
            self.store = await ThreadedStore.open(connect)
            await self.listen()
        except BaseException:
            await self.let_go()
            raise
        self.hosting.adopt_survivors(self.pool)
        self.begin_epoch()

    async def _hold_office(self, folder: RunFolder) -> None:
        """Serve until a successor has taken over. If one fails to, take everything back."""
        while self.pool:
            successor = await handoff.next_successor(folder)
            log.info("handing over")
            self.end_epoch()
            self.pool.release()
            await self.let_go()
            if await successor.takes_over() or not await _relock(folder):
                log.info("handed over")
                await self.hosting.finished()
                break
            log.warning("handoff failed", reason="the successor did not start")
            try:
                self.pool = self.hosting.pool(folder, True, self.stats)
                await self._serve(folder)
            except RemoorError as exc:
                self.failure = exc
                break
        self.over.set()


async def _relock(folder: RunFolder) -> bool:
    """A successor that was killed may hold the lock a moment longer than its connection."""
    for _ in range(int(RELOCK_SECONDS / 0.02)):
        if folder.lock():
            return True
        await asyncio.sleep(0.02)
    return False
