"""`Turn`: one accepted input, as a client follows it."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from remoor._client.data import INTERRUPTED, Event, outcome_of, result_of
from remoor._client.handle import Handle
from remoor._client.iterators import (
    EventIterator,
    MarkingOutputIterator,
    NotifyingOutputIterator,
    OutputIterator,
)
from remoor._client.pending import Call, StoreReplaced
from remoor._client.reader import Reader
from remoor.protocol import client as c
from remoor.protocol import cursor
from remoor.protocol.errors import RemoorError


class Turn:
    """One input that a session has accepted. `Session.submit` and `Session.turn` give one.

        turn = await session.submit("hello")
        async for event in turn:      # Its events, from the first up to `turn_ended`.
            print(event.kind, event.data)
        print(await turn.result())

    The turn runs whether or not anybody follows it, and this object goes on working after its
    session's handle is detached. Each iteration starts at the turn's first event. While an owner
    or a caller iterates, the agent is slowed to its pace, for up to `Policy.reader_timeout`.

    Attributes:
        id: The turn's id, with which `Session.turn` finds it again from any client.
    """

    def __init__(
        self, handle: Handle, id: str, store: str | None, reader: Reader | None = None
    ) -> None:
        self.id = id
        self._handle = handle
        self._store = store
        self._unclaimed_reader = reader
        """The reader that the submit started, until the first iteration takes it."""
        self._latest_reader = reader
        self._ended: bytes | None = None
        self._result_call: Call | None = None
        self._result_waiters = 0

    def __repr__(self) -> str:
        return f"<Turn {self.id!r} of {self._handle.key!r}>"

    def __del__(self) -> None:
        if self._unclaimed_reader:
            self._unclaimed_reader.close_soon()

    def __aiter__(self) -> AsyncGenerator[Event, None]:
        """Iterate over the turn's events, up to and including `turn_ended`."""
        return EventIterator(self._reader())

    def events(
        self, after: str | None = None, *, follow: bool = True
    ) -> AsyncGenerator[Event, None]:
        """Iterate over the turn's events as `async for` does, or over a part of them.

        Args:
            after: The `cursor` of the last event seen. By default, start at the turn's first.
            follow: If false, end at the present, even if the turn has not ended.
        """
        handle = self._handle
        if after is not None and after != cursor.START:
            position = cursor.read(after)
        elif follow:
            return EventIterator(self._reader())
        else:
            position = (handle.incarnation, 0)
        reader = Reader(handle, position, follow=bool(follow), turn=self.id, store=self._store)
        handle.add(reader)
        return EventIterator(reader)

    def outputs(
        self, on_withdraw: Callable[[list[int]], object] | None = None
    ) -> AsyncGenerator[Any, None]:
        """Iterate over the values that the agent emits in this turn, from the first.

        A wait for the next value may be cancelled or time out. Nothing is lost, and the iteration
        can go on. To stop early, close the iterator or drop it.

        Args:
            on_withdraw: A durable turn that is started again withdraws the outputs of its
                unfinished work. Those are skipped. If some have been yielded already, this function
                is called with their places, from 0, among all that were yielded. It may be async.

        Raises:
            TurnError: After the last output, if the turn did not complete.
            RemoorError: `withdrawn` in place of calling `on_withdraw`, if there is none; `gap` if
                some outputs are no longer kept; `not_found` if there is no such turn.
        """
        if on_withdraw is None:
            return OutputIterator(self._reader())
        if not callable(on_withdraw):
            raise RemoorError("invalid", f"on_withdraw must be a function, not {on_withdraw!r:.80}")
        return NotifyingOutputIterator(self._reader(), on_withdraw)

    def _outputs_and_withdrawals(self) -> AsyncGenerator[Any, None]:
        return MarkingOutputIterator(self._reader())

    async def result(self) -> Any:
        """Wait for the turn to end, and return what the agent returned.

        The outputs need not be read. Giving up the wait does not cancel the turn.

        Raises:
            TurnError: If the turn ended `failed`, `cancelled`, `timed_out` or `interrupted`.
            RemoorError: `not_found` if there is no such turn, and `gap` if a supervisor without a
                store no longer keeps its result.
        """
        if not self._known_outcome():
            await self._record_outcome(await self._wait_for_end())
        return result_of(self._known_outcome(), self._handle.connection.keeps_packed)

    async def status(self) -> dict[str, Any]:
        """Return `{"status": ..., "value": ..., "error": ...}` without waiting for the turn.

        The status is `"queued"` or `"running"`, or that of the turn's `turn_ended` event.

        Raises:
            RemoorError: `not_found` if there is no such turn.
        """
        data = self._known_outcome() or await self._record_outcome(self._ask(c.Await, False).wait())
        status = outcome_of(data, self._handle.connection.keeps_packed)
        if status["status"] in ("queued", "running"):
            self._ended = None
        return status

    async def cancel(self) -> None:
        """Cancel this turn only, whether it is running or queued. Harmless once it has ended.

        Raises:
            RemoorError: `conflict` if this is a steer that the running turn has taken, and
                `forbidden` for a viewer.
        """
        if self._known_outcome():
            return
        try:
            await self._ask(c.Cancel).wait()
        except RemoorError as exc:
            if exc.code != "not_found" and not isinstance(exc, StoreReplaced):
                raise

    def _ask(self, kind: type[c.Await | c.Cancel], *fields: Any) -> Call:
        request = kind(self._handle.connection.next_id(), False, 0, self.id, *fields)
        call = Call(request, reached=self._store)
        self._handle.add(call)
        return call

    async def _wait_for_end(self) -> asyncio.Future[c.Outcome]:
        """Return the finished future of an `Await`.

        All who wait on this object share one request, and the last to give up abandons it.
        """
        if self._result_call is None or self._result_call.future.done():
            if self._latest_reader:
                self._latest_reader.note_result_awaited()
            self._result_call = self._ask(c.Await, True)
        reply = self._result_call.future
        self._result_waiters += 1
        try:
            await asyncio.wait([reply])
        finally:
            self._result_waiters -= 1
            if not self._result_waiters:
                self._result_call.abandon()
        return reply

    async def _record_outcome(self, reply: Awaitable[c.Outcome]) -> bytes:
        try:
            self._ended = data = bytes((await reply).data)
        except StoreReplaced:
            self._ended = data = INTERRUPTED
        except RemoorError:
            # The session may have closed just after a reader received the turn's end.
            if not (data := self._known_outcome()):
                raise
        return data

    def _known_outcome(self) -> bytes:
        """The data of the turn's `turn_ended` if it has arrived by any route, or else empty."""
        return self._ended or (self._latest_reader and self._latest_reader.ended) or b""

    def _reader(self) -> Reader:
        self._ended = self._known_outcome() or None
        reader, self._unclaimed_reader = self._unclaimed_reader, None
        if reader is None:
            handle = self._handle
            reader = Reader(handle, (handle.incarnation, 0), turn=self.id, store=self._store)
            handle.add(reader)
        if self._result_call:
            reader.note_result_awaited()
        self._latest_reader = reader
        return reader
