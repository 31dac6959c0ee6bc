"""A function tool's call as a step."""

import copy
from typing import TYPE_CHECKING, Any

from agents import FunctionTool, ToolOutputFileContent, ToolOutputImage, ToolOutputText
from agents.tool import invoke_function_tool
from agents.tool_context import ToolContext

from remoor.adapters import _calls
from remoor.adapters.openai_agents._items import Items

if TYPE_CHECKING:
    from remoor import AgentTurn

_FAILED = "_function_tool_default_failure_handled"
"""The SDK sets this on a call's context when it puts its own text in place of an exception."""


def recorded_tool(tool: FunctionTool, turn: "AgentTurn", items: Items) -> FunctionTool:
    copied = copy.copy(tool)
    copied.timeout_seconds = None  # It is applied inside the step, so that it is recorded.
    prepares = hasattr(tool.on_invoke_tool, "prepare_arguments")
    copied.on_invoke_tool = (_PreparingInvoker if prepares else _Invoker)(tool, turn, items)
    return copied


class _Invoker:
    def __init__(self, tool: FunctionTool, turn: "AgentTurn", items: Items) -> None:
        self._tool = tool
        self._turn = turn
        self._items = items

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        tool, id, outputs = self._tool, context.tool_call_id, []

        async def call() -> dict[str, Any]:
            if tool.timeout_seconds is None:
                output = await tool.on_invoke_tool(context, arguments)
            else:
                output = await invoke_function_tool(
                    function_tool=tool, context=context, arguments=arguments
                )
            outputs.append(output)
            return _record(tool, output) | {"failed": getattr(context, _FAILED, False)}

        record = await self._turn.step(f"tool {id}", call)
        setattr(context, _FAILED, record["failed"])
        output = outputs[0] if outputs else record.get("text", record["value"])
        if record["failed"]:
            part = _calls.error_part(id, str(output))
        else:
            part = _calls.result_part(id, record["value"])
        # A guardrail may yet replace the result, and an agent may have stopped for an approval.
        if not (tool.tool_output_guardrails or tool._is_agent_tool):
            await self._items.emit_result(part, str(output))
        return output


class _PreparingInvoker(_Invoker):
    """Before it asks a `needs_approval` function, the SDK checks that validation changes no
    argument. It does so only for its own class of invoker, so this one passes for that class."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._tool.on_invoke_tool)

    def prepare_arguments(self, *args: Any) -> Any:
        return self._tool.on_invoke_tool.prepare_arguments(*args)  # type: ignore[attr-defined]


def _record(tool: FunctionTool, output: Any) -> dict[str, Any]:
    """The output as a plain value, with the text that the model reads if that value changes it."""
    value = _calls.plain(output)
    members = output if isinstance(output, list | tuple) else [output]
    media = ToolOutputText | ToolOutputImage | ToolOutputFileContent
    structured = tool.output_json_schema or any(isinstance(member, media) for member in members)
    if structured or str(value) == str(output):
        return {"value": value}
    return {"value": value, "text": str(output)}
