"""Events, as text or as JSON lines. The agent's output goes to stdout, and notes to stderr."""

import hashlib
import sys
from datetime import datetime
from typing import TextIO

import remoor
from remoor import parts
from remoor._cli.answers import question_text
from remoor._cli.values import abridged, as_text, call_text, to_json
from remoor._retractions import Retractions
from remoor._text import printable

LAST_TIME = 2**37
"""A Unix time within the years that `datetime` has."""

TOOL_CHARS = 500
MAX_OPEN_CALLS = 1000


class _Said:
    """Text that was printed, as a digest without its white space, since a turn may be endless."""

    def __init__(self, text: str = "") -> None:
        self._digest = hashlib.sha256()
        self.add(text)

    def add(self, text: str) -> None:
        self._digest.update("".join(text.split()).encode(errors="replace"))

    def matches(self, text: str) -> bool:
        return self._digest.digest() == _Said(text)._digest.digest()


class Transcript:
    """Prints a session's events. A pipe gets the agent's text as it is. On a terminal its control
    characters are escaped, so that the text cannot take the terminal over."""

    def __init__(self, client: remoor.Client, key: str, as_json: bool) -> None:
        self.as_json = as_json
        self._client = client
        self._key = key
        self._is_shell: bool | None = None
        self._open_line: TextIO | None = None
        self._thinking = False
        self._said, self._said_since_tool = _Said(), _Said()
        self._tools: dict[str, str] = {}
        """The names of the calls that have no result yet, by id."""
        self.retractions = Retractions()
        self.withdrew_shown_output = False

    def show(self, event: remoor.Event) -> bool:
        """Print an event, or return False if it was withdrawn or is part of a replaced turn."""
        if self.retractions.hides(event):
            return False
        self._show(event)
        return True

    def _show(self, event: remoor.Event) -> None:
        if event.kind == "output":
            self._is_shell = isinstance(event.data, dict) and event.data.keys() == {
                "stream",
                "text",
            }
        if self.as_json:
            self.write(to_json(event) + "\n")
            return
        if event.user not in (None, self._client.user):
            self._show_who(event)
        match event.kind, event.data:
            case "turn_started", _:
                self._said, self._said_since_tool, self._tools = _Said(), _Said(), {}
                if self.retractions.replaces_shown_turn(event):
                    self.note("this turn replaces an earlier one, and all since")
            case "output", value:
                self._output(value)
            case "question", question:
                self.note(question_text(question))
            case "turn_suspended", {"until": until}:
                when = until and f"{datetime.fromtimestamp(min(until, LAST_TIME)):%F %T}"
                self.note("the turn is waiting" + (f", until {when} at most" if when else ""))
            case "turn_resumed", _:
                self._resumed(event)
            case "question_settled", {"how": how} if how != "answered":
                self.note(f"question {how.replace('_', ' ')}")
            case "turn_ended", {"status": "completed"}:
                self.end_line()
            case "turn_ended", {"status": status, "error": error}:
                self.note(f"{status}: {error}" if error else status)
            case "gap", {"reason": reason, "missed": missed}:
                self.note(f"gap: {missed or 'some'} events are missing ({reason})")
            case "closed", {"reason": reason}:
                self.note(f"session closed ({reason})")
            case "reloaded", _:
                self.note("agent reloaded")

    async def result(self, value: object) -> int:
        """Show a turn's result, or return it if it is the shell's exit status."""
        if type(value) is int and 0 <= value <= 255 and await self._from_shell():
            return value
        ends_acp_turn = isinstance(value, dict) and value.get("stopReason") == "end_turn"
        # Many agents stream their reply and then return it too.
        said = (self._said, self._said_since_tool)
        was_streamed = isinstance(value, str) and any(each.matches(value) for each in said)
        if value is not None and not (ends_acp_turn or was_streamed or self.as_json):
            self.write(as_text(value))
            self.end_line()
        return 0

    def note(self, text: str) -> None:
        self.end_line()
        self.write(f"remoor: {printable(text)}\n", sys.stderr)

    def end_line(self) -> None:
        self._thinking = False
        if self._open_line is not None:
            self.write("\n", self._open_line)

    def line_ended(self) -> None:
        """Note that the line has ended, because the terminal has echoed the user's Enter."""
        self._open_line = None

    def write(self, text: str, stream: TextIO | None = None) -> None:
        stream = stream or sys.stdout
        if text:
            shown = printable(text, keep="\n\r\t") if stream.isatty() else text
            stream.buffer.write(shown.encode(errors="replace"))
            stream.buffer.flush()
            self._open_line = None if text.endswith("\n") else stream

    async def _from_shell(self) -> bool:
        """Whether the agent is the shell, judged by its latest output or else by its report."""
        if self._is_shell is None:
            try:
                info = await self._client.inspect(self._key)
            except remoor.RemoorError:
                # The session has gone. Assume a shell, or a failed command would exit with 0.
                return True
            self._is_shell = info.report.get("agent") == "shell"
        return self._is_shell

    def _show_who(self, event: remoor.Event) -> None:
        """Say what another person has done."""
        match event.kind, event.data:
            case "turn_started", {"input": input}:
                self.note(f"{event.user} submitted: {abridged(input)}")
            case "steered", {"input": input}:
                self.note(f"{event.user} steered: {abridged(input)}")
            case "question_settled", {"answer": answer}:
                self.note(f"{event.user} answered: {abridged(answer)}")
            case "turn_ended", _:
                self.note(f"{event.user} stopped the turn")

    def _resumed(self, event: remoor.Event) -> None:
        """Text cannot be taken off a terminal or out of a pipe, so say how much of it is void."""
        attempt = event.data["attempt"]
        if count := self.retractions.shown_outputs_withdrawn(event):
            self.withdrew_shown_output = True
            self.note(f"attempt {attempt} withdraws {count} output{'s' * (count > 1)} above")
            self._said_since_tool = _Said()
        elif not event.data["withdrawn"]:
            self.note(f"the turn goes on, in attempt {attempt}")

    def _output(self, value: object) -> None:
        part = parts.read(value)
        if self._thinking and not isinstance(part, parts.Reasoning):
            self.end_line()
        match part:
            case parts.Text(text):
                self.write(text)
                self._said.add(text)
                self._said_since_tool.add(text)
            case parts.Reasoning(text):
                if not self._thinking:
                    self.end_line()
                    text = f"remoor: thinking: {text}"
                self.write(text, sys.stderr)
                self._thinking = True
            case parts.ToolCall(id, name):
                if len(self._tools) < MAX_OPEN_CALLS:
                    self._tools[id] = name
                self._note_tool(f"tool: {call_text(part)}")
            case parts.ToolResult(id, output, error):
                outcome = f"returned: {as_text(output)}" if error is None else f"failed: {error}"
                self._note_tool(f"tool {self._tools.pop(id, id)} {outcome}")
            case parts.Data():
                self._data(value)

    def _note_tool(self, text: str) -> None:
        self.note(
            text if len(text) <= TOOL_CHARS else f"{text[:TOOL_CHARS]}... (--json has it all)"
        )
        self._said_since_tool = _Said()

    def _data(self, value: object) -> None:
        match value:
            case {"stream": "stdout" | "stderr" as name, "text": str(text)}:
                stream = sys.stdout if name == "stdout" else sys.stderr
                self.write(text, stream)
                if not stream.isatty():
                    self._open_line = None  # A command's output reaches a pipe with nothing added.
            # A hosted ACP agent's updates. Most kinds are bookkeeping, which only --json shows.
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self.write(text)
            case {"sessionUpdate": "tool_call", "title": title}:
                self.note(f"tool: {title}")
            case {"sessionUpdate": kind} if kind != "agent_message_chunk":
                pass
            case _:
                self.end_line()
                self.write(as_text(value) + "\n")
