"""Events, as text or as JSON lines. An agent's words go to stdout, and ours to stderr."""

import base64
import json
import math
import sys
from typing import Any, TextIO

import msgspec

import remoor
from remoor._text import printable


def to_json(value: object, *, ascii_only: bool = True) -> str:
    """One line. Bytes become base64, and what else JSON lacks becomes null or text."""
    return json.dumps(_plain(value), ensure_ascii=ascii_only, default=str)


def _plain(value: Any) -> Any:
    match value:
        case msgspec.Struct():
            return _plain(msgspec.structs.asdict(value))
        case dict():
            return {as_text(_plain(key)): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case bytes():
            return base64.b64encode(value).decode()
        case float() if not math.isfinite(value):
            return None
    return value


def as_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value, ascii_only=False)


def question_text(value: object) -> str:
    match value:
        case {"toolCall": {"title": str(title)}, "options": list(options)}:  # an ACP agent's
            names = (as_text(o.get("name") if isinstance(o, dict) else o) for o in options)
            return f"question: {title} [{' / '.join(names)}]"
    return f"question: {as_text(value)}"


class Transcript:
    """A pipe gets an agent's text as it is. A terminal gets its control characters spelt out."""

    def __init__(self, client: remoor.Client, key: str, as_json: bool) -> None:
        self.as_json = as_json
        self._client = client
        self._key = key
        self._is_shell: bool | None = None
        self._open_line: TextIO | None = None

    def show(self, event: remoor.Event) -> None:
        if event.kind == "output":
            self._is_shell = isinstance(event.data, dict) and event.data.keys() == {
                "stream",
                "text",
            }
        if self.as_json:
            self.write(to_json(event) + "\n")
            return
        match event.kind, event.data:
            case "output", value:
                self._output(value)
            case "question", {"value": value}:
                self.note(question_text(value))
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
        if value is not None and not ends_acp_turn and not self.as_json:
            self.write(as_text(value))
            self.end_line()
        return 0

    def note(self, text: str) -> None:
        self.end_line()
        self.write(f"remoor: {printable(text)}\n", sys.stderr)

    def end_line(self) -> None:
        if self._open_line is not None:
            self.write("\n", self._open_line)

    def line_ended(self) -> None:
        """The terminal has echoed the user's Enter."""
        self._open_line = None

    def write(self, text: str, stream: TextIO | None = None) -> None:
        stream = stream or sys.stdout
        if text:
            shown = printable(text, keep="\n\r\t") if stream.isatty() else text
            stream.buffer.write(shown.encode(errors="replace"))
            stream.buffer.flush()
            self._open_line = None if text.endswith("\n") else stream

    async def _from_shell(self) -> bool:
        """The latest output tells. If there has been none, the session's report does."""
        if self._is_shell is None:
            try:
                info = await self._client.inspect(self._key)
            except remoor.RemoorError:  # Gone since. A failed command must not pass for success.
                return True
            self._is_shell = info.report.get("agent") == "shell"
        return self._is_shell

    def _output(self, value: object) -> None:
        match value:
            case {"stream": "stdout" | "stderr" as name, "text": str(text)}:
                stream = sys.stdout if name == "stdout" else sys.stderr
                self.write(text, stream)
                if not stream.isatty():
                    self._open_line = None  # A command's output reaches a pipe with nothing added.
            case str(text):
                self.write(text)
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
