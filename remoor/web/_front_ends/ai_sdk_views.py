"""A reply in the AI SDK's two forms: a stream of chunks, and a finished `UIMessage`.

A reply is one step, even across several responses. `reset-step` then reaches all of it, and the
stock rule that sends approvals, which looks only at the last step, sees every one of them.
"""

from collections.abc import Collection
from typing import Any

from remoor.parts import ToolCall, ToolResult
from remoor.web._calls import Call
from remoor.web._front_ends.outline import Question
from remoor.web._front_ends.view import Asked, Json, Kind, StreamingView, View

REPLY_SUFFIX = "~reply"
"""What the id of an assistant message adds to its turn's id."""
ASK_TOOL = "ask"

_OURS = {"providerExecuted": True}
"""Without this mark, a page takes a call for one that it must run or report itself."""


class ChunkStream(StreamingView):
    """`seen` has the questions that the page has. With `continues`, it has the message too."""

    def __init__(
        self, call: Call, turn_id: str, seen: Collection[str] = (), *, continues: bool = False
    ) -> None:
        super().__init__(call, turn_id, {"x-vercel-ai-ui-message-stream": "v1"})
        self._seen = seen
        self._continues = continues
        self._denied: set[str] = set()
        self._approved: dict[str, ToolCall] = {}
        """Approved calls that wait for their results. Version 6 has no chunk for that state."""
        self._responded: dict[str, ToolCall] = {}
        """Approved calls that the page has, and that wait for their results."""
        self._send({"type": "start", "messageId": turn_id + REPLY_SUFFIX})
        if not continues:
            self._send({"type": "start-step"})

    def data(self, value: Any, seq: int) -> None:
        self._send({"type": "data-output", "data": value})

    def running(self, call: ToolCall) -> None:
        data = {"id": call.id, "name": call.name, "input": call.input}
        self._send({"type": "data-tool-running", "data": data, "transient": True})

    def call(self, call: ToolCall) -> None:
        self._send({**_input_chunk(call), **_OURS})

    def result(self, result: ToolResult) -> None:
        self._responded.pop(result.id, None)
        if call := self._approved.pop(result.id, None):
            self.call(call)
        if result.id not in self._denied:
            self._send(_output_chunk(result))

    def ask(self, asked: Asked, has_result: bool) -> None:
        question, call = asked.question, asked.call
        if call is None:
            self._send(_input_chunk(_ask_call(asked)) | ({} if question.is_open else _OURS))
        elif not question.is_approved:
            self._approved.pop(call.id, None)
            self.call(call)
            ids = {"approvalId": question.id, "toolCallId": call.id}
            self._send({"type": "tool-approval-request", **ids})
        elif has_result or question.id in self._seen:
            self._denied.discard(call.id)
            self._responded[call.id] = call
            self.call(call)
        else:
            self._denied.discard(call.id)
            self._approved[call.id] = call
        if not question.is_open:
            self.settled(asked)

    def settled(self, asked: Asked) -> None:
        if asked.call is None:
            self._send(_output_chunk(_ask_result(asked.question)))
        elif not asked.question.is_approved:
            self._denied.add(asked.call.id)
            self._send({"type": "tool-output-denied", "toolCallId": asked.call.id})

    def pause(self, open: list[Asked]) -> None:
        self._finish("tool-calls")

    def wait_for_others(self, open: list[Asked]) -> None:
        # With no open approval left in the reply, a page would send its answers again, for ever.
        for call in (self._responded | self._approved).values():
            self.call(call)
        for asked in open:
            self._send(_waiting_part(asked))
        self._finish("other")

    def end(self, status: str, error: str | None, value: Any = None) -> None:
        if status == "completed":
            self._finish("stop")
            return
        error = error or status
        cancelled = status == "cancelled"
        self._send({"type": "abort", "reason": error} if cancelled else self._error(status, error))
        self._send_line(b"[DONE]")

    def _finish(self, reason: str) -> None:
        if not self._continues:
            self._send({"type": "finish-step"})
        self._send({"type": "finish", "finishReason": reason})
        self._send_line(b"[DONE]")

    def _error(self, code: str, message: str) -> Json:
        return {"type": "error", "errorText": message}

    def _on_start(self, kind: Kind, id: str) -> None:
        self._send({"type": f"{kind}-start", "id": id})

    def _on_text(self, kind: Kind, id: str, text: str) -> None:
        self._send({"type": f"{kind}-delta", "id": id, "delta": text})

    def _on_end(self, kind: Kind, id: str) -> None:
        self._send({"type": f"{kind}-end", "id": id})

    def _on_take_back(self) -> None:
        """Version 6 fails on this chunk, which is better than showing words twice."""
        self._send({"type": "reset-step"})
        self._seen, self._denied, self._approved, self._responded = (), set(), {}, {}


class ReplyMessage(View):
    """Builds `message`, the assistant's `UIMessage`."""

    def __init__(self, call: Call, turn_id: str) -> None:
        super().__init__(call, turn_id)
        self._parts: list[Json] = [{"type": "step-start"}]
        self._tools: dict[str, Json] = {}
        self._ended = False
        self.message: Json = {
            "id": turn_id + REPLY_SUFFIX,
            "role": "assistant",
            "parts": self._parts,
        }

    @property
    def has_begun(self) -> bool:
        return self._ended or len(self._parts) > 1

    def data(self, value: Any, seq: int) -> None:
        self._parts.append({"type": "data-output", "data": value})

    def call(self, call: ToolCall) -> None:
        self._tool(call).update(_OURS)

    def result(self, result: ToolResult) -> None:
        part = self._tools[result.id]
        if part["state"] == "output-denied":
            return
        if result.error is None:
            part.update(_OURS, state="output-available", output=result.output)
        else:
            part.update(_OURS, state="output-error", errorText=result.error)

    def ask(self, asked: Asked, has_result: bool) -> None:
        question = asked.question
        if asked.call is None:
            self._tool(_ask_call(asked))
            if not question.is_open:
                self.result(_ask_result(question))
        elif question.is_open:
            approval: Json = {"id": question.id}
            self._tool(asked.call).update(_OURS, state="approval-requested", approval=approval)
        else:
            state = "approval-responded" if question.is_approved else "output-denied"
            approval = {"id": question.id, "approved": question.is_approved}
            self._tool(asked.call).update(_OURS, state=state, approval=approval)

    def wait_for_others(self, open: list[Asked]) -> None:
        self._parts += map(_waiting_part, open)

    def end(self, status: str, error: str | None, value: Any = None) -> None:
        self._ended = True
        if status != "completed":
            self.message["metadata"] = {"status": status, "error": error}

    def _tool(self, call: ToolCall) -> Json:
        if call.id not in self._tools:
            self._tools[call.id] = {"type": f"tool-{call.name}", "toolCallId": call.id}
            self._parts.append(self._tools[call.id])
        self._tools[call.id].update(state="input-available", input=call.input)
        return self._tools[call.id]

    def _on_text(self, kind: Kind, id: str, text: str) -> None:
        self._parts.append({"type": kind, "text": text, "state": "done"})

    def _on_take_back(self) -> None:
        del self._parts[1:]
        self._tools.clear()


def _ask_call(asked: Asked) -> ToolCall:
    """A question that is no approval is a call of a tool that the page runs."""
    choices = {} if asked.question.choices is None else {"choices": asked.question.choices}
    return ToolCall(asked.question.id, ASK_TOOL, {"value": asked.value, **choices})


def _waiting_part(asked: Asked) -> Json:
    return {"type": "data-waiting", "id": asked.question.id, "data": asked.describe()}


def _ask_result(question: Question) -> ToolResult:
    if question.how == "answered":
        return ToolResult(question.id, question.answer)
    what = "timed out" if question.how == "timed_out" else "was withdrawn"
    return ToolResult(question.id, error=f"the question {what}")


def _input_chunk(call: ToolCall) -> Json:
    fields = {"toolCallId": call.id, "toolName": call.name, "input": call.input}
    return {"type": "tool-input-available", **fields}


def _output_chunk(result: ToolResult) -> Json:
    fields = {"toolCallId": result.id, **_OURS}
    if result.error is None:
        return {"type": "tool-output-available", "output": result.output, **fields}
    return {"type": "tool-output-error", "errorText": result.error, **fields}
