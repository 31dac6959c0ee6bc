"""A handle: one attachment to one incarnation, kept up across connections and supervisors."""

import asyncio
from collections.abc import Iterator
from typing import Any

from remoor._client.connection import LONGEST_PAUSE, Connection
from remoor._client.pending import RETRY_EVERY, Call, Lane, Pending
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError, error
from remoor.protocol.policy import bound


class Handle(Lane):
    """A `transient` one attaches only while something is pending on it."""

    def __init__(
        self,
        connection: Connection,
        key: str,
        role: c.Role,
        incarnation: str,
        *,
        number: int | None = None,
        transient: bool = False,
    ) -> None:
        super().__init__(connection)
        self.number = number or connection.next_id()
        self.key = key
        self.role = role
        self.incarnation = self.origin = incarnation
        self.store: str | None = None
        self.error: RemoorError | None = None
        """Why it is detached for good."""
        self._transient = transient
        self._epoch: str | None = None
        self._name: str | None = None
        self._stamp: str | None = None
        self._reign = 0
        self._facts: c.Facts | None = None
        self._retry: asyncio.TimerHandle | None = None
        self._pauses: Iterator[float] | None = None
        self._waited = 0.0
        self._side: Handle | None = None

    @classmethod
    def of(cls, connection: Connection, request: c.Open, opened: c.Opened) -> "Handle":
        handle = cls(connection, opened.key, request.role, opened.incarnation, number=opened.handle)
        handle._name = request.name
        connection.handles[handle.number] = handle
        handle._attached(opened)
        return handle

    def add(self, item: Pending) -> None:
        if self.error and item.about_turn and not self._transient:
            self._aside().add(item)
        elif self.error:
            item.lane = self
            item.fail(self.error)
        else:
            super().add(item)
            if self.pending and self.number not in self.connection.handles:
                self.connection.handles[self.number] = self
                self.attach()

    async def call(self, call: Call) -> Any:
        self.add(call)
        return await call.wait()

    def discard(self, item: Pending) -> None:
        super().discard(item)
        if self._transient and not self.pending and self.number in self.connection.handles:
            if self.up:
                self.connection.send(c.Detach(self.connection.next_id(), False, self.number))
            self._unregister()
            self.number = self.connection.next_id()

    def attach(self) -> None:
        """Attach again. To a new epoch, an owner also asserts what it knows of the session."""
        connection, welcome = self.connection, self.connection.welcome
        self._retry = None
        if not (connection.link and welcome and self.number in connection.handles):
            return
        facts = self._facts if welcome.epoch != self._epoch else None
        store = self.store or welcome.store
        resume = c.Resume(store, self.incarnation, self.origin, self._reign, facts)
        request = c.Open(
            connection.next_id(), True, self.number, self.key, self._name, self.role, create=False
        )
        request.stamp, request.resume = self._stamp, resume
        connection.send(request, lambda reply: self._answered(request, reply))

    def suspend(self) -> None:
        if self._retry:
            self._retry.cancel()
            self._retry = None
        super().suspend()

    def receive(self, message: object) -> None:
        match message:
            case c.Changed(facts=facts):
                self._facts = facts
            case c.Detached(code=code, message=text):
                self.end(error(code, text))
            case c.Moved():
                self.suspend()
                self.attach()

    def end(self, why: RemoorError) -> None:
        self.error = self.error or why
        self._unregister()
        for item in list(self.pending):
            self.pending.pop(item, None)
            self.add(item)

    def _unregister(self) -> None:
        self.suspend()
        self.connection.handles.pop(self.number, None)

    def _aside(self) -> "Handle":
        """A detached handle's turns go on, and are followed without owning anything."""
        if self._side is None:
            role: c.Role = "viewer" if self.role == "viewer" else "caller"
            self._side = Handle(self.connection, self.key, role, self.incarnation, transient=True)
            self._side.store, self._side.origin = self.store, self.origin
        return self._side

    def _answered(self, request: c.Open, reply: c.Opened | c.Refused) -> None:
        connection = self.connection
        del connection.replies[reply.id]
        if request.handle not in connection.handles:
            connection.send(c.Detach(connection.next_id(), False, request.handle))
        elif isinstance(reply, c.Opened):
            self._attached(reply)
        elif not (refusal := error(reply.code, reply.message)).retryable:
            self.end(refusal)
        else:
            self._pauses = self._pauses or connection.pauses(
                RETRY_EVERY if reply.retry else LONGEST_PAUSE
            )
            self._waited += (pause := next(self._pauses))
            if self._facts and self._waited > bound(connection.timeout):
                self._facts.parent = None  # No owner has recreated the parent: go on without it.
            self._retry = connection.loop.call_later(pause, self.attach)

    def _attached(self, opened: c.Opened) -> None:
        welcome = self.connection.welcome
        assert welcome is not None
        self.store, self._epoch = welcome.store, welcome.epoch
        self.incarnation, self.origin = opened.incarnation, opened.origin
        self._reign, self._stamp, self._facts = opened.reign, opened.stamp, opened.facts
        self._pauses, self._waited = None, 0
        self.resume()


class Opening(Call):
    handle: Handle | None = None

    def accepted(self, reply: c.Reply) -> None:
        assert isinstance(self.request, c.Open) and isinstance(reply, c.Opened)
        self.handle = Handle.of(self.lane.connection, self.request, reply)
