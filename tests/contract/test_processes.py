"""Wedged agents, dead workers, and the processes that agents start."""

import asyncio
import contextlib
import os
import signal
import subprocess
import threading
import time

import pytest

import remoor
from tests.contract.rig import KEY, killable, only, serving
from tests.support.agents import (
    WHO,
    Scripted,
    block_in_c,
    die,
    forever,
    plain_scripted,
    script,
    spin,
    swallow_cancellation,
)
from tests.support.checks import collect, data, history, logged, raises, run
from tests.support.processes import alive, descendants, until_dead
from tests.support.waiting import until

KILL_AFTER = 0.3
quick_to_kill = serving(kill_after=KILL_AFTER)
local = only(transport=("in-process", "ipc"))


@local
@killable
@quick_to_kill
@pytest.mark.parametrize("how", [spin, block_in_c, swallow_cancellation])
async def test_cancel_ends_a_wedged_turn_and_kills_its_process(rig, how):
    session = await rig.open()
    turn = await session.submit(script(how))
    pid = await anext(turn.outputs())
    await asyncio.sleep(0.05)
    assert (await rig.info()).turn == turn.id, "the supervisor still answers"
    await turn.cancel()
    with raises("cancelled"):
        await turn.result()
    assert (await run(session, WHO))["pid"] != pid
    await until_dead(pid)


@local
@killable
@serving(stall=0.2, kill_after=0.2, grace=0.1)
async def test_a_detached_wedged_turn_is_timed_out_then_killed_then_reaped(rig):
    owner = await rig.open()
    turn = await (await rig.open(role="caller")).submit(script(spin))
    events = asyncio.create_task(collect(turn))
    await logged(owner, "turn_started")
    await owner.detach()
    (pid,) = data(await events, "output")
    assert (await events)[-1].data["status"] == "timed_out"
    await until_dead(pid)
    await rig.until_reaped()


@local
@killable
@serving(plain_scripted, kill_after=KILL_AFTER)
async def test_a_stuck_thread_is_killed_with_its_process(rig):
    def agent(turn):
        turn.emit(os.getpid())
        threading.Event().wait()

    turn = await (await rig.open()).submit(script(agent))
    pid = await anext(turn.outputs())
    await turn.cancel()
    with raises("cancelled"):
        await turn.result()
    await until_dead(pid)


@quick_to_kill
async def test_a_close_that_never_returns_is_given_up_on(rig):
    session = await rig.open(config={"close": script(forever)})
    await run(session, "hello")
    began = time.monotonic()
    await session.close()
    assert time.monotonic() - began >= KILL_AFTER
    assert await rig.keys() == []


@only(workers=(0,))
@quick_to_kill
async def test_a_turn_that_was_given_up_on_wakes_and_touches_nothing(rig, new_gate, journal):
    wake, finish = new_gate(), new_gate()

    async def zombie(turn):
        session = turn.session
        with contextlib.suppress(asyncio.CancelledError):
            await turn.emit("alive")
            await forever(turn)
        while not wake.is_open():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0.005)
        session.state["haunted"] = True
        turn.emit_nowait("boo")
        for call in (turn.emit, turn.ask, session.emit, session.submit):
            with contextlib.suppress(asyncio.CancelledError, Exception):
                await call("boo")
        for late in (session.save(), session.report(title="boo")):
            with contextlib.suppress(asyncio.CancelledError, Exception):
                await late
        journal.write("woke")
        return "boo"

    async def successor(turn):
        await finish.wait()
        return turn.session.state

    session = await rig.open()
    turn = await session.submit(script(zombie))
    await logged(session, "output")
    await turn.cancel()
    following = await session.submit(script(successor))
    await finish.reached()
    before = await history(session)
    wake.open()
    await until(journal.read)
    assert await history(session) == before
    finish.open()
    assert await following.result() == {}
    assert (await turn.status())["status"] == "cancelled"
    assert (await rig.info()).report == {}


@killable
async def test_a_killed_workers_turn_is_interrupted_and_its_session_goes_on(rig):
    async def agent(turn):
        turn.session.state["saved"] = True
        await turn.session.save()
        turn.session.state["unsaved"] = True
        with turn.session.hold("dies with the agent"):
            await turn.emit(os.getpid())
            await forever(turn)

    async def recall(turn):
        return turn.session.state

    session = await rig.open()
    turn, queued = await session.submit(script(agent)), await session.submit(script(recall))
    pid = await anext(turn.outputs())
    assert pid in descendants()
    os.kill(pid, signal.SIGKILL)
    with raises("interrupted"):
        await turn.result()
    assert await queued.result() == {"saved": True}
    assert (await rig.info()).holds == []
    assert data(await history(session), "output") == [pid], "the turn ran twice"


async def test_a_blocked_worker_costs_its_neighbours_their_turn_but_not_their_budget(gate):
    policy = remoor.Policy(kill_after=KILL_AFTER, max_restarts=0)
    async with (
        remoor.Supervisor(Scripted, workers=1, policy=policy) as server,
        server.connect() as client,
    ):
        neighbour, culprit = await client.open(), await client.open()
        innocent = await neighbour.submit(script(gate.wait))
        await gate.reached()
        guilty = await culprit.submit(script(block_in_c))
        await anext(guilty.outputs())
        await asyncio.sleep(0.05)
        await guilty.cancel()
        with raises("interrupted"):
            await innocent.result()
        assert await run(neighbour, "hello") == "hello"


async def test_a_worker_that_still_responds_lets_its_other_turns_finish_before_it_is_killed(gate):
    policy = remoor.Policy(kill_after=KILL_AFTER)
    async with (
        remoor.Supervisor(Scripted, workers=1, policy=policy) as server,
        server.connect() as client,
    ):
        neighbour, culprit = await client.open(), await client.open()
        innocent = await neighbour.submit(script(gate.wait))
        guilty = await culprit.submit(script(swallow_cancellation))
        pid = await anext(guilty.outputs())
        await guilty.cancel()
        with raises("cancelled"):
            await guilty.result()
        assert (await run(await client.open(), WHO))["pid"] != pid
        gate.open()
        assert await innocent.result() is None
        await until_dead(pid)
        assert await run(neighbour, "hello") == "hello"


@only(workers=("per-session",), transport=("in-process",))
async def test_with_a_process_each_a_crash_costs_no_other_session_its_turn(rig, gate):
    innocent = await (await rig.open("neighbour")).submit(script(gate.wait))
    await gate.reached()
    with raises("interrupted"):
        await run(await rig.open(), script(die))
    gate.open()
    assert await innocent.result() is None


def family_tree():
    """Starts a child, one in a session of its own, and an orphan. Returns their pids."""

    async def agent(turn):
        line = "echo $$; setsid sleep 600 & echo $!; (trap '' TERM; sleep 600 & echo $!); sleep 600"
        shell = await turn.session.spawn("sh", "-c", line, stdout=asyncio.subprocess.PIPE)
        return [int(await shell.stdout.readline()) for _ in range(3)]

    return script(agent)


async def test_an_agents_whole_process_tree_dies_when_it_is_reloaded_or_closed(rig):
    session = await rig.open()
    for stop in (session.reload, session.close):
        pids = await run(session, family_tree())
        assert all(map(alive, pids))
        await stop()
        await until_dead(*pids)


@killable
async def test_every_process_that_an_agent_started_dies_with_its_worker(rig):
    async def unsupervised(_turn):
        return subprocess.Popen(["sleep", "600"], start_new_session=True).pid

    session = await rig.open()
    pids = [*await run(session, family_tree()), await run(session, script(unsupervised))]
    assert all(map(alive, pids))
    with raises("interrupted"):
        await run(session, script(die))
    await until_dead(*pids)


@killable
async def test_an_agents_prints_reach_the_log(rig, caplog):
    async def agent(_turn):
        print("printed by the agent")
        os.write(2, b"not UTF-8: \xff\n")

    caplog.set_level("INFO", "remoor")
    await run(await rig.open(KEY), script(agent))
    await until(lambda: "printed by the agent" in caplog.text and "not UTF-8" in caplog.text)
