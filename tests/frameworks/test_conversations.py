"""What the agents of all three frameworks do alike, with the agent in the test's process."""

import asyncio

import pytest

import remoor
from remoor.adapters._calls import REFUSED, UNFINISHED
from remoor.parts import Reasoning
from tests.frameworks.chat import chatting
from tests.frameworks.script import AGENTS
from tests.support.checks import collect, first, history, kinds
from tests.support.processes import descendants
from tests.support.waiting import until

pytestmark = pytest.mark.long

ADD, PAY = ("add", {"a": 2, "b": 3}), ("pay", {"amount": 5})


@pytest.fixture(params=AGENTS)
def framework(request):
    return request.param


@pytest.fixture
async def chat(framework):
    async with chatting(AGENTS[framework]) as chat:
        yield chat


@pytest.fixture
async def sleepy(framework, socket_folder):
    """A chat whose turns are suspended as soon as they wait."""
    options = {"store": socket_folder / "db", "policy": remoor.Policy(suspend_after=0.01)}
    async with chatting(AGENTS[framework], **options) as chat:
        yield chat


async def test_text_is_streamed_and_is_the_result(chat):
    turn = await chat.submit("say one two three")
    assert await collect(turn.outputs()) == ["one ", "two ", "three"]
    assert await turn.result() == "one two three"


async def test_reasoning_is_a_part_of_its_own(chat):
    turn = await chat.submit("think")
    assert await chat.shown(turn) == [Reasoning("Let me "), Reasoning("think."), "Done."]


async def test_a_tool_gives_one_call_and_one_result(chat):
    working, call, result, reply = await chat.shown(await chat.submit("add"))
    assert (working, call, reply) == ("Working. ", ADD, "Results: 5")
    assert result in [("add", "->", 5), ("add", "->", "5")]  # LangGraph keeps only the text.


async def test_the_model_is_told_of_a_tool_that_failed(chat):
    *_, (name, kind, _), reply = await chat.shown(await chat.submit("crash"))
    assert (name, kind, reply) == ("crash", "error", "Results: failed")


async def test_the_conversation_outlives_the_agent(chat):
    await chat.say("say a")
    await chat.say("add")
    await chat.session.reload()
    assert await chat.say("recall") == "Earlier: say a | add"
    assert await chat.say("results") == "Earlier: 5"


async def test_sessions_do_not_share_a_conversation(chat):
    sessions = [await chat.client.open(f"user-{number}") for number in range(3)]

    async def talk(session):
        for prompt in (f"I am {session.key}", "add", "recall"):
            reply = await (await session.submit(prompt)).result()
        return reply

    replies = await asyncio.gather(*map(talk, sessions))
    assert replies == [f"Earlier: I am {session.key} | add" for session in sessions]


async def test_files_reach_the_model_and_stay_in_the_conversation(chat):
    files = [
        {"url": "data:image/png;base64,iVBORw0KGgo=", "media_type": "image/png", "name": "a.png"},
        {"url": "data:,%25PDF", "media_type": "application/pdf", "name": "b.pdf"},
    ]
    assert await chat.say({"text": "files", "files": files}) == "Files: image/png, application/pdf"
    await chat.session.reload()
    assert await chat.say({"text": "recall"}) == "Earlier: files"


@pytest.mark.parametrize(
    ("input", "message"),
    [
        (7, "takes text"),
        ({"prompt": "hello"}, "takes text"),
        ({"text": "a", "files": [{"url": "data:,a"}]}, "a file is"),
        ({"files": [{"url": "s3://bucket/key", "media_type": "image/png"}]}, "http, https or data"),
        ({"files": [{"url": "data:;base64,!", "media_type": "image/png"}]}, "malformed"),
    ],
)
async def test_a_malformed_input_says_what_to_send(chat, input, message):
    with pytest.raises(remoor.TurnError, match=message):
        await chat.say(input)
    assert await chat.say("recall") == "Earlier: "


async def test_an_approved_call_runs_once_after_its_question(chat, probe):
    turn = await chat.submit(probe.prompt("pay"))
    [question] = await chat.questions()
    call = [event.data for event in await history(chat.session) if event.kind == "output"][-1]
    assert (question["value"], question["choices"]) == (call, [True, False])
    assert probe.calls() == ["model"]
    await chat.answer(True)
    assert await chat.shown(turn) == ["Working. ", PAY, ("pay", "->", "paid 5"), "Results: paid 5"]
    assert probe.calls() == ["model", "pay", "model"]


async def test_a_refused_call_does_not_run_and_the_model_is_told(chat, probe):
    turn = await chat.submit(probe.prompt("pay"))
    await chat.answer(False)
    assert await chat.shown(turn) == [
        "Working. ",
        PAY,
        ("pay", "error", REFUSED),
        "Results: refused",
    ]
    assert probe.calls() == ["model", "model"]


async def test_two_approvals_are_open_at_once_and_outlive_a_suspension(sleepy, probe):
    turn = await sleepy.submit(probe.prompt("pay twice"))
    questions = {q["value"]["input"]["amount"]: q["id"] for q in await sleepy.questions(2)}
    await sleepy.suspended()
    await sleepy.session.answer(questions[7], True)
    await sleepy.questions(1)
    await sleepy.suspended()
    await sleepy.session.answer(questions[5], False)
    shown = await sleepy.shown(turn)
    assert (len(shown), shown[-1]) == (6, "Results: refused, paid 7")
    assert probe.calls() == ["model", "pay", "model"]
    assert kinds(await history(sleepy.session)).count("question") == 2


async def test_the_sibling_of_an_approval_runs_once(sleepy, probe):
    turn = await sleepy.submit(probe.prompt("add and pay"))
    await sleepy.suspended()
    await sleepy.answer(True)
    shown = await sleepy.shown(turn)
    assert (len(shown), shown[-1]) == (6, "Results: 5, paid 5")
    assert sorted(probe.calls()) == ["add", "model", "model", "pay"]


async def test_a_cancelled_tool_gets_a_result_and_its_sibling_keeps_its_own(chat, probe):
    turn = await chat.submit(probe.prompt("stall tool"))
    await probe.reached()
    await until_result(turn)
    await turn.cancel()
    assert (await chat.shown(turn))[-1] == ("stall", "error", UNFINISHED)
    assert await chat.say("results") == "Earlier: 5 | unfinished"
    assert await chat.say("recall") == "Earlier: stall tool | results"


async def test_a_cancel_during_a_model_call_keeps_what_had_finished(chat, probe):
    turn = await chat.submit(probe.prompt("stall model"))
    await probe.reached()
    await turn.cancel()
    assert await chat.say("results") == "Earlier: 5"


async def test_a_cancel_during_a_question_leaves_no_unanswered_call(chat, probe):
    turn = await chat.submit(probe.prompt("pay"))
    await chat.questions()
    await turn.cancel()
    assert (await chat.shown(turn))[-1] == ("pay", "error", UNFINISHED)
    assert await chat.say("results") == "Earlier: unfinished"
    assert "pay" not in probe.calls()


async def test_a_turn_that_is_cancelled_while_suspended_is_remembered(sleepy):
    turn = await sleepy.submit("pay")
    await sleepy.suspended()
    await turn.cancel()
    assert await sleepy.say("recall") == "Earlier: pay"
    assert await sleepy.say("results") == "Earlier: unfinished"


async def test_a_model_error_fails_the_turn_which_is_then_forgotten(chat):
    await chat.say("say a")
    turn = await chat.submit("fail")
    with pytest.raises(remoor.TurnError, match="the model is down"):
        await turn.result()
    assert await chat.shown(turn) == ["Well, "]
    assert await chat.say("recall") == "Earlier: say a"


async def test_an_edit_and_a_regeneration_go_back_in_the_conversation(chat):
    await chat.say("say a")
    await chat.say("add", id="second")
    await chat.say("say c")
    await chat.say("say b", id="edited", replaces="second")
    assert await chat.say("recall", id="last") == "Earlier: say a | say b"
    assert await chat.say("recall", replaces="last") == "Earlier: say a | say b"


async def test_an_edit_of_a_turn_that_asked_forgets_it(chat):
    turn = await chat.submit("pay")
    await chat.answer(True)
    await turn.result()
    assert await chat.say("recall", replaces=turn.id) == "Earlier: "


async def test_a_tool_of_an_mcp_server_is_called_and_the_server_ends(chat):
    before = descendants()
    *_, call, _, reply = await chat.shown(await chat.submit("mcp"))
    assert (call, reply) == (("multiply", {"a": 2, "b": 3}), "Results: 6")
    await until(lambda: descendants() <= before)


async def test_a_handoff_gives_the_second_agents_reply(chat, probe):
    turn = await chat.submit(probe.prompt("handoff"))
    assert await turn.result() == "Expert: 5"
    assert (await chat.shown(turn))[-1].endswith("Expert: 5")
    assert probe.calls() == ["model", "model", "add", "model"]
    assert await chat.say("recall") == "Earlier: handoff"


async def until_result(turn):
    events = aiter(turn)
    while not isinstance(
        remoor.parts.read((await first(events, "output")).data), remoor.parts.ToolResult
    ):
        pass
