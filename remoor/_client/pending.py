"""Requests that outlive connections: each is kept until it is answered, and sent on each link."""

import asyncio
from collections.abc import Iterator
from typing import Any, Protocol

from remoor._client.connection import Connection
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError, error
from remoor.protocol.policy import bound

MAX_RETRY_SECONDS = 0.5
"""The longest delay before asking again, when a supervisor says that another is taking over."""
IDEMPOTENT = (
    c.Open,
    c.List,
    c.Inspect,
    c.Purge,
    c.History,
    c.Locate,
    c.Report,
    c.Hold,
    c.Detach,
    c.Close,
)
"""Requests that are safe to repeat on a supervisor with another store. That supervisor cannot
recognise a retry, so any other request might act twice."""


class StoreReplaced(RemoorError):
    """The request may have reached a supervisor whose store is gone, so its outcome is unknown."""


class Pending(Protocol):
    """What a `RequestQueue` holds: a `Call`, which has one reply, or a reader, which has many."""

    queue: "RequestQueue"
    about_turn: bool
    """It concerns a turn that was accepted, so it goes on when its handle is detached."""

    def send(self) -> None:
        """Send the request on the present link."""

    def suspend(self) -> None:
        """Expect no reply until the next `send`."""

    def fail(self, why: RemoorError) -> None:
        """Pass an error to whoever waits, and leave the queue."""

    def check_store(self, store: str) -> None:
        """Leave the queue if this cannot go on with the store that has this id."""


class RequestQueue:
    """Unanswered requests, in the order in which they were made.

    A client has one for the requests that need no handle, and each `Handle` is one.
    """

    number = 0
    """The number of the handle that the requests go through."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.pending: dict[Pending, None] = {}
        self.ready = False
        """Requests can be sent now: there is a link and, for a handle, it is attached."""

    async def call(self, call: "Call") -> Any:
        self.add(call)
        return await call.wait()

    def why_not_ready(self) -> RemoorError:
        return self.connection.unreachable()

    def add(self, item: Pending) -> None:
        item.queue = self
        self.pending[item] = None
        if welcome := self.connection.welcome:
            item.check_store(welcome.store)
        if item not in self.pending:
            return
        if self.connection.error:
            item.fail(self.connection.error)
        elif self.ready:
            item.send()
        else:
            item.suspend()

    def discard(self, item: Pending) -> None:
        self.pending.pop(item, None)

    def connected(self, welcome: c.Welcome) -> None:
        self.check_store(welcome.store)
        self.resume()

    def disconnected(self, why: RemoorError) -> None:
        was_ready = self.ready
        self.suspend()
        if was_ready and why.code in ("invalid", "too_large"):
            # One of these requests may have ended the link, and would end the next one too.
            self.fail(why)

    def check_store(self, store: str) -> None:
        for item in list(self.pending):
            item.check_store(store)

    def resume(self) -> None:
        self.ready = True
        for item in list(self.pending):
            item.send()

    def suspend(self) -> None:
        self.ready = False
        for item in list(self.pending):
            item.suspend()

    def fail(self, why: RemoorError) -> None:
        for item in list(self.pending):
            item.fail(why)


class Call:
    """One request and its reply. It has the same id in every retry.

    `size` is that of the value in it, and `reached` the id of the store that may have seen it.
    """

    queue: RequestQueue

    def __init__(self, request: c.Request, *, size: int = 0, reached: str | None = None) -> None:
        self.request = request
        self.reached = reached
        self.retried = False
        """It was sent, and its connection was lost before the reply."""
        self.about_turn = isinstance(request, c.Await | c.Cancel) and request.turn is not None
        self.future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._size = size
        self._give_up_timer: asyncio.TimerHandle | None = None
        self._retry_timer: asyncio.TimerHandle | None = None
        self._delays: Iterator[float] | None = None
        self._retry_until = 0.0

    async def wait(self) -> Any:
        """Return the reply, or raise the refusal. Cancelling the wait abandons the call."""
        try:
            return await self.future
        except BaseException:
            self.abandon()
            raise

    def abandon(self) -> None:
        """Free what the call holds, here and in the supervisor. Harmless once it has ended.

        An `Await` holds a place among its session's waiters, and a `Submit` one among its readers.
        Those places are limited, so without the `Unread` a caller that polls would use them up.
        """
        connection, request = self.queue.connection, self.request
        self.future.cancel()
        unanswered = connection.forget(request.id, self._replied)
        if unanswered and isinstance(request, c.Await | c.Submit):
            connection.send(c.Unread(request.id, False, request.handle))
        self._finish()

    def send(self) -> None:
        connection = self.queue.connection
        assert connection.welcome is not None
        if self._size > connection.welcome.max_message_bytes:
            self.fail(
                RemoorError("too_large", "a value is over this supervisor's max_message_bytes")
            )
            return
        self._stop_timers()
        if isinstance(self.request, c.HandleRequest):
            self.request.handle = self.queue.number
        self.request.again = self.request.again or self.reached is not None
        self.reached = connection.welcome.store
        try:
            connection.send(self.request, self._replied)
        except RemoorError as unsendable:
            # After a reconnect this runs in a loop over all pending calls, which must go on.
            self.fail(unsendable)

    def suspend(self) -> None:
        connection = self.queue.connection
        connection.forget(self.request.id, self._replied)
        self.retried = self.reached is not None
        if self._retry_timer:
            self._retry_timer.cancel()
        if self._give_up_timer is None and connection.timeout is not None:
            self._give_up_timer = connection.loop.call_later(connection.timeout, self._give_up)

    def check_store(self, store: str) -> None:
        if self.reached not in (None, store) and not isinstance(self.request, IDEMPOTENT):
            why = "the supervisor was replaced, with its store, before it replied; check and retry"
            self.fail(StoreReplaced("unavailable", why))

    def fail(self, why: RemoorError) -> None:
        if not self.future.done():
            # Many calls may fail with one error. Each gets a copy, with a traceback of its own.
            self.future.set_exception(type(why)(why.code, why.message))
        self._finish()

    def accepted(self, reply: c.Reply) -> None:
        """A hook for what must happen before the next message is read, and so cannot wait for
        the caller's task to wake."""

    def _replied(self, reply: c.Reply) -> None:
        if isinstance(reply, c.Refused):
            if not (reply.retry and self._schedule_retry()):
                self.fail(error(reply.code, reply.message))
            return
        if not self.future.done():
            self.future.set_result(reply)
        self.accepted(reply)
        self._finish()

    def _schedule_retry(self) -> bool:
        """Ask again after a delay. False if the retries have used up the client's `timeout`."""
        connection = self.queue.connection
        self._delays = self._delays or connection.backoff(MAX_RETRY_SECONDS)
        self._retry_until = self._retry_until or connection.loop.time() + bound(connection.timeout)
        if connection.loop.time() >= self._retry_until:
            return False
        self._retry_timer = connection.loop.call_later(next(self._delays), self.send)
        return True

    def _give_up(self) -> None:
        self.fail(self.queue.why_not_ready())

    def _finish(self) -> None:
        self._stop_timers()
        self.queue.connection.forget(self.request.id, self._replied)
        self.queue.discard(self)

    def _stop_timers(self) -> None:
        if self._give_up_timer:
            self._give_up_timer.cancel()
        if self._retry_timer:
            self._retry_timer.cancel()
        self._give_up_timer = self._retry_timer = None
