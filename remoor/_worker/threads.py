"""The threads on which an agent's plain code runs, and the way from them to the worker's loop."""

import asyncio
import queue
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import Context
from typing import Any, NoReturn

from remoor._client.blocking import wait
from remoor._fork import call_in_children
from remoor._worker.forking import exit_child, exit_child_after
from remoor._worker.scope import current_agent
from remoor.protocol.errors import RemoorError

MAX_EXECUTOR_THREADS = 64
"""How many of one agent's `asyncio.to_thread` calls run at once."""


class LoopBridge:
    """The worker's event loop, as any thread may use it."""

    def __init__(self, own_process: bool = False) -> None:
        self.loop = asyncio.get_running_loop()
        self._own_process = own_process
        self.forked = False
        """True in a forked child, where the loop and the link are its parent's."""
        self._forked_by_agent = False
        self._thread: int | None = threading.get_ident()
        call_in_children(self, LoopBridge._after_fork)

    @property
    def on_loop(self) -> bool:
        return threading.get_ident() == self._thread

    def call(self, work: Coroutine[Any, Any, Any]) -> Any:
        """On the loop, return `work` for the caller to await. Elsewhere, wait for its result."""
        if self.on_loop:
            return work
        if self.forked:
            work.close()
            raise forked_error()
        if threading.current_thread().name == "AnyIO worker thread":
            work = _with_spare_anyio_thread(work)
        return wait(self.loop, work)

    def soon(self, callback: Callable[..., object], *args: Any) -> None:
        """On the loop, call this at once. Elsewhere, have the loop call it, without waiting."""
        if self.on_loop:
            callback(*args)
        elif not self.forked:
            with suppress(RuntimeError):  # An abandoned thread may outlive the loop.
                self.loop.call_soon_threadsafe(callback, *args)

    def start_thread(self, target: Callable[[], None]) -> None:
        """Start a thread for agent code.

        In the host's process it is a daemon, or a call that never returns would keep the host from
        exiting. A worker process bounds its own exit. There it is no daemon, because the threads
        that the agent starts would become daemons too, and the exit would not wait for them.
        """
        threading.Thread(target=target, name="remoor agent", daemon=not self._own_process).start()

    def run_agent_code(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a plain function. A child that it forks exits when it leaves the function."""
        try:
            result = function(*args, **kwargs)
        except BaseException as exc:
            if self.forked:
                exit_child(exc)
            raise
        if self.forked:
            exit_child()
        return result

    def end_in_child(self, exc: BaseException | None = None) -> NoReturn:
        """Keep one of the worker's tasks from going on in a forked child.

        If the agent forked, leaving its code ends the child. If the host's code forked, then its
        child is cancelling the tasks that it has inherited, and only this task ends.
        """
        if self._forked_by_agent:
            exit_child(exc)
        raise asyncio.CancelledError

    def _after_fork(self) -> None:
        if self.on_loop and current_agent.get():
            self._forked_by_agent = True
            # The child may leave a task that the agent made, where no code of ours is waiting.
            self.loop.call_soon(exit_child_after, asyncio.current_task(self.loop))
        self.forked, self._thread = True, None


def forked_error() -> RemoorError:
    return RemoorError(
        "invalid",
        "a forked child cannot use the turn or the session; pass its result to its parent",
    )


async def _with_spare_anyio_thread(work: Coroutine[Any, Any, Any]) -> Any:
    """AnyIO gives a whole loop 40 threads, and agent frameworks run their plain tools on those.

    Without this, 40 tools that wait for an answer would hold up the tools of every session.
    """
    limiter = sys.modules["anyio.to_thread"].current_default_thread_limiter()
    limiter.total_tokens += 1
    try:
        return await work
    finally:
        limiter.total_tokens -= 1


class AgentThread:
    """The thread that a plain class keeps. It makes calls one after another until it is stopped."""

    def __init__(self, bridge: LoopBridge) -> None:
        self.calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        bridge.start_thread(self._serve)

    def stop(self) -> None:
        """Let the thread end once it has made the calls that it was given."""
        self.calls.put(None)

    def _serve(self) -> None:
        while call := self.calls.get():
            call()
            del call  # An idle thread must not keep the last turn's input and result alive.


async def run_on_thread(
    bridge: LoopBridge,
    thread: AgentThread | None,
    context: Context,
    function: Callable[..., Any],
    *args: Any,
) -> Any:
    """Call `function` in `context`, on `thread` or else on a new one, and return its result.

    A thread cannot be interrupted, so this goes on waiting if it is cancelled, and only a second
    cancellation abandons the call.
    """
    outcome: list[Any] = []
    waiter = bridge.loop.create_future()

    def call() -> None:
        try:
            outcome[:] = context.run(bridge.run_agent_code, function, *args), None
        except BaseException as exc:
            outcome[:] = None, exc
        bridge.soon(wake)

    def wake() -> None:
        if not waiter.done():
            waiter.set_result(None)

    if thread:
        thread.calls.put(call)
    else:
        bridge.start_thread(call)
    try:
        await waiter
    except asyncio.CancelledError:
        if not outcome:
            waiter = bridge.loop.create_future()
            await waiter
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


class AgentExecutor(Executor):
    """One agent's threads for `asyncio.to_thread` and `run_in_executor(None, ...)`.

    A loop's own default executor has a few threads for everybody, so one session whose calls
    block would stop all others. Threads are reused within a turn, and end when none is running.
    """

    def __init__(self, bridge: LoopBridge) -> None:
        self.in_turn = False
        self.pool: ThreadPoolExecutor | None = None
        self._bridge = bridge
        self._unfinished = 0

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        self.pool = self.pool or ThreadPoolExecutor(MAX_EXECUTOR_THREADS, "remoor executor")
        future = self.pool.submit(self._bridge.run_agent_code, fn, *args, **kwargs)
        self._unfinished += 1
        future.add_done_callback(lambda _: self._bridge.soon(self._finished))
        return future

    def end_idle_threads(self) -> None:
        if self.pool and not self._unfinished and not self.in_turn:
            self.pool.shutdown(wait=False)
            self.pool = None

    def _finished(self) -> None:
        self._unfinished -= 1
        self.end_idle_threads()


@contextmanager
def executor_for_each_agent(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Send agents' work for the loop's default executor to their own executors.

    This wraps two methods of the loop, because replacing its default executor would take that
    away from the host's code too. A program that sets a default executor from now on gets it.
    """
    run_in_executor, set_default_executor = loop.run_in_executor, loop.set_default_executor
    replaced = False

    def run(executor: Executor | None, func: Callable[..., Any], *args: Any) -> Any:
        if executor is None and not replaced and (agent := current_agent.get()):
            executor = agent.executor
        return run_in_executor(executor, func, *args)

    def set_default(executor: Executor) -> None:
        nonlocal replaced
        set_default_executor(executor)
        replaced = True

    wrappers = {"run_in_executor": run, "set_default_executor": set_default}
    earlier = {name: value for name, value in vars(loop).items() if name in wrappers}
    vars(loop).update(wrappers)
    try:
        yield
    finally:
        for name in wrappers:
            vars(loop).pop(name, None)
        vars(loop).update(earlier)
