"""`Callbacks`: runs the functions that an agent has given to `on_cancel` and `on_steer`."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from contextvars import copy_context
from typing import Any

from remoor._worker.scope import current_turn
from remoor._worker.session import AgentSession
from remoor._worker.threads import run_on_thread


class Callbacks:
    """Runs one turn's callbacks beside the turn. An exception from one goes to `on_error`."""

    def __init__(
        self,
        turn_id: str,
        session: AgentSession,
        plain: bool,
        on_error: Callable[[BaseException], None],
    ) -> None:
        self._turn_id = turn_id
        self._session = session
        self._plain = plain
        self._on_error = on_error
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, callback: Callable[[], object]) -> None:
        """Call `callback` in the background."""
        self.create_task(self.call(callback))

    def create_task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that has the agent's context variables, and logs as part of the turn."""
        context = self._session._context.copy()
        context.run(current_turn.set, self._turn_id)
        task = self._session._bridge.loop.create_task(work, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def call(self, callback: Callable[..., object], *args: Any) -> None:
        try:
            if self._plain:  # The callback may block, and the agent's own thread is busy.
                bridge = self._session._bridge
                result = await run_on_thread(bridge, None, copy_context(), callback, *args)
            else:
                result = callback(*args)
            if inspect.isawaitable(result):
                await result
        except (Exception, SystemExit) as exc:
            self._on_error(exc)
