"""`Session`: a client's handle on one session."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal, get_args

from remoor._client.data import Event
from remoor._client.handle import Handle
from remoor._client.pending import Call, Replaced
from remoor._client.reader import WINDOW, Reader
from remoor._client.turn import Turn
from remoor.protocol import client as c
from remoor.protocol import cursor
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import check_report, check_text, digest, pack

IfReloadBusy = Literal["reject", "queue"]


class Session:
    """It stays with the incarnation that it opened, whatever becomes of the key."""

    def __init__(self, handle: Handle, *, created: bool = False, head: int = 0) -> None:
        self.key = handle.key
        self.created = created
        self._handle = handle
        self._connection = handle.connection
        self._opened_at = (handle.incarnation, head)

    def __repr__(self) -> str:
        return f"<Session {self.key!r} as {self._handle.role}>"

    @property
    def id(self) -> str:
        """The incarnation."""
        return self._handle.incarnation

    async def submit(
        self,
        input: Any,
        *,
        id: str | None = None,
        if_busy: c.IfBusy = "queue",
        timeout: float | None = None,
    ) -> Turn:
        """Returns the turn once it is accepted. The same `id` again gives the same turn."""
        connection, handle = self._connection, self._handle
        check_choice("if_busy", if_busy, c.IfBusy)
        check_seconds("timeout", timeout)
        number = connection.next_id()
        turn = f"{connection.alias}-{number}" if id is None else id
        if id is not None:
            check_text("a turn's id", id)
        data = pack(input, connection.limit)
        request = c.Submit(number, id is not None, 0, turn, data, if_busy, timeout, WINDOW)
        call = _Submitting(request, size=len(data))
        try:
            await handle.call(call)
        except Replaced:
            return Turn(handle, turn, call.reached)
        except RemoorError as refusal:
            if not (call.retried and handle.error):
                raise
            # The handle was detached while the reply was lost, so the turn may well exist.
            accepted = Turn(handle, turn, call.reached)
            asking = accepted._ask(c.Await, False, digest(data))
            try:
                await asking.wait()
            except RemoorError as doubt:
                # A dismissal says that the turn never ran, which only its session can know.
                gone = isinstance(asking.lane, Handle) and asking.lane.error
                unknown = gone or doubt.code == "unavailable"
                raise (doubt if unknown and refusal.code != "not_found" else refusal) from None
            return accepted
        except asyncio.CancelledError:
            if call.reader:
                call.reader.stop()
            elif handle.up:
                connection.send(c.Unread(number, False, handle.number))
            raise
        return Turn(handle, turn, call.reached, call.reader)

    def turn(self, id: str) -> Turn:
        """The turn with this id. If there is none, its calls raise `not_found`."""
        check_text("a turn's id", id)
        return Turn(self._handle, id, None)

    def events(
        self, after: str | None = None, *, follow: bool = True
    ) -> AsyncGenerator[Event, None]:
        """Events after a cursor, from `"start"`, or since this handle was opened."""
        if after is None:
            place = self._opened_at
        else:
            place = (self.id, 0) if after == cursor.START else cursor.read(after)
        reader = Reader(self._handle, place, follow=bool(follow))
        self._handle.add(reader)
        return reader.events()

    async def cancel(self) -> None:
        """Cancel the running turn and the queued ones."""
        await self._call(c.Cancel)

    async def answer(self, question_id: str, value: Any) -> None:
        """The first answer wins; a later one gets `conflict`."""
        check_text("a question's id", question_id)
        data = pack(value, self._connection.limit)
        await self._call(c.Answer, question_id, data, size=len(data))

    async def reload(self, *, if_busy: IfReloadBusy = "reject") -> None:
        """Stop the agent and start a fresh one."""
        check_choice("if_busy", if_busy, IfReloadBusy)
        await self._call(c.Reconfigure, None, False, if_busy)

    async def reconfigure(
        self, config: Any, *, merge: bool = False, if_busy: IfReloadBusy = "reject"
    ) -> None:
        """Change the config and reload, as one step. On `failed`, the old config stays."""
        check_choice("if_busy", if_busy, IfReloadBusy)
        data = pack(config, self._connection.limit)
        await self._call(c.Reconfigure, data, bool(merge), if_busy, size=len(data))

    async def report(self, /, **fields: Any) -> None:
        """Merge fields, such as `state` and `title`, into `SessionInfo.report`."""
        for name in fields:
            check_text("a report's field", name)
        packed = {name: pack(value) for name, value in fields.items()}
        check_report(packed)
        await self._call(c.Report, packed)

    @asynccontextmanager
    async def hold(self, reason: str) -> AsyncIterator[None]:
        """Defer reaping, within `max_turn`. The hold also ends with its connection."""
        check_text("a hold's reason", reason)
        number = self._connection.next_id()
        try:
            await self._call(c.Hold, number, reason)
            yield
        finally:
            if self._handle.up:
                with suppress(RemoorError):
                    await self._call(c.Hold, number, None)

    async def detach(self) -> None:
        """This handle's disconnect."""
        handle = self._handle
        if handle.up:
            with suppress(RemoorError):
                await self._call(c.Detach)
        handle.end(RemoorError("not_found", "this handle is detached; open the session again"))

    async def close(self) -> None:
        """End the session and its children, and return when they have stopped."""
        await asyncio.sleep(0)  # A reader whose task was just made gets to see `closed`.
        call = Call(c.Close(self._connection.next_id(), False, 0))
        try:
            await self._handle.call(call)
        except RemoorError as exc:
            # Gone on a retry means that the first attempt worked, and only its reply was lost.
            if not (exc.code == "not_found" and call.retried):
                raise

    async def _call(self, kind: type[c.HandleRequest], *fields: Any, size: int = 0) -> None:
        await self._handle.call(
            Call(kind(self._connection.next_id(), False, 0, *fields), size=size)
        )


class _Submitting(Call):
    reader: Reader | None = None

    def accepted(self, reply: c.Reply) -> None:
        assert isinstance(self.request, c.Submit) and isinstance(self.lane, Handle)
        self.reader = Reader(self.lane, (self.lane.incarnation, 0), turn=self.request.turn)
        self.reader.follow_submit(reply.id, self.reached)


def check_choice(what: str, value: object, choices: Any) -> None:
    if value not in choices.__args__:
        listed = ", ".join(map(repr, get_args(choices)))
        raise RemoorError("invalid", f"{what} must be one of {listed}, not {value!r:.80}")


def check_seconds(what: str, value: object) -> None:
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= math.inf:
        raise RemoorError("invalid", f"{what} must be a number of seconds, not {value!r:.80}")
