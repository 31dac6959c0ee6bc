"""Schedules on a manual clock, with and without a store."""

import asyncio
from datetime import UTC, datetime

import pytest

from tests.durable.rig import DAY
from tests.support.checks import raises, run
from tests.support.waiting import until


def recording(rig):
    """An agent that notes its inputs. The input "wait" runs until it is cancelled."""

    async def agent(turn):
        rig.call(turn.input)
        if turn.input == "wait":
            await asyncio.Event().wait()

    return agent


async def listed(rig):
    return [schedule["id"] for schedule in (await rig.info()).schedules]


async def test_each_kind_of_schedule_fires_at_its_time(rig):
    await rig.start(recording(rig))
    now = rig.supervisor._clock.unix()
    await rig.session.schedule("every", id="c", every=40)
    await rig.session.schedule("at", id="b", at=datetime.fromtimestamp(now + 20, UTC))
    await rig.session.schedule("after", id="a", after=10)
    info = await rig.info()
    assert info.schedules[0] == {"id": "a", "next": pytest.approx(now + 10, abs=1e-3), "user": None}
    assert await listed(rig) == ["a", "b", "c"]
    assert "in 10s a schedule fires" in info.why
    await rig.supervisor.advance(9)
    assert rig.calls == []
    await rig.supervisor.advance(111)
    assert rig.calls == ["after", "at", "every", "every", "every"]
    assert await listed(rig) == ["c"]


async def test_the_same_id_replaces_and_unschedule_removes(rig):
    await rig.start(recording(rig))
    id = await rig.session.schedule("old", every=10)
    assert await rig.session.schedule("new", id=id, every=25) == id
    await rig.supervisor.advance(30)
    await rig.session.unschedule(id)
    await rig.session.unschedule(id)
    await rig.supervisor.advance(100)
    assert (rig.calls, await listed(rig)) == (["new"], [])


async def test_a_schedule_outlasts_reaping_and_retention_and_then_they_apply(rig):
    await rig.start(recording(rig), retention=600, ttl=60)
    id = await rig.session.schedule("tick", cron="0 * * * *")
    first_in = (await rig.info()).schedules[0]["next"] - rig.supervisor._clock.unix()
    await rig.session.detach()
    await rig.supervisor.advance(first_in + 3600 + 100)
    assert rig.calls == ["tick", "tick"]
    assert sum(rig.supervisor.stats().sessions.values()) == (0 if rig.store else 1)
    async with await rig.client.open("s") as session:
        await session.unschedule(id)
        await rig.supervisor.advance(1)
        assert await listed(rig) == []
    await rig.supervisor.advance(800)
    assert await rig.client.sessions() == []


async def test_a_descendants_schedule_spares_its_ancestors(rig):
    await check_that_ancestors_are_spared(rig)


async def test_a_descendants_schedule_spares_its_ancestors_in_each_store(stored):
    await check_that_ancestors_are_spared(stored)


async def check_that_ancestors_are_spared(rig):
    await rig.start(recording(rig), retention=600, ttl=60)
    async with (
        await rig.client.open("s/child", parent="s"),
        await rig.client.open("s/other", parent="s"),
        await rig.client.open("s/child/child", parent="s/child") as grandchild,
    ):
        await grandchild.schedule("tick", after=3000)
    await rig.session.detach()
    await rig.supervisor.advance(2000)
    assert [info.key for info in await rig.client.sessions()] == ["s", "s/child", "s/child/child"]
    await rig.supervisor.advance(2000)
    assert (rig.calls, await rig.client.sessions()) == (["tick"], [])


async def test_a_firing_is_skipped_while_the_previous_one_runs_or_if_it_is_rejected(rig, caplog):
    caplog.set_level("INFO", "remoor")
    await rig.start(recording(rig))
    await rig.session.schedule("wait", every=10)
    await rig.session.schedule("rejected", after=15, if_busy="reject")
    await rig.supervisor.advance(35)
    assert (rig.calls, (await rig.info()).queued) == (["wait"], [])
    assert caplog.text.count("firing skipped") == 3
    await rig.session.cancel()
    await rig.supervisor.advance(5)
    assert rig.calls == ["wait", "wait"]


async def test_a_full_queue_delays_a_firing(rig):
    await rig.start(recording(rig), max_queue=1)
    running = await rig.session.submit("wait")
    await rig.session.submit("queued")
    await rig.session.schedule("late", id="late", after=1)
    await rig.supervisor.advance(3)
    assert await listed(rig) == ["late"]
    await running.cancel()
    await rig.supervisor.advance(60)
    assert rig.calls == ["wait", "queued", "late"]


async def test_a_full_table_delays_a_firing(stored):
    rig = stored
    await rig.start(recording(rig), max_sessions=1)
    await rig.session.schedule("late", after=5)
    await rig.session.detach()
    other = await rig.client.open("other")
    await rig.supervisor.advance(20)
    assert rig.calls == []
    await other.close()
    await rig.supervisor.advance(10)
    await until(lambda: rig.calls == ["late"])


async def test_without_a_store_a_session_with_a_schedule_is_not_evicted(rig):
    await rig.start(recording(rig), max_sessions=1)
    await rig.session.schedule("tick", after=5)
    await rig.session.detach()
    if not rig.store:
        with raises("capacity"):
            await rig.client.open("other")
    await rig.supervisor.advance(5)
    assert rig.calls == ["tick"]


async def test_a_firing_waits_until_its_agent_is_served_again(stored):
    rig = stored
    await rig.start({"first": recording(rig)})
    await rig.session.schedule("tick", id="once", after=600)
    await rig.start({"second": recording(rig)})
    await rig.supervisor.advance(610)
    assert (rig.calls, await listed(rig)) == ([], ["once"])
    await rig.start({"first": recording(rig)})
    await rig.supervisor.advance(700)
    await until(lambda: rig.calls == ["tick"])


async def test_firings_that_were_missed_become_one(stored):
    rig = stored
    await rig.start(recording(rig))
    await rig.session.schedule("tick", every=3600)
    [before] = (await rig.info()).schedules
    await rig.session.detach()
    await rig.supervisor.advance(60)
    rig.supervisor._clock._unix_start += 10.5 * 3600  # The host was suspended for this long.
    rig.supervisor._server.node.follow_unix_time()
    await rig.supervisor.advance(600)
    await until(lambda: rig.calls == ["tick"])
    assert (await rig.info()).schedules[0]["next"] == before["next"] + 10 * 3600


async def test_a_step_that_runs_again_makes_one_schedule(rig):
    async def agent(turn):
        async def remind():
            rig.call(await turn.session.schedule("later", after=DAY))
            await rig.crash_point(turn)

        await turn.step("remind", remind)

    turn = await rig.submit(agent)
    await rig.crash()
    await turn.result()
    assert rig.calls == 2 * await listed(rig)


async def test_a_plain_agent_schedules_and_unschedules(rig):
    def agent(turn):
        if rig.call(turn.input, turn.input) == "begin":
            turn.session.schedule("tick", id="clock", every=10)
        else:
            turn.session.unschedule("clock")

    await rig.start(agent)
    await run(rig.session, "begin")
    await rig.supervisor.advance(10)
    await until(lambda: rig.calls == ["begin", "tick"])
    await until(lambda: rig.supervisor.stats().turns["completed"] == 2)
    assert await listed(rig) == []


async def test_bad_schedules_are_refused_and_leave_the_others(rig):
    await rig.start(recording(rig), max_message_bytes=4096)
    session = rig.session
    await session.schedule("x" * 3000, id="0", after=DAY)
    with raises("capacity", match="max_message_bytes"):
        await session.schedule("x" * 3000, after=DAY)
    await asyncio.gather(*(session.schedule(n, id=str(n), after=DAY) for n in range(64)))
    with raises("capacity", match="64 schedules"):
        await session.schedule(None, after=DAY)
    for bad in ({}, {"at": datetime.now()}, {"after": 10**30}, {"every": True}, {"cron": 5}):
        with raises("invalid"):
            await session.schedule(None, id="0", **bad)
    with raises("forbidden"):
        await (await rig.client.open("s", role="viewer")).unschedule("0")
    assert len(await listed(rig)) == 64


async def test_a_schedule_ends_with_its_session(rig):
    await rig.start(recording(rig))
    await rig.session.schedule("tick", every=10)
    await rig.session.close()
    await rig.client.open("s")
    await rig.supervisor.advance(30)
    assert (rig.calls, await listed(rig)) == ([], [])


@pytest.mark.long
async def test_in_a_cluster_each_schedule_fires_once_after_its_node_has_left(cluster):
    fired = []

    async def agent(turn):
        fired.append(turn.input)

    first, *others = [await cluster.add(agent, policy={"lease": 3}) for _ in range(3)]
    async with first.connect() as client:
        for number in range(20):
            await (await client.open(str(number))).schedule(number, after=1)
    await cluster.stop(first)
    await until(lambda: len(fired) >= 20)
    client = await cluster.connect(others[0])
    assert [info.schedules for info in await client.sessions()] == [[]] * 20
    assert sorted(fired) == list(range(20))
