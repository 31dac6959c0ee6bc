"""Limits on sessions, and the restart budget."""

import asyncio

import remoor
from tests.contract.rig import KEY, agentless, killable, serving, storeless, tight_limits
from tests.support.agents import die, fail, forever, script
from tests.support.checks import collect, raises, run
from tests.support.waiting import until

room_for_two = serving(max_sessions=2)


@room_for_two
async def test_a_full_supervisor_refuses_until_a_session_has_neither_owner_nor_work(rig):
    owned, held = await rig.open("owned"), await rig.open("held", role="caller")
    async with held.hold("busy"):
        with raises("capacity") as caught:
            await rig.open("third")
        assert caught.value.retryable
        assert not (await rig.open_elsewhere("owned")).created
    await rig.open("third")
    await rig.until_reaped("held")
    await owned.report(title="untouched")


@storeless
@room_for_two
async def test_the_longest_idle_ownerless_session_makes_room(rig):
    recent, stale = [await rig.open(key, role="caller") for key in ("recent", "stale")]
    evicted = asyncio.create_task(collect(stale.events()))
    await run(recent, "work")
    await rig.open("third")
    assert [event.data for event in await evicted] == [{"reason": "evicted"}]
    assert await rig.keys() == ["recent", "third"]


@room_for_two
async def test_a_tenant_cannot_evict_anothers_sessions(rig):
    for key in "ab":
        await rig.open(key, role="caller")
    with raises("capacity"):
        await (await rig.connect(f"other-{rig.tenant}")).open(KEY)
    assert {info.state for info in await rig.client.sessions()} == {"idle"}


@agentless
@serving(max_tenant_sessions=1)
async def test_a_tenant_at_its_cap_leaves_room_for_others(rig):
    first = await rig.open("a")
    with raises("capacity"):
        await rig.open("b")
    assert (await (await rig.connect(f"other-{rig.tenant}")).open("b")).created
    await first.detach()
    assert (await rig.open("b")).created
    await rig.until_reaped("a")


@room_for_two
async def test_every_way_of_ending_gives_its_capacity_back(rig, gate):
    await rig.open("resident")

    failed_start = await rig.open(config={"start": script(fail)})
    with raises("failed", match="the agent broke"):
        await run(failed_start, "hello")
    await failed_start.close()

    closed_during_start = await rig.open("second", config={"start": script(gate.wait)})
    await closed_during_start.submit("hello")
    await gate.reached()
    closing = asyncio.create_task(closed_during_start.close())
    await rig.client.sessions()
    gate.open()
    await closing

    if rig.workers:
        crashed = await rig.open("third")
        with raises("interrupted"):
            await run(crashed, script(die))
        await crashed.close()

    with raises("not_found"):
        await rig.open("orphan", parent="nobody")
    await rig.open("last")
    with raises("capacity"):
        await rig.open("one too many")


async def exhaust(session, attempt="hello"):
    """Submit until the budget is spent, and return how many turns were accepted."""
    for accepted in range(10):
        try:
            turn = await session.submit(attempt)
        except remoor.RemoorError as error:
            assert (error.code, error.retryable) == ("unavailable", True)
            return accepted
        with raises("failed", "interrupted"):
            await turn.result()
    raise AssertionError("the budget never ran out")


@tight_limits
async def test_an_agent_that_crashes_on_every_start_spends_its_own_budget_only(rig, gate):
    async def start(session):
        if not gate.is_open():
            await fail(session)

    healthy, broken = await rig.open("healthy"), await rig.open(config={"start": script(start)})
    assert await exhaust(broken) == 2
    assert await run(healthy, "hello") == "hello"
    gate.open()
    await broken.reload()
    assert await run(broken, "hello") == "hello"


@killable
@tight_limits
async def test_an_agent_that_kills_its_worker_on_every_start_spends_no_neighbours_budget(rig):
    neighbour = await rig.open("neighbour")
    broken = await rig.open(config={"start": script(die)})
    while True:
        assert await run(neighbour, "hello") == "hello"
        try:
            await run(broken, "hello")
        except remoor.RemoorError as error:
            if error.code == "unavailable":
                break
    assert await run(neighbour, "hello") == "hello"


@serving(max_restarts=0, restart_window=0.3)
async def test_a_spent_budget_comes_back_when_the_window_has_passed(rig, gate):
    async def start(session):
        if not gate.is_open():
            await fail(session)

    async def accepted():
        try:
            return await session.submit("hello")
        except remoor.RemoorError as error:
            assert error.code == "unavailable"
            return None

    session = await rig.open(config={"start": script(start)})
    with raises("failed"):
        await run(session, "hello")
    gate.open()
    assert await (await until(accepted)).result() == "hello"


@tight_limits
async def test_failed_and_cancelled_turns_are_not_crashes(rig):
    session = await rig.open()
    for _ in range(3):
        with raises("failed"):
            await run(session, script(fail))
        await (await session.submit(script(forever))).cancel()
    assert await run(session, "hello") == "hello"
