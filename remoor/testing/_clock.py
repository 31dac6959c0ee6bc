"""A clock that moves only when it is told to."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(eq=False)
class Alarm:
    when: float
    callback: Callable[[], None]
    alarms: list["Alarm"]

    def cancel(self) -> None:
        if self in self.alarms:
            self.alarms.remove(self)


class ManualClock:
    def __init__(self) -> None:
        self._now = 0.0
        self._began = time.time()
        self._alarms: list[Alarm] = []

    def now(self) -> float:
        return self._now

    def unix(self) -> float:
        return self._began + self._now

    def call_at(self, when: float, callback: Callable[[], None]) -> Alarm:
        self._alarms.append(Alarm(when, callback, self._alarms))
        return self._alarms[-1]

    def step_towards(self, target: float) -> bool:
        """Move to the next alarm and ring it, or else to `target`. Says whether one rang."""
        alarm = min(self._alarms, key=lambda alarm: alarm.when, default=None)
        if alarm is None or alarm.when > target:
            self._now = max(self._now, target)
            return False
        alarm.cancel()
        self._now = max(self._now, alarm.when)
        alarm.callback()
        return True
