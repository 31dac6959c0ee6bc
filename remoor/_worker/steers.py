"""`Steers`: the inputs that were submitted with `if_busy="steer"` while a turn runs.

The session offers each one to the turn. The agent takes it by calling `turn.steering()`, or by
having an `on_steer` callback. The session is told of that, and runs any other as a turn of its own.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from remoor._worker.callbacks import Callbacks
from remoor._worker.outbox import Outbox
from remoor.protocol.values import unpack
from remoor.protocol.worker import Took


class Steers:
    def __init__(self, outbox: Outbox, callbacks: Callbacks) -> None:
        self.callback: Callable[[Any], object] | None = None
        self.only: Callable[[Any], object] | None = None
        """If this is set, the callback takes only the inputs for which it returns true."""
        self._outbox = outbox
        self._callbacks = callbacks
        self._offers: dict[str, bytes] = {}
        """The packed inputs that are on offer, by id."""
        self._taken: set[str] = set()
        """A successor may offer a steer again, if it has not yet learned that it was taken."""
        self._passing: asyncio.Task[None] | None = None
        self._ended = False

    @property
    def in_callback(self) -> bool:
        return self._passing is not None and not self._passing.done()

    def offer(self, steer: str, input: bytes) -> None:
        if steer not in self._taken:
            self._offers[steer] = input
            self.pass_to_callback()

    def withdraw(self, steer: str) -> None:
        self._offers.pop(steer, None)

    def withdraw_all(self) -> None:
        self._offers.clear()

    def end(self) -> None:
        self._ended = True
        self._offers.clear()

    def may_have_any(self) -> bool:
        """Whether `take_all` is worth a trip to the loop. Any thread may call this."""
        return bool(self._offers)

    def take_all(self) -> list[Any]:
        return [self._take(steer) for steer in list(self._offers)]

    def pass_to_callback(self) -> None:
        """Start giving the inputs to `callback`, one at a time, unless that is under way."""

        async def one_by_one() -> None:
            while self.callback and not self._ended and self._has_next():
                await self._callbacks.call(self.callback, self._take_next())

        if self.callback and not self.in_callback and self._has_next():
            self._passing = self._callbacks.create_task(one_by_one())

    def _has_next(self) -> bool:
        return any(map(self._is_for_callback, self._offers))

    def _is_for_callback(self, steer: str) -> bool:
        with suppress(Exception):
            return self.only is None or bool(self.only(unpack(self._offers[steer])))
        return False

    def _next_for_callback(self) -> str:
        return next(filter(self._is_for_callback, self._offers))

    def _take_next(self) -> Any:
        return self._take(self._next_for_callback())

    def _take(self, steer: str) -> Any:
        self._taken.add(steer)
        self._outbox.signal(Took, steer)
        return unpack(self._offers.pop(steer))
