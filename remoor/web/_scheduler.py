"""`Scheduler`: spreads the work of many HTTP clients over passes of the event loop.

The loop runs everything that is ready before it looks at its sockets again. If a thousand requests
were all started in one pass, every session would wait until all of them had taken a step.
"""

import asyncio
import time
from collections.abc import Callable, Hashable

from remoor._fair_queue import FairQueue

PASS_SECONDS = 0.001
"""No further job is started in a pass that has taken this long."""
LONG_PASS_SECONDS = 0.0015
MAX_REST_SECONDS = 0.05


class Scheduler:
    """Runs at most `jobs_per_pass` jobs in each pass of the loop, taking their owners in turn.

    With `rests`, jobs that still wait after a long pass wait as long again. A session's turn needs
    many passes, and would be slow if every one of them had a piece of a huge response in it.
    """

    def __init__(self, jobs_per_pass: int, *, rests: bool = False) -> None:
        self._jobs_per_pass = jobs_per_pass
        self._rests = rests
        self._jobs: FairQueue[Callable[[], object]] = FairQueue()
        self._scheduled = False

    def add(self, owner: Hashable, job: Callable[[], object]) -> None:
        self._jobs.add(owner, job)
        if not self._scheduled:
            self._scheduled = True
            asyncio.get_running_loop().call_soon(self._run)

    async def wait_for_slice(self, owner: Hashable) -> None:
        """Return when it is the caller's time to do one short piece of work."""
        due = asyncio.Event()
        self.add(owner, due.set)
        await due.wait()

    def _run(self) -> None:
        began = time.monotonic()
        try:
            for _ in range(self._jobs_per_pass):
                self._jobs.pop()()
                if not self._jobs or time.monotonic() >= began + PASS_SECONDS:
                    break
        finally:
            # This runs after the tasks that the jobs have woken, so it sees what they cost.
            asyncio.get_running_loop().call_soon(self._go_on, began)

    def _go_on(self, began: float) -> None:
        took = time.monotonic() - began
        if not self._jobs:
            self._scheduled = False
        elif self._rests and took > LONG_PASS_SECONDS:
            asyncio.get_running_loop().call_later(min(took, MAX_REST_SECONDS), self._run)
        else:
            self._run()
