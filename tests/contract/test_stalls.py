"""`stall`: which silences count, and which do not."""

import asyncio
import time

from tests.contract.rig import KEY, serving, shared_workers
from tests.support.agents import forever, script
from tests.support.checks import collect, logged, raises, run

STALL = 0.6
pytestmark = serving(stall=STALL, replay_bytes=256 * 1024)


def beating(gate):
    async def beats(turn):
        while not gate.is_open():
            turn.heartbeat()
            await asyncio.sleep(0.02)

    return beats


async def test_a_silent_turn_times_out_while_a_detached_one_that_produces_is_left_alone(rig, gate):
    async def producing(turn):
        while not gate.is_open():
            await turn.emit("working")
            await asyncio.sleep(0.02)

    lively = []
    for function in (producing, beating(gate)):
        session = await rig.open(function.__name__, role="caller")
        lively.append(await session.submit(script(function)))
        await logged(session, "turn_started")
    began = time.monotonic()
    with raises("timed_out", match="stall|output|heartbeat"):
        await run(await rig.open(), script(forever))
    assert time.monotonic() - began >= STALL
    gate.open()
    assert [await turn.result() for turn in lively] == [None, None]


@shared_workers
async def test_waiting_for_a_start_an_answer_a_child_or_a_reader_is_no_stall(rig, gate):
    async def asks(turn):
        await turn.ask("may I?")

    async def floods(turn):
        for _ in range(100):
            await turn.emit(bytes(32 * 1024))

    starting = await rig.open("starting", config={"start": script(gate.wait)})
    asking, parent = await rig.open("asking"), await rig.open("parent")
    await (await rig.open("child", parent="parent")).submit(script(beating(gate)))
    turns = [
        await starting.submit("hello"),
        await asking.submit(script(asks)),
        await parent.submit(script(gate.wait)),
    ]
    outputs = (await (await rig.open("flooding")).submit(script(floods))).outputs()
    await anext(outputs)
    question = await logged(asking, "question")
    with raises("timed_out"):
        await run(await rig.open(KEY), script(forever))
    gate.open()
    await asking.answer(question.data["id"], "yes")
    assert len(await collect(outputs)) == 99
    assert [await turn.result() for turn in turns] == ["hello", None, None]
