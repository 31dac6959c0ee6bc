"""A remoor agent that hosts an ACP agent: one process, and one ACP session, per session."""

import asyncio
import contextlib
import os
import shlex
import shutil
from typing import Any, ClassVar

from acp import PROTOCOL_VERSION, RequestError

from remoor import RemoorError
from remoor.acp import _content as content
from remoor.acp._content import field
from remoor.acp._lines import Json, implementation
from remoor.acp._program import Program

CANCEL_SECONDS = 5.0
"""How long a program has to honour a cancel. It is below the default `kill_after`, so that a
deaf program costs its own process and not the worker."""

_NOT_HISTORY = (
    "available_commands_update",
    "config_option_update",
    "current_mode_update",
    "session_info_update",
    "usage_update",
)


def agent(command: str) -> type["Host"]:
    """The agent class that hosts `command`, which is split as a shell would but run without one."""
    try:
        argv = shlex.split(command)
    except ValueError as exc:
        raise RemoorError("invalid", f"the ACP command cannot be split: {exc}") from None
    if not argv:
        raise RemoorError("invalid", "the ACP command is empty; give one, such as 'hermes acp'")
    if shutil.which(argv[0]) is None:
        raise RemoorError("invalid", f"the ACP command {argv[0]!r} is not an executable on PATH")
    return type("AcpAgent", (Host,), {"argv": tuple(argv)})


class Host:
    """`session.state` has `acp_session`, the program's own id for the conversation, and
    `acp_choices`, the setters to repeat in a new process. The report's `acp` has the settings.
    """

    argv: ClassVar[tuple[str, ...]]
    _program: Program

    def __init__(self, session: Any) -> None:
        self._session = session
        self._turn: Any = None
        self._id = ""
        self._capabilities: Any = None
        self._settings: Json = {}
        self._replaying = False
        self._forgot = False
        self._asking: set[asyncio.Task[Any]] = set()

    async def start(self) -> None:
        self._program = await Program.spawn(self._session, self.argv, self._update, self._permit)
        try:
            await self._initialize()
            await self._open()
        except BaseException:
            await self._program.stop(patience=0)
            raise

    async def close(self) -> None:
        await self._program.stop()

    async def turn(self, turn: Any) -> Any:
        if not self._program.alive:
            await self._program.stop(patience=0)
            await self.start()
        self._turn = turn
        try:
            if content.is_setter(turn.input):
                return await self._set(turn.input)
            return await self._prompt(turn)
        finally:
            self._turn = None
            self._withdraw()

    # Starting.

    async def _initialize(self) -> None:
        # No files and no terminals from the client: the turn must go on when the editor has gone.
        hello = {
            "protocolVersion": PROTOCOL_VERSION,
            "clientCapabilities": {},
            "clientInfo": implementation(),
        }
        reply = await self._program.request("initialize", hello)
        if (version := field(reply, "protocolVersion")) != PROTOCOL_VERSION:
            raise RemoorError(
                "version", f"{self.argv[0]} speaks ACP version {version}, not {PROTOCOL_VERSION}"
            )
        self._capabilities = field(reply, "agentCapabilities")

    async def _open(self) -> None:
        config, state = self._session.config, self._session.state
        place = {
            "cwd": field(config, "cwd") or os.getcwd(),
            "mcpServers": field(config, "mcpServers") or [],
        }
        reply = await self._restore(place) if "acp_session" in state else None
        if reply is None:
            reply = await self._program.request("session/new", place)
            self._id = field(reply, "sessionId")
            if not isinstance(self._id, str):
                raise ChildProcessError(f"{self.argv[0]} gave no sessionId for session/new")
            self._forgot = "acp_session" in state
        self._settings = {name: reply[name] for name in ("modes", "configOptions") if name in reply}
        await self._publish()
        for setter in list(state.get("acp_choices", {}).values()):
            with contextlib.suppress(RequestError):  # A newer program may not offer it.
                await self._set(setter)

    async def _restore(self, place: Json) -> Json | None:
        """Have the program take up its own session again, if it can."""
        self._id = self._session.state["acp_session"]
        offered = {
            "session/resume": field(self._capabilities, "sessionCapabilities", "resume")
            is not None,
            "session/load": field(self._capabilities, "loadSession"),
        }
        self._replaying = True
        try:
            for method in filter(offered.get, offered):
                with contextlib.suppress(RequestError):
                    return await self._program.request(method, {**place, "sessionId": self._id})
            return None
        finally:
            self._replaying = False

    # Turns.

    async def _prompt(self, turn: Any) -> Json:
        accepted = field(self._capabilities, "promptCapabilities")
        prompt = content.fit(content.blocks_of(turn.input), accepted)
        if self._forgot:
            self._forgot = False
            await turn.emit(content.notice("the agent could not load its session, and starts anew"))
        # Saved now, for a crash in this very turn. Not sooner: agents keep no empty sessions.
        if self._session.state.get("acp_session") != self._id:
            self._session.state["acp_session"] = self._id
            await self._session.save()
        reply = asyncio.create_task(
            self._program.request("session/prompt", {"sessionId": self._id, "prompt": prompt})
        )
        try:
            return await asyncio.shield(reply)
        except asyncio.CancelledError:
            await self._cancel(reply)
            raise

    async def _cancel(self, reply: asyncio.Task[Json]) -> None:
        """Wait until the prompt is over, so that none of its updates lands in the next turn."""
        try:
            async with asyncio.timeout(CANCEL_SECONDS):
                await self._program.notify("session/cancel", {"sessionId": self._id})
                self._withdraw()
                await reply
        except RequestError:
            pass
        except (OSError, RemoorError):  # It timed out, or has gone.
            await self._program.stop(patience=0)
            await asyncio.gather(reply, return_exceptions=True)

    async def _set(self, setter: Json) -> Json:
        params = setter["params"]
        reply = await self._program.request(setter["method"], {**params, "sessionId": self._id})
        choices = self._session.state.setdefault("acp_choices", {})
        name = f"{setter['method']} {params.get('configId', '')}"
        choices.pop(name, None)  # They are repeated in order: a model decides which efforts exist.
        choices[name] = setter
        if "modeId" in params:
            update = {"sessionUpdate": "current_mode_update", "currentModeId": params["modeId"]}
            await self._update(update)
        elif "configOptions" in reply:
            await self._update({**reply, "sessionUpdate": "config_option_update"})
        return reply

    # From the program.

    async def _update(self, update: Json) -> None:
        kind = update["sessionUpdate"]
        if self._replaying and kind not in _NOT_HISTORY:
            return  # The log has it already.
        if kind == "session_info_update" and "title" in update:
            await self._report(title=update["title"])
        elif kind == "current_mode_update" and isinstance(self._settings.get("modes"), dict):
            self._settings["modes"]["currentModeId"] = update.get("currentModeId")
            await self._publish()
        elif kind == "config_option_update":
            self._settings["configOptions"] = update.get("configOptions")
            await self._publish()
        await (self._turn or self._session).emit(update)

    async def _permit(self, request: Json) -> Json:
        turn = self._turn
        if turn is None or turn.cancelled:
            return content.CANCELLED
        asking = asyncio.ensure_future(turn.ask(request))
        self._asking.add(asking)
        try:
            await asyncio.wait([asking])
            if asking.cancelled():
                return content.CANCELLED
            return content.outcome_of(asking.result(), request["options"])
        except TimeoutError:
            return content.outcome_of(False, request["options"])
        finally:
            self._asking.discard(asking)
            asking.cancel()

    def _withdraw(self) -> None:
        for asking in self._asking:
            asking.cancel()

    async def _publish(self) -> None:
        if not await self._report(acp=self._settings):
            await self._report(acp={})

    async def _report(self, **fields: Any) -> bool:
        """Whether the fields fitted. A report is small, and not worth a failed turn."""
        try:
            await self._session.report(**fields)
        except RemoorError as exc:
            if exc.code != "too_large":
                raise
            return False
        return True
