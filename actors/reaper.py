"""The reaper turns time into messages: one heap and one timer for all actors."""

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
    """Send `actor` a `Due` at `when`, instead of at any time asked for before."""

    actor: Actor
    when: float


class Reaper(Actor):
    """It decides nothing: the receiver of a `Due` looks at its own state."""

    def __init__(self, dispatcher: Dispatcher, clock: Clock) -> None:
        super().__init__(dispatcher)
        self.armed: dict[Actor, list[Any]] = {}
        self._clock = clock
        self._heap: list[list[Any]] = []
        self._order = itertools.count()
        self._timer: Timer | None = None
        self._timer_at = math.inf

    def on_receive(self, message: Arm | Due) -> None:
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
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_at = None, math.inf

    def _arm(self, actor: Actor, when: float) -> None:
        if replaced := self.armed.pop(actor, None):
            replaced[2] = None
        if when < math.inf:
            entry = self.armed[actor] = [when, next(self._order), actor]
            heapq.heappush(self._heap, entry)
        if len(self._heap) > 2 * len(self.armed):
            self._heap = list(self.armed.values())
            heapq.heapify(self._heap)

    def _fire(self) -> None:
        self.disarm()
        now = self._clock.now()
        while self._heap and self._heap[0][0] <= now:
            if actor := heapq.heappop(self._heap)[2]:
                del self.armed[actor]
                actor.tell(Due())
