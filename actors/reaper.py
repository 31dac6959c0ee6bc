"""The reaper turns time into messages: one heap and one timer for all actors.

An actor sends `Arm` with the time of its next deadline, and gets `Due` when that time has come.
"""

import heapq
import itertools
import math
from collections.abc import Callable
from types import TracebackType
from typing import Any, NamedTuple, Protocol

from remoor._log import log
from remoor.actors.messages import Due
from remoor.actors.runtime import Actor, Dispatcher


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    def now(self) -> float:
        """Seconds during which the supervisor was running."""

    def unix(self) -> float:
        """The time of day."""

    def call_at(self, when: float, callback: Callable[[], None]) -> Timer: ...


class Arm(NamedTuple):
    """Asks for a `Due` at `when`, in place of any earlier request. Infinity asks for none."""

    actor: Actor
    when: float


class Reaper(Actor):
    """Sends each actor a `Due` at the time that it asked for.

    The reaper decides nothing. The receiver of a `Due` looks at its own state, so one that comes
    late, or for a deadline that has moved, does no harm.
    """

    def __init__(self, dispatcher: Dispatcher, clock: Clock) -> None:
        super().__init__(dispatcher)
        self.armed: dict[Actor, list[Any]] = {}
        """Each actor's current entry in the heap. An entry is `[when, tie-breaker, actor]`."""
        self._clock = clock
        self._heap: list[list[Any]] = []
        self._order = itertools.count()
        self._timer: Timer | None = None
        self._timer_at = math.inf

    def on_receive(self, message: Arm | Due) -> None:
        """Take an actor's request, or the `Due` from our own timer, and set the timer again."""
        if isinstance(message, Arm):
            self._arm(*message)
        else:
            self._fire()
        if self._heap and self._heap[0][0] < self._timer_at:
            self.disarm()
            self._timer_at = self._heap[0][0]
            self._timer = self._clock.call_at(self._timer_at, lambda: self.tell(Due()))

    def on_failure(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        log.error("reaper failed", exc_info=error)

    def disarm(self) -> None:
        """Cancel the timer. The requests stay in the heap."""
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_at = None, math.inf

    def _arm(self, actor: Actor, when: float) -> None:
        if replaced := self.armed.pop(actor, None):
            replaced[2] = None  # A heap cannot remove an entry, so it stays there without an actor.
        if when < math.inf:
            entry = self.armed[actor] = [when, next(self._order), actor]
            heapq.heappush(self._heap, entry)
        if len(self._heap) > 2 * len(self.armed):  # Most entries are replaced ones: drop those.
            self._heap = list(self.armed.values())
            heapq.heapify(self._heap)

    def _fire(self) -> None:
        self.disarm()
        now = self._clock.now()
        while self._heap and self._heap[0][0] <= now:
            if actor := heapq.heappop(self._heap)[2]:
                del self.armed[actor]
                actor.tell(Due())
