"""`remoor chat`: each line is a turn, or the answer to the oldest open question."""

import asyncio
import json
import shlex
import signal
import sys
import threading
import uuid
from collections import deque
from contextlib import suppress
from typing import Any

import remoor
from remoor._cli.transcript import Transcript, as_text, question_text

HISTORY_EVENTS = 1000
INTERRUPT = object()


class Conversation:
    """At a terminal a line is taken as it is typed. From a pipe it waits for its prompt."""

    def __init__(
        self, client: remoor.Client, session: remoor.Session, transcript: Transcript
    ) -> None:
        self._client = client
        self._session = session
        self._transcript = transcript
        self._interactive = sys.stdin.isatty()
        self._turns: set[str | None] = set()  # running or queued
        self._typed: set[str | None] = set()  # on the screen already
        self._questions: dict[str, Any] = {}
        self._listening = asyncio.Event()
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
        tasks = [asyncio.create_task(self._follow(cursor)), asyncio.create_task(self._converse())]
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
            async for event in self._session.events("start", follow=False):
                await self._track(event)
                history.append(event)
            for event in history:
                await self._show(event)
            cursor = history[-1].cursor if history else "start"
        else:
            cursor = await self._look()
        shown = {event.data["id"] for event in history if event.kind == "question"}
        for question in self._questions.keys() - shown:
            self._transcript.note(question_text(self._questions[question]))
        self._prompt()
        return cursor

    async def _look(self) -> str:
        info = await self._client.inspect(self._session.key)
        self._turns = {info.turn, *info.queued} - {None}
        self._questions = {question["id"]: question["value"] for question in info.questions}
        return info.cursor

    async def _follow(self, cursor: str) -> None:
        async for event in self._session.events(cursor):
            await self._show(event)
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
                self._questions[event.data["id"]] = event.data["value"]
            case "question_settled":
                self._questions.pop(event.data["id"], None)
            case "gap":
                await self._look()

    async def _show(self, event: remoor.Event) -> None:
        transcript = self._transcript
        transcript.show(event)
        if transcript.as_json:
            return
        if event.kind == "turn_started" and event.turn not in self._typed:
            transcript.end_line()
            transcript.write(f"> {as_text(event.data['input'])}\n", sys.stderr)
        elif event.kind == "turn_ended":
            status = await transcript.result(event.data["value"])
            if status:
                transcript.note(f"exit status {status}")

    def _prompt(self) -> None:
        if self._turns and not self._questions:
            self._listening.clear()
            return
        self._listening.set()
        if self._interactive:
            self._transcript.end_line()
            self._transcript.write("answer> " if self._questions else "> ", sys.stderr)

    async def _converse(self) -> None:
        wanted = _read_lines(self._input)
        while True:
            if not self._interactive:
                await self._listening.wait()
            wanted.set()
            line = await self._input.get()
            if line == "" or (line is INTERRUPT and not self._turns):
                return
            try:
                if isinstance(line, str):
                    await self._say(line.rstrip("\r\n"))
                else:
                    await self._session.cancel()
            except remoor.RemoorError as error:
                if not self._interactive or error.code in ("superseded", "not_found"):
                    raise
                self._transcript.note(str(error))
                self._prompt()

    async def _say(self, line: str) -> None:
        if self._interactive:
            self._transcript.line_ended()
        if not line.strip():
            self._prompt()
        elif self._questions:
            question = next(iter(self._questions))
            value = self._questions.pop(question)  # so that the next line does not answer it too
            self._listening.clear()
            try:
                await self._session.answer(question, _answer(line))
            except remoor.RemoorError as error:
                if error.code not in ("conflict", "not_found"):  # It is still open.
                    self._questions = {question: value, **self._questions}
                raise
        else:
            # Our own id, because the turn's events may come before `submit` returns.
            turn = uuid.uuid4().hex
            self._turns.add(turn)
            self._typed.add(turn)
            self._listening.clear()
            try:
                await self._session.submit(line, id=turn)
            except remoor.RemoorError:
                self._turns.discard(turn)
                self._typed.discard(turn)
                raise


def _answer(line: str) -> Any:
    """JSON if it is JSON, so that `false` is not a true string."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return line


def _read_lines(lines: asyncio.Queue[object]) -> threading.Event:
    """Read a line whenever the event is set; "" is the end. A thread, as stdin may be a file."""
    loop, wanted = asyncio.get_running_loop(), threading.Event()

    def read() -> None:
        # Not sys.stdin, whose lock a blocked daemon thread would hold while Python exits.
        with open(0, "rb", buffering=0, closefd=False) as stdin, suppress(RuntimeError):
            while wanted.wait():
                wanted.clear()
                line = b""
                with suppress(OSError):
                    line = stdin.readline()
                loop.call_soon_threadsafe(lines.put_nowait, line.decode(errors="replace"))

    threading.Thread(target=read, daemon=True).start()
    return wanted
