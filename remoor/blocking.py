"""remoor without `await`, for scripts and threaded hosts.

    with remoor.blocking.connect() as client, client.open("chat") as session:
        for output in session.submit("hello").outputs():
            print(output)

The classes have the members of their async counterparts. The work is done by an event loop on a
background thread. Threads may share any of these objects, except that each needs its own iterator.
"""

import asyncio
import contextvars
import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, Self
from weakref import WeakSet

import remoor
from remoor._client.blocking import Client, Session, Turn, is_inherited, refuse_calls, wait
from remoor._client.connection import Connection
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant

if TYPE_CHECKING:
    from remoor.supervisor.stats import Stats

__all__ = ["Client", "Session", "Supervisor", "Turn", "connect"]

P = ParamSpec("P")

FINAL_LOOP_PASSES = 10
"""How often the loop runs before it ends, so that calls that were just scheduled get an error."""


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
        if not (self._done.is_set() or is_inherited(self.loop)):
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
        refuse_calls(self.loop)
        # Threads that still wait on a client get `unavailable`, not the loop's cancellation.
        await asyncio.gather(*(connection.close() for connection in self.connections))
        for _ in range(FINAL_LOOP_PASSES):
            await asyncio.sleep(0)


class _ClientWithLoop(Client):
    """A client that has a loop thread to itself, and ends that thread when it is closed."""

    def __init__(self, inner: remoor.Client) -> None:
        self._thread = _LoopThread()
        super().__init__(inner, self._thread.loop)
        self._thread.enter(inner)

    def close(self) -> None:
        self._thread.leave(self._inner)


def _connecting(connect: Callable[P, remoor.Client]) -> Callable[P, Client]:
    @functools.wraps(connect, assigned=("__name__", "__qualname__"))
    def blocking(*args: P.args, **kwargs: P.kwargs) -> Client:
        return _ClientWithLoop(connect(*args, **kwargs))

    summary = "Connect to a supervisor, and return a `Client`. Use it with `with`, or call `close`."
    blocking.__doc__ = summary + "\n" + (connect.__doc__ or "").partition("\n")[2]
    return blocking


connect = _connecting(remoor.connect)


class Supervisor:
    """`remoor.Supervisor`, with the same arguments, running on a thread of its own.

        with remoor.blocking.Supervisor(agent) as supervisor, supervisor.connect() as client:
            ...

    Entering it starts it. Leaving it lets running turns finish for `Policy.drain`, and stops it.

    Attributes:
        policy: The `Policy` that it enforces.
    """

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
        self._running_thread.leave(self._inner)

    @property
    def _running_thread(self) -> _LoopThread:
        if self._thread is None:
            raise RemoorError("unavailable", "the supervisor is not running; enter it with `with`")
        return self._thread

    @property
    def addresses(self) -> list[str]:
        """The addresses that it listens on, with the real port where 0 was asked for."""
        return self._inner.addresses

    @property
    def ready(self) -> bool:
        """True while it serves, is not draining, and its store is healthy."""
        return self._inner.ready

    def connect(self, tenant: str | Grant = "default") -> Client:
        """Return a connected in-process client, for a tenant or a `Grant`. It needs no token."""
        thread = self._running_thread

        async def on_the_loop() -> remoor.Client:
            client = self._inner.connect(tenant)
            thread.connections.add(client._connection)
            return await client

        return Client(wait(thread.loop, on_the_loop()), thread.loop)

    def stats(self) -> "Stats":
        """Return its counters: sessions by state, turns by status, restarts, and so on."""

        async def on_the_loop() -> "Stats":
            return self._inner.stats()

        return wait(self._running_thread.loop, on_the_loop())

    def wait(self) -> None:
        """Block until a successor has taken over. Raises if it had to stop by itself."""
        wait(self._running_thread.loop, self._inner.wait())
