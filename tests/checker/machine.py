"""For runs on real processes, where the machine itself can be a fault."""

import asyncio
from collections.abc import Callable

from tests.checker.history import ALL, History

TICK = 0.05
STALL_SECONDS = 0.5
"""A shorter stall fits within the `slack` of the default `Terms`."""


async def record_stalls(history: History, workers: Callable[[], list[int]]) -> None:
    """Record a fault whenever this process gets no time to run, until this is cancelled.

    The processes under test have then probably stood still too, so pings and leases may have run
    out. Such a stall counts against the share of calls without an excuse, like any other fault.
    """
    while True:
        due = history.clock() + TICK
        await asyncio.sleep(TICK)
        if history.clock() - due > STALL_SECONDS:
            pids = workers()
            harms = dict.fromkeys(("disconnects", "slows", "restarts"), ALL)
            history.fault("the machine stalled", pauses=pids, kills=pids, **harms).at = due
