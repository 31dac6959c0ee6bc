"""A worker on the event loop of its supervisor's host, for `workers=0`.

The loop and the process belong to the host, so this worker cannot configure them as a worker
process does. While it runs, it wraps three of their hooks instead. Each wrapper acts only on agent
code, and calls what was there before.
"""

import asyncio
import logging
import os
import socket
import threading
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import Context
from functools import partial
from typing import Any

from remoor._link.channel import Channel
from remoor._worker import loading
from remoor._worker.forking import exit_child
from remoor._worker.lifespan import Lifespan
from remoor._worker.scope import current_agent, log_attributes
from remoor._worker.threads import executor_for_each_agent
from remoor._worker.worker import Worker


class InProcessWorker(Worker):
    def __init__(
        self,
        channel: Channel,
        agents: Mapping[str, Any],
        lifespan: Any,
        *,
        listener: socket.socket | None,
        linger: float | None,
    ) -> None:
        """Each of the agents, and the lifespan, is an object or its "module:name"."""
        # The context is empty, so that agents inherit none of the host's context variables.
        entered = Lifespan(partial(loading.load, agents, lifespan), Context())
        super().__init__(channel, entered, listener=listener, linger=linger)
        loop = asyncio.get_running_loop()
        self._hooks = ExitStack()
        self._hooks.enter_context(_shared(executor_for_each_agent, loop))
        self._hooks.enter_context(_shared(_exits_contained, loop))
        self._hooks.enter_context(_shared(_log_records_labelled))

    async def _finish(self) -> None:
        with self._hooks:
            await super()._finish()


class TaskExit(Exception):
    """Stands for the `SystemExit` of an agent's task, which would have stopped the host's loop."""


@contextmanager
def _exits_contained(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    previous: Any = loop.get_task_factory()

    def create_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        inner = work if current_agent.get() and asyncio.iscoroutine(work) else None
        if inner:
            work = _contain_exit(inner)
            work.__name__ = getattr(inner, "__name__", work.__name__)
            work.__qualname__ = getattr(inner, "__qualname__", work.__qualname__)
        if previous:
            task = previous(loop, work, **options)
        else:
            task = asyncio.Task(work, loop=loop, **options)
        if inner:
            # A task that is cancelled before it starts would warn that `inner` was never awaited.
            task.add_done_callback(lambda _: inner.close())
        return task

    loop.set_task_factory(create_task)
    try:
        yield
    finally:
        if loop.get_task_factory() is create_task:
            loop.set_task_factory(previous)


async def _contain_exit(work: Coroutine[Any, Any, Any]) -> Any:
    pid = os.getpid()
    try:
        return await work
    except SystemExit as exc:
        if os.getpid() != pid:
            exit_child(exc)
        raise TaskExit("a task of the agent called sys.exit") from exc


@contextmanager
def _log_records_labelled() -> Iterator[None]:
    previous = logging.getLogRecordFactory()

    def make_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = previous(*args, **kwargs)
        vars(record).update(log_attributes())
        return record

    logging.setLogRecordFactory(make_record)
    try:
        yield
    finally:
        if logging.getLogRecordFactory() is make_record:
            logging.setLogRecordFactory(previous)


_installed: dict[Hashable, ExitStack] = {}
_users: Counter[Hashable] = Counter()
_lock = threading.Lock()  # Blocking supervisors each have a thread of their own.


@contextmanager
def _shared(hook: Callable[..., AbstractContextManager[None]], *args: Hashable) -> Iterator[None]:
    """Install a hook once for all workers in this process, which may end in any order."""
    key = (hook, *args)
    with _lock:
        if key not in _installed:
            _installed[key] = ExitStack()
            _installed[key].enter_context(hook(*args))
        _users[key] += 1
    try:
        yield
    finally:
        with _lock:
            _users[key] -= 1
            if not _users[key]:
                del _users[key]
                _installed.pop(key).close()
