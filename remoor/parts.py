"""Parts: the outputs that chat pages, editors, the console and the command line all understand.

An agent emits a part as a plain value, and `read` tells a front end which part a value is:

    match remoor.parts.read(output):
        case remoor.parts.Text(text):
            print(text, end="")
        case remoor.parts.ToolCall(name=name):
            print(f"[calling {name}]")

A dict with a missing, extra or mistyped field is `Data`. A front end shows data whole, so a mistake
in an agent hides nothing from its user.
"""

from dataclasses import dataclass
from typing import Any

__all__ = ["Data", "Part", "Reasoning", "Text", "ToolCall", "ToolResult", "read"]


@dataclass(frozen=True, slots=True)
class Text:
    """More of the agent's reply: any `str`."""

    text: str


@dataclass(frozen=True, slots=True)
class Reasoning:
    """More of the model's reasoning: `{"type": "reasoning", "text": str}`."""

    text: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    """The start of a call: `{"type": "tool_call", "id": str, "name": str, "input": value}`.

    A question whose value is a tool call asks whether that call may run.
    """

    id: str
    name: str
    input: Any


@dataclass(frozen=True, slots=True)
class ToolResult:
    """The end of a call: `{"type": "tool_result", "id": str, "output": value}`.

    A call that failed has `"error": str`, and need not have an output.
    """

    id: str
    output: Any = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Data:
    """Any other output, as it is."""

    value: Any


Part = Text | Reasoning | ToolCall | ToolResult | Data


def read(value: Any) -> Part:
    """Return the part that an output, or the value of a question, stands for. It never raises."""
    match value:
        case str():
            return Text(value)
        case {"type": "reasoning", "text": str(text), **rest} if not rest:
            return Reasoning(text)
        case {"type": "tool_call", "id": str(id), "name": str(name), "input": input, **rest}:
            if not rest:
                return ToolCall(id, name, input)
        case {"type": "tool_result", "id": str(id), "error": str(error), **rest}:
            if rest.keys() <= {"output"}:
                return ToolResult(id, rest.get("output"), error)
        case {"type": "tool_result", "id": str(id), "output": output, **rest}:
            if rest in ({}, {"error": None}):
                return ToolResult(id, output)
    return Data(value)
