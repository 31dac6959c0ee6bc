"""`Handle`: keeps one session attached, across connections and supervisors."""

import asyncio
from collections.abc import Iterator

from remoor._client.connection import MAX_BACKOFF_SECONDS, Connection
from remoor._client.pending import MAX_RETRY_SECONDS, Call, Pending, RequestQueue
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError, error
from remoor.protocol.policy import bound


class Handle(RequestQueue):
    """One attachment to one incarnation of a session, and the requests that go through it.

    After a reconnect it attaches again, and only then sends its requests. An `on_demand` handle
    is attached only while it has requests.
    """

    def __init__(
        self,
        connection: Connection,
        key: str,
        role: c.Role,
        incarnation: str,
        *,
        number: int | None = None,
        on_demand: bool = False,
    ) -> None:
        super().__init__(connection)
        self.number = number or connection.next_id()
        self.key = key
        self.role = role
        self.incarnation = self.origin = incarnation
        self.agent = c.DEFAULT_AGENT
        self.store: str | None = None
        self.error: RemoorError | None = None
        """Why it has been detached for good."""
        self._on_demand = on_demand
        self._epoch: str | None = None
        self._name: str | None = None
        self._name_version: str | None = None
        self._takeover_count = 0
        self._facts: c.Facts | None = None
        self._retry_timer: asyncio.TimerHandle | None = None
        self._delays: Iterator[float] | None = None
        self._retry_seconds = 0.0
        self._refusal: RemoorError | None = None
        """Why the last attempt to attach again was refused."""
        self._fallback: Handle | None = None

    @classmethod
    def from_reply(cls, connection: Connection, request: c.Open, opened: c.Opened) -> "Handle":
        handle = cls(connection, opened.key, request.role, opened.incarnation, number=opened.handle)
        handle._name = request.name
        connection.handles[handle.number] = handle
        handle._attached(opened)
        return handle

    def add(self, item: Pending) -> None:
        if self.error and item.about_turn and not self._on_demand:
            self._fallback_handle().add(item)
        elif self.error:
            item.queue = self
            item.fail(self.error)
        else:
            super().add(item)
            if self.pending and self.number not in self.connection.handles:
                self.connection.handles[self.number] = self
                self._attach()

    def discard(self, item: Pending) -> None:
        super().discard(item)
        if self._on_demand and not self.pending and self.number in self.connection.handles:
            if self.ready:
                self.connection.send(c.Detach(self.connection.next_id(), False, self.number))
            self._unregister()
            # A late reply about this attachment must not be taken for one about the next.
            self.number = self.connection.next_id()

    def connected(self, welcome: c.Welcome) -> None:
        self.check_store(welcome.store)
        self._attach()

    def suspend(self) -> None:
        if self._retry_timer:
            self._retry_timer.cancel()
            self._retry_timer = None
        super().suspend()

    def receive(self, message: object) -> None:
        match message:
            case c.Changed(facts=facts):
                self._facts = facts
            case c.Detached(code=code, message=text):
                self.end(error(code, text))
            case c.Moved():
                self.suspend()
                self._attach()

    def end(self, why: RemoorError) -> None:
        """Detach for good. Requests about accepted turns go on, and the others fail with `why`."""
        self.error = self.error or why
        self._unregister()
        for item in list(self.pending):
            self.pending.pop(item, None)
            self.add(item)

    def why_not_ready(self) -> RemoorError:
        return self._refusal if self._refusal and self.connection.link else super().why_not_ready()

    def _unregister(self) -> None:
        self.suspend()
        self.connection.handles.pop(self.number, None)

    def _fallback_handle(self) -> "Handle":
        """The handle that follows this one's turns after it is detached. It is not an owner, so
        it does not keep the session alive."""
        if self._fallback is None:
            role: c.Role = "viewer" if self.role == "viewer" else "caller"
            other = Handle(self.connection, self.key, role, self.incarnation, on_demand=True)
            other.store, other.origin = self.store, self.origin
            self._fallback = other
        return self._fallback

    def _attach(self) -> None:
        """Ask to be attached again.

        To a supervisor that has started since, an owner also sends the session's config, report
        and names, so that one with an empty store can recreate the session.
        """
        connection, welcome = self.connection, self.connection.welcome
        self._retry_timer = None
        if not (connection.link and welcome and self.number in connection.handles):
            return
        facts = self._facts if welcome.epoch != self._epoch else None
        store = self.store or welcome.store
        resume = c.Resume(store, self.incarnation, self.origin, self._takeover_count, facts)
        request = c.Open(
            connection.next_id(), True, self.number, self.key, self._name, self.role, create=False
        )
        request.name_version, request.resume = self._name_version, resume
        try:
            connection.send(request, lambda reply: self._attach_answered(request, reply))
        except RemoorError as unsendable:
            self.end(unsendable)

    def _attach_answered(self, request: c.Open, reply: c.Opened | c.Refused) -> None:
        connection = self.connection
        del connection.replies[reply.id]
        if request.handle not in connection.handles:  # It was detached while it waited.
            connection.send(c.Detach(connection.next_id(), False, request.handle))
        elif isinstance(reply, c.Opened):
            self._attached(reply)
        elif not (refusal := error(reply.code, reply.message)).retryable:
            self.end(refusal)
        else:
            self._refusal = refusal
            longest = MAX_RETRY_SECONDS if reply.retry else MAX_BACKOFF_SECONDS
            self._delays = self._delays or connection.backoff(longest)
            self._retry_seconds += (delay := next(self._delays))
            if self._facts and self._retry_seconds > bound(connection.timeout):
                # A child is refused until its parent has been recreated. No owner of the parent
                # has returned in time, so recreate this session without one.
                self._facts.parent = None
            self._retry_timer = connection.loop.call_later(delay, self._attach)

    def _attached(self, opened: c.Opened) -> None:
        welcome = self.connection.welcome
        assert welcome is not None
        self.store, self._epoch = welcome.store, welcome.epoch
        self.incarnation, self.origin = opened.incarnation, opened.origin
        self.agent, self._takeover_count = opened.agent, opened.takeover_count
        self._name_version, self._facts = opened.name_version, opened.facts
        self._delays, self._retry_seconds, self._refusal = None, 0, None
        self.resume()


class OpenCall(Call):
    """Makes the handle as soon as the reply is read, since the next message may be about it."""

    handle: Handle | None = None

    def accepted(self, reply: c.Reply) -> None:
        assert isinstance(self.request, c.Open) and isinstance(reply, c.Opened)
        self.handle = Handle.from_reply(self.queue.connection, self.request, reply)
