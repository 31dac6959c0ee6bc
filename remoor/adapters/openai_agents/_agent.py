"""A turn of an OpenAI agent: its input, its approvals, and what it leaves in `state`."""

import dataclasses
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from agents import (
    InputGuardrailTripwireTriggered,
    OutputGuardrailTripwireTriggered,
    RunConfig,
    Runner,
    RunResultStreaming,
)

from remoor import RemoorError
from remoor.adapters import _calls
from remoor.adapters._adapter import Adapter
from remoor.adapters._calls import ToolCalls
from remoor.adapters._prompt import File, Prompt, read_prompt
from remoor.adapters.openai_agents._copies import Copies
from remoor.adapters.openai_agents._items import Item, Items, call_part
from remoor.adapters.openai_agents._model import RecordedProvider, recorded_model

if TYPE_CHECKING:
    from remoor import AgentTurn

_STATE_KEY = "openai_agents"


class OpenAIAgent(Adapter):
    per_turn = ("context", "run_config")
    reserved = (
        *("starting_agent", "input", "session"),
        *("previous_response_id", "auto_previous_response_id", "conversation_id"),
    )

    async def turn(self, turn: "AgentTurn") -> Any:
        message = _user_message(read_prompt(turn.input))
        options = await self.options_for(turn)
        calls = ToolCalls(turn)
        items = Items(calls)
        earlier = self.session.state.get(_STATE_KEY, [])
        input: Any = [*earlier, message]
        async with AsyncExitStack() as cleanup:
            options["run_config"] = _recorded_config(
                options.get("run_config"), turn, items, cleanup
            )
            copies = Copies(turn, items, cleanup, self.durable)
            agent = copies.of(self.agent)
            try:
                while True:
                    run = items.run = Runner.run_streamed(agent, input, **options)
                    async for _ in run.stream_events():  # The models and tools emit the parts.
                        pass
                    await items.emit_results()
                    if not run.interruptions:
                        break
                    # A turn that is cancelled while it is suspended runs no code, and keeps this.
                    self.session.state[_STATE_KEY] = items.history()
                    await self.session.save()
                    input = await self._with_approvals(run, calls, copies)
                    options.pop("context", None)  # The run's state has it, with the approvals.
            except InputGuardrailTripwireTriggered:
                # A tool may have run beside the guardrail. The model must not get this input again.
                self.session.state[_STATE_KEY] = earlier
                raise
            except OutputGuardrailTripwireTriggered:
                if calls.made_any:
                    self.session.state[_STATE_KEY] = _without_reply(items.history())
                raise
            except BaseException:
                if items.run and (turn.cancelled or calls.made_any):
                    self.session.state[_STATE_KEY] = items.history()
                raise
            finally:
                calls.close()
        self.session.state[_STATE_KEY] = items.history()
        if isinstance(run.final_output, str) and items.ended_with_calls:
            await turn.emit(run.final_output)  # A tool made it, not the model.
        return run.final_output

    async def _with_approvals(
        self, run: RunResultStreaming, calls: ToolCalls, copies: Copies
    ) -> Any:
        """Ask about the calls that wait, and return the state from which the run goes on."""
        ids = [str(call.call_id) for call in run.interruptions]
        for id, call in zip(ids, run.interruptions, strict=True):
            if self.durable and call.agent not in copies:
                why = f"{call.name!r} needs approval inside an agent that is used as a tool"
                advice = "hand off to that agent, or use wrap(agent, durable=False)"
                raise RemoorError("invalid", f"{why}, which cannot be recorded; {advice}")
            await calls.emit(call_part(id, str(call.name), call.arguments))
        answers = await _calls.all_answers(map(calls.approve, ids))
        state = run.to_state()
        for call, approved in zip(run.interruptions, answers, strict=True):
            if approved:
                state.approve(call)
            else:
                state.reject(call, rejection_message=_calls.REFUSED)
            if call.agent not in copies:  # Its result will stay inside the agent that called it.
                await calls.emit(_calls.result_part(str(call.call_id), None))
        return state


def _recorded_config(
    given: RunConfig | dict[str, Any] | None,
    turn: "AgentTurn",
    items: Items,
    cleanup: AsyncExitStack,
) -> RunConfig:
    config = given if isinstance(given, RunConfig) else RunConfig(**given or {})
    if not isinstance(given, RunConfig) and "model_provider" not in (given or {}):
        cleanup.push_async_callback(config.model_provider.aclose)
    return dataclasses.replace(
        config,
        model=recorded_model(config.model, turn, items),
        model_provider=RecordedProvider(config.model_provider, turn, items),
    )


def _without_reply(history: list[Item]) -> list[Item]:
    """Drop what the model said after the last tool's result."""
    while history[-1].get("role") == "assistant" or history[-1].get("type") == "reasoning":
        history.pop()
    return history


def _user_message(prompt: Prompt) -> Item:
    text = [{"type": "input_text", "text": prompt.text}] if prompt.text else []
    content = [*text, *map(_file_content, prompt.files)] if prompt.files else prompt.text
    return {"role": "user", "content": content}


def _file_content(file: File) -> Item:
    if file.kind == "image":
        return {"type": "input_image", "image_url": file.url, "detail": "auto"}
    if file.data is None:
        return {"type": "input_file", "file_url": file.url}
    return {"type": "input_file", "file_data": file.url, "filename": file.name or "file"}
