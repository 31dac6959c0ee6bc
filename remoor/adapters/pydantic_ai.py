"""A pydantic-ai `Agent` as a durable remoor agent.

pydantic-ai divides a run into units, such as a model's request or a tool's call, and lets an engine
record them. `Durability` makes each unit a step. A later attempt runs the agent from the top, and
the units that had finished return their records.
"""

# ruff: noqa: E402
from remoor.adapters._frameworks import PYDANTIC_AI

PYDANTIC_AI.require()

import copy
import itertools
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter
from pydantic_ai import Agent, RunContext, capture_run_messages
from pydantic_ai import messages as m
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperationId,
    JournalCallableOperationBackend,
    RoleBasedOperationConfig,
    ToolsetCallToolId,
)
from pydantic_ai.models import Model
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.tools import DeferredToolRequests, DeferredToolResults, ToolDenied
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from remoor.adapters import _calls
from remoor.adapters._adapter import Adapter
from remoor.adapters._calls import ToolCalls
from remoor.adapters._messages import MessageCache
from remoor.adapters._prompt import File, Prompt, read_prompt

if TYPE_CHECKING:
    from remoor import AgentSession, AgentTurn

__all__ = ["wrap"]

_STATE_KEY = "pydantic_ai"
_MESSAGE: TypeAdapter[m.ModelMessage] = TypeAdapter(
    m.ModelMessage, config={"ser_json_bytes": "base64", "val_json_bytes": "base64"}
)
_toolset_numbers = itertools.count(1)


def wrap(agent: Any, *, durable: bool = True, **options: Any) -> type:
    """Make a remoor agent of a pydantic-ai `Agent`.

        served = wrap(agent, deps=lambda turn: Shop(turn.session.resources, turn.user))

    Args:
        agent: The agent. Each of its toolsets that has no `id` is given one.
        durable: With False, a turn whose worker dies ends `interrupted` instead of going on.
        options: Keyword arguments for `agent.run`, such as `deps`, `model` and `usage_limits`.
            `deps` may be a function of the turn, async or plain, which each attempt calls.

    Raises:
        RemoorError: `invalid` for another kind of agent, or an unknown option.
    """
    PYDANTIC_AI.check(agent)
    if options.get("model") and isinstance(agent, Agent):
        # pydantic-ai records only a run whose model the agent had before the run began.
        agent = copy.copy(agent)
        agent.model = options.pop("model")
    return _PydanticAIAgent.serving(agent, durable, options, Agent.run)


class _PydanticAIAgent(Adapter):
    per_turn = ("deps",)
    reserved = ("self", "user_prompt", "message_history", "conversation", "deferred_tool_results")

    def __init__(self, session: "AgentSession") -> None:
        super().__init__(session)
        self._cache = MessageCache(_MESSAGE.dump_json, _MESSAGE.validate_json, fingerprint=id)

    async def turn(self, turn: "AgentTurn") -> Any:
        prompt = _user_content(read_prompt(turn.input))
        history = self._cache.load(self.session.state.get(_STATE_KEY, []))
        options = await self.options_for(turn)
        calls = ToolCalls(turn)
        results: dict[str, m.ToolReturnPart] = {}

        async def approve(ctx: RunContext[Any], requests: DeferredToolRequests) -> Any:
            # A turn that is cancelled while it is suspended runs no code, and keeps what was saved.
            self._remember(_with_all_results(ctx.messages, results))
            await self.session.save()
            return await _ask_for_approvals(calls, requests)

        for toolset in self.agent.toolsets:
            toolset.apply(_give_id)
        options["capabilities"] = [
            *(options.get("capabilities") or ()),
            HandleDeferredToolCalls(approve),
            DurabilityWithParts(turn, calls, results),
        ]
        with capture_run_messages() as messages:
            try:
                result = await self.agent.run(prompt, message_history=history, **options)
            except BaseException:
                if messages and (turn.cancelled or calls.made_any):
                    self._remember(_with_all_results(messages, results))
                raise
            else:
                self._remember(_with_all_results(result.all_messages(), results))
                if isinstance(result.output, str) and result.response.tool_calls:
                    await turn.emit(result.output)  # An output function made it, not the model.
                return result.output
            finally:
                calls.close()

    def _remember(self, messages: list[m.ModelMessage]) -> None:
        self.session.state[_STATE_KEY] = self._cache.encode(messages)


class Durability(BaseDurabilityCapability[Any]):
    """Runs the units of one run as steps of `turn`."""

    engine_spec = DurabilityEngineSpec(
        engine_name="remoor",
        durable_unit_noun="step",
        durable_container_noun="turn",
        codec=JSON_CODEC,
    )

    def __init__(self, turn: "AgentTurn", **options: Any) -> None:
        super().__init__(name="agent", **options)
        self._turn = turn

    @property
    def in_durable_context(self) -> bool:
        return True

    def get_durable_operation_backend(self) -> "_Steps":
        return _Steps(self._turn, self.name, self.default_model_id)

    def _registered_model_id(self, model: Model) -> tuple[bool, str | None]:
        """Register a model that a capability has chosen, such as a fallback, as the run meets it.

        pydantic-ai would refuse it, because other engines cannot send a model to their steps.
        """
        is_registered, id = super()._registered_model_id(model)
        if is_registered or isinstance(model, WrapperModel):
            return is_registered, id
        id = f"chosen {model.model_id}"
        while id in self._registered_models:
            id += " again"
        self.register_model(id, model)
        return True, id

    async def durable_sleep(self, seconds: float) -> None:
        await self._turn.sleep(max(seconds, 0))

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        """The base class records the kinds of toolset that it knows, and hides their leaves."""
        known = super().get_wrapper_toolset(toolset) or toolset
        return known.visit_and_replace(lambda leaf: _RecordedToolset(leaf, self._turn))


class DurabilityWithParts(Durability):
    """Also emits the run's events, and puts each tool's result into `results` by its call's id."""

    def __init__(
        self, turn: "AgentTurn", calls: ToolCalls, results: dict[str, m.ToolReturnPart]
    ) -> None:
        super().__init__(turn, event_stream_handler=self._emit_response)
        self._calls = calls
        self._results = results

    async def wrap_run_event_stream(
        self, ctx: RunContext[Any], *, stream: AsyncIterable[m.AgentStreamEvent]
    ) -> AsyncIterable[m.AgentStreamEvent]:
        """Emit the tools' events. The base class would spend a step on every kind of event."""
        try:
            async for event in stream:
                if isinstance(event, m.FunctionToolCallEvent):
                    await self._calls.emit(_call_part(event.part))
                elif isinstance(event, m.FunctionToolResultEvent):
                    self._results[event.tool_call_id] = event.part
                    await self._calls.emit(_result_part(event.part))
                yield event
        finally:
            if close := getattr(stream, "aclose", None):
                await close()

    async def _emit_response(
        self, ctx: RunContext[Any], events: AsyncIterable[m.AgentStreamEvent]
    ) -> None:
        """This runs inside the model's step, so a finished response is never emitted again."""
        async for event in events:
            match event:
                case (
                    m.PartStartEvent(part=m.TextPart(content=text))
                    | m.PartDeltaEvent(delta=m.TextPartDelta(content_delta=text))
                ) if text:
                    await self._turn.emit(text)
                case (
                    m.PartStartEvent(part=m.ThinkingPart(content=thought))
                    | m.PartDeltaEvent(delta=m.ThinkingPartDelta(content_delta=thought))
                ) if thought:
                    await self._turn.emit(_calls.reasoning_part(thought))
                case m.PartEndEvent(part=m.NativeToolCallPart() as call):
                    await self._turn.emit(_call_part(call))
                case m.PartStartEvent(part=m.NativeToolReturnPart() as result):
                    await self._turn.emit(_result_part(result))


class _Steps(JournalCallableOperationBackend[None]):
    def __init__(self, turn: "AgentTurn", agent_name: str, model_id: str | None) -> None:
        config = RoleBasedOperationConfig(model=None, event=None, capability=None, tool=None)
        super().__init__(agent_name=agent_name, default_model_id=model_id, config=config)
        self._turn = turn

    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[object, ...],
        config: None,
    ) -> object:
        async def run() -> object:
            try:
                return await body()
            except Exception as error:
                # A step's copy of the error would have dicts in place of these objects.
                for note in [key for key in vars(error) if key.startswith("_pydantic_ai_")]:
                    delattr(error, note)
                raise

        if isinstance(operation_id, ToolsetCallToolId):
            name = "tool"  # Its toolset's id may be one of ours, which a new deployment can change.
        # Tools run concurrently, and so do the hooks around them. Each call needs its own names.
        for context in cache_key:
            if isinstance(context, RunContext) and context.tool_call_id:
                name = f"{name} {context.tool_call_id}"
        return await self._turn.step(name, run)


@dataclass
class _RecordedToolset(WrapperToolset[Any]):
    """Records the calls of a toolset of the user's own class, or of one given only to the run."""

    turn: "AgentTurn"

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if tool.tool_def.durable is False:
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        kinds: list[Any] = [m.ToolReturnContent, m.ToolReturn]

        async def call() -> Any:
            result = await self.wrapped.call_tool(name, tool_args, ctx, tool)
            kind = int(isinstance(result, m.ToolReturn))
            return kind, JSON_CODEC.dump(kinds[kind], result)

        kind, result = await self.turn.step(f"tool {ctx.tool_call_id}", call)
        return JSON_CODEC.load(kinds[kind], result)


def _give_id(toolset: AbstractToolset[Any]) -> None:
    """pydantic-ai refuses to record a toolset that has no id, and has no public way to set one."""
    if toolset._explicit_id is None:
        vars(toolset).update(_id=f"toolset-{next(_toolset_numbers)}", _id_explicit=True)


async def _ask_for_approvals(
    calls: ToolCalls, requests: DeferredToolRequests
) -> DeferredToolResults | None:
    for call in requests.approvals:
        await calls.emit(_call_part(call))
    ids = [call.tool_call_id for call in requests.approvals]
    answers = await _calls.all_answers(map(calls.approve, ids))
    approvals = {
        id: yes or ToolDenied(_calls.REFUSED) for id, yes in zip(ids, answers, strict=True)
    }
    return requests.build_results(approvals=approvals) if approvals else None


def _with_all_results(
    messages: list[m.ModelMessage], results: dict[str, m.ToolReturnPart]
) -> list[m.ModelMessage]:
    """Add a result for each call of the last response that has none: its own, or else an error."""
    answered = set()
    for message in reversed(messages):
        if isinstance(message, m.ModelResponse):
            missing = [
                results.get(call.tool_call_id)
                or m.ToolReturnPart(
                    call.tool_name, _calls.UNFINISHED, call.tool_call_id, outcome="interrupted"
                )
                for call in message.tool_calls
                if call.tool_call_id not in answered
            ]
            return [*messages, m.ModelRequest(missing)] if missing else messages
        answered |= {getattr(part, "tool_call_id", None) for part in message.parts}
    return messages


def _call_part(call: m.BaseToolCallPart[Any]) -> _calls.Part:
    input = call.args
    with suppress(ValueError):  # The model is told of malformed arguments, and may try again.
        input = call.args_as_dict()
    return _calls.call_part(call.tool_call_id, call.tool_name, input)


def _result_part(result: m.BaseToolReturnPart[Any, Any]) -> _calls.Part:
    if result.outcome == "success":
        return _calls.result_part(result.tool_call_id, result.content)
    return _calls.error_part(result.tool_call_id, result.model_response_str())


def _user_content(prompt: Prompt) -> str | list[m.UserContent]:
    if not prompt.files:
        return prompt.text
    return [*filter(None, [prompt.text]), *map(_file_content, prompt.files)]


def _file_content(file: File) -> m.UserContent:
    if file.data is not None:
        content = m.BinaryContent(file.data, media_type=file.media_type, identifier=file.name)
        return m.BinaryContent.narrow_type(content)
    kinds: dict[str, Any] = {"image": m.ImageUrl, "audio": m.AudioUrl, "video": m.VideoUrl}
    link: m.UserContent = kinds.get(file.kind, m.DocumentUrl)(
        file.url, media_type=file.media_type, identifier=file.name
    )
    return link
