"""What is particular to the OpenAI Agents SDK."""

import asyncio
import json
from dataclasses import dataclass

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    LocalShellTool,
    ModelProvider,
    ModelRetrySettings,
    ModelSettings,
    OpenAIChatCompletionsModel,
    RunConfig,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    function_tool,
    handoff,
    input_guardrail,
    output_guardrail,
    tool_output_guardrail,
)
from agents.extensions.handoff_filters import remove_all_tools
from agents.sandbox import SandboxAgent
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from aiohttp import web
from aiohttp.test_utils import TestServer
from openai import AsyncOpenAI

import remoor
from remoor.adapters.openai_agents import wrap
from tests.frameworks.chat import chatting, sleepily
from tests.frameworks.with_openai_agents import TOOLS, ScriptModel, mcp_server
from tests.support.checks import raises
from tests.support.processes import descendants

pytestmark = pytest.mark.long


async def approved_after_a_suspension(chat, prompt):
    turn = await chat.submit(prompt)
    await chat.suspended()
    await chat.answer(True)
    return turn


@function_tool(needs_approval=True)
def pay(amount: int) -> str:
    return f"paid {amount}"


PAY = [function_call("pay", {"amount": 5}, call_id="pay-1")]


async def test_the_sdks_client_for_chat_completions_is_not_called_again():
    requests = []

    async def complete(request):
        requests.append(await request.json())
        call = {"index": 0, "id": "c", "function": {"name": "pay", "arguments": '{"amount": 5}'}}
        deltas = [{"content": "Paying. "}, {"tool_calls": [call]}]
        chunks = [
            {"id": "r", "created": 0, "model": "m", "choices": [{"index": 0, "delta": delta}]}
            for delta in (deltas if len(requests) == 1 else [{"content": "Do"}, {"content": "ne."}])
        ]
        chunks[-1]["choices"][0]["finish_reason"] = "stop"
        text = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
        return web.Response(text=text, content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/chat/completions", complete)
    async with (
        TestServer(app, host="127.0.0.1") as server,
        AsyncOpenAI(base_url=str(server.make_url("")), api_key="none") as client,
        sleepily(Agent("a", model=OpenAIChatCompletionsModel("m", client), tools=[pay])) as chat,
    ):
        shown = await chat.shown(await approved_after_a_suspension(chat, "pay"))
    assert shown == ["Paying. ", ("pay", {"amount": 5}), ("pay", "->", "paid 5"), "Done."]
    assert [message["role"] for message in requests[1]["messages"]] == ["user", "assistant", "tool"]
    assert len(requests) == 2


async def test_a_model_that_is_given_by_name_is_recorded(probe):
    class Provider(ModelProvider):
        def get_model(self, name):
            assert name == "script"
            return ScriptModel()

    agent = Agent("a", model="script", tools=TOOLS)
    async with sleepily(wrap(agent, run_config=RunConfig(model_provider=Provider()))) as chat:
        turn = await approved_after_a_suspension(chat, probe.prompt("pay"))
        assert await turn.result() == "Results: paid 5"
    assert probe.calls() == ["model", "pay", "model"]


async def test_a_call_that_was_retried_is_replayed_from_its_retry():
    model = ScriptedModel(
        [ModelStep.raise_error(OSError("busy")), PAY, [assistant_message("Done.")]]
    )
    retry = ModelRetrySettings(max_retries=1, backoff={"initial_delay": 0}, policy=lambda _: True)
    agent = Agent("a", model=model, model_settings=ModelSettings(retry=retry), tools=[pay])
    async with sleepily(agent) as chat:
        assert await (await approved_after_a_suspension(chat, "pay")).result() == "Done."
    model.assert_complete()


async def test_a_call_that_has_begun_to_reply_is_not_retried():
    retry = ModelRetrySettings(max_retries=1, backoff={"initial_delay": 0}, policy=lambda _: True)
    agent = Agent("a", model=ScriptModel(), model_settings=ModelSettings(retry=retry))
    async with chatting(agent) as chat:
        assert await chat.shown(await chat.submit("fail")) == ["Well, "]


async def test_the_model_reads_the_same_results_in_a_later_attempt():
    @dataclass
    class Order:
        total: int

    calls = []

    @function_tool
    def look_up(context: RunContextWrapper[str]) -> Order:
        calls.append(context.context)
        return Order(40)

    @function_tool(timeout=0.01, timeout_error_function=lambda context, error: "too slow")
    async def hang() -> None:
        calls.append("hang")
        await asyncio.Event().wait()

    first = [function_call(name, {}, call_id=name) for name in ("look_up", "hang")]
    model = ScriptedModel([first, PAY, [assistant_message("Done.")]])
    agent = Agent("a", model=model, tools=[look_up, hang, pay])
    async with sleepily(wrap(agent, context=lambda turn: turn.session.key)) as chat:
        shown = await chat.shown(await approved_after_a_suspension(chat, "go"))
    assert ("look_up", "->", {"total": 40}) in shown
    before, after = model.calls[1].input, model.calls[2].input
    assert [item["output"] for item in before[-2:]] == [str(Order(40)), "too slow"]
    assert (after[: len(before)], sorted(calls)) == (before, ["chat", "hang"])


async def test_a_result_that_a_guardrail_replaces_is_not_shown():
    @tool_output_guardrail
    def hide(data):
        return ToolGuardrailFunctionOutput.reject_content("hidden")

    @function_tool(tool_output_guardrails=[hide])
    def add(a: int, b: int) -> str:
        return "a secret"

    async with chatting(Agent("a", model=ScriptModel(), tools=[add])) as chat:
        shown = await chat.shown(await chat.submit("add"))
    assert shown[-2:] == [("add", "->", "hidden"), "Results: hidden"]


async def test_an_input_that_a_guardrail_rejects_is_forgotten_though_a_tool_has_run():
    added = asyncio.Event()

    @function_tool
    async def add(a: int, b: int) -> int:
        added.set()
        return a + b

    @input_guardrail
    async def no_sums(context, agent, input):
        await added.wait()
        return GuardrailFunctionOutput(None, {"role": "user", "content": "add"} in input)

    agent = Agent("a", model=ScriptModel(), tools=[add], input_guardrails=[no_sums])
    async with chatting(agent) as chat:
        with pytest.raises(remoor.TurnError, match="InputGuardrail"):
            await chat.say("add")
        assert await chat.say("say hello") == "hello"


async def test_a_reply_that_a_guardrail_rejects_is_forgotten_and_its_calls_are_not():
    inputs = []

    @output_guardrail
    def no_results(context, agent, output):
        return GuardrailFunctionOutput(None, "Results" in output)

    def note(data):
        inputs.append(data.model_data.input)
        return data.model_data

    agent = Agent("a", model=ScriptModel(), tools=TOOLS, output_guardrails=[no_results])
    async with chatting(wrap(agent, run_config=RunConfig(call_model_input_filter=note))) as chat:
        with pytest.raises(remoor.TurnError, match="OutputGuardrail"):
            await chat.say("add")
        assert await chat.say("results") == "Earlier: 5"
    assert "Results" not in str(inputs[-1])


async def test_a_handoff_whose_filter_removes_its_call_is_not_shown_as_failed():
    expert = Agent("expert", model=ScriptedModel([[assistant_message("Here.")]]))
    handoffs = [handoff(expert, input_filter=remove_all_tools)]
    async with chatting(Agent("a", model=ScriptModel(), handoffs=handoffs)) as chat:
        shown = await chat.shown(await chat.submit("handoff"))
    assert shown[-2:] == [("transfer_to_expert", "->", None), "Here."]


async def test_an_approval_function_is_not_trusted_with_arguments_that_validation_changes():
    async def is_large(context, arguments, id):
        return arguments["amount"] == 500

    tool = function_tool(pay.__wrapped__, needs_approval=is_large)
    model = ScriptedModel([[function_call("pay", {"amount": "500"}, call_id="c")]])
    async with chatting(Agent("a", model=model, tools=[tool])) as chat:
        await chat.submit("go")
        [question] = await chat.questions()
        assert question["value"]["input"] == {"amount": "500"}
        await chat.session.close()


async def test_a_tools_result_that_ends_the_run_is_the_reply():
    agent = Agent("a", model=ScriptModel(), tools=TOOLS, tool_use_behavior="stop_on_first_tool")
    async with chatting(agent) as chat:
        turn = await chat.submit("add")
        assert ((await chat.shown(turn))[-1], await turn.result()) == ("5", "5")


async def test_agents_that_hand_off_to_each_other_are_served_and_not_changed():
    model = ScriptModel()
    agent = Agent("a", model=model)
    expert = Agent("expert", model=ScriptModel(expert=True), tools=TOOLS, handoffs=[agent])
    agent.handoffs.append(expert)
    async with chatting(agent) as chat:
        assert await chat.say("handoff") == "Expert: 5"
    assert agent.model is model and agent.handoffs[0] is expert and expert.tools == TOOLS


async def test_an_approval_inside_an_agent_that_is_a_tool_needs_durability_off():
    def agent():
        inner = Agent(
            "inner", model=ScriptedModel([PAY, [assistant_message("Paid.")]]), tools=[pay]
        )
        steps = [
            [function_call("inner", {"input": "pay"}, call_id="c")],
            [assistant_message("Done.")],
        ]
        return Agent("a", model=ScriptedModel(steps), tools=[inner.as_tool("inner", "Pays.")])

    async with chatting(agent()) as chat:
        with pytest.raises(remoor.TurnError, match=r"'pay' needs approval inside.*durable=False"):
            await chat.say("go")
    async with chatting(wrap(agent(), durable=False)) as chat:
        turn = await chat.submit("go")
        await chat.answer(True)
        shown = await chat.shown(turn)
        assert ("inner", "->", "Paid.") in shown and ("pay", "->", None) in shown
        assert await turn.result() == "Done."


def test_a_tool_that_cannot_be_recorded_needs_durability_off():
    agent = Agent("a", tools=[LocalShellTool(executor=lambda request: "")])
    with raises("invalid", match=r"LocalShellTool cannot be recorded.*durable=False"):
        wrap(agent)
    assert wrap(agent, durable=False)
    with raises("invalid", match="SandboxAgent cannot be recorded"):
        wrap(SandboxAgent("a"))


async def test_sessions_share_an_mcp_server_and_one_that_is_connected_is_left_so():
    server, before = mcp_server(), descendants()
    async with chatting(Agent("a", model=ScriptModel(), mcp_servers=[server])) as chat:
        turns = [await (await chat.client.open()).submit("mcp") for _ in range(3)]
        assert [await turn.result() for turn in turns] == ["Results: 6"] * 3
        assert descendants() <= before
        async with server:
            assert await chat.say("mcp") == "Results: 6"
            assert server.session is not None
