"""One session's agent in a worker: it is started, given turns, and stopped."""

import asyncio
import inspect
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from remoor import _tracing
from remoor._client.connection import Connection
from remoor._worker.driving import drive_async, drive_plain
from remoor._worker.durable.attempt import Attempt
from remoor._worker.errors import describe, valid_text
from remoor._worker.instance import Instance
from remoor._worker.lifespan import Environment
from remoor._worker.loading import is_async
from remoor._worker.marking import attempts_of
from remoor._worker.outbox import Outbox, Uplink
from remoor._worker.scope import AgentScope, current_agent, current_turn
from remoor._worker.session import AgentSession
from remoor._worker.threads import AgentExecutor
from remoor._worker.turn import AgentTurn
from remoor.protocol import worker as w
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import NONE, pack, unpack

if TYPE_CHECKING:
    from opentelemetry.trace import Span

MAX_TRACEBACK = 64 * 1024


class Host:
    """Carries out the supervisor's commands for one agent.

    Each turn runs in a task of its own, so that cancelling it disturbs nothing that `start` set
    up. A successor may send a command again, so a repeated or late command does nothing.
    """

    def __init__(
        self,
        environment: Environment,
        start: w.Start,
        uplink: Uplink,
        limit: int,
        pid: int,
        connect: Callable[[], Connection],
        on_gone: Callable[[], object],
    ) -> None:
        agent, bridge = environment.program.agents[start.agent_name], uplink.bridge
        self._agent = agent
        self._environment = environment
        self._uplink = uplink
        self._bridge = bridge
        self._pid = pid
        self._outbox = Outbox(uplink, start.agent, start.window)
        self._session = AgentSession(
            start, environment.resources, bridge, self._outbox, limit, connect
        )
        self._executor = AgentExecutor(bridge)
        self._on_gone = on_gone
        self._function = agent
        self._attempts = attempts_of(agent)
        self._plain = not is_async(agent.turn if inspect.isclass(agent) else agent)  # type: ignore[attr-defined]
        self._instance: Instance | None = None
        self._turn: AgentTurn | None = None
        self._records = start.records
        self._last_run = 0
        self._stopping: asyncio.Task[None] | None = None
        self._start()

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
                turn._interrupt(command.reason)
            case w.Suspend() if turn and turn.id == command.turn:
                turn._suspend(command)
            case w.Steer() if turn and turn.id == command.turn:
                turn._steer(command)
            case w.Settle() if turn:
                turn._take_context(command.meta)
                turn._settle(command)
            case w.Stop() if not self._stopping:
                self._session.stop_reason = command.reason
                if turn:  # A suspended attempt is still winding up.
                    self._running.add_done_callback(lambda _: self._close_instance())
                else:
                    self._close_instance()
                self._stopping = self._bridge.loop.create_task(self._stop(None))

    def abandon(self) -> asyncio.Task[None]:
        """Fence the agent, and return the task that kills its subprocesses.

        Code that cannot be cancelled may run on, but nothing that it does reaches the supervisor.
        """
        self._outbox.close()
        if turn := self._turn:
            turn._fence("shutdown")
        if self._instance:
            self._instance.abandon()
        for task in (self._stopping, turn and turn._task):
            if task:
                task.cancel()
        return self._bridge.loop.create_task(self._session._clean_up())

    def _start(self) -> None:
        if self._outbox.closed:
            return
        session, agent = self._session, self._agent
        session._context = context = self._environment.context.copy()
        context.run(current_agent.set, AgentScope(session.tenant, session.key, self._executor))
        if inspect.isclass(agent):
            self._instance = Instance(
                agent,
                session,
                context,
                on_started=self._instance_started,
                on_broken=self._instance_broke,
                on_error=self._log,
            )
        else:
            self._say_started()

    def _instance_started(self) -> None:
        assert self._instance and self._instance.turn
        self._function = self._instance.turn
        self._session._saver.agent_started(self._session.state)
        if self._turn:  # This object replaces a broken one, which the supervisor need not know.
            self._begin(self._turn)
        else:
            self._say_started()

    def _say_started(self) -> None:
        self._outbox.signal(w.Started, self._pid, "", self._attempts)

    def _instance_broke(self) -> None:
        instance, turn = self._instance, self._turn
        assert instance is not None
        if turn:
            turn._interrupt("cancel")
            if not instance.turn:  # The turn was waiting for this object to start.
                self._begin(turn)
        elif instance.error and not instance.turn:
            self._stopping = self._bridge.loop.create_task(self._stop(describe(instance.error)))

    def _close_instance(self) -> None:
        if self._instance:
            self._instance.close()

    async def _stop(self, error: str | None) -> None:
        if self._turn:
            await asyncio.wait([self._running])
        if self._instance:
            await asyncio.wait([self._instance.task])
        await self._session._clean_up()
        await self._outbox.drain()
        self._outbox.signal(w.Stopped, error)
        self._outbox.close()
        self._on_gone()

    def _run(self, run: w.Run) -> None:
        self._last_run = run.seq
        kind = Attempt if run.attempt else AgentTurn
        turn = kind(run, self._session, self._uplink, self._outbox, self._plain, self._log)
        if isinstance(turn, Attempt):
            turn.resume(self._records if run.attempt > 1 else [])
        self._records = []
        self._turn = turn
        if self._instance and self._instance.broken:
            self._instance.task.add_done_callback(lambda _: self._start())
        else:
            self._begin(turn)

    def _begin(self, turn: AgentTurn) -> None:
        context = self._session._context.copy()
        self._running = self._bridge.loop.create_task(self._take_turn(turn), context=context)

    async def _take_turn(self, turn: AgentTurn) -> None:
        value, error, state, span, raised = NONE, None, None, None, None
        instance, executor = self._instance, self._executor
        current_turn.set(turn.id)
        executor.in_turn = True
        try:
            turn._task = asyncio.current_task()
            if _tracing.is_configured():
                span = _start_span(turn)
            if turn.cancelled:
                raise asyncio.CancelledError
            turn.input = unpack(turn._run.input)
            self._uplink.new_slice()
            if self._plain:
                thread = instance.thread if instance else None
                result = await drive_plain(self._function, turn, thread)
            else:
                result = await drive_async(self._function(turn), turn)
            value = pack(result, turn._limit)
        except BaseException as exc:
            if self._bridge.forked:
                self._bridge.end_in_child(exc)
            error = describe(exc)
            if not (turn.cancelled and isinstance(exc, asyncio.CancelledError)):
                self._log(exc)
                raised = exc if span else None
        if self._bridge.forked:
            self._bridge.end_in_child()
        turn._end()
        turn._drop_context()
        executor.in_turn = False
        if executor.pool:
            executor.end_idle_threads()
        if turn._superseded:
            self._turn, self._session._frozen = None, False
            if span:
                self._end_span(span, turn, None, None)
            return
        if instance and instance.broken:
            error = await _why_broken(instance)
        try:
            state = self._session._changed_state()
        except RemoorError as exc:
            error = f"{error}; also {exc}" if error else str(exc)
        error = turn._failure or error
        if span:
            self._end_span(span, turn, error, raised)
        self._turn = None
        self._outbox.signal(w.Ended, turn.id, NONE if error else value, error, state)

    def _end_span(
        self, span: "Span", turn: AgentTurn, error: str | None, raised: BaseException | None
    ) -> None:
        try:
            _tracing.end_turn(span, error, raised, turn.cancel_reason)
        except Exception as exc:  # A broken span processor must not keep the turn from ending.
            self._log(exc)

    def _log(self, exc: BaseException) -> None:
        text = "".join(traceback.format_exception(exc))[-MAX_TRACEBACK:]
        key, tenant = self._session.key, self._session.tenant
        self._uplink.send(w.Raised(key, tenant, valid_text(text), current_turn.get()))


def _start_span(turn: AgentTurn) -> "Span":
    """The span names the turn. It holds none of its values, and nothing of its context."""
    session, meta = turn.session, turn._run.meta
    attributes: dict[str, str | int] = {
        "remoor.tenant": session.tenant,
        "remoor.session": session.key,
        "remoor.agent": session.agent,
        "remoor.turn": turn.id,
        "remoor.attempt": turn.attempt,
    }
    if turn.user:
        attributes["user.id"] = turn.user
    return _tracing.start_turn(f"turn {session.agent}", meta.trace if meta else None, attributes)


async def _why_broken(instance: Instance) -> str:
    """Wait for a broken object to be closed, since that is what raises the cause."""
    with suppress(asyncio.CancelledError):
        await asyncio.wait([instance.task])
    cause = describe(instance.error) if instance.error else "its task was cancelled"
    if instance.turn:
        return f"something that the agent's start began has failed: {cause}"
    return f"the agent could not start: {cause}"
