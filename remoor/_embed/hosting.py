"""Gets the agents to where they run: to worker processes, or to a worker on this event loop."""

import os
import sys
from collections.abc import Callable
from typing import Any

from remoor._keeper import can_list_children
from remoor._link.channel import Channel, MemoryChannel
from remoor._log import log, logger_levels
from remoor._worker import loading
from remoor._worker.in_process import InProcessWorker
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import Policy
from remoor.protocol.worker import Setup
from remoor.supervisor.stats import Stats
from remoor.supervisor.workers.pool import Pool, Workers
from remoor.supervisor.workers.processes import WORKER, Processes
from remoor.supervisor.workers.run_folder import RunFolder


class Hosting:
    """Provides a server with its workers. See `Hosting` in `supervisor/lifecycle/server.py`."""

    def __init__(self, agent: Any, lifespan: Any, workers: Workers, policy: Policy) -> None:
        if workers != "per-session" and (type(workers) is not int or workers < 0):
            raise RemoorError(
                "invalid", f"workers must be 0, a count or 'per-session', not {workers!r:.80}"
            )
        self.agents = loading.name_agents(agent)
        self._lifespan = lifespan if isinstance(lifespan, str) else loading.check_lifespan(lifespan)
        if workers == 0 and policy.worker_memory:
            log.warning("worker_memory is not enforced, because workers=0 starts no worker process")
        elif policy.worker_memory and sys.platform == "linux" and not can_list_children():
            raise RemoorError("invalid", "worker_memory needs /proc, to find and measure processes")
        self._workers = workers
        self._policy = policy
        self._folder: RunFolder | None = None
        self._local: dict[str, InProcessWorker] = {}
        """The workers that run in this process, by name."""

    def pool(self, folder: RunFolder | None, durable: bool, stats: Stats) -> Pool:
        """Make a pool. Given a `folder`, its workers can outlive this supervisor."""
        self._folder = folder
        self._processes = Processes(folder, self._policy)
        setup = Setup(None, None, [], self._policy.value_bytes, durable)
        setup.kill_after = self._policy.kill_after
        if self._workers == 0:
            return Pool(0, self._start_in_process, setup, stats, self._policy)
        loading.add_path_to_setup(setup)
        setup.argv = [os.fsencode(argument) for argument in sys.argv]
        setup.log_levels = logger_levels()
        loading.add_to_setup(setup, self.agents, self._lifespan)
        return Pool(self._workers, self._processes.start, setup, stats, self._policy)

    def adopt_survivors(self, pool: Pool) -> None:
        pool.adopt(self._processes.survivors(), self._processes.reconnect)

    async def finished(self) -> None:
        """Wait for the workers in this process, which finish their turns after a handoff."""
        for worker in list(self._local.values()):
            await worker.wait()

    async def stop(self) -> None:
        for name, worker in self._local.items():
            worker.end()
            if self._folder:
                self._folder.remove(name + WORKER)
        await self.finished()

    def _start_in_process(
        self, name: str, *, on_output: Callable[[str], None], on_exit: Callable[[str], None]
    ) -> tuple[Channel, None]:
        ours, theirs = MemoryChannel.pair()
        listener = self._folder.listen(name + WORKER) if self._folder else None
        linger = self._policy.successor_timeout
        self._local[name] = InProcessWorker(
            theirs, self.agents, self._lifespan, listener=listener, linger=linger
        )
        return ours, None
