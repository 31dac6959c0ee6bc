"""A durable turn that waits for an answer or sleeps is suspended, and costs no agent."""

import asyncio
import sys

import pytest

import remoor
from tests.durable.rig import DAY
from tests.support.checks import raises, run
from tests.support.waiting import until


async def approval(turn):
    await turn.emit("asking")
    answer = await turn.ask("refund?", choices=[True, False])
    await turn.emit("asked")
    return [answer, turn.attempt]


async def test_a_question_waits_for_days_under_one_id_and_the_answer_resumes_the_turn(rig):
    turn = await rig.submit(approval)
    question = await rig.question()
    assert question["choices"] == [True, False]
    await rig.supervisor.advance(29)
    assert (await rig.info()).state == "running"
    await rig.suspend()
    await rig.supervisor.advance(7 * DAY)
    assert (await rig.info()).questions == [question]
    await rig.session.answer(question["id"], True)
    assert await turn.result() == [True, 2]
    assert await rig.standing() == ["asking", "asked"]
    assert len(await rig.events("question")) == len(await rig.events("turn_suspended")) == 1


@pytest.mark.parametrize("durable", [remoor.durable, lambda agent: agent])
async def test_an_answer_outside_the_choices_is_refused_and_the_question_stays(rig, durable):
    await rig.start(durable(approval))
    turn = await rig.session.submit(None)
    id = (await rig.question())["id"]
    for wrong in ("no", 1, None, "x" * 1_000_000):
        with raises("invalid", match=r"one of \[True, False\]"):
            await rig.session.answer(id, wrong)
    await rig.session.answer(id, False)
    assert await turn.result() == [False, 1]


async def test_a_waiting_session_leaves_memory_and_wakes_with_no_client(stored):
    rig = stored

    async def agent(turn):
        await turn.sleep(DAY)
        rig.call("woke")

    await rig.submit(agent, retention=3600)
    await rig.session.detach()
    await rig.suspend()
    await until(lambda: not list(rig.supervisor._server.node.sessions()))
    await rig.supervisor.advance(DAY - 100)
    assert (await rig.info()).state == "waiting" and not rig.calls
    await rig.supervisor.advance(110)
    await until(lambda: rig.calls)


async def test_a_shutdown_suspends_a_waiting_turn_at_once_and_the_next_supervisor_goes_on(stored):
    rig = stored

    async def agent(turn):
        try:
            return await approval(turn)
        except asyncio.CancelledError:
            rig.call(turn.cancel_reason)
            raise

    await rig.submit(agent, drain=None, suspend_after=None)  # So no deadline can suspend it.
    question = await rig.question()
    await rig.start(remoor.durable(agent))
    assert rig.calls == ["shutdown"]
    assert (await rig.info()).state == "waiting"
    await rig.session.answer(question["id"], True)
    assert await rig.session.turn("t").result() == [True, 2]


async def test_a_turn_that_outlasts_the_drain_goes_on_under_the_next_supervisor(stored):
    rig = stored

    async def agent(turn):
        await turn.step("first", rig.call, "first")
        await turn.emit(turn.attempt)
        rig.call("working")
        await rig.crash_point(turn)

    await rig.submit(agent, attempts=1)
    await until(lambda: "working" in rig.calls)
    await rig.start(remoor.durable(agent))
    await rig.session.turn("t").result()
    assert await rig.standing() == [2]
    assert rig.calls == ["first", "working", "working"]


async def test_a_suspended_attempt_can_do_nothing_more(rig):
    async def agent(turn):
        turn.on_cancel(lambda: rig.call("on_cancel"))
        try:
            return await turn.ask("?")
        except asyncio.CancelledError:
            rig.call(turn.cancel_reason)
            turn.session.state["dirty"] = True
            for late in (
                lambda: turn.step("undo", rig.call, "undo"),
                lambda: turn.ask("again?"),
                lambda: turn.sleep(1),
                lambda: turn.checkpoint(1),
                lambda: turn.emit("bye"),
                turn.session.save,
            ):
                with pytest.raises(asyncio.CancelledError):
                    await late()
            rig.call("all refused")
            return "ignored"

    turn = await rig.submit(agent)
    question = await rig.question()
    await rig.suspend()
    await rig.session.answer(question["id"], "yes")
    assert await turn.result() == "yes"
    assert rig.calls == ["suspend", "all refused"]
    assert await rig.standing() == []


@pytest.mark.parametrize("pin", ["hold", "spawn", "step"])
async def test_a_turn_is_not_suspended_while_it_has_other_work(rig, pin):
    release = asyncio.Event()

    async def other_work(turn):
        if pin == "hold":
            with turn.session.hold("busy"):
                await release.wait()
        elif pin == "spawn":
            process = await turn.session.spawn(sys.executable, "-c", "input()", stdin=-1)
            rig.call("spawned")
            await release.wait()
            await process.communicate(b"\n")
        else:
            await turn.step("slow", release.wait)

    async def agent(turn):
        await asyncio.gather(other_work(turn), turn.step("asking", turn.ask, "?"))

    await rig.submit(agent)
    await rig.question()
    await until(lambda: rig.calls or pin != "spawn")
    await rig.supervisor.advance(100)
    assert (await rig.info()).state == "running"
    release.set()

    async def suspended():
        await rig.supervisor.advance(30)
        return (await rig.info()).state == "waiting"

    await until(suspended)


async def test_waits_count_toward_neither_stall_nor_max_turn_but_toward_the_timeout(rig):
    async def agent(turn):
        for _ in range(3):
            await turn.sleep(turn.input)

    turn = await rig.submit(agent, 25, stall=10, max_turn=10)
    await rig.supervisor.advance(80)
    assert await turn.result() is None
    turn = await rig.session.submit(DAY, timeout=1.5 * DAY)
    await rig.supervisor.advance(1.4 * DAY)
    assert (await turn.status())["status"] == "running"
    await rig.supervisor.advance(0.2 * DAY)
    with raises("timed_out", match="its timeout"):
        await turn.result()


async def test_max_turn_sums_the_attempts(rig):
    async def agent(turn):
        await rig.crash_point(turn, turn.attempt)

    turn = await rig.submit(agent, max_turn=100)
    await rig.supervisor.advance(60)
    await rig.crash()
    await rig.supervisor.advance(45)
    with raises("timed_out", match="max_turn"):
        await turn.result()


async def test_max_wait_bounds_a_question_and_refuses_a_longer_sleep(rig):
    async def agent(turn):
        with raises("invalid", match="max_wait"):
            await turn.sleep(DAY + 1)
        with pytest.raises(TimeoutError):
            await turn.ask("?")
        await rig.crash_point(turn, 2)
        return turn.attempt

    turn = await rig.submit(agent, max_wait=DAY)
    await rig.question()
    await rig.supervisor.advance(DAY - 1)
    assert (await rig.info()).state == "waiting"
    await rig.supervisor.advance(2)
    await rig.crash()
    assert await turn.result() == 3
    assert len(await rig.events("question")) == 1


async def test_an_ordinary_sleep_follows_the_clock_and_is_no_stall(rig):
    await rig.start(lambda turn: turn.sleep(100), stall=10)
    turn = await rig.session.submit(None)
    await rig.supervisor.advance(99)
    assert (await rig.info()).state == "running"
    await rig.supervisor.advance(2)
    assert await turn.result() is None


@pytest.mark.parametrize("how", ["cancel", "interrupt", "close"])
async def test_a_waiting_turn_ends_at_once_and_runs_no_code(rig, how):
    async def agent(turn):
        rig.call(turn.input)
        if turn.input == "waits":
            await turn.ask("?")

    turn = await rig.submit(agent, "waits")
    await rig.question()
    queued = await rig.session.submit("queued")
    await rig.suspend()
    assert rig.calls == ["waits"]
    if how == "interrupt":
        await rig.session.submit("interrupt", if_busy="interrupt")
    else:
        await (turn.cancel() if how == "cancel" else rig.session.close())
    with raises("cancelled"):
        await turn.result()
    if how != "close":
        await queued.result()
    expected = {"cancel": ["queued"], "interrupt": ["interrupt", "queued"], "close": []}
    assert rig.calls == ["waits", *expected[how]]


async def test_a_steer_starts_the_next_attempt_and_is_taken_once(rig):
    async def agent(turn):
        steers = turn.steering()
        rig.calls.append(steers)
        return [steers, await turn.ask("?")]

    turn = await rig.submit(agent)
    await rig.question()
    await rig.suspend()
    steer = await rig.session.submit("hurry", if_busy="steer")
    await until(lambda: len(rig.calls) == 2)
    await rig.suspend()
    await rig.session.answer((await rig.question())["id"], "yes")
    # The first attempt's call found nothing, and its question came after that, so it stays empty.
    assert await turn.result() == [[], "yes"]
    assert (await steer.status())["status"] == "running"


async def test_steers_that_were_taken_are_given_to_the_next_attempt_at_the_same_place(rig):
    async def agent(turn):
        heard = []
        await turn.ask("ready?")
        polled = turn.steering()
        turn.on_steer(heard.append)
        await turn.ask("more?")
        await until(lambda: heard)
        await rig.crash_point(turn)
        return [polled, heard]

    turn = await rig.submit(agent)
    for value, steer in (("ready?", "one"), ("more?", "two")):
        question = await rig.question(value)
        await rig.session.submit(steer, if_busy="steer", id=steer)
        await rig.session.answer(question["id"], None)
    await rig.crash()
    assert await turn.result() == await rig.session.turn("two").result() == [["one"], ["two"]]
    assert await rig.events("steered") == [{"input": "one"}, {"input": "two"}]


async def test_an_answer_never_reaches_another_question(rig):
    async def agent(turn):
        return await turn.ask(f"pay {turn.attempt}?")

    turn = await rig.submit(agent, attempts=3)
    for attempt in (1, 2, 3):
        question = await rig.question(f"pay {attempt}?")
        await rig.suspend()
        await rig.session.answer(question["id"], True)
    await rig.question("pay 4?")
    await rig.supervisor.advance(30)
    with raises("interrupted", match="another question"):
        await turn.result()


async def test_a_question_that_is_not_asked_again_is_withdrawn_at_the_next_suspension(rig):
    async def agent(turn):
        asking = asyncio.ensure_future(turn.ask(f"version {turn.attempt}"))
        await asyncio.sleep(0)
        await rig.crash_point(turn)
        await asking

    await rig.submit(agent)
    await rig.crash()
    await rig.question("version 2")
    assert len((await rig.info()).questions) == 2
    await rig.suspend()
    assert [question["value"] for question in (await rig.info()).questions] == ["version 2"]


async def test_an_answer_is_kept_while_there_is_no_room_to_wake_the_session(stored):
    rig = stored
    turn = await rig.submit(approval, max_sessions=1)
    question = await rig.question()
    await rig.suspend()
    other = await rig.client.open("other")
    await rig.session.answer(question["id"], True)
    await rig.supervisor.advance(10)
    assert (await turn.status())["status"] == "running"
    await other.close()
    await rig.supervisor.advance(60)
    assert await turn.result() == [True, 2]


async def test_a_waiting_child_keeps_its_parent_and_its_question_open_past_max_turn(rig):
    async def parent(turn):
        child = await turn.session.client.open("child", parent=turn.session.key, agent="child")
        return await (await child.submit(None)).result()

    await rig.start({"parent": parent, "child": remoor.durable(approval)}, max_turn=100)
    turn = await rig.session.submit(None)
    question = await rig.question()
    assert question["choices"] == [True, False]
    await rig.suspend("child")
    await rig.supervisor.advance(DAY)
    with raises("invalid"):
        await rig.session.answer(question["id"], "yes")
    await rig.session.answer(question["id"], True)
    assert await turn.result() == [True, 2]


async def test_a_turn_waits_while_its_agent_is_not_served(stored):
    rig = stored
    await rig.start({"refunds": remoor.durable(approval)})
    await rig.session.submit(None, id="t")
    question = await rig.question()
    await rig.start({"other": print})
    await rig.session.answer(question["id"], True)
    await rig.supervisor.advance(200)
    assert (await rig.info()).state == "waiting"
    await rig.start({"refunds": remoor.durable(approval)})
    await rig.supervisor.advance(400)
    assert await rig.session.turn("t").result() == [True, 2]


async def test_a_turn_whose_agent_is_no_longer_durable_is_interrupted(stored):
    rig = stored
    await rig.submit(approval)
    question = await rig.question()
    await rig.start(approval)
    await rig.session.answer(question["id"], True)
    with raises("interrupted", match="no longer durable"):
        await rig.session.turn("t").result()


async def test_without_a_store_a_shutdown_interrupts_a_waiting_turn():
    async with remoor.testing.Supervisor(remoor.durable(approval)) as supervisor:
        client = await supervisor.connect().__aenter__()
        turn = await (await client.open()).submit(None)
        ended = asyncio.ensure_future(turn.result())
        await supervisor.advance(60)
    with raises("interrupted"):
        await ended
    await client.aclose()


async def test_crashes_in_a_row_end_the_turn_and_do_not_block_the_next(rig):
    async def agent(turn):
        if turn.input == "fine":
            return "ran"
        if turn.attempt == 3:
            await turn.step("progress", int)
        return await rig.crash_point(turn, turn.attempt)

    turn = await rig.submit(agent, attempts=3, max_restarts=1)
    for _ in range(5):
        assert (await turn.status())["status"] == "running"
        await rig.crash()
    with raises("interrupted", match="3 attempts in a row failed"):
        await turn.result()
    assert await run(rig.session, "fine") == "ran"


async def test_attempts_back_off(rig):
    async def agent(turn):
        rig.call(rig.supervisor.now)
        await rig.crash_point(turn, turn.attempt)

    await rig.submit(agent, attempts=20)
    for crashes in range(1, 13):
        await rig.crash(then_advance=min(0.1 * 2 ** (crashes - 1), 60) - 0.01)
        assert len(rig.calls) == crashes
        await rig.supervisor.advance(0.011)
        await until(lambda crashes=crashes: len(rig.calls) > crashes)


async def test_a_waiting_turn_lists_its_last_finished_steps_until_it_ends(stored):
    rig, names = stored, ["dropped", *(f"{number}: a/b" for number in range(9)), "x" * 100]

    async def agent(turn):
        if not turn.resumed_from:
            for name in names:
                await turn.step(name, int)
            await turn.checkpoint(True)
        await turn.step("unfinished", turn.ask, "Go on?")

    await rig.submit(agent)
    question = await rig.question()
    await rig.session.detach()
    await rig.suspend()
    await until(lambda: not list(rig.supervisor._server.node.sessions()))
    [info] = await rig.client.sessions()
    assert info.steps == [*names[1:-1], "x" * 80]
    await (await rig.client.open(info.key)).answer(question["id"], True)
    await rig.reaches("idle")
    assert (await rig.info()).steps == []


async def test_a_suspension_says_when_its_turn_goes_on_and_not_when_a_schedule_fires(rig):
    async def agent(turn):
        await turn.session.schedule("reminder", after=3600)
        await turn.ask("Go on?", timeout=DAY)

    await rig.submit(agent)
    await rig.question()
    await rig.suspend()
    [suspended], [schedule] = await rig.events("turn_suspended"), (await rig.info()).schedules
    assert suspended["until"] - schedule["next"] == pytest.approx(DAY - 3600, abs=60)
