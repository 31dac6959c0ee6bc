"""A model's call as a step, which emits the text and records the finished response."""

import asyncio
import copy
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any

from agents import Model, ModelProvider
from openai.types.responses import ResponseCompletedEvent, ResponseTextDeltaEvent

from remoor.adapters import _calls
from remoor.adapters.openai_agents._items import Item, Items

if TYPE_CHECKING:
    from remoor import AgentTurn

_TEXT_EVENTS = ("response.output_text.delta", "response.refusal.delta")
_REASONING_EVENTS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "error")
_RECORDED_FIELDS = {"id", "object", "model", "status", "output", "usage"}
_REPLY_HAS_BEGUN = ResponseTextDeltaEvent.construct(type=_TEXT_EVENTS[0], delta="")


def recorded_model(model: Any, turn: "AgentTurn", items: Items) -> Any:
    """Return a model's name as it is, and of a `Model` a copy that records its calls.

    A wrapper would not do, because the SDK treats a model according to its class.
    """
    if not isinstance(model, Model):
        return model

    async def stream_response(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        if turn.step_key:  # An agent that is used as a tool has the run's provider too.
            async for event in model.stream_response(*args, **kwargs):
                yield event
            return
        await items.emit_results()
        call = _Call(turn, lambda: model.stream_response(*args, **kwargs))
        await call.make_or_replay()
        await items.emit_calls(call.output)
        if call.has_emitted and not isinstance(call.failure, asyncio.CancelledError):
            yield _REPLY_HAS_BEGUN
        if call.failure:
            raise call.failure
        for event in call.events:
            yield event

    copied = copy.copy(model)
    vars(copied)["stream_response"] = stream_response
    return copied


class RecordedProvider(ModelProvider):
    def __init__(self, provider: ModelProvider, turn: "AgentTurn", items: Items) -> None:
        self._provider = provider
        self._turn = turn
        self._items = items

    def get_model(self, model_name: str | None) -> Model:
        model: Model = recorded_model(self._provider.get_model(model_name), self._turn, self._items)
        return model


class _Call:
    """One call of a model.

    The SDK gets a failure as it is, since it decides from that whether to retry. It retries only a
    call that has not begun to reply. Such a failure is recorded as None, and a later attempt goes
    straight on to the retry.
    """

    def __init__(self, turn: "AgentTurn", stream: Callable[[], AsyncIterator[Any]]) -> None:
        self.events: list[Any] = []
        """The events that the SDK needs: those that end an item or the call."""
        self.output: list[Item] = []
        self.failure: BaseException | None = None
        self.has_emitted = False
        self._turn = turn
        self._stream = stream
        self._made = False

    async def make_or_replay(self) -> None:
        while not (record := await self._turn.step("model", self._make)) and not self._made:
            pass
        if record and "response" in record:
            self.output = record["response"]["output"]
            self.events = self.events if self._made else [_replay(record)]
        elif not self._made:
            self.has_emitted, self.failure = True, RuntimeError(record["failure"])

    async def _make(self) -> Any:
        self._made = True
        try:
            await self._emit_text(self._stream())
        except BaseException as exc:  # The SDK's timeout comes as a cancellation.
            if self._turn.cancelled:
                raise
            self.failure = exc
        record = None if self.failure else _record(self.events)
        if not record and self.has_emitted:
            return {"failure": f"the model's reply broke off: {self.failure or 'it is incomplete'}"}
        return record

    async def _emit_text(self, stream: AsyncIterator[Any]) -> None:
        streamed_text = False
        try:
            async for event in stream:
                if event.type in _TEXT_EVENTS and event.delta:
                    self.has_emitted = streamed_text = True
                    await self._turn.emit(event.delta)
                elif event.type in _REASONING_EVENTS and event.delta:
                    self.has_emitted = True
                    await self._turn.emit(_calls.reasoning_part(event.delta))
                elif event.type == "response.output_item.done" or event.type in _LAST_EVENTS:
                    self.events.append(event)
        finally:
            if close := getattr(stream, "aclose", None):
                await close()
        completed = self.events and isinstance(self.events[-1], ResponseCompletedEvent)
        if completed and not streamed_text and (text := self.events[-1].response.output_text):
            await self._turn.emit(text)


def _record(events: list[Any]) -> dict[str, Any] | None:
    *finished_items, last = events or [None]
    # A model uses `with_turn_decision` to say that its response is not the end of its turn.
    control = getattr(last, "_agents_control", None)
    decision = {name: getattr(control, name, None) for name in ("end_turn", "checkpoint_reason")}
    finished = isinstance(last, ResponseCompletedEvent) or decision["checkpoint_reason"]
    if not finished or getattr(control, "rejected", False):
        return None
    response = _dump(last.response, include=_RECORDED_FIELDS)
    response["output"] = response.get("output") or [_dump(each.item) for each in finished_items]
    return {"response": response, "decision": decision if control else None}


def _replay(record: dict[str, Any]) -> ResponseCompletedEvent:
    event = ResponseCompletedEvent.construct(
        type="response.completed", sequence_number=0, response=record["response"]
    )
    return Model.with_turn_decision(event, **record["decision"]) if record["decision"] else event


def _dump(value: Any, **options: Any) -> Item:
    return dict(value.model_dump(mode="json", exclude_unset=True, warnings=False, **options))
