"""`remoor chat`: each line is a turn, or the answer to the oldest open question."""

import asyncio
import shlex
import signal
import sys
import termios
import threading
import uuid
from collections import deque
from contextlib import suppress
from typing import Any

import remoor
from remoor._cli.answers import parse_answer, question_text
from remoor._cli.transcript import Transcript
from remoor._cli.values import as_text

HISTORY_EVENTS = 1000
INTERRUPT = object()


class Conversation:
    """One chat with a session.

    At a terminal, a line is sent as soon as it is typed. From a pipe, the next line is read only
    when the session is idle or asks a question, so that a script's answers meet their questions.
    """

    def __init__(
        self, client: remoor.Client, session: remoor.Session, transcript: Transcript
    ) -> None:
        self._client = client
        self._session = session
        self._transcript = transcript
        self._interactive = sys.stdin.isatty()
        self._turns: set[str | None] = set()
        """The turns that are running or queued."""
        self._typed: set[str | None] = set()
        """The turns that were typed here, whose input need not be shown again."""
        self._questions: dict[str, Any] = {}
        self._last_shown: str | None = None
        """The question that was printed last, which is the one that a person takes to be asked."""
        self._ready_for_input = asyncio.Event()
        self._input: asyncio.Queue[object] = asyncio.Queue()
        self._failed = False

    async def run(self) -> int:
        if self._interactive:
            key = shlex.quote(self._session.key)
            self._transcript.note(f"Ctrl-C cancels, Ctrl-D leaves; return with remoor chat {key}")
            asyncio.get_running_loop().add_signal_handler(
                signal.SIGINT, self._input.put_nowait, INTERRUPT
            )
        cursor = await self._catch_up()
        tasks = [asyncio.create_task(self._follow(cursor)), asyncio.create_task(self._send_lines())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in tasks:
                task.cancel()
            self._transcript.end_line()
        return int(self._failed and not self._interactive)

    async def _catch_up(self) -> str:
        """Learn what is running and being asked. At a terminal, show what came before."""
        history: deque[remoor.Event] = deque(maxlen=HISTORY_EVENTS)
        if self._interactive:
            if not self._transcript.as_json:
                await self._transcript.retractions.look_ahead(self._session, "start")
            async for event in self._session.events("start", follow=False):
                await self._track(event)
                history.append(event)
            for event in history:
                await self._show(event)
            cursor = history[-1].cursor if history else "start"
        else:
            cursor = await self._inspect()
        shown = {event.data["id"] for event in history if event.kind == "question"}
        for id in self._questions:
            if id not in shown:
                self._show_question(id)
        self._prompt()
        return cursor

    async def _inspect(self) -> str:
        info = await self._client.inspect(self._session.key)
        self._turns = {info.turn, *info.queued} - {None}
        self._questions = {question["id"]: question for question in info.questions}
        return info.cursor

    async def _follow(self, cursor: str) -> None:
        async for event in self._session.events(cursor):
            await self._show(event)
            if event.kind == "question_settled" and event.data["id"] == self._oldest_question():
                self._discard_typing()
            await self._track(event)
            if event.kind not in ("output", "closed"):
                self._prompt()

    async def _track(self, event: remoor.Event) -> None:
        match event.kind:
            case "turn_queued" | "turn_started":
                self._turns.add(event.turn)
            case "turn_ended":
                self._failed |= event.turn in self._typed and event.data["status"] != "completed"
                self._turns.discard(event.turn)
                self._typed.discard(event.turn)
            case "question":
                self._questions[event.data["id"]] = event.data
            case "question_settled":
                self._questions.pop(event.data["id"], None)
            case "gap":
                await self._inspect()

    async def _show(self, event: remoor.Event) -> None:
        transcript = self._transcript
        if not transcript.show(event) or transcript.as_json:
            return
        if event.kind == "question":
            self._last_shown = event.data["id"]
        elif event.kind == "turn_started" and event.turn not in self._typed:
            transcript.end_line()
            transcript.write(f"> {as_text(event.data['input'])}\n", sys.stderr)
        elif event.kind == "turn_ended":
            status = await transcript.result(event.data["value"])
            if status:
                transcript.note(f"exit status {status}")

    def _oldest_question(self) -> str | None:
        """The id of the oldest open question, other than those that are for other users."""
        me = self._client.user
        return next((id for id, q in self._questions.items() if me in q.get("users", [me])), None)

    def _show_question(self, id: str) -> None:
        self._transcript.note(question_text(self._questions[id]))
        self._last_shown = id

    def _discard_typing(self) -> None:
        """A half-typed answer to a question that was settled elsewhere must not answer the next."""
        if self._interactive:
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
            self._transcript.note("that question is settled, and needs no answer from here")

    def _prompt(self) -> None:
        question = self._oldest_question()
        if self._turns and not question:
            self._ready_for_input.clear()
            return
        self._ready_for_input.set()
        if self._interactive:
            if question and question != self._last_shown:
                self._show_question(question)
            self._transcript.end_line()
            self._transcript.write("answer> " if question else "> ", sys.stderr)

    async def _send_lines(self) -> None:
        wanted = _read_lines(self._input)
        while True:
            if not self._interactive:
                await self._ready_for_input.wait()
            wanted.set()
            line = await self._input.get()
            if line == "" or (line is INTERRUPT and not self._turns):
                return
            try:
                if isinstance(line, str):
                    await self._send_line(line.rstrip("\r\n"))
                else:
                    await self._session.cancel()
            except remoor.RemoorError as error:
                if not self._interactive or error.code in ("superseded", "not_found"):
                    raise
                self._transcript.note(str(error))
                self._prompt()

    async def _send_line(self, line: str) -> None:
        if self._interactive:
            self._transcript.line_ended()
        if not line.strip():
            self._prompt()
        elif question := self._oldest_question():
            data = self._questions.pop(question)  # Or the next line would answer it too.
            self._ready_for_input.clear()
            try:
                answer = parse_answer(line, data, scripted=not self._interactive)
                await self._session.answer(question, answer)
            except remoor.RemoorError as error:
                if error.code not in ("conflict", "not_found"):  # It is still open.
                    self._questions = {question: data, **self._questions}
                raise
        else:
            # Choose the id here, because the turn's events may come before `submit` returns.
            turn = uuid.uuid4().hex
            self._turns.add(turn)
            self._typed.add(turn)
            self._ready_for_input.clear()
            try:
                await self._session.submit(line, id=turn)
            except remoor.RemoorError:
                self._turns.discard(turn)
                self._typed.discard(turn)
                raise


def _read_lines(lines: asyncio.Queue[object]) -> threading.Event:
    """Put one line of stdin in `lines` each time the returned event is set, and "" at its end.

    A thread does the reading, because stdin may be a file, which the event loop cannot watch.
    """
    loop, wanted = asyncio.get_running_loop(), threading.Event()

    def read() -> None:
        # Avoid sys.stdin, whose lock a blocked daemon thread would hold while Python exits.
        with open(0, "rb", buffering=0, closefd=False) as stdin, suppress(RuntimeError):
            while wanted.wait():
                wanted.clear()
                line = b""
                with suppress(OSError):
                    line = stdin.readline()
                loop.call_soon_threadsafe(lines.put_nowait, line.decode(errors="replace"))

    threading.Thread(target=read, daemon=True).start()
    return wanted
