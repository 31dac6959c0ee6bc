"""One async Ray actor that streams every session's turns, as one remoor worker does.

Ray tries outside addresses when it starts, so it is not even imported where it could reach one.
"""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import Any

from bench.agent import Event, Job, Turn, agent
from bench.processes import require_only_loopback
from bench.systems import Connect
from bench.trial import Trial
from bench.verify import Check


class Host:
    async def open(self, key: str) -> None:
        """The agent keeps no state, so there is only the round trip."""

    async def turn(self, key: str, job: Job) -> AsyncIterator[Event]:
        async for event in agent(Turn(job)):
            yield event


class RayConnection:
    def __init__(self, host: Any) -> None:
        self._host = host

    async def open(self, key: str) -> None:
        await self._host.open.remote(key)

    async def run(self, key: str, check: Check) -> None:
        async for reference in self._host.turn.remote(key, check.job):
            check.see(await reference)
        check.finish()


@contextlib.asynccontextmanager
async def start(trial: Trial) -> AsyncIterator[Connect]:
    require_only_loopback()
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    ray.init(
        address="local",
        include_dashboard=False,
        object_store_memory=256 * 1024 * 1024,
        _node_ip_address="127.0.0.1",
        _temp_dir=str(trial.folder),
    )
    try:
        connection = RayConnection(ray.remote(Host).remote())
        yield lambda: contextlib.nullcontext(connection)
    finally:
        ray.shutdown()
