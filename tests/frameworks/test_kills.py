"""The worker is killed in the middle of a turn, and nothing that had finished is done again."""

import os
import signal

import pytest

import remoor
from tests.frameworks.chat import chatting
from tests.frameworks.script import AGENTS
from tests.frameworks.test_conversations import ADD, PAY, until_result
from tests.support.checks import history, kinds
from tests.support.processes import descendants, until_dead

pytestmark = pytest.mark.long


@pytest.fixture(params=AGENTS)
async def chat(request, socket_folder):
    options = {"store": socket_folder / "db", "policy": remoor.Policy(drain=0)}
    async with chatting(AGENTS[request.param], workers=1, **options) as chat:
        await chat.say("say hello")
        yield chat


async def kill(pid):
    assert pid in descendants()
    os.kill(pid, signal.SIGKILL)
    await until_dead(pid)


async def test_a_kill_during_a_model_call_repeats_only_that_call(chat, probe):
    turn = await chat.submit(probe.prompt("stall model"))
    async for output in turn.outputs():
        if output == "Results: ":
            break
    await kill(await probe.reached())
    await probe.reached(times=2)
    probe.open()
    working, call, _, reply = await chat.shown(turn)
    assert (working, call, reply) == ("Working. ", ADD, "Results: 5")
    assert probe.calls() == ["model", "add", "model", "model"]
    assert await chat.say("recall") == "Earlier: say hello | stall model"


async def test_a_kill_during_a_tool_repeats_only_that_tool(chat, probe):
    turn = await chat.submit(probe.prompt("stall tool"))
    await until_result(turn)
    await kill(await probe.reached())
    await probe.reached(times=2)
    probe.open()
    shown = await chat.shown(turn)
    assert (len(shown), shown[0], shown[-1]) == (6, "Working. ", "Results: 5, released")
    assert sorted(probe.calls()) == ["add", "model", "model", "stall", "stall"]
    assert await chat.say("results") == "Earlier: 5 | released"


async def test_a_kill_during_a_question_leaves_it_open_and_repeats_nothing(chat, probe):
    turn = await chat.submit(probe.prompt("pay"))
    [question] = await chat.questions()
    await kill((await chat.info()).pid)
    await chat.session.answer(question["id"], True)
    assert await chat.shown(turn) == ["Working. ", PAY, ("pay", "->", "paid 5"), "Results: paid 5"]
    assert probe.calls() == ["model", "pay", "model"]
    events = kinds(await history(chat.session))
    assert (events.count("question"), events.count("turn_resumed")) == (1, 1)
