"""The client without `await`: each call runs on the client's loop, and its thread waits."""

import asyncio
import concurrent.futures
import functools
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar
from weakref import WeakSet

from remoor._client import client, session, turn
from remoor._client.data import Event
from remoor.protocol.errors import RemoorError

P = ParamSpec("P")
T = TypeVar("T")
Inner = TypeVar("Inner")

_door = threading.RLock()
_shut: WeakSet[asyncio.AbstractEventLoop] = WeakSet()


def shut(loop: asyncio.AbstractEventLoop) -> None:
    """Refuse further calls on a loop that is about to end, and would never answer them."""
    with _door:
        _shut.add(loop)


def wait(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on `loop`, from any other thread."""
    try:
        if asyncio._get_running_loop() is loop:
            raise RemoorError("invalid", "a blocking call on remoor's own loop would never return")
        with _door:
            if loop.is_closed() or loop in _shut:
                raise RemoorError("unavailable", "this is closed; connect again")
            future = asyncio.run_coroutine_threadsafe(work, loop)
    except RemoorError:
        work.close()
        raise
    try:
        return future.result()
    except concurrent.futures.CancelledError:
        raise asyncio.CancelledError from None
    finally:
        future.cancel()  # After Ctrl-C.


class _Wrapper(Generic[Inner]):
    def __init__(self, inner: Inner, loop: asyncio.AbstractEventLoop) -> None:
        self._inner = inner
        self._loop = loop

    def __repr__(self) -> str:
        return repr(self._inner)

    def _iterate(self, begin: Callable[[], AsyncGenerator[T, None]]) -> Iterator[T]:
        async def start() -> AsyncGenerator[T, None]:
            return begin()

        return self._pull(wait(self._loop, start()))

    def _pull(self, source: AsyncGenerator[T, None]) -> Iterator[T]:
        async def one() -> list[T]:
            try:
                return [await anext(source)]
            except StopAsyncIteration:
                return []

        async def close() -> None:
            with suppress(RuntimeError):  # A cancelled `one` is closing it already.
                await source.aclose()

        try:
            while items := wait(self._loop, one()):
                yield items[0]
        finally:
            if not self._loop.is_closed():
                asyncio.run_coroutine_threadsafe(close(), self._loop)


def _blocks(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def blocking(self: _Wrapper[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return wait(self._loop, method(self._inner, *args, **kwargs))

    return blocking


def _wraps(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, Any]], wrapper: Callable[..., T]
) -> Callable[Concatenate[Any, P], T]:
    call = _blocks(method)

    @functools.wraps(call)
    def wrapping(self: _Wrapper[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        if isinstance(parent := kwargs.get("parent"), Session):
            kwargs["parent"] = parent.key
        return wrapper(call(self, *args, **kwargs), self._loop)

    return wrapping


class Turn(_Wrapper[turn.Turn]):
    """`remoor.Turn`, blocking."""

    result = _blocks(turn.Turn.result)
    status = _blocks(turn.Turn.status)
    cancel = _blocks(turn.Turn.cancel)

    @property
    def id(self) -> str:
        return self._inner.id

    def __iter__(self) -> Iterator[Event]:
        return self._iterate(self._inner.__aiter__)

    def outputs(self) -> Iterator[Any]:
        return self._iterate(self._inner.outputs)


class Session(_Wrapper[session.Session]):
    """`remoor.Session`, blocking."""

    submit = _wraps(session.Session.submit, Turn)
    cancel = _blocks(session.Session.cancel)
    answer = _blocks(session.Session.answer)
    reload = _blocks(session.Session.reload)
    reconfigure = _blocks(session.Session.reconfigure)
    report = _blocks(session.Session.report)
    detach = _blocks(session.Session.detach)
    close = _blocks(session.Session.close)

    @property
    def key(self) -> str:
        return self._inner.key

    @property
    def id(self) -> str:
        return self._inner.id

    @property
    def created(self) -> bool:
        return self._inner.created

    def turn(self, id: str) -> Turn:
        return Turn(self._inner.turn(id), self._loop)

    def events(self, after: str | None = None, *, follow: bool = True) -> Iterator[Event]:
        return self._iterate(lambda: self._inner.events(after, follow=follow))

    @contextmanager
    def hold(self, reason: str) -> Iterator[None]:
        hold = self._inner.hold(reason)
        wait(self._loop, hold.__aenter__())
        try:
            yield
        finally:
            wait(self._loop, hold.__aexit__(None, None, None))


class Client(_Wrapper[client.Client]):
    """`remoor.Client`, blocking. Use it with `with`, or call `close`."""

    open = _wraps(client.Client.open, Session)
    sessions = _blocks(client.Client.sessions)
    inspect = _blocks(client.Client.inspect)
    bind = _blocks(client.Client.bind)
    unbind = _blocks(client.Client.unbind)

    @property
    def tenant(self) -> str:
        return self._inner.tenant

    def close(self) -> None:
        if not self._loop.is_closed():
            wait(self._loop, self._inner.aclose())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
