"""The process of a hosted ACP agent, and the connection to it."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Self

from acp import RequestError
from acp.core import Connection

from remoor import RemoorError
from remoor._log import log
from remoor.acp._content import field, is_permission
from remoor.acp._lines import Json, Lines

EXIT_SECONDS = 2.0
"""How long a program has to save its session and exit, once its input is closed."""

WATCH_SECONDS = 0.25

_AUTH_REQUIRED = RequestError.auth_required().code

OnUpdate = Callable[[Json], Awaitable[None]]
OnPermission = Callable[[Json], Awaitable[Json]]


class Program(Lines):
    def __init__(
        self, name: str, process: Any, on_update: OnUpdate, on_permission: OnPermission
    ) -> None:
        super().__init__(process.stdout, process.stdin)
        self._name = name
        self._process = process
        self._on_update = on_update
        self._on_permission = on_permission
        self._ended = False
        self._fault: RemoorError | None = None
        self._warned = False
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
            raise RequestError(exc.code, self._explain(method, exc)) from None
        except ConnectionError:
            await self.stop(patience=0 if self._fault else EXIT_SECONDS)
            raise self._fault or ChildProcessError(
                f"{self._name} exited with status {self._process.returncode} during {method};"
                " its stderr is in the supervisor's log",
            ) from None
        finally:
            watch.cancel()
        return reply if isinstance(reply, dict) else {}

    async def _watch(self) -> None:
        """A dead program's children can hold its stdout open, and hide its end from the reader."""
        while self._process.returncode is None:
            await asyncio.sleep(WATCH_SECONDS)
        self._process.kill()

    async def notify(self, method: str, params: Json) -> None:
        await self._connection.send_notification(method, params)

    async def stop(self, patience: float = EXIT_SECONDS) -> None:
        self._ended = True
        await self._connection.close()
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._finish(), patience)
        finally:
            self._process.kill()  # Its whole tree, also if it has exited itself.
        await self._finish()

    async def _finish(self) -> None:
        # asyncio reports an exit only once the pipes have been read to their ends.
        while await self._reader.read(2**16):
            pass
        await self._process.wait()

    async def receive(self) -> Json | None:
        """Pass updates on here, not in a task each: a slow reader then slows the program."""
        try:
            while message := await super().receive():
                if message.get("method") != "session/update":
                    return message
                if isinstance(field(message, "params", "update", "sessionUpdate"), str):
                    await self._on_update(message["params"]["update"])
                else:
                    await self.malformed(RequestError.invalid_params())
        except RemoorError as exc:
            self._fault = exc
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
        if error.code == _AUTH_REQUIRED:
            text += "; log it in where the supervisor runs"
        return text
