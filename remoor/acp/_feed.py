"""One session as an editor sees it: its log as updates, its questions as permission requests."""

import asyncio
import contextlib
import uuid
from typing import TYPE_CHECKING, Any

from acp import RequestError
from acp.core import Connection

from remoor import RemoorError
from remoor._log import log
from remoor.acp import _content as content
from remoor.acp._lines import Json

if TYPE_CHECKING:
    from remoor import Event, Session, SessionInfo

DELIVERED = "acp_delivered"
"""The report's field for the cursor of the last end of a turn that an editor was sent."""


class Feed:
    """A single reader serves every prompt, so a response never overtakes its turn's updates."""

    def __init__(self, session: "Session", info: "SessionInfo", editor: Connection) -> None:
        self.session = session
        self.hosted = "acp" in info.report
        self.cursor = "start"
        self.titled = "title" in info.report
        self.cancels = 0
        self.mcp_servers: list[Json] | None = None
        """The editor's MCP servers, while the session's config has others."""
        self._editor = editor
        self._ends: dict[str, asyncio.Future[Json]] = {}
        self._accepted: set[str] = set()
        self._questions = {question["id"]: question for question in info.questions}
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._reader: asyncio.Task[None] | None = None
        self._stopped: RemoorError | None = None
        self._running: str | None = None
        self._setter: str | None = None
        self._silent = False
        self._whole_until: str | None = None

    async def replay(self) -> None:
        """Send the log up to now. Questions that are still open wait for `follow`."""
        async for event in self.session.events(self.cursor, follow=False):
            await self._show(event)

    def follow(self) -> None:
        self._reader = asyncio.create_task(self._follow())

    async def run(self, input: Any) -> Json:
        """Submit a turn, and return the data of its `turn_ended` once the editor has the rest."""
        if self._stopped:
            raise self._stopped
        id = uuid.uuid4().hex
        self._ends[id] = asyncio.get_running_loop().create_future()
        try:
            await self.session.submit(input, id=id)
            self._accepted.add(id)
            return await self._ends[id]
        except asyncio.CancelledError:
            if (
                not self._stopped
            ):  # The editor withdrew its request. One that quits cancels nothing.
                await self.session.turn(id).cancel()
            raise
        finally:
            del self._ends[id]
            self._accepted.discard(id)

    async def cancel(self) -> None:
        self.cancels += 1
        await self.session.cancel()

    async def leave(self, why: RemoorError) -> None:
        """Stop reading. The session's turns and questions go on without us."""
        tasks = [*self._asking.values(), *filter(None, [self._reader])]
        self._stop(why)
        if self._reader:
            self._reader.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _stop(self, why: RemoorError) -> None:
        self._stopped = self._stopped or why
        for id in list(self._asking):
            self._settle(id)
        for id in self._ends:
            self._end(id, {"status": why.code, "value": None, "error": why.message})

    async def _follow(self) -> None:
        try:
            await self.replay()  # First catch up, so as to ask nothing that is settled already.
            await self._mark_delivered()
            self._ask_open_questions()
            async for event in self.session.events(self.cursor):
                await self._show(event)
                self._ask_open_questions()
                await self._mark_delivered()
            self._stop(RemoorError("not_found", "the session was closed; start a new one"))
        except RemoorError as exc:
            self._stop(exc)
        except ConnectionError:
            self._stop(RemoorError("unavailable", "the editor has gone"))

    async def _mark_delivered(self) -> None:
        cursor, self._whole_until = self._whole_until, None
        if cursor:
            with contextlib.suppress(RemoorError):  # At worst, a resume sends a turn again.
                await self.session.report(**{DELIVERED: cursor})

    # Events.

    async def _show(self, event: "Event") -> None:
        data, ours = event.data, event.turn in self._ends
        match event.kind:
            case "turn_started" | "steered":
                self._silent = True
                if event.kind == "turn_started":
                    self._running = event.turn
                if content.is_setter(data["input"]):
                    self._setter = event.turn  # No part of the conversation.
                elif not ours:
                    for block in content.blocks_of(data["input"]):
                        await self._send({"sessionUpdate": "user_message_chunk", "content": block})
            case "output":
                self._silent = False
                await self._send(content.update_of(data))
            case "question":
                self._questions[data["id"]] = data
            case "question_settled":
                self._settle(data["id"])
            case "turn_ended":
                if self._running in (None, event.turn):  # Not a queued turn that was cancelled.
                    self._running, self._whole_until = None, event.cursor
                if self._silent and not self.hosted and data["value"] is not None:
                    self._silent = False
                    await self._send(content.update_of(data["value"]))
                if ours:
                    await self._mark_delivered()  # The editor may quit on its response.
                    self._end(event.turn, data)
                elif data["status"] != "completed" and event.turn != self._setter:
                    await self._send(content.notice(describe(data)))
            case "gap":
                await self._send(content.notice(f"some events are missing: {data['reason']}"))
                await self._recover(data["questions"])
        self.cursor = event.cursor

    async def _recover(self, questions: list[Json]) -> None:
        """What we wait for may have been in the gap."""
        still_open = {question["id"]: question for question in questions}
        for id in self._questions.keys() - still_open.keys():
            self._settle(id)
        self._questions |= still_open
        for id in list(self._accepted):
            status = await self.session.turn(id).status()
            if status["status"] not in ("queued", "running"):
                self._end(id, status)

    def _end(self, id: str | None, data: Json) -> None:
        if id in self._ends and not self._ends[id].done():
            self._ends[id].set_result(data)

    async def _send(self, update: Json) -> None:
        params = {"sessionId": self.session.key, "update": update}
        await self._editor.send_notification("session/update", params)

    # Questions.

    def _ask_open_questions(self) -> None:
        for id, question in self._questions.items():
            if id not in self._asking:
                self._asking[id] = asyncio.create_task(self._ask(question))

    def _settle(self, id: str) -> None:
        """Cancelling the request makes the SDK tell the editor, which can close its dialog."""
        self._questions.pop(id, None)
        if asking := self._asking.pop(id, None):
            asking.cancel()

    async def _ask(self, question: Json) -> None:
        request, answers = content.permission_of(question)
        try:
            reply = await self._editor.send_request(
                "session/request_permission", {**request, "sessionId": self.session.key}
            )
            # An editor may dismiss the request without cancelling the turn. That is a no.
            chosen = content.field(reply, "outcome", "optionId")
            await self.session.answer(question["id"], answers.get(str(chosen), False))
        except ConnectionError:
            pass  # It stays open for the next editor.
        except (RequestError, RemoorError) as exc:
            log.info("a question was not answered", session=self.session.key, code=exc.code)


def describe(end: Json) -> str:
    """How a turn ended, other than well."""
    return f"the turn ended as {end['status']}" + (f": {end['error']}" if end["error"] else "")
