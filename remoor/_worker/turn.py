"""`turn`, as an agent sees it. On the loop its calls are awaited; on other threads they block."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from remoor._client.session import check_seconds
from remoor._worker.outbox import MAX_BACKLOG, Outbox, Uplink
from remoor._worker.session import AgentSession
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import pack, unpack
from remoor.protocol.worker import Asked, Beat, Run, Settle, Steer, Took, Unasked

MAX_QUESTIONS = 256
BEAT_EVERY = 0.02


class AgentTurn:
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
        self.session = session
        self.cancelled = False
        self._run = run
        self._uplink = uplink
        self._home = uplink.home
        self._outbox = outbox
        self._limit = session._limit
        self._plain = plain
        self._on_error = on_error
        self._task: asyncio.Task[None] | None = None
        self._over = False
        self._failure: str | None = None
        self._beaten = -BEAT_EVERY
        self._asked = 0
        self._questions: dict[str, asyncio.Future[bytes | None]] = {}
        self._offers: dict[str, bytes] = {}
        self._taken: set[str] = set()
        self._on_cancel: list[Callable[[], object]] = []
        self._on_steer: Callable[[Any], object] | None = None
        self._steering: asyncio.Task[None] | None = None
        self._callbacks: set[asyncio.Task[None]] = set()

    def emit(self, value: Any) -> Any:
        """One output. Waits while the reader is behind."""
        if self._home.here:
            return self._emit(value)
        self._check_going()
        if self._outbox.post(self.id, pack(value, self._limit)):
            self._home.either(self._outbox.pause(unless=lambda: self.cancelled))
            self._check_going()
        return None

    def emit_nowait(self, value: Any) -> None:
        """One output, from a callback or any thread. What it cannot take fails the turn."""
        if self._over or self._failure:
            return
        try:
            if self._outbox.overflowing:
                raise RemoorError(
                    "capacity", f"emit_nowait is {MAX_BACKLOG} bytes ahead of the reader; use emit"
                )
            data = pack(value, self._limit)
        except RemoorError as exc:
            self._failure = str(exc)
            self._home.soon(self._interrupt)
        else:
            (self._outbox.add if self._home.here else self._outbox.post)(self.id, data)

    def ask(self, value: Any, timeout: float | None = None) -> Any:
        """Put a question to the owners, and give the answer. Raises `TimeoutError`."""
        check_seconds("timeout", timeout)
        return self._home.either(self._ask(pack(value, self._limit), timeout))

    def steering(self) -> list[Any]:
        """Take the inputs steered into this turn so far."""

        async def take() -> list[Any]:
            return self.steering()

        if not self._home.here:
            return list(self._home.either(take())) if self._offers else []
        return [self._take() for _ in range(len(self._offers))]

    def on_cancel(self, fn: Callable[[], object]) -> None:
        """Call this once the turn is asked to stop, or at once if it has been."""
        self._home.soon(self._add_on_cancel, fn)

    def on_steer(self, fn: Callable[[Any], object]) -> None:
        """Call this with each steered input, in order."""
        self._on_steer = fn
        self._home.soon(self._pass_steers)

    def heartbeat(self) -> None:
        """Quiet but alive: restarts `stall`."""
        now = self._uplink.clock()
        if now - self._beaten >= BEAT_EVERY and not self._over:
            self._beaten = now
            self._home.soon(self._uplink.send, Beat(self._run.agent))

    async def _emit(self, value: Any) -> None:
        if self._over:
            raise asyncio.CancelledError
        if self._outbox.add(self.id, pack(value, self._limit)):
            await self._outbox.pause()

    async def _ask(self, value: bytes, timeout: float | None) -> Any:
        self._check_going()
        if len(self._questions) >= MAX_QUESTIONS:
            raise RemoorError("capacity", f"a turn has at most {MAX_QUESTIONS} open questions")
        self._asked += 1
        id = f"{self._run.agent}.{self._run.seq}.{self._asked}"
        settled = self._questions[id] = self._home.loop.create_future()
        self._outbox.signal(Asked, id, value, timeout)
        try:
            answer = await settled
        finally:
            del self._questions[id]
            if not self._over:
                self._outbox.signal(Unasked, id)
        if answer is None:
            raise TimeoutError("nobody answered the question in time")
        return unpack(answer)

    def _check_going(self) -> None:
        if self.cancelled or self._over:
            raise asyncio.CancelledError

    def _settle(self, m: Settle) -> None:
        if (settled := self._questions.get(m.question)) and not settled.done():
            settled.set_result(m.answer)

    def _steer(self, m: Steer) -> None:
        if m.input is None:
            self._offers.pop(m.steer, None)
        elif m.steer not in self._taken and not self.cancelled:
            self._offers[m.steer] = m.input
            self._pass_steers()

    def _take(self) -> Any:
        steer = next(iter(self._offers))
        self._taken.add(steer)
        self._outbox.signal(Took, steer)
        return unpack(self._offers.pop(steer))

    def _pass_steers(self) -> None:
        async def one_by_one() -> None:
            while self._offers and self._on_steer:
                await self._call_back(self._on_steer, self._take())

        if self._offers and self._on_steer and (not self._steering or self._steering.done()):
            self._steering = self._in_background(one_by_one())

    def _add_on_cancel(self, callback: Callable[[], object]) -> None:
        if self.cancelled:
            self._in_background(self._call_back(callback))
        else:
            self._on_cancel.append(callback)

    def _interrupt(self) -> None:
        if self.cancelled or self._over:
            return
        self.cancelled = True
        self._offers.clear()
        for callback in self._on_cancel:
            self._in_background(self._call_back(callback))
        if self._task:
            self._task.cancel()
        self._withdraw()

    def _end(self) -> None:
        self._over = True
        self._offers.clear()
        self._withdraw()

    def _withdraw(self) -> None:
        for settled in self._questions.values():
            settled.cancel()
        self._outbox.wake()

    def _in_background(self, work: Any) -> asyncio.Task[None]:
        task = self._home.loop.create_task(work, context=self.session._context.copy())
        self._callbacks.add(task)
        task.add_done_callback(self._callbacks.discard)
        return task

    async def _call_back(self, callback: Callable[..., object], *args: Any) -> None:
        """A plain agent's callbacks may block, as the rest of it may."""
        try:
            result = await self._home.in_thread(callback, *args) if self._plain else callback(*args)
            if inspect.isawaitable(result):
                await result
        except Exception as exc:
            self._on_error(exc)
