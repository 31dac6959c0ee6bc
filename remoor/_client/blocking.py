"""The client without `await`: each call runs on the client's event loop while its thread waits.

`remoor.blocking` gives these classes a loop of their own, and plain agents use the worker's.
"""

import asyncio
import concurrent.futures
import functools
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar
from weakref import WeakKeyDictionary, WeakSet

from remoor._client import client, session, turn
from remoor._client.connection import forked_error
from remoor._client.data import Event
from remoor._client.withdrawal import Withdrawn
from remoor.protocol.errors import RemoorError

P = ParamSpec("P")
T = TypeVar("T")
Inner = TypeVar("Inner")

_closing_lock = threading.RLock()
"""Keeps a call from being scheduled on a loop just after `refuse_calls` has returned for it."""
_closing_loops: WeakSet[asyncio.AbstractEventLoop] = WeakSet()
_process_of_loop: WeakKeyDictionary[asyncio.AbstractEventLoop, int] = WeakKeyDictionary()


def _renew_lock() -> None:
    """Another thread may have held the lock at the fork, and does not exist to release it."""
    global _closing_lock
    _closing_lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def is_inherited(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether this is a forked child, in which nothing runs that loop of its parent."""
    return _process_of_loop.setdefault(loop, os.getpid()) != os.getpid()


def refuse_calls(loop: asyncio.AbstractEventLoop) -> None:
    """Refuse further calls on a loop that is about to end, and would never answer them."""
    with _closing_lock:
        _closing_loops.add(loop)


def wait(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on `loop` from any other thread, and return its result."""
    future = _schedule(loop, work)
    try:
        return _result(future)
    finally:
        future.cancel()  # If Ctrl-C ended the wait, the call must free what it holds.


def _schedule(
    loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]
) -> concurrent.futures.Future[T]:
    try:
        if is_inherited(loop):
            raise forked_error()
        if asyncio._get_running_loop() is loop:
            raise RemoorError("invalid", "a blocking call on remoor's own loop would never return")
        with _closing_lock:
            if loop.is_closed() or loop in _closing_loops:
                raise RemoorError("unavailable", "this is closed; connect again")
            return asyncio.run_coroutine_threadsafe(work, loop)
    except RemoorError:
        work.close()
        raise


def _result(future: concurrent.futures.Future[T]) -> T:
    try:
        return future.result()
    except concurrent.futures.CancelledError:
        raise asyncio.CancelledError from None


class _BlockingIterator(Generator[T, None, None]):
    """Iterates over an async iterator from another thread.

    If Ctrl-C or a signal handler's exception ends a wait, the request for the next item stays
    pending, and the next call collects it. A real generator would be finished by that exception,
    and would then end as if the turn were complete.
    """

    def __init__(self, source: AsyncGenerator[T, None], loop: asyncio.AbstractEventLoop) -> None:
        self._source = source
        self._loop = loop
        self._pending: concurrent.futures.Future[list[T]] | None = None
        self._finished = False

    def __del__(self) -> None:
        self.close()

    def send(self, value: None) -> T:
        if self._finished:
            raise StopIteration
        pending = self._pending = self._pending or _schedule(self._loop, _fetch(self._source))
        with suppress(concurrent.futures.CancelledError):
            pending.exception()  # This only waits, so whatever it raises is an interruption.
        self._pending = None
        if items := _result(pending):
            return items[0]
        self._finished = True
        raise StopIteration

    def throw(self, typ: Any, val: Any = None, tb: Any = None) -> T:
        self.close()
        return super().throw(typ, val, tb)

    def close(self) -> None:
        if not (self._finished or is_inherited(self._loop)):
            self._finished = True
            closing = self._source.aclose()
            try:
                asyncio.run_coroutine_threadsafe(closing, self._loop)
            except RuntimeError:  # The loop has closed.
                closing.close()


async def _fetch(source: AsyncGenerator[T, None]) -> list[T]:
    """A list of the next item, or an empty one at the end."""
    try:
        return [await anext(source)]
    except StopAsyncIteration:
        return []


class _Wrapper(Generic[Inner]):
    def __init__(self, inner: Inner, loop: asyncio.AbstractEventLoop) -> None:
        self._inner = inner
        self._loop = loop

    def __repr__(self) -> str:
        return repr(self._inner)

    def _iterate(self, begin: Callable[[], AsyncGenerator[T, None]]) -> Iterator[T]:
        async def start() -> AsyncGenerator[T, None]:
            return begin()

        return _BlockingIterator(wait(self._loop, start()), self._loop)


def _blocks(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """The blocking form of an async method, with the same signature and docstring."""

    @functools.wraps(method)
    def blocking(self: _Wrapper[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return wait(self._loop, method(self._inner, *args, **kwargs))

    return blocking


def _blocks_and_wraps(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, Any]], wrapper: Callable[..., T]
) -> Callable[Concatenate[Any, P], T]:
    """Like `_blocks`, for a method whose result must be wrapped in its blocking class."""
    call = _blocks(method)

    @functools.wraps(call)
    def wrapping(self: _Wrapper[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        if isinstance(parent := kwargs.get("parent"), Session):
            kwargs["parent"] = parent.key
        return wrapper(call(self, *args, **kwargs), self._loop)

    return wrapping


def _documented_as(original: object) -> Callable[[T], T]:
    def copy_docstring(function: T) -> T:
        function.__doc__ = original.__doc__
        return function

    return copy_docstring


class Turn(_Wrapper[turn.Turn]):
    """`remoor.Turn` without `await`. Iterate over it with `for` to get its events."""

    result = _blocks(turn.Turn.result)
    status = _blocks(turn.Turn.status)
    cancel = _blocks(turn.Turn.cancel)

    @property
    def id(self) -> str:
        """The turn's id, with which `Session.turn` finds it again from any client."""
        return self._inner.id

    @_documented_as(turn.Turn.__aiter__)
    def __iter__(self) -> Iterator[Event]:
        return self._iterate(self._inner.__aiter__)

    @_documented_as(turn.Turn.events)
    def events(self, after: str | None = None, *, follow: bool = True) -> Iterator[Event]:
        return self._iterate(lambda: self._inner.events(after, follow=follow))

    @_documented_as(turn.Turn.outputs)
    def outputs(self, on_withdraw: Callable[[list[int]], object] | None = None) -> Iterator[Any]:
        if not callable(on_withdraw):
            return self._iterate(lambda: self._inner.outputs(on_withdraw))
        return _notifying(self._iterate(self._inner._outputs_and_withdrawals), on_withdraw)


def _notifying(items: Iterator[Any], on_withdraw: Callable[[list[int]], object]) -> Iterator[Any]:
    """Call `on_withdraw` on the thread that iterates, and not on the client's loop."""
    for item in items:
        if type(item) is Withdrawn:
            on_withdraw(item.positions)
        else:
            yield item


def _blocking_session(inner: session.Session, loop: asyncio.AbstractEventLoop) -> "Session":
    return Session(inner, loop)


class Session(_Wrapper[session.Session]):
    """`remoor.Session` without `await`. Leaving a `with` block detaches the handle.

    with client.open("chat") as session:
        print(session.submit("hello").result())
    """

    submit = _blocks_and_wraps(session.Session.submit, Turn)
    turns = _blocks(session.Session.turns)
    fork = _blocks_and_wraps(session.Session.fork, _blocking_session)
    cancel = _blocks(session.Session.cancel)
    answer = _blocks(session.Session.answer)
    schedule = _blocks(session.Session.schedule)
    unschedule = _blocks(session.Session.unschedule)
    reload = _blocks(session.Session.reload)
    reconfigure = _blocks(session.Session.reconfigure)
    report = _blocks(session.Session.report)
    detach = _blocks(session.Session.detach)
    close = _blocks(session.Session.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.detach()
        except RemoorError as exc:
            if exc.code != "unavailable":  # Closing the client has detached the handle already.
                raise

    @property
    def key(self) -> str:
        """The session's key."""
        return self._inner.key

    @property
    def agent(self) -> str:
        """The name of the session's agent."""
        return self._inner.agent

    @property
    @_documented_as(session.Session.id)
    def id(self) -> str:
        return self._inner.id

    @property
    def created(self) -> bool:
        """Whether the `open` that gave this handle created the session."""
        return self._inner.created

    @_documented_as(session.Session.turn)
    def turn(self, id: str) -> Turn:
        return Turn(self._inner.turn(id), self._loop)

    @_documented_as(session.Session.events)
    def events(self, after: str | None = None, *, follow: bool = True) -> Iterator[Event]:
        return self._iterate(lambda: self._inner.events(after, follow=follow))

    @contextmanager
    @_documented_as(session.Session.hold)
    def hold(self, reason: str) -> Iterator[None]:
        hold = self._inner.hold(reason)
        wait(self._loop, hold.__aenter__())
        try:
            yield
        finally:
            wait(self._loop, hold.__aexit__(None, None, None))


class Client(_Wrapper[client.Client]):
    """`remoor.Client` without `await`. Use it with `with`, or call `close`.

    `remoor.blocking.connect` and `remoor.blocking.Supervisor.connect` give one. Threads may share
    it, and its sessions and turns, but each thread needs an iterator of its own.
    """

    open = _blocks_and_wraps(client.Client.open, Session)
    sessions = _blocks(client.Client.sessions)
    questions = _blocks(client.Client.questions)
    inspect = _blocks(client.Client.inspect)
    bind = _blocks(client.Client.bind)
    unbind = _blocks(client.Client.unbind)
    purge = _blocks(client.Client.purge)

    @property
    @_documented_as(client.Client.tenant)
    def tenant(self) -> str:
        return self._inner.tenant

    @property
    @_documented_as(client.Client.user)
    def user(self) -> str | None:
        return self._inner.user

    @property
    @_documented_as(client.Client.prefix)
    def prefix(self) -> str:
        return self._inner.prefix

    @property
    @_documented_as(client.Client.agents)
    def agents(self) -> list[str]:
        return self._inner.agents

    @_documented_as(client.Client.aclose)
    def close(self) -> None:
        if not (self._loop.is_closed() or is_inherited(self._loop)):
            wait(self._loop, self._inner.aclose())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
