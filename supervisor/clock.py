"""The clock for deadlines, which stands still while the process or its host is suspended.

After a laptop wakes or a stopped process continues, its clients and agents have had no chance to
act. If that time counted, every session would be reaped and every turn timed out at once. Time
during which the process was merely busy does count, or an agent that hogs the loop would postpone
its own timeout.

No portable call says that a process was suspended, so the clock infers it. It ticks four times a
second, and takes a much longer gap between two ticks for a suspension.
"""

import asyncio
import threading
import time
from collections.abc import Callable

TICK_SECONDS = 0.25
MAX_GAP_SECONDS = 1.0
"""A longer gap between two ticks is a suspension, except for the CPU time that was used in it."""


class RunningClock:
    """Ticks on the event loop, from the given sources of time.

    A blocked loop looks like a suspension to this class, so a real supervisor uses `ProcessClock`.
    The simulator, which has no threads, uses this one.
    """

    unix = staticmethod(time.time)

    def __init__(
        self, monotonic: Callable[[], float], cpu_time: Callable[[], float] = lambda: 0.0
    ) -> None:
        self.loop_delay = 0.0
        """By how many seconds the event loop's last tick was late."""
        self.on_tick: Callable[[], object] = lambda: None
        """This is called on the event loop at each of its ticks."""
        self._loop = asyncio.get_running_loop()
        self._monotonic = monotonic
        self._cpu_time = cpu_time
        self._lock = threading.Lock()
        self._ticked_at = self._loop_ticked_at = monotonic()
        self._cpu_at_tick = cpu_time()
        self._uncounted = self._ticked_at
        """The monotonic time before the clock was made, plus all suspensions since."""
        self._latest = 0.0
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick_on_loop)

    def now(self) -> float:
        """Return the seconds for which the process has been running since the clock was made."""
        with self._lock:
            monotonic = self._monotonic()
            if monotonic - self._ticked_at <= MAX_GAP_SECONDS:
                return self._advance(monotonic)
        return self._tick()

    def call_at(self, when: float, callback: Callable[[], None]) -> asyncio.TimerHandle:
        """Call `callback` when `now()` should have reached `when`.

        A suspension or rounding can make the call early, so the callback must check the time.
        """
        return self._loop.call_later(max(when - self.now(), 0.001), callback)

    def stop(self) -> None:
        self._timer.cancel()

    def _tick(self) -> float:
        """Note that the process is running, discount any suspension, and return `now()`."""
        with self._lock:
            monotonic, cpu = self._monotonic(), self._cpu_time()
            gap = monotonic - self._ticked_at
            if gap > MAX_GAP_SECONDS:
                # C code that holds the GIL keeps every thread from ticking, but it uses the CPU.
                running = max(cpu - self._cpu_at_tick, TICK_SECONDS)
                self._uncounted += max(gap - running, 0)
            self._ticked_at, self._cpu_at_tick = monotonic, cpu
            return self._advance(monotonic)

    def _advance(self, monotonic: float) -> float:
        """The start of a gap may have been read before the gap turned out to be a suspension.
        The clock then waits at that reading rather than go back."""
        self._latest = max(self._latest, monotonic - self._uncounted)
        return self._latest

    def _tick_on_loop(self) -> None:
        self._tick()
        self.on_tick()
        monotonic = self._monotonic()
        self.loop_delay = max(monotonic - self._loop_ticked_at - TICK_SECONDS, 0)
        self._loop_ticked_at = monotonic
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick_on_loop)


class ProcessClock(RunningClock):
    """The real clock. It also ticks on a thread, which goes on while the event loop is blocked."""

    def __init__(self) -> None:
        super().__init__(time.monotonic, time.process_time)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._keep_ticking, name="remoor-clock", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        super().stop()
        self._stopped.set()
        self._thread.join()

    def _keep_ticking(self) -> None:
        while not self._stopped.wait(TICK_SECONDS):
            self._tick()
