"""Submitting, queueing, steering and cancelling turns."""

import asyncio
import time

import pytest

import remoor
from tests.contract.rig import tight_limits
from tests.support.agents import WHO, fail, forever, script
from tests.support.checks import collect, data, first, history, kinds, logged, raises, run
from tests.support.waiting import until

EDGES = ("turn_started", "turn_ended")


async def test_turns_run_one_at_a_time_in_the_order_submitted(rig, gate):
    session = await rig.open()
    turns = [await session.submit(script(gate.wait))]
    await gate.reached()
    turns += await asyncio.gather(*(session.submit(number) for number in range(5)))
    info = await rig.info()
    assert (info.state, info.turn) == ("running", turns[0].id)
    assert info.queued == [turn.id for turn in turns[1:]]
    assert [(await turn.status())["status"] for turn in turns[:2]] == ["running", "queued"]
    gate.open()
    assert [await turn.result() for turn in turns[1:]] == list(range(5))
    edges = [(e.kind, e.turn) for e in await history(session) if e.kind in EDGES]
    assert edges == [(kind, turn.id) for turn in turns for kind in EDGES]
    assert kinds(await collect(turns[1])) == ["turn_queued", "turn_started", "output", "turn_ended"]


async def test_two_clients_that_open_and_submit_to_a_new_key_at_once_share_one_agent(rig, journal):
    async def visit(client):
        session = await client.open("new", config={"journal": journal.path})
        return session.created, await run(session, WHO)

    clients = [await rig.connect() for _ in range(4)]
    created, agents = zip(*await asyncio.gather(*map(visit, clients)), strict=True)
    assert sorted(created) == [False, False, False, True]
    assert len({agent["instance"] for agent in agents}) == 1
    assert journal.steps() == ["start", "started"]


async def test_the_same_id_gives_the_same_turn_or_a_conflict(rig):
    session, other = await rig.open(), await rig.open_elsewhere()
    turns = await asyncio.gather(*(s.submit("once", id="t1") for s in (session, other)))
    assert [await turn.result() for turn in turns] == ["once", "once"]
    again = await session.submit("once", id="t1", if_busy="reject")
    assert (again.id, await collect(again.outputs())) == ("t1", ["once"])
    with raises("conflict"):
        await session.submit("different", id="t1")
    assert data(await history(session), "output") == ["once"]
    assert await other.turn("t1").result() == "once"
    with raises("not_found"):
        await session.turn("t2").result()


async def test_reject_refuses_a_busy_session_and_leaves_the_id_unused(rig, gate):
    session = await rig.open()
    running = await session.submit(script(gate.wait), if_busy="reject")
    with raises("busy") as caught:
        await session.submit("refused", id="t2", if_busy="reject")
    assert caught.value.retryable
    gate.open()
    await running.result()
    assert await run(session, "accepted", id="t2", if_busy="reject") == "accepted"


async def test_interrupt_cancels_the_running_turn_and_runs_the_new_one(rig, gate):
    session = await rig.open()
    running = await session.submit(script(gate.wait))
    await gate.reached()
    assert await run(session, "instead", if_busy="interrupt") == "instead"
    with raises("cancelled"):
        await running.result()
    assert await run(session, "when idle", if_busy="interrupt") == "when idle"


@pytest.mark.parametrize("if_busy", ["interrupt", "steer"])
async def test_an_input_with_a_target_leaves_every_other_turn_alone(rig, gate, if_busy):
    session = await rig.open()
    earlier = await session.submit("earlier")
    await earlier.result()
    running = await session.submit(script(gate.wait))
    await gate.reached()
    with raises("conflict", match=running.id):
        await session.submit("too late", if_busy=if_busy, target=earlier.id)
    assert [turn.status for turn in await session.turns()] == ["completed", "running"]
    assert await run(session, "instead", if_busy="interrupt", target=running.id) == "instead"
    assert await run(session, "when idle", if_busy=if_busy, target=running.id) == "when idle"


async def test_a_running_turn_takes_steered_input_and_the_steers_end_with_it(rig):
    async def agent(turn):
        await turn.emit("listening")
        taken = []
        while len(taken) < 2:
            taken += await until(turn.steering)
        return [taken, turn.steering()]

    session = await rig.open()
    running = await session.submit(script(agent))
    await logged(session, "output")
    steers = [await session.submit(word, if_busy="steer") for word in ("left", "right")]
    for turn in (running, *steers):
        assert await turn.result() == [["left", "right"], []]
    events = await history(session)
    assert data(events, "steered") == [{"input": "left"}, {"input": "right"}]
    assert kinds(events).count("turn_started") == 1


async def test_on_steer_leaves_the_inputs_that_it_is_not_for_to_run_next(rig):
    async def agent(turn):
        heard = asyncio.Queue()
        turn.on_steer(heard.put_nowait, only=lambda input: input.startswith("/"))
        return await heard.get()

    async def later(turn):
        return "its own turn"

    session = await rig.open()
    inputs = (script(agent), script(later), "/taken")
    turns = [await session.submit(input, if_busy="steer") for input in inputs]
    assert [await turn.result() for turn in turns] == ["/taken", "its own turn", "/taken"]


async def test_on_steer_takes_each_input_even_one_that_came_first(rig, gate):
    async def agent(turn):
        await gate.wait()
        heard = asyncio.Queue()
        turn.on_steer(heard.put_nowait)
        await turn.emit(await heard.get())
        return [await heard.get(), turn.steering()]

    session = await rig.open()
    running = await session.submit(script(agent))
    await gate.reached()
    await session.submit("early", if_busy="steer")
    gate.open()
    assert (await logged(session, "output")).data == "early"
    await session.submit("late", if_busy="steer")
    assert await running.result() == ["late", []]
    assert await run(session, "when idle", if_busy="steer") == "when idle"
    assert data(await history(session), "output") == ["early", "when idle"]


async def test_queued_and_steered_input_survives_a_disconnect_and_a_failed_turn(rig, gate):
    async def agent(turn):
        await gate.wait()
        await fail(turn)

    leaver = await rig.connect()
    session = await leaver.open("chat")
    await session.submit(script(agent))
    await gate.reached()
    await session.submit("queued", id="q")
    await session.submit("steered", id="s", if_busy="steer")
    await leaver.aclose()
    await rig.until_info(lambda info: info.owners == 0)
    gate.open()
    session = await rig.open()
    assert [await session.turn(id).result() for id in "qs"] == ["queued", "steered"]
    assert data(await history(session), "output") == ["steered", "queued"], "a steer runs next"


async def test_cancelling_a_session_ends_the_running_turn_and_the_queued_ones(rig, gate):
    session = await rig.open()
    await session.cancel()
    turns = [await session.submit(script(gate.wait))]
    await gate.reached()
    turns += [await session.submit("queued"), await session.submit("steered", if_busy="steer")]
    await session.cancel()
    for turn in turns:
        with raises("cancelled"):
            await turn.result()
    assert await run(session, "later") == "later"
    assert data(await history(session), "output") == ["later"]


async def test_cancelling_a_turn_touches_no_other_and_is_harmless_once_it_has_ended(rig, gate):
    session = await rig.open()
    ended = await session.submit("ended")
    running = await session.submit(script(gate.wait))
    dropped, kept = await session.submit("dropped"), await session.submit("kept")
    await gate.reached()
    await ended.cancel()
    await dropped.cancel()
    with raises("cancelled"):
        await dropped.result()
    assert (await running.status())["status"] == "running"
    await running.cancel()
    assert [await ended.result(), await kept.result()] == ["ended", "kept"]
    assert kinds(await collect(dropped)) == ["turn_queued", "turn_ended"]


async def test_a_turn_cancelled_while_its_agent_starts_never_runs(rig, gate, journal):
    async def agent(_turn):
        journal.write("ran")

    session = await rig.open(config={"start": script(gate.wait)})
    turn = await session.submit(script(agent))
    await gate.reached()
    await turn.cancel()
    with raises("cancelled"):
        await turn.result()
    gate.open()
    assert await run(session, "next") == "next"
    assert journal.read() == []


async def test_a_turns_own_timeout_ends_it_and_no_other(rig):
    session = await rig.open()
    began = time.monotonic()
    slow = await session.submit(script(forever), timeout=0.1)
    after = await session.submit("after")
    with raises("timed_out"):
        await slow.result()
    assert time.monotonic() - began >= 0.1
    assert await after.result() == "after"


async def test_outputs_delivers_what_came_before_a_failure_and_then_raises(rig):
    async def agent(turn):
        await turn.emit("partial")
        await fail(turn)

    turn = await (await rig.open()).submit(script(agent))
    outputs = turn.outputs()
    assert await anext(outputs) == "partial"
    with raises("failed") as caught:
        await anext(outputs)
    assert isinstance(caught.value, remoor.TurnError)
    assert not caught.value.retryable
    ended = (await first(aiter(turn), "turn_ended")).data
    assert ended == await turn.status()
    assert (ended["status"], ended["value"]) == ("failed", None)
    assert "the agent broke" in ended["error"]


async def test_giving_up_on_a_result_leaves_the_turn_and_other_waiters_alone(rig, gate):
    turn = await (await rig.open()).submit(script(gate.wait))
    impatient, patient = (asyncio.ensure_future(turn.result()) for _ in range(2))
    await gate.reached()
    impatient.cancel()
    await rig.info()
    gate.open()
    assert await patient is None
    assert (await turn.status())["status"] == "completed"


@tight_limits
async def test_a_full_queue_refuses_until_there_is_room(rig):
    session = await rig.open()
    await run(session, "warm up")
    await session.submit(script(forever))
    waiting = [await session.submit(number) for number in range(2)]
    for if_busy in ("queue", "steer"):
        with raises("capacity") as caught:
            await session.submit("one too many", if_busy=if_busy)
    assert caught.value.retryable
    await waiting[0].cancel()
    turn = await session.submit("fits")
    assert (await rig.info()).queued == [waiting[1].id, turn.id]


async def test_bad_arguments_are_invalid_and_cost_nothing(rig):
    session = await rig.open()
    for options in (
        *({"if_busy": "later"}, {"id": ""}, {"id": 7}, {"id": "x" * 257}),
        *({"timeout": -1}, {"timeout": "soon"}, {"timeout": float("nan")}),
    ):
        with raises("invalid"):
            await session.submit("hello", **options)
    with raises("invalid"):
        await session.reload(if_busy="steer")
    with raises("invalid"):
        await session.answer(None, "yes")
    assert await history(session) == []
