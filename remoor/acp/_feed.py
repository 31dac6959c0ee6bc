"""One session as an editor sees it: its log as updates, its questions as permission requests."""

import asyncio
import contextlib
import uuid
from typing import TYPE_CHECKING, Any

from acp import RequestError
from acp.core import Connection

from remoor import RemoorError, parts
from remoor._log import log
from remoor._retractions import Retractions
from remoor.acp import _content as content
from remoor.acp._lines import Json
from remoor.acp._tool_calls import ToolCalls

if TYPE_CHECKING:
    from remoor import Event, Session, SessionInfo

DELIVERED = "acp_delivered"
"""The field of the report that holds the cursor of the last `turn_ended` sent to an editor."""


class Feed:
    """Sends one session's events to an editor, and runs that editor's prompts.

    A single reader serves every prompt, so that a response never overtakes its turn's updates.
    """

    def __init__(
        self, session: "Session", info: "SessionInfo", editor: Connection, user: str | None
    ) -> None:
        self.session = session
        self.hosted = "acp" in info.report
        self.cursor = "start"
        self.titled = "title" in info.report
        self.cancels = 0
        self._editor = editor
        self._user = user
        self._ends: dict[str, asyncio.Future[Json]] = {}
        self._accepted: set[str] = set()
        self._questions = {question["id"]: question for question in info.questions}
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._reader: asyncio.Task[None] | None = None
        self._stopped: RemoorError | None = None
        self._running: str | None = None
        self._setters: set[str | None] = set()
        """The unfinished turns that change a setting, and are not shown as messages."""
        self._no_reply_yet = False
        self._calls = ToolCalls()
        self._retractions = Retractions()
        self._looked_ahead = False
        self._delivered_until: str | None = None

    async def replay(self) -> None:
        """Send the log up to now. Questions that are still open wait for `follow`."""
        if not self._looked_ahead:
            self._looked_ahead = True
            await self._retractions.look_ahead(self.session, self.cursor)
        async for event in self.session.events(self.cursor, follow=False):
            await self._show(event)

    def follow(self) -> None:
        self._reader = asyncio.create_task(self._follow())

    async def run(self, input: Any, steer: str | None = None) -> Json:
        """Submit a turn, send the editor its updates, and return the data of its `turn_ended`.

        A change of settings gives its id as `steer`, and is offered to the running turn.
        """
        if self._stopped:
            raise self._stopped
        id = steer or uuid.uuid4().hex
        self._ends[id] = asyncio.get_running_loop().create_future()
        try:
            await self.session.submit(input, id=id, if_busy="steer" if steer else "queue")
            self._accepted.add(id)
            return await self._ends[id]
        except asyncio.CancelledError:
            # The editor has withdrawn its request. If it has quit instead, the turn goes on.
            if not (self._stopped or steer):
                await self.session.turn(id).cancel()
            raise
        finally:
            del self._ends[id]
            self._accepted.discard(id)

    async def cancel(self) -> None:
        self.cancels += 1
        await self.session.cancel()

    async def tell(self, text: str) -> None:
        await self._send(content.notice(text))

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
            self._forget_question(id)
        for id in self._ends:
            self._end(id, {"status": why.code, "value": None, "error": why.message})

    async def _follow(self) -> None:
        try:
            await self.replay()  # Catch up first, so as not to ask a question that is settled.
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
        cursor, self._delivered_until = self._delivered_until, None
        if cursor:
            with contextlib.suppress(RemoorError):  # At worst, a resume sends a turn again.
                await self.session.report(**{DELIVERED: cursor})

    # Events.

    async def _show(self, event: "Event") -> None:
        data, hidden = event.data, self._retractions.hides(event)
        match event.kind:
            case "turn_queued" if content.is_setter(data["input"]):
                self._setters.add(event.turn)
            case "turn_started":
                self._running, self._no_reply_yet = event.turn, True
                if content.is_setter(data["input"]):
                    self._setters.add(event.turn)
                elif not hidden and event.turn not in self._ends:
                    if self._retractions.replaces_shown_turn(event):
                        await self.tell("the next message replaces an earlier one, and all since")
                    await self._show_input(data["input"])
            case "steered" if not hidden and not content.is_setter(data["input"]):
                await self._show_input(data["input"])
            case "output" if not hidden:
                await self._show_output(event)
            case "question":
                self._questions[data["id"]] = data
            case "question_settled":
                self._forget_question(data["id"])
            case "turn_resumed" if not hidden and self._retractions.shown_outputs_withdrawn(event):
                await self._show_withdrawal(data["withdrawn"])
            case "turn_ended":
                await self._show_end(event, hidden)
            case "gap":
                await self.tell(f"some events are missing: {data['reason']}")
                await self._recover_from_gap(data["questions"])
        self.cursor = event.cursor

    async def _show_input(self, input: Any) -> None:
        for block in content.blocks_of(input):
            await self._send({"sessionUpdate": "user_message_chunk", "content": block})

    async def _show_output(self, event: "Event") -> None:
        if isinstance(parts.read(event.data), parts.Text | parts.Data):
            self._no_reply_yet = False
        await self._send(content.update_of(self._calls.note(event.data, event.seq)))
        match content.field(event.data, "_meta", "remoor"):  # The outcome of a steered setter.
            case {"id": str(id), "result": result}:
                self._end(id, {"status": "completed", "value": result, "error": None})
            case {"id": str(id), "error": error}:
                self._end(id, {"status": "failed", "value": None, "error": error})

    async def _show_withdrawal(self, ranges: list[list[int]]) -> None:
        """The protocol cannot take text back, so the editor is told that it is void."""
        for id in self._calls.abandon(ranges):
            await self._send(content.end_of_call(id, "failed", "This call was withdrawn."))
        await self.tell("the turn starts its unfinished part again")

    async def _show_end(self, event: "Event", hidden: bool) -> None:
        data = event.data
        # A queued turn that is cancelled ends while another is still running.
        if self._running in (None, event.turn):
            self._running, self._delivered_until = None, event.cursor
            for id in self._calls.abandon():
                await self._send(content.end_of_call(id, "failed", "The turn ended first."))
            no_reply, self._no_reply_yet = self._no_reply_yet, False
            if no_reply and not (hidden or self.hosted) and data["value"] is not None:
                await self._send(content.update_of(data["value"]))
        if event.turn in self._ends:
            await self._mark_delivered()  # Do it now: the editor may quit once answered.
            self._end(event.turn, data)
        elif data["status"] != "completed" and not (hidden or event.turn in self._setters):
            await self.tell(describe(data))
        self._setters.discard(event.turn)

    async def _recover_from_gap(self, questions: list[Json]) -> None:
        """Look up the questions and turns whose ends may have been among the missing events."""
        still_open = {question["id"]: question for question in questions}
        for id in self._questions.keys() - still_open.keys():
            self._forget_question(id)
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
            may_answer = "users" not in question or self._user in question["users"]
            if may_answer and id not in self._asking:
                self._asking[id] = asyncio.create_task(self._ask(question))

    def _forget_question(self, id: str) -> None:
        """Cancelling the request makes the SDK tell the editor, which can close its dialog."""
        self._questions.pop(id, None)
        if asking := self._asking.pop(id, None):
            asking.cancel()

    async def _ask(self, question: Json) -> None:
        value = self._calls.renamed(question["value"])
        request, answers = content.permission_of({**question, "value": value})
        try:
            reply = await self._editor.send_request(
                "session/request_permission", {**request, "sessionId": self.session.key}
            )
            # An editor may dismiss the request without cancelling the turn. That is a no.
            selected = content.field(reply, "outcome", "outcome") == "selected"
            chosen = str(content.field(reply, "outcome", "optionId"))
            answer = answers.get(chosen, False) if selected else False
            await self.session.answer(question["id"], answer)
        except ConnectionError:
            pass  # The question stays open for the next editor.
        except (RequestError, RemoorError) as exc:
            log.info("a question was not answered", session=self.session.key, code=exc.code)
            if exc.code in ("invalid", "forbidden"):
                await self.tell(f"the question stays open: {exc}")


def describe(end: Json) -> str:
    """A sentence about a turn that did not complete."""
    return f"the turn ended as {end['status']}" + (f": {end['error']}" if end["error"] else "")
