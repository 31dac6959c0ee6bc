"""`session`, as an agent sees it. On the loop its calls are awaited; elsewhere they block."""

import asyncio
import contextvars
import itertools
from collections.abc import Callable
from typing import Any, Self

from remoor._client import blocking
from remoor._client.client import Client
from remoor._client.connection import Connection
from remoor._client.handle import Handle
from remoor._client.session import Session
from remoor._worker.outbox import Outbox
from remoor._worker.spawn import Subprocesses
from remoor._worker.threads import Home
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import check_text, pack, unpack
from remoor.protocol.worker import Held, Saved, Start

MAX_HOLDS = 1024


class Hold:
    """Defers reaping, until `release` or the end of a `with`."""

    def __init__(self, release: Callable[[], None]) -> None:
        self.release = release

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.release()


class AgentSession:
    def __init__(
        self,
        start: Start,
        home: Home,
        outbox: Outbox,
        limit: int,
        connect: Callable[[], Connection],
    ) -> None:
        self.key = start.key
        self.tenant = start.tenant
        self.config: Any = unpack(start.config)
        self.state: dict[str, Any] = unpack(start.state)
        self.stop_reason: str | None = None
        self._agent = start.agent
        self._home = home
        self._outbox = outbox
        self._limit = limit
        self._connect = connect
        self._context = contextvars.Context()
        self._saved = start.state
        self._saves: dict[int, asyncio.Future[None]] = {}
        self._numbers = itertools.count(1)
        self._holds: set[int] = set()
        self._subprocesses = Subprocesses()
        self._client: Client | None = None
        self._itself: Session | None = None

    def emit(self, value: Any) -> Any:
        """Output that belongs to no turn."""
        return self._home.either(self._emit(pack(value, self._limit)))

    def save(self) -> Any:
        """Save `state` now. Returns when it is committed."""
        return self._home.either(self._save(self._pack_state()))

    def submit(self, input: Any, **options: Any) -> Any:
        """Submit a turn to this session, without becoming its owner. Gives the turn's id."""
        return self._home.either(self._submit(input, options))

    def report(self, /, **fields: Any) -> Any:
        return self._home.either(self._report(fields))

    def hold(self, reason: str) -> Hold:
        check_text("a hold's reason", reason)
        if len(self._holds) >= MAX_HOLDS:
            raise RemoorError("capacity", f"an agent has at most {MAX_HOLDS} holds; release some")
        number = next(self._numbers)
        self._holds.add(number)
        self._home.soon(self._outbox.signal, Held, number, reason)
        return Hold(lambda: self._home.soon(self._release, number))

    def spawn(self, *argv: Any, **options: Any) -> Any:
        """A subprocess whose whole tree is killed when the agent stops."""
        start = self._subprocesses.spawn if self._home.here else self._subprocesses.popen
        return start(*argv, **options)

    @property
    def client(self) -> Any:
        """A client of the same tenant, for opening children."""
        if self._home.here:
            return self._own_client()

        async def on_the_loop() -> Client:
            return self._own_client()

        return blocking.Client(self._home.either(on_the_loop()), self._home.loop)

    async def _emit(self, data: bytes) -> None:
        self._check_alive()
        if self._outbox.add(None, data):
            await self._outbox.pause()

    async def _save(self, state: bytes) -> None:
        self._check_alive()
        self._saved = state
        stored = self._saves[self._outbox.signal(Saved, state)] = self._home.loop.create_future()
        await stored

    async def _submit(self, input: Any, options: dict[str, Any]) -> str:
        return (await self._as_caller().submit(input, **options)).id

    async def _report(self, fields: dict[str, Any]) -> None:
        await self._as_caller().report(**fields)

    def _release(self, number: int) -> None:
        if number in self._holds:
            self._holds.remove(number)
            self._outbox.signal(Held, number, None)

    def _own_client(self) -> Client:
        self._check_alive()
        if self._client is None:
            self._client = Client(self._connect())
        return self._client

    def _as_caller(self) -> Session:
        connection = self._own_client()._connection
        if self._itself is None:
            incarnation = self._agent.partition(".")[0]
            self._itself = Session(Handle(connection, self.key, "caller", incarnation))
        return self._itself

    def _check_alive(self) -> None:
        if self._outbox.closed:
            raise asyncio.CancelledError

    def _pack_state(self) -> bytes:
        if not isinstance(self.state, dict):
            raise RemoorError("invalid", "session.state must stay a dict")
        try:
            return pack(self.state, self._limit)
        except RemoorError as exc:
            raise RemoorError(exc.code, f"session.state cannot be saved: {exc.message}") from None

    def _changed_state(self) -> bytes | None:
        before, self._saved = self._saved, self._pack_state()
        return None if self._saved == before else self._saved

    def _stored(self, n: int) -> None:
        for number in [number for number in self._saves if number <= n]:
            if not (stored := self._saves.pop(number)).done():
                stored.set_result(None)

    async def _clean_up(self) -> None:
        for stored in self._saves.values():
            stored.cancel()
        if self._client:
            await self._client.aclose()
        await self._subprocesses.kill()
