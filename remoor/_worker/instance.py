"""One object of an agent class, from `__init__` to `close`."""

import asyncio
import inspect
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import Any

from remoor._worker.loading import is_async
from remoor._worker.session import AgentSession
from remoor._worker.threads import AgentThread, run_on_thread


class Instance:
    """Builds, starts and closes an agent object in one task, which lives as long as the object.

    A task group or an MCP client must be left by the task that entered it, so `start` and `close`
    cannot have a task each. For the same reason, a plain class has one thread for all its calls:
    a SQLite connection, for example, works only on the thread that opened it.

    If a task fails in a group that `start` entered, the group cancels our task. The object is then
    closed, which is how a script would leave the group, and `close` raises the task's exception.
    """

    def __init__(
        self,
        agent_class: Any,
        session: AgentSession,
        context: Context,
        *,
        on_started: Callable[[], None],
        on_broken: Callable[[], None],
        on_error: Callable[[BaseException], None],
    ) -> None:
        """Begin to build the object. `context` is left with the variables that `start` sets."""
        self.turn: Callable[..., Any] | None = None
        """The object's `turn` method, once it has started."""
        self.thread: AgentThread | None = None
        self.broken = False
        """True if it could not start, or something that it started has cancelled its task."""
        self.error: BaseException | None = None
        """What `__init__`, `start` or `close` raised."""
        self._bridge = session._bridge
        self._on_started, self._on_broken, self._on_error = on_started, on_broken, on_error
        self._closing = self._abandoned = False
        self._close_requested = self._bridge.loop.create_future()
        self._plain_context = Context()
        self.task = self._bridge.loop.create_task(self._live(agent_class, session), context=context)

    def close(self) -> None:
        """Have `close` called, or cancel a start that is under way. Await `task` for the end."""
        self._closing = True
        if self.turn is None:
            self.task.cancel()
        elif not self._close_requested.done():
            self._close_requested.set_result(None)

    def abandon(self) -> None:
        """Cancel whatever is under way, and never call `close`."""
        self._abandoned = True
        self.task.cancel()

    async def _live(self, agent_class: Any, session: AgentSession) -> None:
        try:
            agent = await self._start(agent_class, session)
            if not (self._closing or self._abandoned):
                self._on_started()
                await self._wait_for_close()
            if not self._abandoned and (close := getattr(agent, "close", None)):
                await self._call(close)
        except BaseException as exc:
            if self._bridge.forked:
                self._bridge.end_in_child(exc)
            self._failed(exc)
        else:
            if self._bridge.forked:
                self._bridge.end_in_child()
        finally:
            if self.thread:
                self.thread.stop()

    async def _start(self, agent_class: Any, session: AgentSession) -> Any:
        if is_async(agent_class.turn):
            agent = agent_class(session)
        else:
            self.thread = AgentThread(self._bridge)
            agent = await self._call_plain(agent_class, session)
        if start := getattr(agent, "start", None):
            await self._call(start)
        if self._bridge.forked:
            self._bridge.end_in_child()
        if self._closing:
            self.task.uncancel()  # `start` has outlasted our cancellation, so `close` is due.
        self.turn = agent.turn
        return agent

    async def _wait_for_close(self) -> None:
        try:
            await self._close_requested
        except asyncio.CancelledError:
            if self._bridge.forked:
                raise
            if not (self._closing or self._abandoned):
                self._break()

    def _failed(self, exc: BaseException) -> None:
        if self._abandoned or (self._closing and self.turn is None):
            return
        self.error = exc
        self._on_error(exc)
        if self.turn is None:
            self._break()

    def _break(self) -> None:
        self.broken = True
        self._on_broken()

    async def _call(self, method: Callable[[], Any]) -> None:
        result = method() if is_async(method) else await self._call_plain(method)
        if inspect.iscoroutine(result):
            await result

    async def _call_plain(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a plain method on a thread, as if it ran in our task's context.

        Two threads cannot be in one context, so the variables are copied there and back. All plain
        methods use the same second context, so that `close` can reset what `start` has set.
        """
        context = self._plain_context
        context.run(_set_variables, copy_context())
        result = await run_on_thread(self._bridge, self.thread, context, function, *args)
        _set_variables(context)
        return result


def _set_variables(source: Context) -> None:
    for variable, value in source.items():
        variable.set(value)
