"""The supervisor's time, which stands still while the process is stopped or the host sleeps."""

import asyncio
import time
from collections.abc import Callable

TICK = 0.25
LONGEST_STEP = 1.0
"""With a tick four times as often, a longer step can only be a pause."""


class RunningClock:
    unix = staticmethod(time.time)

    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        self.delay = 0.0
        """How late the last tick was."""
        self._loop = asyncio.get_running_loop()
        self._monotonic = monotonic
        self._last = self._paused = self._ticked = monotonic()
        self._timer = self._loop.call_later(TICK, self._tick)

    def now(self) -> float:
        raw = self._monotonic()
        if raw - self._last > LONGEST_STEP:
            self._paused += raw - self._last - TICK
        self._last = raw
        return raw - self._paused

    def call_at(self, when: float, callback: Callable[[], None]) -> asyncio.TimerHandle:
        """It may fire early, after a pause or by rounding. The reaper then asks again."""
        return self._loop.call_later(max(when - self.now(), 0.001), callback)

    def stop(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        self.now()
        self.delay, self._ticked = max(self._last - self._ticked - TICK, 0), self._last
        self._timer = self._loop.call_later(TICK, self._tick)
