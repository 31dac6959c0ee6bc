"""The `turn` that an agent gets.

Its public methods check their arguments and cross to the loop's thread. The private ones do the
work for an ordinary turn, and `durable/attempt.py` overrides those that a durable turn records.
"""

import asyncio
import functools
import inspect
import math
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from remoor._client.checks import check_seconds
from remoor._worker.callbacks import Callbacks
from remoor._worker.context import Context
from remoor._worker.loading import is_async
from remoor._worker.outbox import MAX_BACKLOG, Outbox, Uplink
from remoor._worker.questions import checked_users, read_answer
from remoor._worker.session import AgentSession
from remoor._worker.steers import Steers
from remoor._worker.step_scope import Scope, current_step
from remoor._worker.threads import forked_error
from remoor.protocol.client import Metadata
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import EMPTY, check_text, pack, pack_choices
from remoor.protocol.worker import Asked, Beat, Run, Settle, Sleeping, Steer, Suspend, Unasked

MAX_QUESTIONS = 256
BEAT_EVERY = 0.02
"""Heartbeats that come closer together than this many seconds are not sent."""


class AgentTurn:
    """One turn, as the agent sees it: the argument of an agent function, or of a class's `turn`.

        async def agent(turn):
            await turn.emit("Looking it up")
            if await turn.ask(f"Delete {turn.input}?") is True:
                return "deleted"

    In async code, await `emit`, `ask`, `sleep`, `step` and `checkpoint`. In plain code, or on any
    other thread, the same calls block and return the result. The other methods are never awaited,
    and work on any thread.

    When the turn is asked to stop, an async agent gets `asyncio.CancelledError` where it waits.
    A plain one gets it from its next yield, `emit`, `ask`, `sleep` or `step`.

    Attributes:
        id: The turn's id, which its client has too.
        input: The value that was submitted.
        user: Who submitted it: the `user` of that client's `Grant`, or None.
        session: The agent's `AgentSession`.
        cancelled: True once the turn has been asked to stop. Plain code can poll it.
        cancel_reason: None, or why it was first asked to stop: "cancel", "interrupt" (by a later
            submit), "timeout", "close" (of its session) or "shutdown" (of its supervisor). For a
            durable turn, "suspend" and "shutdown" end only the attempt.
        attempt: 1, or for a durable turn how many times it has been started.
        resumed_from: The value of the last `checkpoint` of an earlier attempt, or else None.
    """

    attempt = 1
    resumed_from: Any = None
    _context: Context | None = None
    _top: Scope | None = None
    """The turn's own scope. It is made when it is first needed."""
    _superseded = False
    """True if another attempt goes on with the turn, so that how this one ends does not count."""

    def __init__(
        self,
        run: Run,
        session: AgentSession,
        uplink: Uplink,
        outbox: Outbox,
        plain: bool,
        on_error: Callable[[BaseException], None],
    ) -> None:
        self.id = run.turn
        self.input: Any = None
        self.user = run.user
        self.session = session
        self.cancelled = False
        self.cancel_reason: str | None = None
        self._run = run
        self._uplink = uplink
        self._bridge = uplink.bridge
        self._outbox = outbox
        self._limit = session._limit
        self._task: asyncio.Task[None] | None = None
        self._ended = False
        self._failure: str | None = None
        self._last_beat = -BEAT_EVERY
        self._asked = 0
        self._questions: dict[str, asyncio.Future[Settle]] = {}
        self._on_cancel: list[Callable[[], object]] = []
        self._callbacks = Callbacks(run.turn, session, plain, on_error)
        self._steers = Steers(outbox, self._callbacks)
        self._context_dropped = run.had_context
        self._take_context(run.meta)

    @property
    def context(self) -> dict[str, Any] | None:
        """The dict that came with the submit, or with a later answer. It is `{}` if none did.

        It is for a user's access token and the like, so it is never stored, logged or shown. It is
        None once it has been dropped: after the turn, and if the session has left memory since,
        as at a restart or during a long wait. It comes from the client, so it proves nothing.
        """
        if self._context is None and not self._context_dropped:
            self._context = Context(EMPTY)
        return self._context.value if self._context else None

    def emit(self, value: Any) -> Any:
        """Send one output. Yielding the value does the same.

        It waits while an owner's reader is behind. Raises `RemoorError` (`invalid` or
        `too_large`) if `value` cannot be sent, and `asyncio.CancelledError` after the turn.
        """
        if self._bridge.on_loop:
            return self._emit(value)
        if self._bridge.forked:
            raise forked_error()
        if self.cancelled or self._ended:
            raise asyncio.CancelledError
        if self._post_output(pack(value, self._limit)):
            self._bridge.call(self._outbox.pause(unless=lambda: self.cancelled))
            self._check_running()
        return None

    def emit_nowait(self, value: Any) -> None:
        """Send one output without waiting, from a callback or any thread.

        It never raises. A value that cannot be sent fails the turn instead, and so does getting
        16 MiB ahead of the reader. After the turn it does nothing.
        """
        if self._ended or self._failure or self._bridge.forked:
            return
        try:
            if self._outbox.overflowing:
                raise RemoorError(
                    "capacity", f"emit_nowait is {MAX_BACKLOG} bytes ahead of the reader; use emit"
                )
            data = pack(value, self._limit)
        except RemoorError as exc:
            self._failure = str(exc)
            self._bridge.soon(self._interrupt, "cancel")
        else:
            (self._add_output if self._bridge.on_loop else self._post_output)(data)

    def ask(
        self,
        value: Any,
        timeout: float | None = None,
        *,
        choices: Any = None,
        users: Collection[str] | None = None,
        full: bool = False,
    ) -> Any:
        """Put a question to the session's clients and into the inbox, and return the first answer.

            answer = await turn.ask("Refund?", choices=[True, False], users=managers, full=True)
            if answer.value:
                await turn.emit(f"Approved by {answer.user}")

        Args:
            value: The question, which clients get in a `question` event. It can be any value.
            timeout: Seconds to wait, if that is to be less than `Policy.question_timeout` or, in
                a durable turn, `Policy.max_wait`.
            choices: A list of the permitted answers. A client that gives another gets `invalid`,
                and the question stays open.
            users: A list of those who may answer, by the `user` of their grants. Anyone else gets
                `forbidden`, and the question stays open. By default, whoever may write.
            full: Return an `Answer`, which has `value`, `user` and `time`.

        Raises:
            TimeoutError: If nobody answers in time.
            RemoorError: `invalid` or `too_large` for a bad argument, and `capacity` beyond 256 open
                questions.
        """
        check_seconds("timeout", timeout)
        data = pack(value, self._limit)
        permitted = None if choices is None else pack_choices(choices)
        people = None if users is None else checked_users(users)

        async def ask() -> Any:
            self._check_may_wait()
            id = self._question_id([value, choices, people and sorted(people)])
            answer = read_answer(
                await self._wait(Asked, id, data, timeout, permitted, people), people
            )
            return answer if full else answer.value

        return self._bridge.call(ask())

    def sleep(self, seconds: float) -> Any:
        """Wait for `seconds` on the supervisor's clock. That time does not count toward `stall`.

        A durable turn records when it is to wake, and may be suspended meanwhile. There, a sleep
        that is longer than `Policy.max_wait` raises `RemoorError` (`invalid`).
        """
        check_seconds("seconds", seconds)
        if seconds is None or seconds == math.inf:
            raise RemoorError("invalid", f"seconds must be a finite number, not {seconds}")
        return self._bridge.call(self._sleep(seconds))

    def step(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `fn(*args, **kwargs)`. A durable turn commits the outcome, and never calls it again.

            order = await turn.step("look up", fetch_order, turn.input)

        A later attempt gets a copy of the result, or of the exception, without the call. A step
        that was under way at a crash does run again, so pass `step_key` to whatever it calls.

        Args:
            name: With the number of earlier calls of that name, this identifies the step. Steps
                that run concurrently need different names.
            fn: An async or plain function. In async code, a plain one runs on a thread. Its result
                keeps the types that `state` keeps, and is built into its return annotation if that
                names a dataclass, a msgspec `Struct` or a pydantic model.

        Raises:
            RemoorError: `invalid` for a result that cannot be stored, or a name that another task
                is using; `capacity` beyond 10,000 records or 64 MiB since the last checkpoint.
        """
        check_text("a step's name", name)
        if not callable(fn):
            if inspect.iscoroutine(fn):
                fn.close()
            why = f"step {name!r} needs a function and its arguments, not a {type(fn).__name__}"
            raise RemoorError("invalid", why)
        call = functools.partial(fn, *args, **kwargs)
        if self._bridge.on_loop:
            return self._step_async(name, call)
        # Plain code learns of a cancellation here, unless it is cleaning up after one.
        if self.cancelled and not isinstance(sys.exception(), asyncio.CancelledError):
            raise asyncio.CancelledError
        return self._step_plain(name, call)

    @property
    def step_key(self) -> str | None:
        """Inside a step, a string for an idempotency header. Outside any step, None.

        It is the same in every attempt, and no other step of any session has it.
        """
        step = current_step(self)
        return step.step_key if step else None

    def checkpoint(self, value: Any) -> Any:
        """Commit `value` together with `state`, and drop the records of the steps so far.

        Later attempts start with that state, and find `value` in `resumed_from`. Use this in a long
        loop that keeps its own place. In a turn that is not durable, it only saves `state`.

        Raises:
            RemoorError: `invalid` while a step, `ask` or `sleep` is under way, or if `value` or
                `state` cannot be stored.
        """
        return self._bridge.call(self._checkpoint(value))

    def steering(self) -> list[Any]:
        """Take the inputs that were submitted with `if_busy="steer"` so far, oldest first.

        Each is returned once, and its turn then ends as this one does. An input that is never
        taken runs as the next turn.
        """

        async def take() -> list[Any]:
            return self.steering()

        if not self._bridge.on_loop:
            return list(self._bridge.call(take())) if self._steers.may_have_any() else []
        return self._steers.take_all()

    def on_cancel(self, fn: Callable[[], object]) -> None:
        """Have `fn()` called when the turn is asked to stop, or at once if it has been.

        Use it to interrupt a call that blocks. A plain agent's `fn` runs on a new thread, and an
        async agent's on the loop, where it may be async too. An exception from it is logged.
        """
        self._bridge.soon(self._add_on_cancel, fn)

    def on_steer(
        self, fn: Callable[[Any], object], *, only: Callable[[Any], object] | None = None
    ) -> None:
        """Take each steered input as it comes, and call `fn(input)`, one call at a time.

        `fn` runs as that of `on_cancel` does. It replaces any earlier one. With `only`, an input
        is left on offer if `only(input)` is false or raises. That must be a quick, plain function.
        """
        self._steers.only, self._steers.callback = only, fn
        self._bridge.soon(self._steers.pass_to_callback)

    def heartbeat(self) -> None:
        """Say that the turn is making progress, so that `Policy.stall` starts again.

        Outputs do that too. This is cheap enough to call in a tight loop.
        """
        now = self._uplink.clock()
        if now - self._last_beat >= BEAT_EVERY and not self._ended:
            self._last_beat = now
            self._bridge.soon(self._uplink.send, Beat(self._run.agent))

    # The context.

    def _take_context(self, meta: Metadata | None) -> None:
        if meta and meta.context is not None:
            self._context = Context(meta.context)

    def _drop_context(self) -> None:
        """The agent may keep its turn for longer than the turn lasts."""
        self._context_dropped, self._context, self._run.meta = True, None, None

    # Outputs. Both of these return True if the agent should pause.

    def _add_output(self, data: bytes) -> bool:
        return self._outbox.add(self.id, data)

    def _post_output(self, data: bytes) -> bool:
        return self._outbox.post(self.id, data)

    async def _emit(self, value: Any) -> None:
        if self._ended:
            raise asyncio.CancelledError
        if self._add_output(pack(value, self._limit)):
            await self._outbox.pause()

    # Steps, which only call in a turn that is not durable.

    async def _step_async(self, name: str, call: functools.partial[Any]) -> Any:
        with self._scope().child(name).entered():
            return await self._call_from_async(call)

    def _step_plain(self, name: str, call: functools.partial[Any]) -> Any:
        with self._scope().child(name).entered():
            return self._call_from_plain(call)

    async def _call_from_async(self, call: functools.partial[Any]) -> Any:
        result = call() if is_async(call.func) else await asyncio.to_thread(call)
        return await result if inspect.isawaitable(result) else result

    def _call_from_plain(self, call: functools.partial[Any]) -> Any:
        async def wait_for(awaitable: Any) -> Any:
            return await awaitable

        result = call()
        return self._bridge.call(wait_for(result)) if inspect.isawaitable(result) else result

    async def _checkpoint(self, value: Any) -> None:
        await self.session.save()

    def _scope(self) -> Scope:
        self._top = self._top or self._new_top_scope(checkpoints=0)
        return current_step(self) or self._top

    def _new_top_scope(self, checkpoints: int) -> Scope:
        incarnation = self._run.agent.partition(".")[0]
        return Scope(self, f"{incarnation}.{self._run.seq}.{checkpoints}")

    # Questions, sleeps and steers.

    async def _sleep(self, seconds: float) -> None:
        self._check_may_wait()
        await self._wait(Sleeping, self._sleep_id(seconds), float(seconds))

    def _check_may_wait(self) -> None:
        self._check_running()
        if len(self._questions) >= MAX_QUESTIONS:
            why = f"a turn has at most {MAX_QUESTIONS} open questions and sleeps"
            raise RemoorError("capacity", why)

    def _question_id(self, question: list[Any]) -> str:
        self._asked += 1
        return f"{self._run.agent}.{self._run.seq}.{self._asked}"

    def _sleep_id(self, seconds: float) -> str:
        return self._question_id([])

    async def _wait(self, kind: type[Asked | Sleeping], key: str, *fields: Any) -> Settle:
        with self._awaiting(kind, key, *fields) as settled:
            return await settled

    @contextmanager
    def _awaiting(
        self, kind: type[Asked | Sleeping], id: str, *fields: Any
    ) -> Iterator[asyncio.Future[Settle]]:
        """Tell the session of a question or a sleep, and give the future for its `Settle`."""
        self._outbox.signal(kind, id, *fields)
        self._questions[id] = self._bridge.loop.create_future()
        try:
            yield self._questions[id]
        finally:
            del self._questions[id]
            if not self._ended:
                self._outbox.signal(Unasked, id)

    def _settle(self, m: Settle) -> None:
        if (settled := self._questions.get(m.question)) and not settled.done():
            settled.set_result(m)

    def _steer(self, m: Steer) -> None:
        if m.input is None:
            self._steers.withdraw(m.steer)
        elif not self.cancelled:
            self._steers.offer(m.steer, m.input)

    # Stopping.

    def _check_running(self) -> None:
        if self.cancelled or self._ended:
            raise asyncio.CancelledError

    def _suspend(self, m: Suspend) -> None:
        """Only a durable turn can be suspended."""

    def _fence(self, reason: str) -> None:
        """Cancel the turn's code, and let nothing more of it through."""
        self._interrupt(reason)
        self._end()

    def _add_on_cancel(self, callback: Callable[[], object]) -> None:
        if self.cancelled:
            self._callbacks.start(callback)
        else:
            self._on_cancel.append(callback)

    def _interrupt(self, reason: str) -> None:
        if self.cancelled or self._ended:
            return
        self.cancel_reason = reason  # First, since another thread may be polling `cancelled`.
        self.cancelled = True
        self._steers.withdraw_all()
        for callback in self._on_cancel:
            self._callbacks.start(callback)
        if self._task:
            self._task.cancel()
        self._wake_waiters()

    def _end(self) -> None:
        self._ended = True
        self._steers.end()
        if self._questions or self._outbox.waiters:
            self._wake_waiters()

    def _wake_waiters(self) -> None:
        for settled in self._questions.values():
            settled.cancel()
        self._outbox.wake()
