"""Enforces `Policy.worker_memory`, by measuring each worker together with all its descendants.

This module only reads about processes. A worker that is over the limit is killed by its keeper.
"""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from remoor._log import log
from remoor.protocol.policy import MIB
from remoor.supervisor.workers.worker import Worker

CHECK_SECONDS = 0.25
"""The shortest pause between two measurements."""
MAX_CPU_SHARE = 0.05
"""The pause grows with the cost of a measurement, to keep that cost to this share of one core."""


class MemoryLimit:
    """Keeps checking `workers`, which may change, and kills each that uses over `limit` bytes."""

    def __init__(self, workers: Mapping[str, Worker], limit: int) -> None:
        self._workers = workers
        self._limit = limit
        self._pause = CHECK_SECONDS
        # The loop's default executor is the host's, and may be full of work that never ends.
        self._thread = ThreadPoolExecutor(1, "remoor-memory")
        self._task = asyncio.create_task(self._keep_checking(), name="remoor memory")

    async def check(self) -> None:
        """Measure every worker now, and kill those that are over the limit."""
        workers = {w.tree.pid: w for w in self._workers.values() if w.tree and w.tree.pid}
        sizes = await asyncio.wrap_future(self._thread.submit(self._measure, list(workers)))
        for keeper, size in sizes.items():
            worker = workers[keeper]
            if size > self._limit and worker.alive:
                used, limit = (f"{number / MIB:,.1f} MiB" for number in (size, self._limit))
                log.warning("worker over worker_memory", pid=worker.pid, used=used, limit=limit)
                worker.kill(
                    f"its worker was killed for using {used} of memory,"
                    f" which is over worker_memory ({limit})"
                )

    def stop(self) -> None:
        self._task.cancel()
        self._thread.shutdown(wait=False)

    async def _keep_checking(self) -> None:
        while True:
            await asyncio.sleep(self._pause)
            try:
                await self.check()
            except OSError as exc:  # The process may be out of descriptors for the moment.
                log.warning("worker memory could not be measured", reason=str(exc))

    def _measure(self, keepers: list[int]) -> dict[int, int]:
        began = time.thread_time()
        sizes = {keeper: self._size(tree) for keeper, tree in _descendants(keepers).items()}
        self._pause = max(CHECK_SECONDS, (time.thread_time() - began) / MAX_CPU_SHARE)
        return sizes

    def _size(self, tree: list[psutil.Process]) -> int:
        """Return the memory of these processes. A figure under the limit may be too high.

        Resident sizes are cheap to read, but count a shared page once for each process, so eight
        forked children would seem to hold eight copies of their parent's model. Proportional sizes
        divide such a page among its users. They are slow to read, so they only confirm an excess.
        """
        resident = sum(map(_resident_size, tree))
        return resident if resident <= self._limit else sum(map(_proportional_size, tree))


def find_keepers(sockets: Collection[str]) -> dict[str, int]:
    """Return the pids of the keepers that listen on these paths, by path.

    A successor has only a socket to an adopted keeper. But a keeper removes that socket when it
    exits, so the path is among its arguments, in every version of remoor.
    """
    arguments = {f"leftover={path}": path for path in sockets}
    found: dict[str, int] = {}
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.uids().effective == os.geteuid():
                found |= {arguments[word]: pid for word in process.cmdline() if word in arguments}
    return found


def _descendants(keepers: list[int]) -> dict[int, list[psutil.Process]]:
    """Return all the processes below each keeper, which include the orphans that it inherited.

    `Process.children` would read the whole process table again for each keeper.
    """
    children = defaultdict(list)
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            children[process.ppid()].append(process)
    trees = {keeper: children.pop(keeper, []) for keeper in keepers}
    for tree in trees.values():
        for process in tree:  # The list grows as we go, one generation after another.
            tree += children.pop(process.pid, [])
    return trees


def _resident_size(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def _proportional_size(process: psutil.Process) -> int:
    """Only Linux has this figure, and not for a process that has changed its user."""
    try:
        info = process.memory_full_info()
    except psutil.Error:
        return _resident_size(process)
    return int(getattr(info, "pss", info.rss))
