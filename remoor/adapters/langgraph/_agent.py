"""A graph's turn: its input, its questions, and what it leaves in `state`."""

import functools
import uuid
from collections.abc import Awaitable, Callable
from contextlib import aclosing, closing
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.channels import LastValue
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Interrupt

from remoor.adapters import _calls
from remoor.adapters._adapter import Adapter
from remoor.adapters._calls import ToolCalls
from remoor.adapters._prompt import File, Prompt, read_prompt
from remoor.adapters.langgraph._call_order import CallOrder
from remoor.adapters.langgraph._interrupts import answer_interrupts
from remoor.adapters.langgraph._outputs import Outputs, TokenHandler, as_messages
from remoor.adapters.langgraph._packing import Packer, message_cache
from remoor.adapters.langgraph._recorder import Recorder, Stop
from remoor.adapters.langgraph._subgraphs import SubgraphNumbers

if TYPE_CHECKING:
    from remoor import AgentSession, AgentTurn

_STATE_KEY = "langgraph"
_NOT_RUN = "This call did not run, because the user refused another that was made with it."


class LangGraphAgent(Adapter):
    per_turn = ("config", "context")
    reserved = (
        *("self", "input", "stream_mode", "output_keys", "durability", "subgraphs", "version"),
        "kwargs",
    )

    def __init__(self, session: "AgentSession") -> None:
        super().__init__(session)
        serde = getattr(self.agent.checkpointer, "serde", None)
        self.serde = serde if isinstance(serde, JsonPlusSerializer) else JsonPlusSerializer()
        self.cache = message_cache(self.serde)

    async def turn(self, turn: "AgentTurn") -> Any:
        return await _GraphTurn(self, turn, await self.options_for(turn)).run()


class _GraphTurn:
    def __init__(self, agent: LangGraphAgent, turn: "AgentTurn", options: dict[str, Any]) -> None:
        self._turn = turn
        self._thread = turn.session.key
        self._stored = turn.session.state.get(_STATE_KEY, {})
        self._calls = ToolCalls(turn)
        self._outputs = Outputs(turn, self._calls)
        packer = Packer(agent.cache, self._stored.get("messages", []))
        self._saver = Recorder(packer, agent.serde, turn, self._outputs)
        if self._stored:
            self._saver.restore([], self._stored["checkpoints"], self._thread)
        self._graph = agent.agent.copy({"checkpointer": self._saver})
        self._is_chat = _takes_messages(self._graph)
        self._config = merge_configs(
            options.pop("config", None),
            {
                "configurable": {"thread_id": self._thread},
                "callbacks": [TokenHandler(self._outputs)],
            },
        )
        self._options = options
        self._earlier_calls: list[Any] = []

    async def run(self) -> Any:
        prompt = read_prompt(self._turn.input) if self._is_chat else None
        try:
            stop = await self._go_on(functools.partial(self._first_input, prompt))
            while "interrupts" in stop:
                # A turn that is cancelled while it is suspended runs no code, and keeps this.
                self._remember(finished=False)
                await self._turn.session.save()
                stop = await self._ask_and_go_on(stop)
        except BaseException:
            if self._turn.cancelled or self._calls.made_any:
                self._remember(finished=False)
            raise
        else:
            self._remember(finished=not self._calls.open)
            return stop["result"]
        finally:
            self._calls.close()

    def _remember(self, finished: bool) -> None:
        messages, checkpoints = self._saver.summary()
        stored = {"messages": messages, "checkpoints": checkpoints, "finished": finished}
        self._turn.session.state[_STATE_KEY] = stored

    # Running the graph.

    async def _go_on(
        self, prepare: Callable[[], Awaitable[Any]] | None = None, resume: Any = None
    ) -> Stop:
        """Run the graph until it stops, with the input that `prepare` gives, or else `resume`.

        `prepare` is not called if an earlier attempt has recorded a checkpoint that came of it.
        """
        before = self._saver.newest_id(self._thread)

        async def run_graph() -> Stop:
            if prepare and self._saver.newest_id(self._thread) == before:
                return await self._stream(await prepare())
            return await self._stream(resume)

        return await self._saver.record(run_graph)

    async def _stream(self, input: Any) -> Stop:
        values, stopped = None, False
        interrupts: list[Interrupt] = []
        order = CallOrder(self._earlier_calls, self._calls.open)
        numbers = SubgraphNumbers(self._saver.subgraphs, self._calls.open)
        config = merge_configs(self._config, {"callbacks": [order, numbers]})
        # The mode "messages" makes the chat models stream. `TokenHandler` gets their tokens.
        modes = ["values", "updates", "messages"]
        stream = self._graph.astream(
            input, config, stream_mode=modes, durability="sync", **self._options
        )
        with closing(order):
            async with aclosing(stream):
                async for mode, data in stream:
                    if mode == "updates" and "__interrupt__" in data:
                        interrupts += map(order.first_raised, data["__interrupt__"])
                        stopped = True
                    elif mode == "values":
                        values = data
        if interrupts:
            questions = {each.id: each.value for each in interrupts}
            return {"interrupts": questions, "calls": order.summary(interrupts)}
        stop = {"result": _last_text(values) if self._is_chat else values}
        if stopped:
            stop |= {"interrupts": {}, "next": list((await self._state()).next)}
        return stop

    async def _first_input(self, prompt: Prompt | None) -> Any:
        if prompt is None:
            return self._turn.input
        keeps_no_history = isinstance(self._graph.channels["messages"], LastValue)
        messages = await self._messages() if keeps_no_history else []
        if not self._stored.get("finished", True):
            messages += await self._missing_results()
        messages.append(_user_message(prompt))
        self._outputs.note(messages)
        return {"messages": messages}

    async def _missing_results(self) -> list[ToolMessage]:
        """Results for the calls that the last turn left open: their own, or else an error.

        New input discards the writes of a round that was not complete, so they are given again.
        """
        newest = await self._saver.aget_tuple(self._config)
        results = {
            message.tool_call_id: message
            for _, channel, value in (newest and newest.pending_writes) or ()
            if channel == "messages"
            for message in as_messages(value if isinstance(value, list) else [value])
            if isinstance(message, ToolMessage)
        }
        return [
            results.get(id) or _error_message(id, _calls.UNFINISHED)
            for id in _unanswered(await self._messages())
        ]

    async def _messages(self) -> list[Any]:
        return list((await self._state()).values.get("messages", []))

    async def _state(self) -> Any:
        """The newest checkpoint's state. Without its id, LangGraph would add unfinished rounds."""
        place = {"thread_id": self._thread, "checkpoint_id": self._saver.newest_id(self._thread)}
        return await self._graph.aget_state(RunnableConfig(configurable=place))

    # Questions.

    async def _ask_and_go_on(self, stop: Stop) -> Stop:
        if stop["interrupts"]:
            self._earlier_calls.append(stop["calls"])
            answers = await answer_interrupts(self._turn, self._calls, stop["interrupts"])
            # No checkpoint has the answers until their nodes end, so each attempt gives them again.
            return await self._go_on(resume=Command(resume=answers))
        if not stop["next"]:  # The breakpoint is after the last node.
            return {"result": stop["result"]}
        if calls := await self._calls_of_tool_node(stop["next"]):
            return await self._approve_tool_node(stop["next"][0], calls)
        if await self._turn.ask({"next": stop["next"]}, choices=[True, False]):
            return await self._go_on()
        return {"result": stop["result"]}

    async def _calls_of_tool_node(self, nodes: list[str]) -> list[str]:
        """If the graph is at a breakpoint before a `ToolNode`, the calls that it would make."""
        if len(set(nodes)) > 1 or not isinstance(self._graph.nodes[nodes[0]].bound, ToolNode):
            return []
        calls = _unanswered(await self._messages())
        return calls if self._calls.open.keys() >= set(calls) else []

    async def _approve_tool_node(self, node: str, calls: list[str]) -> Stop:
        """The node makes all of its calls or none. To skip it, we write its results."""
        approved = await _calls.all_answers(map(self._calls.approve, calls))
        results = [
            _error_message(id, _NOT_RUN if yes else _calls.REFUSED)
            for id, yes in zip(calls, approved, strict=True)
        ]

        async def skip() -> None:
            await self._graph.aupdate_state(self._config, {"messages": results}, as_node=node)

        return await self._go_on(None if all(approved) else skip)


def _takes_messages(graph: Any) -> bool:
    builder = getattr(graph, "builder", None)
    return "messages" in (builder.schemas[builder.input_schema] if builder else graph.channels)


def _last_text(values: Any) -> Any:
    if not isinstance(values, dict) or "messages" not in values:
        return values  # The graph's output schema leaves the messages out.
    return next((str(message.text) for message in as_messages(values["messages"][-1:])), "")


def _unanswered(messages: list[Any]) -> list[str]:
    """The ids of the calls in the last message of the model that have no result."""
    answered = set()
    for message in as_messages(messages[::-1]):
        if isinstance(message, AIMessage):
            ids = [call["id"] for call in message.tool_calls]
            return [id for id in ids if id and id not in answered]
        answered.add(getattr(message, "tool_call_id", None))
    return []


def _error_message(call_id: str, text: str) -> ToolMessage:
    return ToolMessage(text, tool_call_id=call_id, status="error", id=str(uuid.uuid4()))


def _user_message(prompt: Prompt) -> BaseMessage:
    text = [{"type": "text", "text": prompt.text}] if prompt.text else []
    blocks: list[Any] = [*text, *map(_file_block, prompt.files)]
    return HumanMessage(blocks if prompt.files else prompt.text, id=str(uuid.uuid4()))


def _file_block(file: File) -> dict[str, Any]:
    kind = file.kind if file.kind in ("image", "audio", "video") else "file"
    source = {"url": file.url} if file.data is None else {"base64": file.url.rpartition(",")[2]}
    name = {"extras": {"filename": file.name}} if kind == "file" and file.name else {}
    return {"type": kind, "mime_type": file.media_type, **source, **name}
