"""One agent instance in a worker: started, given turns, and stopped."""

import asyncio
import inspect
import traceback
from collections.abc import Callable, Coroutine
from typing import Any

from remoor._client.connection import Connection
from remoor._worker.driving import drive
from remoor._worker.loading import Agent, is_async, summary
from remoor._worker.outbox import Outbox, Uplink
from remoor._worker.session import AgentSession
from remoor._worker.turn import AgentTurn
from remoor.protocol import worker as w
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import NONE, pack, unpack

MAX_TRACEBACK = 64 * 1024


class Host:
    """After a change of supervisor a command may come twice, and then does nothing."""

    def __init__(
        self,
        agent: Agent,
        start: w.Start,
        uplink: Uplink,
        limit: int,
        pid: int,
        connect: Callable[[], Connection],
        on_gone: Callable[[], object],
    ) -> None:
        self._uplink = uplink
        self._home = uplink.home
        self._outbox = Outbox(uplink, start.agent, start.window)
        self._session = AgentSession(start, self._home, self._outbox, limit, connect)
        self._on_gone = on_gone
        self._function = agent
        self._plain = not is_async(agent.turn if inspect.isclass(agent) else agent)  # type: ignore[attr-defined]
        self._instance: Any = None
        self._turn: AgentTurn | None = None
        self._last_run = 0
        self._starting = self._task(self._start(agent, pid))
        self._stopping: asyncio.Task[None] | None = None

    def receive(self, command: w.Command) -> None:
        turn = self._turn
        match command:
            case w.Run() if command.seq > self._last_run:
                self._run(command)
            case w.Allow():
                self._outbox.allow(command)
                self._session._stored(command.n)
            case w.Stored():
                self._session._stored(command.n)
            case w.Interrupt() if turn and turn.id == command.turn:
                turn._interrupt()
            case w.Steer() if turn and turn.id == command.turn:
                turn._steer(command)
            case w.Settle() if turn:
                turn._settle(command)
            case w.Stop() if not self._stopping:
                self._session.stop_reason = command.reason
                self._starting.cancel()
                self._stopping = self._task(self._stop(None))

    def abandon(self) -> asyncio.Task[None]:
        """Fence the agent: what cannot be cancelled may run on, but nothing of it gets out."""
        self._outbox.close()
        if turn := self._turn:
            turn._interrupt()
            turn._end()
        for task in (self._starting, self._stopping, turn and turn._task):
            if task:
                task.cancel()
        return self._task(self._session._clean_up())

    async def _start(self, agent: Any, pid: int) -> None:
        try:
            if issubclass(type(agent), type):
                session = self._session
                instance = await self._call(agent, session) if self._plain else agent(session)
                if start := getattr(instance, "start", None):
                    await self._call(start)
                self._instance, self._function = instance, instance.turn
        except BaseException as exc:
            if not (self._stopping or self._outbox.closed):
                self._log(exc)
                self._stopping = self._task(self._stop(summary(exc)))
        else:
            self._outbox.signal(w.Started, pid)

    async def _stop(self, error: str | None) -> None:
        await asyncio.wait([self._starting])
        try:
            if close := getattr(self._instance, "close", None):
                await self._call(close)
        except BaseException as exc:
            if self._outbox.closed:
                return
            self._log(exc)
        await self._session._clean_up()
        await self._outbox.empty()
        self._outbox.signal(w.Stopped, error)
        self._outbox.close()
        self._on_gone()

    def _run(self, run: w.Run) -> None:
        self._last_run = run.seq
        turn = AgentTurn(run, self._session, self._uplink, self._outbox, self._plain, self._log)
        self._turn = turn
        context = self._session._context.copy()
        self._running = self._home.loop.create_task(self._take_turn(turn, run), context=context)

    async def _take_turn(self, turn: AgentTurn, run: w.Run) -> None:
        value, error, state = NONE, None, None
        try:
            turn._task = asyncio.current_task()
            turn._check_going()
            turn.input = unpack(run.input)
            self._uplink.new_slice()
            value = pack(await drive(self._function, turn), turn._limit)
        except BaseException as exc:
            error = summary(exc)
            if not (turn.cancelled and isinstance(exc, asyncio.CancelledError)):
                self._log(exc)
        turn._end()
        try:
            state = self._session._changed_state()
        except RemoorError as exc:
            error = error or str(exc)
        error = turn._failure or error
        self._turn = None
        self._outbox.signal(w.Ended, turn.id, NONE if error else value, error, state)

    async def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        if is_async(function):
            return await function(*args)
        result = await self._home.in_thread(function, *args)
        return await result if inspect.iscoroutine(result) else result

    def _task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return self._home.loop.create_task(work, context=self._session._context)

    def _log(self, exc: BaseException) -> None:
        text = "".join(traceback.format_exception(exc))[-MAX_TRACEBACK:]
        session, valid = self._session, text.encode(errors="backslashreplace").decode()
        self._uplink.send(w.Raised(session.key, session.tenant, valid))
