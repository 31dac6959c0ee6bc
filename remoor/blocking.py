"""remoor without `await`, for threaded hosts. Every object here is safe across threads."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, Self

import remoor
from remoor._client.blocking import Client, Session, Turn, wait
from remoor.protocol.grant import Grant

if TYPE_CHECKING:
    from remoor.supervisor.stats import Stats

__all__ = ["Client", "Session", "Supervisor", "Turn", "connect"]

P = ParamSpec("P")


class _LoopThread:
    """An event loop of our own. The host's loop and policy, if it has any, are not touched."""

    def __init__(self) -> None:
        self.loop = asyncio.SelectorEventLoop()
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
            runner.run(self._done.wait(), context=contextvars.Context())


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

    def __enter__(self) -> Self:
        self._home = _LoopThread()
        self._home.enter(self._inner)
        return self

    def __exit__(self, *exception: object) -> None:
        self._home.leave(self._inner)

    @property
    def addresses(self) -> list[str]:
        return self._inner.addresses

    @property
    def ready(self) -> bool:
        return self._inner.ready

    def connect(self, tenant: str | Grant = "default") -> Client:
        loop = self._home.loop
        return Client(wait(loop, self._inner.connect(tenant).__aenter__()), loop)

    def stats(self) -> "Stats":
        async def on_the_loop() -> "Stats":
            return self._inner.stats()

        return wait(self._home.loop, on_the_loop())

    def wait(self) -> None:
        wait(self._home.loop, self._inner.wait())
