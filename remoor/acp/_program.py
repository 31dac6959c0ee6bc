"""The process of a hosted ACP agent, and the connection to it."""

import asyncio
import contextlib
import os
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Self

from acp import RequestError
from acp.core import Connection

from remoor import RemoorError
from remoor._log import log
from remoor.acp._content import LOG_IN, field, is_permission
from remoor.acp._lines import Json, LineTransport

EXIT_SECONDS = 2.0
"""How long a program has to save its session and exit, once its input is closed."""

WATCH_SECONDS = 0.25

AUTH_REQUIRED = RequestError.auth_required().code

_NOT_FOUND = RequestError.resource_not_found().code
_NO_SUCH_SESSION = re.compile(r"(no such|unknown) session|session( \S+)? not found", re.IGNORECASE)

OnUpdate = Callable[[Json], Awaitable[None]]
OnPermission = Callable[[Json], Awaitable[Json]]


class NotFound(RequestError):
    """A refusal which says that the program lacks what it was asked for, such as a session."""


class Program(LineTransport):
    def __init__(
        self, name: str, process: Any, on_update: OnUpdate, on_permission: OnPermission
    ) -> None:
        super().__init__(process.stdout, process.stdin)
        self._name = name
        self._process = process
        self._on_update = on_update
        self._on_permission = on_permission
        self._ended = False
        self._stopping: asyncio.Task[None] | None = None
        self._failure: RemoorError | None = None
        self._warned = False
        self._passed_response = False
        self._connection = Connection(self._handle, self)

    @classmethod
    async def spawn(
        cls, session: Any, argv: Sequence[str], on_update: OnUpdate, on_permission: OnPermission
    ) -> Self:
        pipe = asyncio.subprocess.PIPE
        process = await session.spawn(*argv, stdin=pipe, stdout=pipe)
        return cls(os.path.basename(argv[0]), process, on_update, on_permission)

    @property
    def alive(self) -> bool:
        return not self._ended and self._process.returncode is None

    async def request(self, method: str, params: Json) -> Json:
        """Raises `RequestError` if the program refuses, and another error if it is gone."""
        watch = asyncio.create_task(self._watch())
        try:
            reply = await self._connection.send_request(method, params)
        except RequestError as exc:
            # Many programs have no code for an unknown session, and say so in words.
            missing = exc.code == _NOT_FOUND or _NO_SUCH_SESSION.search(f"{exc} {exc.data}")
            kind = NotFound if missing else RequestError
            raise kind(exc.code, self._explain(method, exc)) from None
        except ConnectionError:
            await self.stop(exit_seconds=0 if self._failure else EXIT_SECONDS)
            raise self._failure or ChildProcessError(
                f"{self._name} exited with status {self._process.returncode} during {method};"
                " its stderr is in the supervisor's log",
            ) from None
        finally:
            watch.cancel()
        return reply if isinstance(reply, dict) else {}

    async def _watch(self) -> None:
        """Kill the program's children once it has exited. They could hold its stdout open, and
        the request would then wait for ever."""
        while self._process.returncode is None:
            await asyncio.sleep(WATCH_SECONDS)
        self._process.kill()

    async def notify(self, method: str, params: Json) -> None:
        await self._connection.send_notification(method, params)

    async def stop(self, exit_seconds: float = EXIT_SECONDS) -> None:
        """Each request that is under way calls this too, and they all wait for the first call."""
        self._ended = True
        self._stopping = self._stopping or asyncio.create_task(self._stop(exit_seconds))
        await asyncio.shield(self._stopping)

    async def _stop(self, exit_seconds: float) -> None:
        await self._connection.close()
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._finish(), exit_seconds)
        finally:
            self._process.kill()  # This kills its whole tree, even if it has exited itself.
        await self._finish()

    async def _finish(self) -> None:
        # asyncio reports an exit only once the pipes have been read to their ends.
        while await self._reader.read(2**16):
            pass
        await self._process.wait()

    async def receive(self) -> Json | None:
        """Pass updates on before reading further, so that a slow reader slows the program."""
        if self._passed_response:
            # Let the task that waits for that response act on it first. Otherwise a mode that the
            # program reports right after a `session/set_mode` would count as the older of the two.
            await asyncio.sleep(0)
        try:
            while message := await super().receive():
                if message.get("method") != "session/update":
                    self._passed_response = "method" not in message
                    return message
                if isinstance(field(message, "params", "update", "sessionUpdate"), str):
                    await self._on_update(message["params"]["update"])
                else:
                    await self.malformed(RequestError.invalid_params())
        except RemoorError as exc:
            self._failure = exc
        self._ended = True
        return None

    async def malformed(self, error: RequestError) -> None:
        # A banner on stdout breaks the protocol, but is common and harmless.
        if not self._warned:
            self._warned = True
            log.warning("ignoring output that is not ACP", command=self._name, cause=str(error))

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Json | None:
        if is_notification:
            return None
        if method != "session/request_permission":
            raise RequestError.method_not_found(method)
        if not is_permission(params):
            raise RequestError(-32602, "a permission request needs a toolCall and options")
        return await self._on_permission({k: v for k, v in params.items() if k != "sessionId"})

    def _explain(self, method: str, error: RequestError) -> str:
        text = f"{self._name} refused {method}: {error}"
        if error.data:
            text += f" ({error.data})"
        if error.code == AUTH_REQUIRED:
            text += f"; {LOG_IN}"
        return text
