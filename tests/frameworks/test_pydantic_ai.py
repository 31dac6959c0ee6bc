"""What is particular to pydantic-ai."""

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    AbstractToolset,
    Agent,
    FunctionToolset,
    ImageUrl,
    ModelHTTPError,
    RunContext,
    ToolReturn,
)
from pydantic_ai.capabilities import ModelFallback, ProcessHistory, SelectModel, Toolset
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

import remoor
from remoor.adapters.pydantic_ai import wrap
from tests.frameworks.chat import chatting, sleepily
from tests.frameworks.with_pydantic_ai import mcp_toolset, model, tools

pytestmark = pytest.mark.long


async def test_a_structured_output_is_the_result_and_its_tool_is_not_shown():
    class City(BaseModel):
        name: str

    async with chatting(
        Agent(TestModel(custom_output_args={"name": "Oslo"}), output_type=City)
    ) as chat:
        turn = await chat.submit("Where?")
        assert (await turn.result(), await chat.shown(turn)) == ({"name": "Oslo"}, [])
        assert await chat.say("And now?") == {"name": "Oslo"}


async def test_dependencies_come_from_the_turn_and_a_tool_may_ask_through_it():
    agent = Agent("test", deps_type=remoor.AgentTurn)

    @agent.tool
    async def colour(ctx: RunContext[remoor.AgentTurn]) -> str:
        return await ctx.deps.ask("Which colour?")

    async with sleepily(wrap(agent, deps=lambda turn: turn)) as chat:
        turn = await chat.submit("Paint it")
        await chat.suspended()
        await chat.answer("red")
        assert await turn.result() == '{"colour":"red"}'


@pytest.mark.parametrize("own", [None, "test"])
async def test_the_model_may_be_an_option_and_the_agent_keeps_its_own(own):
    agent = Agent(own)
    before = agent.model
    async with chatting(wrap(agent, model=model())) as chat:
        assert await chat.say("say this") == "this"
    assert agent.model is before


@pytest.mark.parametrize(
    "choice", [lambda: ModelFallback(model()), lambda: SelectModel(lambda context: model())]
)
async def test_a_model_that_a_capability_chooses_is_recorded(choice, probe):
    async def down(messages, info):
        raise ModelHTTPError(503, "down")
        yield

    agent = Agent(FunctionModel(stream_function=down), toolsets=[tools], capabilities=[choice()])
    async with sleepily(agent) as chat:
        turn = await chat.submit(probe.prompt("pay"))
        await chat.suspended()
        await chat.answer(True)
        assert await turn.result() == "Results: paid 5"
    assert probe.calls() == ["model", "pay", "model"]


async def test_a_tools_exception_fails_the_turn_and_leaves_no_unanswered_call():
    agent = Agent(model())

    @agent.tool_plain
    def add(a: int, b: int) -> int:
        raise OSError("the disk is gone")

    async with chatting(agent) as chat:
        turn = await chat.submit("add")
        with pytest.raises(remoor.TurnError, match="the disk is gone"):
            await turn.result()
        assert "disk" not in str(await chat.shown(turn))
        assert await chat.say("results") == "Earlier: unfinished"


async def test_an_mcp_server_with_no_id_is_recorded_and_its_tool_can_need_approval():
    async with sleepily(Agent(model(), toolsets=[mcp_toolset().approval_required()])) as chat:
        turn = await chat.submit("mcp")
        await chat.suspended()
        await chat.answer(True)
        assert await turn.result() == "Results: 6"


class OwnToolset(AbstractToolset):
    id = None

    async def get_tools(self, ctx):
        return await tools.get_tools(ctx)

    async def call_tool(self, name, arguments, ctx, tool):
        return ToolReturn(await tools.call_tool(name, arguments, ctx, tool))


@pytest.mark.parametrize(
    "agent",
    [
        Agent(model(), toolsets=[OwnToolset()]),
        Agent(model(), capabilities=[Toolset(FunctionToolset(tools.tools.values()))]),
        Agent(model(), capabilities=[lambda ctx: Toolset(FunctionToolset(tools.tools.values()))]),
        wrap(Agent(model()), toolsets=[tools]),
    ],
    ids=["of its own class", "of a capability", "of a capability's function", "of the run"],
)
async def test_the_calls_of_every_kind_of_toolset_are_recorded(agent, probe):
    async with sleepily(agent) as chat:
        turn = await chat.submit(probe.prompt("add and pay"))
        await chat.suspended()
        await chat.answer(True)
        assert await turn.result() == "Results: 5, paid 5"
    assert probe.calls() == ["model", "add", "pay", "model"]


async def test_a_history_that_the_agent_shortens_is_stored_shortened():
    agent = Agent(model(), toolsets=[tools], capabilities=[ProcessHistory(lambda past: past[-3:])])
    async with chatting(agent) as chat:
        for prompt in ("say a", "say b", "say c"):
            await chat.say(prompt)
        await chat.session.reload()
        assert await chat.say("recall") == "Earlier: say c"


async def test_a_link_is_given_to_the_model_as_a_link():
    prompts = []
    agent = Agent("test", instructions=lambda ctx: prompts.append(ctx.prompt) or "")
    file = {"url": "https://example.com/a", "media_type": "image/png", "name": "a.png"}
    async with chatting(agent) as chat:
        await chat.say({"files": [file]})
    assert prompts == [[ImageUrl(file["url"], media_type="image/png", identifier="a.png")]]
