"""The SDK's items as parts, and as the conversation that is kept.

The parts are emitted from inside the run, before its next call of the model. The run's own stream
of events may be far behind that, and would put a tool's result after the next text.
"""

import json
from contextlib import suppress
from typing import Any

from agents import RunResultStreaming

from remoor.adapters import _calls
from remoor.adapters._calls import ToolCalls

Item = dict[str, Any]

_INPUT_FIELDS = ("action", "queries", "code", "input", "operation")


class Items:
    def __init__(self, calls: ToolCalls) -> None:
        self.run: RunResultStreaming | None = None
        self._calls = calls
        self._response: list[Item] = []
        """The items of the model's last response."""
        self._results: dict[str, str] = {}
        """The results of that response's calls. The run has them only once all have come."""

    @property
    def ended_with_calls(self) -> bool:
        return any("call_id" in item for item in self._response)

    async def emit_calls(self, response: list[Item]) -> None:
        self._response, self._results = response, {}
        for item in response:
            if not item["type"].endswith("_call"):
                continue
            id = item.get("call_id") or item.get("approval_request_id") or item["id"]
            name = item.get("name") or item["type"].removesuffix("_call")
            input = next((item[field] for field in _INPUT_FIELDS if field in item), None)
            await self._calls.emit(call_part(id, name, item.get("arguments", input)))
            if "call_id" in item:
                continue
            if error := item.get("error"):  # The provider has run this tool itself.
                await self._calls.emit(_calls.error_part(id, str(error)))
            else:
                await self._calls.emit(
                    _calls.result_part(id, item.get("output", item.get("status")))
                )

    async def emit_result(self, part: _calls.Part, text: str) -> None:
        self._results[part["id"]] = text
        await self._calls.emit(part)

    async def emit_results(self) -> None:
        """Emit the results that no tool has emitted itself, such as a refusal or a handoff."""
        if not (self.run and self._calls.open):
            return
        for item in reversed(self.run.new_items):
            match item.raw_item:
                case {"type": str(kind), "call_id": str(id)} as raw if kind.endswith("_output"):
                    await self._calls.emit(_calls.result_part(id, dict(raw).get("output")))
        # A handoff's input filter may have removed a call from the run, along with its result.
        kept = {dict(item.raw_item).get("call_id") for item in self.run.new_items}
        for id in [id for id in self._calls.open if id not in kept]:
            await self._calls.emit(_calls.result_part(id, None))

    def history(self) -> list[Any]:
        """Return the conversation so far, with a result for every call."""
        assert self.run is not None
        items: list[Any] = self.run.to_input_list()
        calls = {item["call_id"]: item for item in self._response if "call_id" in item}
        if not calls:
            return items
        # Some models use an id again, so look only at what came after the user's message.
        start = max((n for n, item in enumerate(items) if item.get("role") == "user"), default=0)
        recent = [item for item in items[start:] if item.get("call_id") in calls]
        if not recent:
            items += self._response
        answered = {item["call_id"] for item in recent if item["type"].endswith("_output")}
        for id in (id for id in calls if id not in answered):
            if calls[id]["type"] == "function_call":
                output = self._results.get(id, _calls.UNFINISHED)
                items.append({"type": "function_call_output", "call_id": id, "output": output})
            else:
                items = [item for item in items if item.get("call_id") != id]
        return items


def call_part(id: str, name: str, arguments: Any) -> _calls.Part:
    with suppress(TypeError, ValueError):  # The model is told of malformed arguments.
        arguments = json.loads(arguments or "{}")
    return _calls.call_part(id, name, arguments)
