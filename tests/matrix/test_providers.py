"""Each framework with its real OpenAI client, against a stand-in for the API on loopback.

Local model servers often give every tool call the same id, so the stand-in can do that too.
"""

import itertools
import json

import pytest
from aiohttp import test_utils, web

import remoor
from tests.frameworks.chat import chatting

pytestmark = pytest.mark.long


class Api:
    """A prompt is JSON: a list of rounds, each a list of the `[id, amount]` of its calls."""

    def __init__(self):
        self.requests = []

    async def complete(self, request):
        messages = (await request.json())["messages"]
        self.requests.append(messages)
        start = max(place for place, message in enumerate(messages) if message["role"] == "user")
        prompt, since = messages[start]["content"], messages[start:]
        if prompt == "fail":
            return web.json_response({"error": {"message": "no credit is left"}}, status=402)
        rounds = json.loads(prompt)[sum(message["role"] == "assistant" for message in since) :]
        if rounds:
            deltas = [delta for n, call in enumerate(rounds[0]) for delta in _call(n, *call)]
        else:
            deltas = [{"content": "All "}, {"content": "done."}]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        head = {"id": f"r{len(self.requests)}", "object": "chat.completion.chunk", "created": 1}
        for delta in itertools.chain([{"role": "assistant"}], deltas, [{}]):
            finish = None if delta else "tool_calls" if rounds else "stop"
            choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
            chunk = {**head, "model": "stand-in", "choices": choices}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
        await response.write(b"data: [DONE]\n\n")
        return response


def _call(index, id, amount):
    function = {"name": "pay", "arguments": '{"amount":'}
    yield {"tool_calls": [{"index": index, "id": id, "type": "function", "function": function}]}
    yield {"tool_calls": [{"index": index, "function": {"arguments": f"{amount}}}"}}]}


def with_pydantic_ai(url, pay):
    from pydantic_ai import Agent, Tool
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("stand-in", provider=OpenAIProvider(base_url=url, api_key="none"))
    return Agent(model, tools=[Tool(pay, requires_approval=True)])


def with_langgraph(url, pay):
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="stand-in", base_url=url, api_key="none")
    return create_agent(model, [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])


def with_openai_agents(url, pay):
    from agents import Agent, OpenAIChatCompletionsModel, function_tool, set_tracing_disabled
    from openai import AsyncOpenAI

    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel("stand-in", AsyncOpenAI(base_url=url, api_key="none"))
    return Agent("assistant", model=model, tools=[function_tool(pay, needs_approval=True)])


@pytest.fixture(params=[with_pydantic_ai, with_langgraph, with_openai_agents])
async def chat(request, socket_folder):
    """Its turns are suspended as soon as they wait, so each answer starts a new attempt."""
    api, paid = Api(), []

    def pay(amount: int) -> str:
        """Pay an amount."""
        paid.append(amount)
        return f"paid {amount}"

    app = web.Application()
    app.router.add_post("/v1/chat/completions", api.complete)
    options = {"store": socket_folder / "db", "policy": remoor.Policy(suspend_after=0.01)}
    async with (
        test_utils.TestServer(app, host="127.0.0.1") as server,
        chatting(request.param(f"http://127.0.0.1:{server.port}/v1", pay), **options) as chat,
    ):
        chat.requests, chat.paid = api.requests, paid
        yield chat


async def approve_only(chat, amount, rounds):
    """Run a turn, and return the amounts that were asked about and the data of its end."""
    asked = []
    async for event in await chat.submit(json.dumps(rounds)):
        if event.kind == "question":
            asked.append(event.data["value"].get("input", {}).get("amount"))
            await chat.suspended()
            await chat.session.answer(event.data["id"], asked[-1] == amount)
    return asked, event.data


async def test_approvals_outlive_their_attempts_and_no_request_is_repeated(chat):
    asked, end = await approve_only(chat, 7, [[["a", 5], ["b", 7]]])
    assert (sorted(asked), chat.paid, end["value"]) == ([5, 7], [7], "All done.")
    await chat.session.reload()
    await chat.say("[]")
    assert len(chat.requests) == 3
    results = {m["tool_call_id"]: m["content"] for m in chat.requests[-1] if m["role"] == "tool"}
    assert "refused" in results["a"] and results["b"] == "paid 7"


async def test_a_providers_error_names_its_cause_and_the_chat_goes_on(chat):
    with pytest.raises(remoor.TurnError, match="no credit is left"):
        await chat.say("fail")
    assert await chat.say("[]") == "All done."


@pytest.mark.parametrize("amount", [5, 7])
@pytest.mark.parametrize(
    "turns",
    [
        pytest.param([[[["a", 5], ["a", 7]]]], id="one response"),
        pytest.param([[[["a", 5]], [["a", 7]]]], id="one turn"),
        pytest.param([[[["a", 5]]], [[["a", 7]]]], id="two turns"),
    ],
)
async def test_an_answer_never_covers_another_call_with_the_same_id(chat, turns, amount):
    """A framework may refuse such calls, so the turn need not get as far as both questions."""
    asked = [each for rounds in turns for each in (await approve_only(chat, amount, rounds))[0]]
    assert chat.requests and chat.paid == [amount] * (amount in asked)
