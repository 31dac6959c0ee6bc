"""A reply in AG-UI's two forms: a stream of events, and a list of finished messages.

Each paragraph, each call and each result is a message of its own, with the same id in both forms.

Some models use the same call id in every turn. A client looks a call up in the whole thread, and
would add the new arguments to the old call. So a call whose id the thread has already is renamed.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import msgspec

from remoor.parts import ToolCall, ToolResult
from remoor.protocol.policy import MIB
from remoor.web._calls import Call
from remoor.web._front_ends.view import Asked, Json, Kind, StreamingView, View, as_text
from remoor.web._json import encode

_ROLES = {"text": "assistant", "reasoning": "reasoning"}
_PREFIXES = {"text": "TEXT_MESSAGE", "reasoning": "REASONING_MESSAGE"}


class RunStream(StreamingView):
    """One run. `earlier` has the JSON of the page's messages up to the user's, for snapshots."""

    def __init__(
        self, call: Call, turn_id: str, thread_id: str, run_id: str, earlier: list[Any]
    ) -> None:
        super().__init__(call, turn_id)
        self._run = {"threadId": thread_id, "runId": run_id}
        self._earlier = b",".join(earlier)
        self._calls: set[str] = set()
        self._ids: dict[str, str] = {}
        self._last_data_seq = 0
        self._first_snapshot: Collection[str] | None = None
        self._send({"type": "RUN_STARTED", **self._run})

    def begin_with_snapshot(self, reasoning_ids: Collection[str] = ()) -> None:
        """Have the run first remove what the page has of this reply, such as these messages."""
        self._first_snapshot = reasoning_ids

    def _send_snapshot(self, reasoning_ids: Collection[str]) -> None:
        """Leave the page with the earlier messages, and nothing of this reply.

        A client keeps its reasoning unless the snapshot has some. So the reply's reasoning is first
        overwritten with ordinary messages, which the second snapshot then deletes.
        """
        earlier = [self._earlier] if self._earlier else []
        emptied = [encode({"id": id, "role": "assistant", "content": ""}) for id in reasoning_ids]
        for messages in [earlier + emptied, earlier] if emptied else [earlier]:
            snapshot = msgspec.Raw(b"[%b]" % b",".join(messages))
            self._send({"type": "MESSAGES_SNAPSHOT", "messages": snapshot})

    def data(self, value: Any, seq: int) -> None:
        if seq > self._last_data_seq:  # A snapshot does not undo these, so they are sent once.
            self._last_data_seq = seq
            self._send({"type": "CUSTOM", "name": "output", "value": value})

    def running(self, call: ToolCall) -> None:
        value = {"id": call.id, "name": call.name, "input": call.input}
        self._send({"type": "CUSTOM", "name": "tool-running", "value": value})

    def call(self, call: ToolCall) -> None:
        self._calls.add(call.id)
        call = replace(call, id=self._shown_id(call.id))
        id, parent = {"toolCallId": call.id}, {"parentMessageId": _call_id(self.turn_id, call.id)}
        self._send({"type": "TOOL_CALL_START", **id, "toolCallName": call.name, **parent})
        self._send({"type": "TOOL_CALL_ARGS", **id, "delta": encode(call.input).decode()})
        self._send({"type": "TOOL_CALL_END", **id})

    def result(self, result: ToolResult) -> None:
        message = _result_message(self.turn_id, replace(result, id=self._shown_id(result.id)))
        self._send({"type": "TOOL_CALL_RESULT", "messageId": message.pop("id"), **message})

    def ask(self, asked: Asked, has_result: bool) -> None:
        if asked.call and asked.call.id not in self._calls:
            self.call(asked.call)

    def pause(self, open: list[Asked]) -> None:
        ids = [self._shown_id(asked.call.id) if asked.call else None for asked in open]
        outcome = {"type": "interrupt", "interrupts": [*map(_interrupt, open, ids)]}
        self._send({"type": "RUN_FINISHED", **self._run, "outcome": outcome})

    def wait_for_others(self, open: list[Asked]) -> None:
        """This is no interrupt, because a client would offer that and have to resume it."""
        for asked in open:
            self._send({"type": "CUSTOM", "name": "waiting", "value": asked.describe()})
        self._send({"type": "RUN_FINISHED", **self._run})

    def end(self, status: str, error: str | None, value: Any = None) -> None:
        if status in ("completed", "cancelled"):
            outcome = {"type": "success" if status == "completed" else "cancelled"}
            result = {} if value is None else {"result": value}
            self._send({"type": "RUN_FINISHED", **self._run, "outcome": outcome, **result})
        else:
            self._send(self._error(status, error or status))

    def _shown_id(self, id: str) -> str:
        if id not in self._ids:
            # Looking for the end of its message's id spares decoding the thread.
            is_taken = encode(_call_id("", id))[1:] in self._earlier
            self._ids[id] = _renamed(self.turn_id, id) if is_taken else id
        return self._ids[id]

    async def _gather(self) -> None:
        if len(self._earlier) > MIB:
            self._memory.hold_own(self._holder, self._earlier)
        if self._first_snapshot is not None:
            self._send_snapshot(self._first_snapshot)
            await self.drain()
        await super()._gather()

    def _error(self, code: str, message: str) -> Json:
        return {"type": "RUN_ERROR", "code": code, "message": message}

    def _on_start(self, kind: Kind, id: str) -> None:
        if kind == "reasoning":
            self._send({"type": "REASONING_START", "messageId": id})
        self._send({"type": f"{_PREFIXES[kind]}_START", "messageId": id, "role": _ROLES[kind]})

    def _on_text(self, kind: Kind, id: str, text: str) -> None:
        self._send({"type": f"{_PREFIXES[kind]}_CONTENT", "messageId": id, "delta": text})

    def _on_end(self, kind: Kind, id: str) -> None:
        self._send({"type": f"{_PREFIXES[kind]}_END", "messageId": id})
        if kind == "reasoning":
            self._send({"type": "REASONING_END", "messageId": id})

    def _on_take_back(self) -> None:
        numbers = range(1, self._paragraphs["reasoning"] + 1)
        self._send_snapshot([self._paragraph_id("reasoning", number) for number in numbers])
        self._calls.clear()


class ReplyMessages(View):
    """Builds `messages`. AG-UI has no message for data, or for a question that is no approval.

    The replies of a thread share `turn_of_call`, which says whose turn has each call id.
    """

    def __init__(self, call: Call, turn_id: str, turn_of_call: dict[str, str]) -> None:
        super().__init__(call, turn_id)
        self._turn_of_call = turn_of_call
        self._groups: dict[str, list[Json]] = {}
        """By the id of their first message. A result follows its call, as it does in a client."""

    @property
    def messages(self) -> list[Json]:
        return [message for group in self._groups.values() for message in group]

    def data(self, value: Any, seq: int) -> None:
        pass

    def call(self, call: ToolCall) -> None:
        call = replace(call, id=self._shown_id(call.id))
        id = _call_id(self.turn_id, call.id)
        function = {"name": call.name, "arguments": encode(call.input).decode()}
        calls = [{"id": call.id, "type": "function", "function": function}]
        self._groups[id] = [{"id": id, "role": "assistant", "toolCalls": calls}]

    def result(self, result: ToolResult) -> None:
        result = replace(result, id=self._shown_id(result.id))
        group = self._groups[_call_id(self.turn_id, result.id)]
        group.append(_result_message(self.turn_id, result))

    def ask(self, asked: Asked, has_result: bool) -> None:
        if asked.call:
            self.call(asked.call)

    def _shown_id(self, id: str) -> str:
        is_ours = self._turn_of_call.setdefault(id, self.turn_id) == self.turn_id
        return id if is_ours else _renamed(self.turn_id, id)

    def _on_text(self, kind: Kind, id: str, text: str) -> None:
        self._groups[id] = [{"id": id, "role": _ROLES[kind], "content": text}]

    def _on_take_back(self) -> None:
        self._groups.clear()


def _renamed(turn_id: str, id: str) -> str:
    return f"{id}~{turn_id}"


def _call_id(turn_id: str, id: str) -> str:
    return f"{turn_id}~call-{id}"


def _result_message(turn_id: str, result: ToolResult) -> Json:
    """The result's event has no field for an error, so the content says so."""
    content = as_text(result.output if result.error is None else {"error": result.error})
    id = f"{turn_id}~result-{result.id}"
    return {"id": id, "role": "tool", "toolCallId": result.id, "content": content}


def _interrupt(asked: Asked, call_id: str | None) -> Json:
    question = asked.question
    interrupt: Json = {"id": question.id, "reason": "input_required"}
    if asked.call:
        message = f"Allow {asked.call.name}?"
        interrupt.update(reason="tool_call", toolCallId=call_id, message=message)
    else:
        interrupt.update(message=as_text(asked.value), metadata={"value": asked.value})
    if question.choices is not None:
        interrupt["responseSchema"] = {"enum": question.choices}
    return interrupt
