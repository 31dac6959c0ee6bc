"""`Session`: a client's handle on one session."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import Any, Literal, Self

from remoor._client.checks import (
    check_choice,
    check_count,
    check_seconds,
    check_texts,
    checked_timing,
    pack_context,
)
from remoor._client.connection import Connection
from remoor._client.data import Event, SessionInfo, TurnInfo, turn_info
from remoor._client.derived_ids import derived_id
from remoor._client.handle import Handle
from remoor._client.iterators import EventIterator
from remoor._client.pending import Call, StoreReplaced
from remoor._client.reader import WINDOW, Reader
from remoor._client.turn import Turn
from remoor._tracing import current_trace
from remoor.protocol import client as c
from remoor.protocol import cursor
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import made_up_key
from remoor.protocol.values import check_report, check_text, digest, pack

IfReloadBusy = Literal["reject", "queue"]

FORK_TRIES = 5
"""How often a fork starts over, if its turn goes out of reach while it is being copied."""


class Session:
    """A handle on one session. `Client.open` gives one.

        async with await client.open("chat") as session:
            turn = await session.submit("hello")

    Leaving the block detaches the handle, and does not close the session. A handle that is merely
    dropped stays attached, and an owner keeps its session alive, until its client is closed.

    A handle stays with the incarnation that it opened, even if the key is used again. Its calls
    survive reconnects, and never act twice. Any of them may raise `RemoorError` with the code:

    - `not_found`: the session has ended, the handle is detached, or its name was unbound
    - `session_rebound`: the name by which it was opened now points to another session
    - `superseded`: another owner has taken the session over
    - `forbidden`: a viewer tried to write
    - `invalid` or `too_large`: an argument cannot be sent
    - `unavailable`: no supervisor served the call within the client's `timeout`

    Attributes:
        key: The session's key.
        created: Whether the `open` that gave this handle created the session.
    """

    def __init__(
        self,
        handle: Handle,
        *,
        open: Callable[[c.Open], Awaitable["Session"]],
        inspect: Callable[[str], Awaitable[SessionInfo]] | None = None,
        created: bool = False,
        head: int = 0,
    ) -> None:
        self.key = handle.key
        self.created = created
        self._handle = handle
        self._open = open
        self._inspect = inspect
        """Given if the handle was opened by a name."""
        self._connection = handle.connection
        self._opened_at = (handle.incarnation, head)

    def __repr__(self) -> str:
        return f"<Session {self.key!r} as {self._handle.role}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.detach()

    @property
    def id(self) -> str:
        """The id of this incarnation. A later session with the same key has another."""
        return self._handle.incarnation

    @property
    def agent(self) -> str:
        """The name of the session's agent. An agent that is served alone is "default"."""
        return self._handle.agent

    async def submit(
        self,
        input: Any,
        *,
        id: str | None = None,
        if_busy: c.IfBusy = "queue",
        timeout: float | None = None,
        replaces: str | None = None,
        context: Any = None,
        target: str | None = None,
    ) -> Turn:
        """Give the agent an input, and return its `Turn` as soon as the session has accepted it.

        Args:
            input: None, a bool, number, str or bytes, or lists and dicts of them. The agent gets
                a copy as `turn.input`.
            id: The turn's id. By default one is made up. Submitting the same id and input again
                gives the same turn, so with an id of your own a retry is safe from any process.
            if_busy: What to do while another turn runs. `"queue"` waits behind the others.
                `"reject"` raises `busy`. `"interrupt"` cancels the running turn, and runs ahead
                of queued ones. `"steer"` offers the input to the running turn, and runs next if
                that turn does not take it.
            timeout: Seconds that the turn may run before it ends `timed_out`.
            replaces: The id of an earlier turn, to edit or regenerate it. The agent's `state` goes
                back to what it was before that turn, and a fresh agent runs this one. That turn
                and the later ones stay in the log, and `turns` marks them as `replaced`. While
                there is any turn, this raises `busy`, whatever `if_busy` says.
            context: A dict for `turn.context`, such as one with the user's access token. It is
                never stored, logged or shown, and a retry may have another. It is dropped when the
                turn ends or its session leaves memory.
            target: The id of the turn that is to be interrupted or steered. If another turn is
                running by the time that the input arrives, this raises `conflict`.

        Raises:
            RemoorError: `busy`; `conflict` if `id` was used for another input; `capacity` if the
                queue is full; `unavailable` if the supervisor is stopping, or the agent has crashed
                too often or is no longer served. With `replaces`: `not_found` if there is no such
                turn; `gap` if it is more than `Policy.rewind` turns back; `conflict` if it is a
                steer that another turn took, or was replaced along with an earlier turn. `Session`
                lists the codes that any call may raise.
        """
        connection, handle = self._connection, self._handle
        check_choice("if_busy", if_busy, c.IfBusy)
        check_seconds("timeout", timeout)
        number = connection.next_id()
        id = derived_id("turn") if id is None else id
        turn = f"{connection.public_id}-{number}" if id is None else id
        if id is not None:
            check_text("a turn's id", id)
        if replaces is not None:
            check_text("replaces", replaces)
        if target is not None:
            check_text("target", target)
        data = pack(input, connection.limit)
        meta = _metadata(context, current_trace(connection.trace))
        request = c.Submit(
            number, id is not None, 0, turn, data, if_busy, timeout, WINDOW, replaces, meta, target
        )
        call = _SubmitCall(request, size=_size(data, meta))
        try:
            await handle.call(call)
        except StoreReplaced:
            return Turn(handle, turn, call.reached)  # It may have run, so it ends `interrupted`.
        except RemoorError as refusal:
            if not (call.retried and handle.error):
                raise
            return await _find_accepted(Turn(handle, turn, call.reached), data, refusal)
        except asyncio.CancelledError:
            if call.reader:
                call.reader.close()
            raise
        return Turn(handle, turn, call.reached, call.reader)

    def turn(self, id: str) -> Turn:
        """Return the turn with this id, whoever submitted it and whether or not it has ended.

        This asks the supervisor nothing. If there is no such turn, reading it raises `not_found`.
        """
        check_text("a turn's id", id)
        return Turn(self._handle, id, None)

    async def turns(
        self, *, last: int = 20, before: str | None = None, before_number: int | None = None
    ) -> list[TurnInfo]:
        """Describe the newest turns, the oldest of them first. This wakes no agent.

        Running and queued turns are among them, and so are replaced ones.

        Args:
            last: How many to return. There are fewer only if no older ones are kept.
            before: Return turns older than the one with this id, as for scrolling up.
            before_number: Return turns with a lower number than this, as for jumping to a page.

        Raises:
            RemoorError: `not_found` if there is no turn `before`.
        """
        check_count("last", last)
        if before is not None:
            check_text("before", before)
        if before_number is not None:
            check_count("before_number", before_number)
        newest_first: list[TurnInfo] = []
        while len(newest_first) < last:
            wanted = last - len(newest_first)
            page: c.Turns = await self._call(c.History, wanted, before, before_number)
            keep_packed = self._connection.keeps_packed
            newest_first += (turn_info(turn, keep_packed) for turn in reversed(page.turns))
            if not page.more:
                break
            before = page.turns[0].id
        return newest_first[::-1]

    async def fork(self, key: str | None = None, *, at: str | None = None) -> "Session":
        """Create an independent session with this one's history, and return a handle on it.

        It has this session's present agent and config, and its state, turns and log as they were
        after the turn `at`. It gets at most the newest 16 MiB of the log, and no names, relatives,
        report, queued turns or questions. The new handle has the role of this one.

        Args:
            key: The new session's key. By default one is made up.
            at: The id of the last turn to keep. By default, the last that has ended.

        Raises:
            RemoorError: `conflict` if the key exists, or `at` was cancelled before it ran; `busy`
                if `at` has not ended; `gap` if it is more than `Policy.rewind` turns back;
                `not_found` if there is no such turn; `capacity` at a limit on sessions.
        """
        check_texts(key=key, turn=at)
        new, role, tries = key or new_key(self._connection), self._handle.role, 0

        def opening(**how: Any) -> Awaitable[Session]:
            number = self._connection.next_id()
            return self._open(c.Open(number, False, number, new, role=role, **how))

        while True:
            located: c.Located = await self._call(c.Locate, at)
            try:
                return await opening(fork=c.Source(self.key, located.cursor))
            except RemoorError as exc:
                if exc.code == "conflict" and key is None:
                    # The key is that of a durable step, and an earlier attempt has made the fork.
                    return await opening(create=False)
                tries += 1
                if exc.code not in ("gap", "not_found") or tries == FORK_TRIES:
                    raise

    def events(
        self, after: str | None = None, *, follow: bool = True
    ) -> AsyncGenerator[Event, None]:
        """Iterate over the session's events, each once and in order, across reconnects.

        The iteration ends after the `closed` event. Where events are no longer kept, it gives one
        event of the kind `gap`, and goes on. A wait for the next event may be cancelled or time
        out without losing any. To stop early, close the iterator or drop it: while an owner
        iterates, the agent is slowed to its pace, for up to `Policy.reader_timeout`.

        Args:
            after: The `cursor` of the last event seen, or `"start"` for the whole log. By default,
                the events since this handle was opened.
            follow: If false, end at the present, and do not wait for new events.
        """
        if after is None:
            position = self._opened_at
        else:
            position = (self.id, 0) if after == cursor.START else cursor.read(after)
        reader = Reader(self._handle, position, follow=bool(follow))
        self._handle.add(reader)
        return EventIterator(reader)

    async def cancel(self) -> None:
        """Cancel the running turn and all queued ones. `Turn.cancel` cancels only one."""
        await self._call(c.Cancel)

    async def answer(self, question_id: str, value: Any, *, context: Any = None) -> None:
        """Answer a question that this session's agent, or a descendant's, has asked.

        Args:
            question_id: `event.data["id"]` of the `question` event.
            value: What the agent's `turn.ask` returns.
            context: A dict that replaces `turn.context` in the turn that asked. See `submit`.

        Raises:
            RemoorError: `conflict` if the question has been answered, withdrawn or timed out, and
                `not_found` if it was never asked. The question stays open after `invalid`, for a
                value outside its `choices`, and `forbidden`, for a user outside its `users`.
        """
        check_text("a question's id", question_id)
        data, meta = pack(value, self._connection.limit), _metadata(context)
        await self._call(c.Answer, question_id, data, meta, size=_size(data, meta))

    async def schedule(
        self,
        input: Any,
        *,
        id: str | None = None,
        after: float | None = None,
        at: float | datetime | None = None,
        every: float | None = None,
        cron: str | None = None,
        tz: str = "UTC",
        if_busy: c.IfBusy = "queue",
    ) -> str:
        """Have an input submitted later, once or repeatedly, and return the schedule's id.

        Give exactly one of `after`, `at`, `every` and `cron`. Each firing is one turn, and needs
        no client. Firings that an outage missed become one, and a firing is skipped while the
        schedule's previous one has not ended. Without a store, it ends with the supervisor.

        Args:
            input: What each firing submits.
            id: By default one is made up. A schedule that has this id already is replaced.
            after: Fire once, in this many seconds.
            at: Fire once, at this Unix time or `datetime` with a zone. If that has passed, now.
            every: Fire at this interval in seconds, beginning one interval from now.
            cron: Fire whenever these five fields match, as in "0 9 * * MON-FRI".
            tz: The time zone of `cron`, such as "Europe/Berlin".
            if_busy: As for `submit`. With `"reject"`, a firing that meets a turn is skipped.

        Raises:
            RemoorError: `invalid` for a bad time; `capacity` beyond 64 schedules, or if their
                inputs together are over `Policy.max_message_bytes`.
        """
        check_choice("if_busy", if_busy, c.IfBusy)
        timing = checked_timing(after, at, every, cron, tz)
        connection = self._connection
        if id is None:
            id = derived_id("schedule") or f"{connection.public_id}-{connection.next_id()}"
        check_text("a schedule's id", id)
        data = pack(input, connection.limit)
        await self._call(c.Schedule, id, data, timing, if_busy, size=len(data))
        return id

    async def unschedule(self, id: str) -> None:
        """Remove a schedule, if there is one with this id. A turn that it has submitted goes on."""
        check_text("a schedule's id", id)
        await self._call(c.Unschedule, id)

    async def reload(self, *, if_busy: IfReloadBusy = "reject") -> None:
        """Stop the agent and start a fresh one, with the same config and state.

        The agent's code is not imported again.

        Args:
            if_busy: While a turn runs, `"reject"` raises `busy`, and `"queue"` reloads after it.

        Raises:
            RemoorError: `busy`; `children_attached` while a child has work; `failed` if the new
                agent cannot start.
        """
        check_choice("if_busy", if_busy, IfReloadBusy)
        await self._call(c.Reconfigure, None, False, if_busy)

    async def reconfigure(
        self, config: Any, *, merge: bool = False, if_busy: IfReloadBusy = "reject"
    ) -> None:
        """Change the config and reload the agent, as one step.

        Args:
            config: The new config.
            merge: If true, `config` is a dict whose keys are merged into the present config.
            if_busy: As for `reload`.

        Raises:
            RemoorError: As `reload` does. After `failed`, the old config stays. `forbidden` if
                the client's grant may not configure.
        """
        check_choice("if_busy", if_busy, IfReloadBusy)
        data = pack(config, self._connection.limit)
        await self._call(c.Reconfigure, data, bool(merge), if_busy, size=len(data))

    async def report(self, /, **fields: Any) -> None:
        """Merge fields, such as `state` and `title`, into `SessionInfo.report`, for lists to show.

        Raises:
            RemoorError: `too_large` if the report would be over 64 KiB.
        """
        for name in fields:
            check_text("a report's field", name)
        packed = {name: pack(value) for name, value in fields.items()}
        check_report(packed)
        await self._call(c.Report, packed)

    @asynccontextmanager
    async def hold(self, reason: str) -> AsyncIterator[None]:
        """A context manager that keeps the session from being reaped, as a running turn would.

        The hold ends with the block, with its connection, or after `Policy.max_turn`. `reason`
        is shown in `SessionInfo.holds`.
        """
        check_text("a hold's reason", reason)
        number = self._connection.next_id()
        try:
            await self._call(c.Hold, number, reason)
            yield
        finally:
            if self._handle.ready:
                with suppress(RemoorError):
                    await self._call(c.Hold, number, None)

    async def detach(self) -> None:
        """Disconnect this handle, and leave the client's other handles as they are.

        If it was the last owner, the session's `on_disconnect` applies. Turns that it submitted
        can still be followed, and its other calls raise `not_found`. Detaching twice is harmless.
        """
        handle = self._handle
        try:
            if handle.ready:
                with suppress(RemoorError):
                    await self._call(c.Detach)
        finally:  # Even if this is cancelled, or the next connection would attach it again.
            handle.end(RemoorError("not_found", "this handle is detached; open the session again"))

    async def close(self) -> None:
        """End the session and its children for every client, and erase what was stored.

        Running and queued turns are cancelled. This returns when the agents have stopped.
        """
        await asyncio.sleep(0)  # Let a task that was just created start reading, and see `closed`.
        call = Call(c.Close(self._connection.next_id(), False, 0))
        try:
            await self._handle.call(call)
        except RemoorError as exc:
            # `not_found` on a retry means that the first attempt worked, and its reply was lost.
            # But a handle whose name was unbound gets that code too, while its session lives on.
            if not (exc.code == "not_found" and call.retried) or await self._outlived_its_name():
                raise

    async def _outlived_its_name(self) -> bool:
        try:
            return self._inspect is not None and (await self._inspect(self.key)).id == self.id
        except RemoorError as exc:
            if exc.code != "not_found":
                raise
            return False

    async def _call(self, kind: type[c.HandleRequest], *fields: Any, size: int = 0) -> Any:
        return await self._handle.call(
            Call(kind(self._connection.next_id(), False, 0, *fields), size=size)
        )


class _SubmitCall(Call):
    """Starts a reader as soon as the reply is read, since the turn's events follow right behind."""

    reader: Reader | None = None

    def accepted(self, reply: c.Reply) -> None:
        assert isinstance(self.request, c.Submit) and isinstance(self.queue, Handle)
        self.reader = Reader(self.queue, (self.queue.incarnation, 0), turn=self.request.turn)
        self.reader.follow_submit(reply.id, self.reached)


def _metadata(context: object, trace: dict[str, str] | None = None) -> c.Metadata | None:
    if context is None and trace is None:
        return None
    return c.Metadata(trace, None if context is None else pack_context(context))


def _size(value: bytes, meta: c.Metadata | None) -> int:
    return len(value) + (len(meta.context) if meta and meta.context else 0)


def new_key(connection: Connection, parent: str | None = None) -> str:
    """The key of a new session for which the caller gave none."""
    unique = derived_id("key") or f"{connection.random.getrandbits(64):016x}"
    return made_up_key(unique, connection.welcome.prefix if connection.welcome else "", parent)


async def _find_accepted(turn: Turn, input: bytes, refusal: RemoorError) -> Turn:
    """Settle a submit whose reply was lost, and whose retry found the handle detached.

    The first attempt may have been accepted, so ask the session whether it has the turn. Callers
    take `refusal` (`superseded`, say) to mean that the turn never ran. So it is raised only if the
    session says so, and otherwise the reason why the session could not be asked is raised.
    """
    query = turn._ask(c.Await, False, digest(input))
    try:
        await query.wait()
    except RemoorError as failure:
        session_gone = isinstance(query.queue, Handle) and query.queue.error
        unknown = session_gone or failure.code == "unavailable"
        raise (failure if unknown and refusal.code != "not_found" else refusal) from None
    return turn
