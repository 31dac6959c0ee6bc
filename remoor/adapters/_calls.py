"""Tool calls as parts, and the questions that approve them."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

if TYPE_CHECKING:
    from remoor import AgentTurn

Part = dict[str, Any]

REFUSED = "The user refused this call."
UNFINISHED = "The turn ended before this call had a result."


def reasoning_part(text: str) -> Part:
    return {"type": "reasoning", "text": text}


def call_part(id: str, name: str, input: Any) -> Part:
    return {"type": "tool_call", "id": id, "name": name, "input": plain(input)}


def result_part(id: str, output: Any) -> Part:
    return {"type": "tool_result", "id": id, "output": plain(output)}


def error_part(id: str, error: str) -> Part:
    return {"type": "tool_result", "id": id, "error": error}


def plain(value: Any) -> Any:
    """A tool may return any object, and showing it must not fail the turn."""
    try:
        return to_jsonable_python(value, bytes_mode="base64", fallback=str)
    except ValueError:
        return str(value)


class ToolCalls:
    """The calls of one turn. It sees to it that each has one `tool_call` and one `tool_result`."""

    def __init__(self, turn: "AgentTurn") -> None:
        self._turn = turn
        self.open: dict[str, Part] = {}
        """The calls that have no result yet, by id."""
        self.made_any = False
        self._refused: set[str] = set()

    def admit(self, part: Part) -> Part | None:
        """Note a call or a result, and return the part to emit, or None if it is a repeat."""
        id = part["id"]
        if part["type"] == "tool_call":
            if id in self.open:
                return None
            self.open[id], self.made_any = part, True
            self._refused.discard(id)
            return part
        if self.open.pop(id, None) is None:
            return None
        return error_part(id, REFUSED) if id in self._refused else part

    async def emit(self, part: Part) -> None:
        """Emit a call or a result in a step of its own.

        Concurrent calls may end in another order in the next attempt. A step that is named after
        the call is matched whatever the order.
        """

        async def send() -> None:
            await self._turn.emit(admitted)

        if admitted := self.admit(part):
            await self._turn.step(f"{part['type']} {part['id']}", send)

    async def approve(self, id: str) -> bool:
        """Ask whether an open call may run."""
        approved = await self._turn.ask(self.open[id], choices=[True, False]) is True
        if not approved:
            self._refused.add(id)
        return approved

    def close(self) -> None:
        """At the end of the turn, give an error to each call that has no result."""
        for id in list(self.open):
            self._turn.emit_nowait(self.admit(error_part(id, UNFINISHED)))


async def all_answers(questions: Iterable[Awaitable[Any]]) -> list[Any]:
    """Have all the questions open at once. If one fails, the others are withdrawn."""
    asking = [asyncio.ensure_future(question) for question in questions]
    try:
        return await asyncio.gather(*asking)
    finally:
        for task in asking:
            task.cancel()
