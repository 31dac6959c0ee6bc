"""Crashes an agent at a chosen step, by watching its signals on their way to its session."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote

from remoor.actors.messages import Lost
from remoor.actors.runtime import Actor
from remoor.protocol.worker import Recorded, Signal, Start


class PlannedCrash(NamedTuple):
    tenant: str
    key: str
    step: str
    recorded: bool
    happened: asyncio.Future[None]

    def is_at(self, start: Start, signal: Recorded) -> bool:
        call = signal.record.key.rpartition("/")[2]
        same_step = call.startswith(f"step:{quote(self.step, safe='')}:")
        return same_step and (start.tenant, start.key) == (self.tenant, self.key)


class WatchedSession:
    """Stands in for a session's actor in the pool. `kill` crashes the agent with a given id."""

    def __init__(
        self, actor: Actor, start: Start, planned: list[PlannedCrash], kill: Callable[[str], None]
    ) -> None:
        self._actor = actor
        self._start = start
        self._planned = planned
        self._kill = kill
        self._crash: PlannedCrash | None = None

    def tell(self, message: object) -> None:
        if self._crash and isinstance(message, Signal):
            return  # The worker has sent this before it could be killed.
        if isinstance(message, Recorded):
            self._crash = next((c for c in self._planned if c.is_at(self._start, message)), None)
        if self._crash and isinstance(message, Recorded):
            self._planned.remove(self._crash)
            if self._crash.recorded:
                self._actor.tell(message)
            self._kill(message.agent)
            return
        self._actor.tell(message)
        if self._crash and isinstance(message, Lost) and not self._crash.happened.done():
            self._crash.happened.set_result(None)
