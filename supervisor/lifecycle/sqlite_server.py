"""`SqliteServer`: serves from a SQLite file, adopts surviving workers, and hands over."""

import asyncio
import os
import sqlite3
from collections.abc import Collection
from functools import partial
from typing import cast

from remoor._link.channel import Channel
from remoor._log import log
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.supervisor.lifecycle import handoff
from remoor.supervisor.lifecycle.server import Parts, Server
from remoor.supervisor.store import sqlite
from remoor.supervisor.store.migrations import Migration, cannot_migrate
from remoor.supervisor.store.threaded import ThreadedStore
from remoor.supervisor.workers.run_folder import RunFolder

CHECK_FILES_EVERY = 1
IS_PID_1 = (
    "it runs as PID 1, so its exit would end the container and all the workers;"
    " replace the container instead"
)


class SqliteServer(Server):
    """The one writer of the file at `path`. With `handoff`, it takes over from a running one."""

    def __init__(self, parts: Parts, path: str, handoff: bool) -> None:
        super().__init__(parts)
        self._path = path
        self._handoff = handoff
        self._handed_over = False
        self._folder: RunFolder | None = None
        self._file_check: asyncio.TimerHandle | None = None

    async def start_serving(self) -> None:
        folder = self._folder = RunFolder(self._path)
        in_use = not folder.lock()
        if in_use and not self._handoff:
            why = f"another supervisor runs on {self._path}; stop it, or ask for a handoff"
            raise RemoorError("conflict", why)
        # Whatever can fail without the lock comes first, so that a bad file or a bad agent is
        # found before the running supervisor is disturbed.
        if os.path.lexists(folder.store):
            sqlite.check(folder.store)
        await self.start_workers(self.hosting.pool(folder, True, self.stats))
        with handoff.Predecessor(folder) as predecessor:
            if in_use:
                await predecessor.ask(self.listeners.wanted)
            store = await self._open(folder, predecessor.sockets)
            migration = Migration(_driver_of(store))
            must_migrate = await asyncio.wrap_future(store.thread.submit(migration.is_needed))
            self._take_over(predecessor, serve=not must_migrate)
        if must_migrate:
            # This comes after the handoff. Until then the predecessor may take the store back,
            # and it could not read a new format.
            await self._migrate(migration, store)
            self.begin_epoch()
        self.watcher = asyncio.create_task(self._serve_until_handoff(folder), name="remoor handoff")

    def connect_request(self, grant: Grant) -> Channel:
        if self._handed_over and self._folder:
            return handoff.connect_to_successor(self._folder, grant)
        return self.connect(grant)

    async def finish_local_work(self) -> None:
        """After a handoff, this process's turns and requests get the same time as in a drain."""
        if not self.failure:
            turns = asyncio.wait_for(self.hosting.finished(), self.policy.drain)
            requests = self.listeners.finish_requests(self.policy.drain)
            await asyncio.gather(turns, requests, return_exceptions=True)

    async def release_resources(self) -> None:
        try:
            await super().release_resources()
        finally:
            if self._folder:
                self._folder.unlock()

    async def close_store(self) -> None:
        if self._file_check:
            self._file_check.cancel()
        await super().close_store()

    async def _open(self, folder: RunFolder, inherited: Collection[str]) -> ThreadedStore:
        """Open the store, and bind the addresses that are not inherited. This needs the lock."""
        try:
            connect = partial(sqlite.connect, folder.store, self.policy.fsync, folder.file("lock"))
            store = self.store = await ThreadedStore.open(connect)
            self.listen(inherited)
        except BaseException:
            await self.release_resources()
            raise
        self._check_files(store)
        return store

    def _take_over(self, predecessor: handoff.Predecessor, serve: bool) -> None:
        """Adopt the workers, and confirm the handoff if there is one.

        Nothing is awaited here, so the new node has done nothing if the confirmation is too late.
        """
        assert self.pool is not None
        predecessor.check_is_waiting()
        try:
            self.hosting.adopt_survivors(self.pool)
            if serve:
                self.begin_epoch()
            if predecessor.was_asked:
                self.on_taking_over()
            sockets = predecessor.confirm()
        except BaseException:
            self.end_epoch()
            self.pool.release()  # Stopping the workers would end the predecessor's turns.
            raise
        self.listeners.serve(sockets)

    async def _migrate(self, migration: Migration, store: ThreadedStore) -> None:
        """The adopted workers have a supervisor, so they wait for however long this takes."""
        assert self.pool is not None
        try:
            await migration.run(store.thread)
        except BaseException as exc:
            self.pool.release()  # Their turns can go on if another supervisor starts in time.
            if isinstance(exc, sqlite3.Error):
                raise cannot_migrate(f"the store {self._path}", exc) from None
            raise

    def _check_files(self, store: ThreadedStore) -> None:
        """Commits notice that a file has gone, but an idle supervisor must not seem ready."""
        problem = _driver_of(store).missing_file()
        if problem and self.node and not self.node.context.store_error:
            self.store_health_changed(problem)
        loop = asyncio.get_running_loop()
        self._file_check = loop.call_later(CHECK_FILES_EVERY, self._check_files, store)

    async def _serve_until_handoff(self, folder: RunFolder) -> None:
        """Serve until a successor has taken over. If one fails to, take everything back."""
        refusal = IS_PID_1 if self.is_pid_1 else None
        try:
            while not self._handed_over:
                successor = await handoff.next_successor(folder, self.accept, refusal)
                await self._hand_over(folder, successor)
        except RemoorError as exc:
            self.failure = exc
        else:
            await self.listeners.finish_requests(self.policy.drain)
            await self.listeners.close()
            await self.hosting.finished()
        self.stopped.set()

    async def _hand_over(self, folder: RunFolder, successor: handoff.Successor) -> None:
        """Raises if the successor fails, and this supervisor cannot serve again either."""
        assert self.pool is not None
        log.info("handing over")
        self.end_epoch()
        self.pool.release()
        sockets = await self.listeners.detach(successor.addresses)
        try:
            await self.close_store()
            if await successor.takes_over(folder.lend_lock(), sockets):
                log.info("handed over")
                self._handed_over = True
                folder.unlock()
                return
            log.warning("handoff failed", reason="the successor has failed, or hangs")
            folder.own_lock()
            self.pool = self.hosting.pool(folder, True, self.stats)
            await self._open(folder, sockets)
            self.hosting.adopt_survivors(self.pool)
            self.pool.start_in_background()  # Adopted workers take no new sessions.
            self.begin_epoch()
            self.listeners.serve(sockets)
            sockets = {}
        finally:
            for unused in sockets.values():
                unused.close()


def _driver_of(store: ThreadedStore) -> sqlite.Sqlite:
    return cast(sqlite.Sqlite, store.database.driver)
