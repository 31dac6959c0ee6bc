"""A remoor agent that hosts an ACP agent: one process, and one ACP session, per session."""

import asyncio
import contextlib
import shlex
import shutil
from typing import Any, ClassVar

from acp import PROTOCOL_VERSION, RequestError

from remoor import RemoorError
from remoor.acp import _content as content
from remoor.acp._content import field
from remoor.acp._conversation import Conversation, LoadFailed
from remoor.acp._lines import Json, implementation
from remoor.acp._program import NotFound, Program
from remoor.acp._settings import Settings

CANCEL_SECONDS = 5.0
"""How long a program has to honour a cancel. Together with `SETTER_SECONDS` it is below the default
`kill_after`, so that a program which ignores the cancel is killed alone, and not its worker."""

SETTER_SECONDS = 3.0
"""How long after a prompt's end a program has to answer a change of mode that came during it."""

MAX_TITLE_CHARS = 1000

_NOT_HISTORY = (
    "available_commands_update",
    "config_option_update",
    "current_mode_update",
    "session_info_update",
    "usage_update",
)


def agent(command: str) -> type["Host"]:
    """Return an agent, for `remoor.Supervisor`, that runs an ACP program for each session.

    A turn's input is the prompt, as text or as a list of ACP content blocks. Its outputs are the
    program's updates, and its permission requests become questions. The session's config may give
    `cwd`, `mcpServers` and the other parameters of `session/new`.

    Args:
        command: The program and its arguments. It is split as a shell would, but run without one.

    Raises:
        RemoorError: `invalid` if the command cannot be split, or is not on `PATH`.
    """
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
    """The agent. It starts a new process whenever a turn finds that the last one has gone."""

    argv: ClassVar[tuple[str, ...]]
    _program: Program

    def __init__(self, session: Any) -> None:
        self._session = session
        self._turn: Any = None
        self._capabilities: Any = None
        self._conversation = Conversation(session)
        self._settings = Settings(session)
        self._converses = not field(session.config, content.NO_CONVERSATION)
        self._has_spoken = False
        self._asking: set[asyncio.Task[Any]] = set()
        self._setting: asyncio.Task[None] | None = None
        """The newest change of settings that was steered into the running turn."""

    async def start(self) -> None:
        report = (await self._session.client.inspect(self._session.key)).report
        self._conversation.claim(has_run_here="acp" in report)
        self._settings.recall(report)
        with contextlib.suppress(LoadFailed):  # The next turn tries again, and reports the cause.
            await self._launch()

    async def close(self) -> None:
        await self._program.stop()

    async def turn(self, turn: Any) -> Any:
        input = turn.input
        try:
            if content.is_request(input, "authenticate") and not self._converses:
                return await self._program.request("authenticate", input["params"])
            if content.is_request(input, "session/delete"):
                await self._revive(converse=False)
                return await self._conversation.delete(self._program, self._capabilities)
            await self._revive()
            self._turn = turn
            try:
                return await self._run(turn)
            except NotFound:
                if self._conversation.confirmed or self._has_spoken:
                    raise
            await self._finish_setting()
            await self._program.stop(exit_seconds=0)
            await self._revive(anew=True)
            return await self._run(turn)
        finally:
            self._withdraw_questions()
            try:
                await self._finish_setting()
            finally:
                self._turn = None

    # Starting.

    async def _revive(self, anew: bool = False, converse: bool = True) -> None:
        """Start the program again, unless it is running."""
        if self._program.alive:
            return
        await self._program.stop(exit_seconds=0)
        try:
            await self._launch(anew, converse)
        except LoadFailed as failure:
            self._conversation.raise_unless_lasting(failure)
            await self._launch(anew=True)

    async def _launch(self, anew: bool = False, converse: bool = True) -> None:
        self._program = program = await Program.spawn(
            self._session, self.argv, self._update, self._ask_permission
        )
        self._settings.process_started()
        try:
            await self._initialize()
            if converse and self._converses:
                opened = await self._conversation.open(program, self._capabilities, anew)
                await self._settings.opened(opened)
                with contextlib.suppress(RequestError):  # The next prompt tries again.
                    await self._settings.restore(self._request_setting)
        except BaseException:
            await program.stop(exit_seconds=0)
            raise

    async def _initialize(self) -> None:
        # Offer neither the editor's files nor its terminals, since a turn must outlive the editor.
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
        if not self._converses:
            await self._session.report(acp_agent=reply)

    # Prompts.

    async def _run(self, turn: Any) -> Json:
        self._has_spoken = False
        if content.is_setter(turn.input):
            reply = await self._settings.choose(turn.input, self._request_setting)
            await self._emit(self._settings.update_for(turn.input))
            return reply
        accepted = field(self._capabilities, "promptCapabilities")
        prompt = content.fit(content.blocks_of(turn.input), accepted)
        await self._settings.restore(self._request_setting)
        for text in [*await self._conversation.begin_prompt(), *self._settings.take_notices()]:
            await turn.emit(content.notice(text))
        turn.on_steer(self._steered, only=content.is_setter)
        reply = await self._prompt(prompt)
        # Some programs answer a prompt for a session that they do not know with a bare refusal.
        is_bare_refusal = reply.get("stopReason") == "refusal" and not self._has_spoken
        if is_bare_refusal and not self._conversation.confirmed:
            raise NotFound(0, "the program does not know its session")
        self._conversation.confirmed = True
        return reply

    async def _prompt(self, prompt: list[Json]) -> Json:
        params = {"sessionId": self._conversation.id, "prompt": prompt}
        reply = asyncio.create_task(self._program.request("session/prompt", params))
        try:
            return await asyncio.shield(reply)
        except asyncio.CancelledError:
            await self._cancel(reply)
            raise

    async def _cancel(self, reply: asyncio.Task[Json]) -> None:
        """Wait until the prompt is over, so that none of its updates lands in the next turn."""
        try:
            async with asyncio.timeout(CANCEL_SECONDS):
                await self._program.notify("session/cancel", {"sessionId": self._conversation.id})
                self._withdraw_questions()
                await reply
        except RequestError:
            pass
        except (OSError, RemoorError):  # It timed out, or has gone.
            await self._program.stop(exit_seconds=0)
            await asyncio.gather(reply, return_exceptions=True)

    # Settings.

    async def _request_setting(self, setter: Json) -> Json:
        params = {**setter["params"], "sessionId": self._conversation.id}
        return await self._program.request(setter["method"], params)

    def _steered(self, setter: Json) -> None:
        self._setting = asyncio.create_task(self._set_during_prompt(setter, self._setting))

    async def _set_during_prompt(self, setter: Json, earlier: asyncio.Task[None] | None) -> None:
        """A steer has no result of its own, so the outcome travels in an update."""
        if earlier:
            await asyncio.wait([earlier])
        outcome: Json
        try:
            outcome = {"result": await self._settings.choose(setter, self._request_setting)}
            update = self._settings.update_for(setter)
        except (RequestError, OSError, RemoorError) as exc:
            outcome, update = {"error": str(exc)}, content.notice(str(exc))
        await self._emit({**update, "_meta": {"remoor": {"id": setter.get("id"), **outcome}}})

    async def _finish_setting(self) -> None:
        """Wait for the changes that came during the prompt. A program that has not answered them
        is stopped, and the next one gets them before it gets a prompt."""
        while self._setting and not self._setting.done():
            _, late = await asyncio.wait([self._setting], timeout=SETTER_SECONDS)
            if late:
                await self._program.stop(exit_seconds=0)
        self._setting = None

    # From the program.

    async def _update(self, update: Json) -> None:
        kind = update["sessionUpdate"]
        if kind not in _NOT_HISTORY:
            if self._conversation.loading:
                return  # The program is repeating its history, which the session's log has already.
            self._has_spoken = True
        elif kind == "session_info_update" and "title" in update:
            title = update["title"] and str(update["title"])[:MAX_TITLE_CHARS]
            with contextlib.suppress(RemoorError):  # A full report must not fail the turn.
                await self._session.report(title=title)
        else:
            await self._settings.observe(update)
        await self._emit(update)

    async def _emit(self, update: Json) -> None:
        await (self._turn or self._session).emit(update)

    async def _ask_permission(self, request: Json) -> Json:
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

    def _withdraw_questions(self) -> None:
        for asking in self._asking:
            asking.cancel()
