"""The `session` that an agent gets."""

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
from remoor._worker.state import StateSaver
from remoor._worker.threads import LoopBridge, forked_error
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import check_text, pack, unpack
from remoor.protocol.worker import Held, Saved, Start

MAX_HOLDS = 1024


class Hold:
    """Keeps a session from being reaped, until `release()` or the end of a `with` block."""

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
    """An agent's view of its session: the argument of an agent class, and `turn.session`.

    In async code, await `emit`, `save`, `submit`, `schedule`, `unschedule`, `report` and `spawn`.
    In plain code, or on any other thread, the same calls block and return the result. Once the
    agent has stopped, all but `spawn` raise `asyncio.CancelledError`.

    Attributes:
        key: The session's key.
        tenant: The tenant that the session belongs to.
        agent: The name under which this agent is served. An agent served alone is "default".
        config: A copy of the config with which the session was opened or reconfigured.
        state: A dict that is saved at the end of each turn. It outlasts a reload and a worker's
            death and, with a store, a restart. If it cannot be saved, that turn fails, and the
            next starts from the last state that could.
        resources: What the supervisor's `lifespan` yielded in this worker, or None. All agents of
            the worker share it.
        stop_reason: None until the agent is asked to stop. In `close` it is "reload", "hibernate",
            "suspend", or the reason for which the session is closed.
    """

    def __init__(
        self,
        start: Start,
        resources: Any,
        bridge: LoopBridge,
        outbox: Outbox,
        limit: int,
        connect: Callable[[], Connection],
    ) -> None:
        self.key = start.key
        self.tenant = start.tenant
        self.agent = start.agent_name
        self.config: Any = unpack(start.config)
        self._saver = StateSaver(limit, start.key, start.tenant)
        self.state = self._saver.load(start.state)
        self.resources = resources
        self.stop_reason: str | None = None
        self._agent = start.agent
        self._bridge = bridge
        self._outbox = outbox
        self._limit = limit
        self._connect = connect
        self._context: contextvars.Context
        """Each turn and callback runs in a copy of this. The agent's `Host` sets it."""
        self._saved = start.state
        self._saves: dict[int, asyncio.Future[None]] = {}
        self._frozen = False
        """True while a suspended attempt is winding up. What it saves then must not be kept."""
        self._before_output: Callable[[], None] | None = None
        """A durable turn sets this, because the session's own outputs are never withdrawn."""
        self._numbers = itertools.count(1)
        self._holds: set[int] = set()
        self._subprocesses = Subprocesses()
        self._client: Client | None = None
        self._itself: Session | None = None

    def emit(self, value: Any) -> Any:
        """Send an output that belongs to no turn, such as the news of a background job.

        It waits while an owner's reader is behind. Raises `RemoorError` (`invalid` or
        `too_large`) if `value` cannot be sent.
        """
        return self._bridge.call(self._emit(pack(value, self._limit)))

    def save(self) -> Any:
        """Save `state` now, and return when it is committed.

        Use it for progress that must survive a crash in the middle of a turn. Raises
        `RemoorError` (`invalid` or `too_large`), naming the key that cannot be saved.
        """
        return self._bridge.call(self._save(self._saver.encode(self.state)))

    def submit(self, input: Any, **options: Any) -> Any:
        """Submit a turn to this session, and return the turn's id once it is accepted.

        The options and errors are those of `remoor.Session.submit`. The agent does not become an
        owner, so this does not keep the session alive after that turn.
        """
        return self._bridge.call(self._submit(input, options))

    def schedule(self, input: Any, **options: Any) -> Any:
        """Have an input submitted to this session later, and return the schedule's id.

            await session.schedule("remind me", after=3600)

        The options and errors are those of `remoor.Session.schedule`.
        """
        return self._bridge.call(self._schedule(input, options))

    def unschedule(self, id: str) -> Any:
        """Remove a schedule of this session, if there is one with this id."""
        return self._bridge.call(self._unschedule(id))

    def report(self, /, **fields: Any) -> Any:
        """Merge fields, such as `title`, into the `report` that clients see in `SessionInfo`."""
        return self._bridge.call(self._report(fields))

    def hold(self, reason: str) -> Hold:
        """Keep the session from being reaped while the agent works outside a turn.

        Use the result in `with` or `async with`, or call its `release()`. The hold also ends
        with the agent, or after `Policy.max_turn`. Clients see `reason` in `SessionInfo.holds`.
        Raises `RemoorError` (`capacity`) beyond 1,024 holds.
        """
        check_text("a hold's reason", reason)
        if len(self._holds) >= MAX_HOLDS:
            raise RemoorError("capacity", f"an agent has at most {MAX_HOLDS} holds; release some")
        number = next(self._numbers)
        self._holds.add(number)
        self._bridge.soon(self._outbox.signal, Held, number, reason)
        return Hold(lambda: self._bridge.soon(self._release, number))

    def spawn(self, *argv: Any, **options: Any) -> Any:
        """Start a subprocess that is killed, with all its descendants, when the agent stops.

            process = await session.spawn("git", "status", stdout=subprocess.PIPE, cwd=folder)
            output, _ = await process.communicate()

        Async code gets an `asyncio.subprocess.Process`, and plain code a `subprocess.Popen`. The
        process has the command's streams and exit status and passes signals on, but its `pid` is
        that of a small process in front of the command. `kill()` kills the whole tree.

        Args:
            argv: The program and its arguments, one by one or as a list.
            options: Those of `subprocess.Popen`, such as `env`, `shell`, `user` and `umask`. As
                in asyncio, the streams of async code are unbuffered bytes, and `limit` bounds a
                line. The command always gets a session and process group of its own.

        Raises:
            OSError: If the program cannot be run, as `Popen` would.
            RemoorError: `unavailable` if the agent has stopped.
        """
        if self._bridge.forked:
            raise forked_error()
        start = self._subprocesses.spawn if self._bridge.on_loop else self._subprocesses.popen
        return start(*argv, **options)

    @property
    def client(self) -> Any:
        """A client of the same tenant, for opening children and other sessions.

            child = await session.client.open(parent=session.key)

        It is a `remoor.Client` in async code, and a `remoor.blocking.Client` in plain code. It
        cannot own this session or an ancestor, and its handles end with the agent.
        """
        if self._bridge.on_loop:
            return self._own_client()

        async def on_the_loop() -> Client:
            return self._own_client()

        return blocking.Client(self._bridge.call(on_the_loop()), self._bridge.loop)

    async def _emit(self, data: bytes) -> None:
        self._check_alive()
        if self._before_output:
            self._before_output()
        if self._outbox.add(None, data):
            await self._outbox.pause()

    async def _save(self, state: bytes) -> None:
        self._check_alive()
        if self._frozen:
            raise asyncio.CancelledError
        self._saved = state
        await self._committed(self._outbox.signal(Saved, state))

    def _committed(self, n: int) -> asyncio.Future[None]:
        """Return a future for the commit of signal `n`, which the session must confirm."""
        stored = self._saves[n] = self._bridge.loop.create_future()
        return stored

    async def _submit(self, input: Any, options: dict[str, Any]) -> str:
        return (await self._as_caller().submit(input, **options)).id

    async def _schedule(self, input: Any, options: dict[str, Any]) -> str:
        return await self._as_caller().schedule(input, **options)

    async def _unschedule(self, id: str) -> None:
        await self._as_caller().unschedule(id)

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
        client = self._own_client()
        if self._itself is None:
            incarnation = self._agent.partition(".")[0]
            handle = Handle(client._connection, self.key, "caller", incarnation)
            self._itself = Session(handle, open=client._open)
        return self._itself

    def _check_alive(self) -> None:
        if self._outbox.closed:
            raise asyncio.CancelledError

    def _changed_state(self) -> bytes | None:
        """Return the encoded state, or None if the supervisor has it already."""
        try:
            before, self._saved = self._saved, self._saver.encode(self.state)
        except RemoorError as exc:
            self.state = self._saver.roll_back(exc)
            raise
        return None if self._saved == before else self._saved

    def _stored(self, n: int) -> None:
        """Finish the calls that wait for the commit of a signal, up to number `n`."""
        for number in [number for number in self._saves if number <= n]:
            if not (stored := self._saves.pop(number)).done():
                stored.set_result(None)

    async def _clean_up(self) -> None:
        for stored in self._saves.values():
            stored.cancel()
        if self._client:
            await self._client.aclose()
        await self._subprocesses.kill()
