"""A clock that moves only when it is told to."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(eq=False)
class Timer:
    when: float
    callback: Callable[[], None]
    timers: list["Timer"]

    def cancel(self) -> None:
        if self in self.timers:
            self.timers.remove(self)


class ManualClock:
    def __init__(self) -> None:
        self._now = 0.0
        self._unix_start = time.time()
        self._timers: list[Timer] = []

    def now(self) -> float:
        return self._now

    def unix(self) -> float:
        return self._unix_start + self._now

    def call_at(self, when: float, callback: Callable[[], None]) -> Timer:
        self._timers.append(Timer(when, callback, self._timers))
        return self._timers[-1]

    def step_towards(self, target: float) -> bool:
        """Move to the next timer, call it, and return True. If none is due, move to `target`."""
        timer = min(self._timers, key=lambda timer: timer.when, default=None)
        if timer is None or timer.when > target:
            self._now = max(self._now, target)
            return False
        timer.cancel()
        self._now = max(self._now, timer.when)
        timer.callback()
        return True
