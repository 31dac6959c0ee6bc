"""`Turn`: one accepted input, as a client follows it."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

from remoor._client.data import INTERRUPTED, Event, result_of
from remoor._client.handle import Handle
from remoor._client.pending import Call, Replaced
from remoor._client.reader import Reader
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import unpack


class Turn:
    """Iterate it for its events. It goes on working when its session's handle is detached."""

    def __init__(
        self, handle: Handle, id: str, store: str | None, ahead: Reader | None = None
    ) -> None:
        self.id = id
        self._handle = handle
        self._store = store
        self._ahead = ahead
        """The reader that came with the submit, until somebody iterates."""
        self._latest = ahead
        self._ended: bytes | None = None
        self._waiting: asyncio.Future[Any] | None = None

    def __repr__(self) -> str:
        return f"<Turn {self.id!r} of {self._handle.key!r}>"

    def __del__(self) -> None:
        if self._ahead:
            self._ahead.drop()

    def __aiter__(self) -> AsyncGenerator[Event, None]:
        return self._reader().events()

    def outputs(self) -> AsyncGenerator[Any, None]:
        """Its outputs alone. Raises as `result` does, and `gap` if any are missing."""
        return self._reader().outputs()

    async def result(self) -> Any:
        """The agent's result, or a `TurnError`. It needs no reader."""
        if not self._outcome():
            if self._waiting is None or self._waiting.done():
                if self._latest:
                    self._latest.insist()
                # One request serves every waiter, and outlives one that is cancelled.
                self._waiting = self._ask(c.Await, True).future
                self._waiting.add_done_callback(asyncio.Future.exception)
            await asyncio.wait([waiting := self._waiting])
            await self._learn(waiting)
        return result_of(self._outcome())

    async def status(self) -> dict[str, Any]:
        """The data of its `turn_ended` or, without waiting, the status `queued` or `running`."""
        data = self._outcome() or await self._learn(self._ask(c.Await, False).wait())
        status: dict[str, Any] = unpack(data)
        if status["status"] in ("queued", "running"):
            self._ended = None
        return status

    async def cancel(self) -> None:
        """Cancel this turn only, running or queued. Harmless once it has ended."""
        if self._outcome():
            return
        try:
            await self._ask(c.Cancel).wait()
        except RemoorError as exc:
            if exc.code != "not_found" and not isinstance(exc, Replaced):
                raise

    def _ask(self, kind: type[c.Await | c.Cancel], *fields: Any) -> Call:
        request = kind(self._handle.connection.next_id(), False, 0, self.id, *fields)
        call = Call(request, reached=self._store)
        self._handle.add(call)
        return call

    async def _learn(self, reply: Any) -> bytes:
        try:
            self._ended = data = bytes((await reply).data)
        except Replaced:
            self._ended = data = INTERRUPTED
        except RemoorError:
            if not (data := self._outcome()):  # Its session may have closed since it ended.
                raise
        return data

    def _outcome(self) -> bytes:
        return self._ended or (self._latest and self._latest.ended) or b""

    def _reader(self) -> Reader:
        self._ended = self._outcome() or None
        reader, self._ahead = self._ahead, None
        if reader is None:
            handle = self._handle
            reader = Reader(handle, (handle.incarnation, 0), turn=self.id, store=self._store)
            handle.add(reader)
        if self._waiting:
            reader.insist()
        self._latest = reader
        return reader
