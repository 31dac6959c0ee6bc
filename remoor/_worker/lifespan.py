"""A worker's lifespan: what is set up before its first agent, and torn down after its last."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from contextvars import Context, copy_context
from typing import Any, NamedTuple

from remoor._worker.errors import describe_with_place
from remoor._worker.loading import Program
from remoor.protocol.errors import RemoorError

_log = logging.getLogger("remoor")


class Environment(NamedTuple):
    """What all the agents of one worker start from."""

    program: Program
    resources: Any
    context: Context
    """The context variables that the import and the lifespan have set."""


class Lifespan:
    """Loads the program, and stays inside its lifespan until `leave`.

    One task does all of it, because a task group must be left by the task that entered it.
    """

    def __init__(self, load: Callable[[], Program], context: Context) -> None:
        self._load = load
        self._context = context
        self._entered = False
        self._leaving = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def enter(
        self, on_entered: Callable[[Environment], None], on_failed: Callable[[str], None]
    ) -> None:
        """Begin. `on_failed` may also follow `on_entered`, if a task of the lifespan fails."""
        self._task = asyncio.create_task(self._run(on_entered, on_failed), context=self._context)

    async def leave(self, timeout: float | None) -> None:
        """Leave the lifespan, or cancel its start. Give up on it after `timeout` seconds."""
        self._leaving.set()
        if task := self._task:
            if not self._entered:
                task.cancel()
            await asyncio.wait([task], timeout=timeout)
            if task.cancel():
                _log.error("the lifespan did not end within kill_after, and was cancelled")

    async def _run(
        self, on_entered: Callable[[Environment], None], on_failed: Callable[[str], None]
    ) -> None:
        try:
            program = await self._as_in_a_script(self._load)
        except RemoorError as exc:
            _log.debug("the agent could not be loaded", exc_info=exc)
            on_failed(exc.message)
            return
        if program.lifespan is None:
            on_entered(Environment(program, None, copy_context()))
            return
        try:
            async with AsyncExitStack() as stack:
                resources = await self._enter(program.lifespan, stack)
                self._entered = True
                if not self._leaving.is_set():
                    on_entered(Environment(program, resources, copy_context()))
                    await self._leaving.wait()
            why = "the lifespan ended while its worker was running"
        except BaseException as exc:
            if not (self._leaving.is_set() and isinstance(exc, asyncio.CancelledError)):
                # A failure to enter is reported to whoever waits for this worker.
                level = logging.ERROR if self._entered else logging.DEBUG
                _log.log(level, "the lifespan raised", exc_info=exc)
            why = f"the lifespan raised {describe_with_place(exc)}"
        if not self._leaving.is_set():
            on_failed(why)

    async def _enter(self, lifespan: Callable[[], Any], stack: AsyncExitStack) -> Any:
        manager = lifespan()
        if isinstance(manager, AbstractAsyncContextManager):
            return await stack.enter_async_context(manager)
        if not isinstance(manager, AbstractContextManager):
            if asyncio.iscoroutine(manager):
                manager.close()
            raise TypeError(
                f"a lifespan must return a context manager, not {type(manager).__name__};"
                " decorate it with contextlib.asynccontextmanager or contextmanager"
            )
        resources = await self._as_in_a_script(manager.__enter__)

        async def leave(*exception: Any) -> Any:
            return await self._as_in_a_script(manager.__exit__, *exception)

        stack.push_async_exit(leave)
        return resources

    async def _as_in_a_script(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a plain function on the loop's thread, as if no loop were running.

        It may then call `asyncio.run`, and async agents can use what it opens even if that works
        on one thread only. The call is made between tasks, since a task cannot run inside another.
        """
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[Any] = loop.create_future()

        def call() -> None:
            if outcome.cancelled():
                return
            asyncio._set_running_loop(None)
            try:
                outcome.set_result(function(*args))
            except BaseException as exc:
                outcome.set_exception(exc)
            finally:
                asyncio._set_running_loop(loop)

        loop.call_soon(call, context=self._context)
        try:
            return await outcome
        except asyncio.CancelledError:
            if outcome.cancelled():
                raise
            return outcome.result()  # What was entered has to be left.
