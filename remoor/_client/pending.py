"""Calls that outlive connections: each waits in a lane, and is sent whenever the lane comes up."""

import asyncio
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol

from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError, error
from remoor.protocol.policy import bound

if TYPE_CHECKING:
    from remoor._client.connection import Connection

RETRY_EVERY = 0.5
REPEATABLE = (c.Open, c.List, c.Inspect, c.Report, c.Hold, c.Detach, c.Close)
"""Requests that mean the same to a supervisor with another store. No other is sent to one."""


class Replaced(RemoorError):
    """The request may have reached a supervisor whose store is gone."""


class Pending(Protocol):
    lane: "Lane"
    about_turn: bool
    """It concerns a turn that was accepted, so it goes on when its handle is detached."""

    def send(self) -> None: ...
    def suspend(self) -> None: ...
    def fail(self, why: RemoorError) -> None: ...
    def check_store(self, store: str) -> None: ...


class Lane:
    """The connection has one, and so has each handle."""

    number = 0

    def __init__(self, connection: "Connection") -> None:
        self.connection = connection
        self.pending: dict[Pending, None] = {}
        self.up = False

    def add(self, item: Pending) -> None:
        item.lane = self
        self.pending[item] = None
        if welcome := self.connection.welcome:
            item.check_store(welcome.store)
        if item not in self.pending:
            return
        if self.connection.error:
            item.fail(self.connection.error)
        elif self.up:
            item.send()
        else:
            item.suspend()

    def discard(self, item: Pending) -> None:
        self.pending.pop(item, None)

    def check_store(self, store: str) -> None:
        for item in list(self.pending):
            item.check_store(store)

    def resume(self) -> None:
        self.up = True
        for item in list(self.pending):
            item.send()

    def suspend(self) -> None:
        self.up = False
        for item in list(self.pending):
            item.suspend()

    def fail(self, why: RemoorError) -> None:
        for item in list(self.pending):
            item.fail(why)


class Call:
    """One request, under one id in every retry. `reached` is the store that may have seen it."""

    lane: Lane

    def __init__(self, request: c.Request, *, size: int = 0, reached: str | None = None) -> None:
        self.request = request
        self.reached = reached
        self.retried = False
        """It was sent, and its connection was lost before the reply."""
        self.about_turn = isinstance(request, c.Await | c.Cancel) and request.turn is not None
        self.future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._size = size
        self._timer: asyncio.TimerHandle | None = None
        self._retry: asyncio.TimerHandle | None = None
        self._pauses: Iterator[float] | None = None
        self._retry_until = 0.0

    async def wait(self) -> Any:
        try:
            return await self.future
        except BaseException:
            self._finish()
            raise

    def send(self) -> None:
        connection = self.lane.connection
        assert connection.welcome is not None
        if self._size > connection.welcome.max_message_bytes:
            self.fail(
                RemoorError("too_large", "a value is over this supervisor's max_message_bytes")
            )
            return
        self._stop_timer()
        if isinstance(self.request, c.HandleRequest):
            self.request.handle = self.lane.number
        self.request.again = self.request.again or self.reached is not None
        self.reached = connection.welcome.store
        connection.send(self.request, self._replied)

    def suspend(self) -> None:
        connection = self.lane.connection
        connection.forget(self.request.id, self._replied)
        self.retried = self.reached is not None
        if self._retry:
            self._retry.cancel()
        if self._timer is None and connection.timeout is not None:
            self._timer = connection.loop.call_later(connection.timeout, self._give_up)

    def check_store(self, store: str) -> None:
        if self.reached not in (None, store) and not isinstance(self.request, REPEATABLE):
            why = "the supervisor was replaced, with its store, before it replied; check and retry"
            self.fail(Replaced("unavailable", why))

    def fail(self, why: RemoorError) -> None:
        if not self.future.done():
            self.future.set_exception(type(why)(why.code, why.message))
        self._finish()

    def accepted(self, reply: c.Reply) -> None:
        """For what must be done before the next message is read."""

    def _replied(self, reply: c.Reply) -> None:
        if isinstance(reply, c.Refused) and reply.retry and self._may_retry():
            return
        if isinstance(reply, c.Refused):
            self.fail(error(reply.code, reply.message))
            return
        if not self.future.done():
            self.future.set_result(reply)
        self.accepted(reply)
        self._finish()

    def _may_retry(self) -> bool:
        """Until another supervisor serves it, ask again, for as long as a call waits for one."""
        connection = self.lane.connection
        self._pauses = self._pauses or connection.pauses(longest=RETRY_EVERY)
        self._retry_until = self._retry_until or connection.loop.time() + bound(connection.timeout)
        if connection.loop.time() >= self._retry_until:
            return False
        self._retry = connection.loop.call_later(next(self._pauses), self.send)
        return True

    def _give_up(self) -> None:
        self.fail(self.lane.connection.unreachable())

    def _finish(self) -> None:
        self._stop_timer()
        self.lane.connection.forget(self.request.id, self._replied)
        self.lane.discard(self)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._retry:
            self._retry.cancel()
        self._timer = self._retry = None
