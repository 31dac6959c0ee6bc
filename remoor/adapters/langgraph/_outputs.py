"""What the nodes say, as parts: their models' tokens, and the messages that they write.

A crash must withdraw the outputs of exactly those nodes that will run again. So each node's outputs
are emitted in a step of their own, which ends only once the node's end has been recorded. Those
steps run one after another, so that the words of concurrent nodes are not mixed.
"""

import asyncio
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langgraph.constants import TAG_NOSTREAM

from remoor.adapters import _calls
from remoor.adapters._calls import ToolCalls

if TYPE_CHECKING:
    from remoor import AgentTurn

Output = str | _calls.Part


class NodeOutput:
    """The outputs of one run of one node. `earlier` is its text from before an interrupt."""

    def __init__(self, task: str, earlier: str = "") -> None:
        self.task = task
        self.text = ""
        self.parts: list[Output] = []
        self.emitted = 0
        self.is_recorded = False
        self.changed = asyncio.Event()
        self._earlier = earlier

    def add(self, part: Output) -> None:
        if isinstance(part, str):
            self.text += part
            if self._earlier:  # The node has started again, and may only be repeating itself.
                if self._earlier.startswith(self.text):
                    return
                part, self._earlier = self.text.removeprefix(self._earlier), ""
        self.parts.append(part)
        self.changed.set()

    def recorded(self) -> None:
        self.is_recorded = True
        self.changed.set()


class Outputs:
    """Gathers the outputs of one attempt, and emits them while `emit_all` runs."""

    def __init__(self, turn: "AgentTurn", calls: ToolCalls) -> None:
        self._turn = turn
        self._calls = calls
        self._running: dict[str, NodeOutput] = {}
        """Under each one's checkpoint namespace, which has the ids of its task and its parents'."""
        self._waiting: deque[NodeOutput] = deque()
        self._changed = asyncio.Event()
        self._texts: dict[str, str] = {}
        self._seen: dict[str | int, Any] = {}

    def add_token(self, namespace: str, part: Output) -> None:
        if namespace not in self._running:
            self._running[namespace] = self._begin(namespace.rpartition(":")[2])
        self._running[namespace].add(part)

    def end_node(self, task: str, writes: Sequence[tuple[str, Any]]) -> list[NodeOutput]:
        """Add the new messages that a task wrote. Return the outputs that are now complete."""
        ended = [self._running.pop(name) for name in list(self._running) if task in name]
        streamed = "".join(node.text for node in ended)
        written = [value for channel, value in writes if channel == "messages"]
        for message in as_messages([item for value in written for item in self.note(value)]):
            for part in self._parts_of(message, streamed):
                ended = ended or [self._begin(task)]
                ended[-1].add(part)
        return ended

    def end_all(self) -> list[NodeOutput]:
        return self.end_node("", [])

    def note(self, messages: Any) -> list[Any]:
        """Note the messages as seen, and return those after the last that had been seen before.

        A subgraph writes the whole conversation back, and its own nodes have shown what is new.
        """
        new = []
        for message in reversed(messages if isinstance(messages, list) else [messages]):
            key = getattr(message, "id", None) or id(message)
            if key in self._seen:
                break
            self._seen[key] = message  # This keeps its address from being used again.
            new.append(message)
        return new[::-1]

    def replay(self, task: str, parts: list[Output]) -> NodeOutput:
        """Take up the outputs of a node that an earlier attempt recorded."""
        node = self._begin(task)
        node.parts = parts
        for part in parts:
            if isinstance(part, dict) and "id" in part:
                self._calls.admit(part)
        return node

    def recorded(self, node: NodeOutput) -> None:
        text = "".join(part for part in node.parts if isinstance(part, str))
        self._texts[node.task] = self._texts.get(node.task, "") + text
        node.recorded()

    async def emit_all(self) -> None:
        """Emit each node's outputs as they come. This returns after `stop`."""
        while True:
            while not self._waiting:
                await _next_change(self._changed)
            if not (node := self._waiting[0]).task:
                self._waiting.popleft()
                return
            await self._turn.step(f"output {node.task}", self._emit, node)
            self._waiting.popleft()

    def stop(self) -> None:
        """Have `emit_all` return once it has emitted all that there is."""
        self.end_all()
        for node in self._waiting:
            node.recorded()
        self._begin("")

    def emit_rest(self) -> None:
        """For a turn that was cancelled: emit at once what `emit_all` did not get to."""
        for node in self._waiting:
            for part in node.parts[node.emitted :]:
                self._turn.emit_nowait(part)
        self._waiting.clear()

    def _begin(self, task: str) -> NodeOutput:
        self._waiting.append(NodeOutput(task, self._texts.get(task, "")))
        self._changed.set()
        return self._waiting[-1]

    async def _emit(self, node: NodeOutput) -> None:
        while node.emitted < len(node.parts) or not node.is_recorded:
            if node.emitted == len(node.parts):
                await _next_change(node.changed)
            else:
                node.emitted += 1
                await self._turn.emit(node.parts[node.emitted - 1])

    def _parts_of(self, message: BaseMessage, streamed: str) -> Iterator[Output]:
        parts = []
        if isinstance(message, AIMessage):
            if message.text not in streamed:
                yield from _content(message)
            parts = [
                _calls.call_part(call["id"], call["name"], call["args"])
                for call in message.tool_calls
                if call["id"]
            ]
        elif isinstance(message, ToolMessage) and message.status == "error":
            parts = [_calls.error_part(message.tool_call_id, message.text)]
        elif isinstance(message, ToolMessage):
            parts = [_calls.result_part(message.tool_call_id, message.content)]
        yield from filter(None, map(self._calls.admit, parts))


class TokenHandler(BaseCallbackHandler):
    """Passes on the tokens of the chat models that nodes call.

    The graph's own stream has them too, but it may deliver them after their node's writes.
    """

    run_inline = True

    def __init__(self, outputs: Outputs) -> None:
        self._outputs = outputs
        self._loop = asyncio.get_running_loop()
        self._namespaces: dict[UUID, str] = {}

    def on_chat_model_start(
        self,
        *args: Any,
        run_id: UUID,
        tags: list[str] | None = None,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        namespace = (metadata or {}).get("langgraph_checkpoint_ns")
        if namespace and TAG_NOSTREAM not in (tags or ()):
            self._namespaces[run_id] = namespace

    def on_llm_new_token(self, *args: Any, run_id: UUID, chunk: Any = None, **kwargs: Any) -> None:
        if (namespace := self._namespaces.get(run_id)) and chunk:
            for part in _content(chunk.message):  # A plain node calls this on its own thread.
                self._loop.call_soon_threadsafe(self._outputs.add_token, namespace, part)


def as_messages(items: list[Any]) -> Iterator[BaseMessage]:
    """A node may write a message as a dict or a tuple, and a graph may keep other things there."""
    for item in items:
        try:
            yield from convert_to_messages([item])
        except (ValueError, TypeError, KeyError, NotImplementedError):
            continue


def _content(message: BaseMessage) -> Iterator[Output]:
    for block in message.content_blocks:
        match block:
            case {"type": "text", "text": str(text)} if text:
                yield text
            case {"type": "reasoning", "reasoning": str(thought)} if thought:
                yield _calls.reasoning_part(thought)


async def _next_change(event: asyncio.Event) -> None:
    event.clear()
    await event.wait()
