"""Where a supervisor's agent runs: in worker processes, or in a worker on its own loop."""

import os
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle

from remoor._link.channel import Channel, MemoryChannel
from remoor._worker import loading
from remoor._worker.worker import Worker
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import Policy
from remoor.protocol.worker import Setup
from remoor.supervisor.pool import Pool, Workers
from remoor.supervisor.processes import WORKER, Processes
from remoor.supervisor.run_folder import RunFolder
from remoor.supervisor.stats import Stats


class Hosting:
    def __init__(self, agent: Any, workers: Workers, policy: Policy) -> None:
        if workers != "per-session" and (type(workers) is not int or workers < 0):
            raise RemoorError(
                "invalid", f"workers must be 0, a count or 'per-session', not {workers!r:.80}"
            )
        self._agent = agent if isinstance(agent, str) else loading.checked(agent)
        self._workers = workers
        self._policy = policy
        self._folder: RunFolder | None = None
        self._local: dict[str, Worker] = {}

    def pool(self, folder: RunFolder | None, durable: bool, stats: Stats) -> Pool:
        """With a `folder`, the workers can outlive this supervisor."""
        self._folder = folder
        self._processes = Processes(folder, self._policy.successor_timeout)
        setup = Setup(None, None, [], self._policy.value_bytes, durable)
        if self._workers == 0:
            if isinstance(self._agent, str):
                self._agent = loading.by_name(self._agent)
            return Pool(0, self._start_here, setup, stats)
        setup.path = [os.path.abspath(entry) for entry in sys.path]
        if isinstance(self._agent, str):
            setup.name = self._agent
        else:
            setup.pickle = _pickled(self._agent)
        return Pool(self._workers, self._processes.start, setup, stats)

    def adopt_survivors(self, pool: Pool) -> None:
        pool.adopt(self._processes.survivors(), self._processes.reach)

    async def finished(self) -> None:
        """After a handoff, agents on this loop still finish their turns, for the successor."""
        for worker in list(self._local.values()):
            await worker.wait()

    async def stop(self) -> None:
        for name, worker in self._local.items():
            worker.end()
            if self._folder:
                self._folder.remove(name + WORKER)
        await self.finished()

    def _start_here(
        self, name: str, *, on_output: Callable[[str], None], on_exit: Callable[[str], None]
    ) -> tuple[Channel, None]:
        assert not isinstance(self._agent, str)
        ours, theirs = MemoryChannel.pair()
        door = self._folder.listen(name + WORKER) if self._folder else None
        linger = self._policy.successor_timeout
        self._local[name] = Worker(theirs, self._agent, door=door, linger=linger)
        return ours, None


def _pickled(agent: Any) -> bytes:
    """What can be imported goes by name. The rest, such as a script's functions, goes by value."""
    try:
        return bytes(cloudpickle.dumps(agent))
    except Exception as exc:
        why = f"{loading.NOT_COPIED} ({loading.summary(exc)})"
        raise RemoorError("invalid", f"the agent cannot be loaded: {why}") from None
