"""What counts as a failed attempt, and what the next attempt starts from."""

import asyncio

import remoor
from tests.support.checks import raises
from tests.support.waiting import until


def failing_to_start(rig, times):
    class Agent:
        def __init__(self, session):
            rig.call("start")
            if len(rig.calls) <= times:
                raise ConnectionError("the database is away")

        async def turn(self, turn):
            return turn.attempt

    return Agent


async def test_a_first_start_that_fails_is_tried_again(rig):
    turn = await rig.submit(failing_to_start(rig, 2), attempts=3, max_restarts=0)
    for _ in range(2):
        await rig.supervisor.advance(1)
    assert await turn.result() == 1
    assert [event.kind async for event in turn] == ["turn_started", "turn_ended"]


async def test_first_starts_that_keep_failing_use_up_the_attempts(rig):
    turn = await rig.submit(failing_to_start(rig, 3), attempts=3)
    for _ in range(2):
        await rig.supervisor.advance(1)
    with raises("interrupted", match="3 attempts in a row failed.*the database is away"):
        await turn.result()


async def test_a_turn_that_has_never_started_outlives_its_supervisor(stored):
    agent = failing_to_start(stored, 1)
    await stored.submit(agent)
    await stored.supervisor.advance(0.01)
    assert stored.calls == ["start"]
    await stored.start(remoor.durable(agent))
    await stored.supervisor.advance(1)
    assert await stored.session.turn("t").result() == 1


async def test_a_checkpoint_at_the_top_of_a_loop_repeats_no_step(rig):
    async def agent(turn):
        for place in range(turn.resumed_from or 0, 3):
            await turn.checkpoint(place)
            await turn.emit(place)
            await turn.step("pay", rig.call, place)
            if place == 1:
                await rig.crash_point(turn)

    turn = await rig.submit(agent)
    await rig.crash()
    await turn.result()
    assert rig.calls == await rig.standing() == [0, 1, 2]


async def test_a_checkpoint_with_the_same_value_still_drops_the_records_before_it(rig):
    async def agent(turn):
        while len(rig.calls) < 3:
            await turn.step("poll", lambda: rig.call(turn.step_key))
            await turn.checkpoint("polling")
            await rig.crash_point(turn)

    turn = await rig.submit(agent)
    await rig.crash()
    await turn.result()
    assert len(set(rig.calls)) == 3


async def test_a_turn_is_not_suspended_while_it_is_handling_a_steer(rig):
    go_on = asyncio.Event()

    async def agent(turn):
        async def on_steer(input):
            await rig.call(input, go_on.wait())
            question.cancel()

        turn.on_steer(on_steer)
        await asyncio.wait([question := asyncio.create_task(turn.ask("?"))])
        return turn.attempt

    turn = await rig.submit(agent)
    await rig.question()
    await rig.session.submit("never mind", if_busy="steer")
    await until(lambda: rig.calls)
    await rig.supervisor.advance(30)
    assert await rig.events("turn_suspended") == []
    go_on.set()
    assert await turn.result() == 1
