"""remoor without `await`, for threaded hosts. Safe across threads, with an iterator for each."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, Self
from weakref import WeakSet

import remoor
from remoor._client.blocking import Client, Session, Turn, shut, wait
from remoor._client.connection import Connection
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant

if TYPE_CHECKING:
    from remoor.supervisor.stats import Stats

__all__ = ["Client", "Session", "Supervisor", "Turn", "connect"]

P = ParamSpec("P")

LAST_PASSES = 10
"""Passes of the loop, for the calls that came just before its end to be refused."""


class _LoopThread:
    """An event loop of our own. The host's loop and policy, if it has any, are not touched."""

    def __init__(self) -> None:
        self.loop = asyncio.SelectorEventLoop()
        self.connections: WeakSet[Connection] = WeakSet()
        self._done = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="remoor", daemon=True)
        self._thread.start()

    def enter(self, manager: Any) -> None:
        try:
            wait(self.loop, manager.__aenter__())
        except BaseException:
            self._stop()
            raise

    def leave(self, manager: Any) -> None:
        if not self._done.is_set():
            try:
                wait(self.loop, manager.__aexit__(None, None, None))
            finally:
                self._stop()

    def _stop(self) -> None:
        self.loop.call_soon_threadsafe(self._done.set)
        self._thread.join(10)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._serve(), context=contextvars.Context())

    async def _serve(self) -> None:
        await self._done.wait()
        shut(self.loop)
        # Threads that still wait on a client get `unavailable`, not the loop's cancellation.
        await asyncio.gather(*(connection.close() for connection in self.connections))
        for _ in range(LAST_PASSES):
            await asyncio.sleep(0)


class _OwnClient(Client):
    def __init__(self, inner: remoor.Client) -> None:
        self._home = _LoopThread()
        super().__init__(inner, self._home.loop)
        self._home.enter(inner)

    def close(self) -> None:
        self._home.leave(self._inner)


def _connecting(connect: Callable[P, remoor.Client]) -> Callable[P, Client]:
    def blocking(*args: P.args, **kwargs: P.kwargs) -> Client:
        """`remoor.connect`, blocking. It returns connected; use `with`, or call `close`."""
        return _OwnClient(connect(*args, **kwargs))

    return blocking


connect = _connecting(remoor.connect)


class Supervisor:
    """`remoor.Supervisor`, with the same arguments, on a thread of its own. Use it with `with`."""

    def __init__(self, agent: Any, **options: Any) -> None:
        self._inner = remoor.Supervisor(agent, **options)
        self.policy = self._inner.policy
        self._thread: _LoopThread | None = None

    def __enter__(self) -> Self:
        thread = _LoopThread()
        thread.enter(self._inner)
        self._thread = thread
        return self

    def __exit__(self, *exception: object) -> None:
        self._home.leave(self._inner)

    @property
    def _home(self) -> _LoopThread:
        if self._thread is None:
            raise RemoorError("unavailable", "the supervisor is not running; enter it with `with`")
        return self._thread

    @property
    def addresses(self) -> list[str]:
        return self._inner.addresses

    @property
    def ready(self) -> bool:
        return self._inner.ready

    def connect(self, tenant: str | Grant = "default") -> Client:
        home = self._home

        async def on_the_loop() -> remoor.Client:
            client = self._inner.connect(tenant)
            home.connections.add(client._connection)
            return await client

        return Client(wait(home.loop, on_the_loop()), home.loop)

    def stats(self) -> "Stats":
        async def on_the_loop() -> "Stats":
            return self._inner.stats()

        return wait(self._home.loop, on_the_loop())

    def wait(self) -> None:
        wait(self._home.loop, self._inner.wait())
