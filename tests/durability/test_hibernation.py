"""A reaped session keeps its log and its state in the store, and wakes when it is needed."""

import asyncio

import pytest

from tests.durability.agents import tally
from tests.support.agents import WHO, forever, script
from tests.support.checks import collect, data, first, history, kinds, raises, run
from tests.support.processes import until_dead
from tests.support.waiting import until


async def keys(client):
    return [info.key for info in await client.sessions()]


@pytest.mark.parametrize("reason", ["grace", "ttl", "evicted"])
async def test_a_reaped_session_stops_its_agent_and_wakes_with_its_state(
    here, store, journal, reason
):
    policy = {"grace": {"grace": 0.05}, "ttl": {"ttl": 0.05}, "evicted": {"max_sessions": 1}}
    await here.start(store, **policy[reason])
    async with here.connect() as client:
        session = await client.open("chat", config={"journal": journal.path})
        assert await run(session, script(tally)) == 1
        if reason != "ttl":
            await session.detach()
        if reason == "evicted":
            await (await client.open("newcomer")).detach()
        await here.reaches("chat", state="hibernated", pid=None)
        assert journal.read()[-1] == {"step": "closed", "label": None, "reason": "hibernate"}
        assert here.supervisor.stats().reaps[reason] >= 1

        again = await client.open("chat")
        assert (again.id, again.created) == (session.id, False)
        assert await run(again, script(tally)) == 2
        assert "closed" not in kinds(await history(again))


async def test_handles_and_readers_go_on_working_across_hibernation(here, store):
    await here.start(store, ttl=0.05)
    async with here.connect() as client:
        session = await client.open("chat")
        events = (await client.open("chat", role="viewer")).events()
        instance = (await run(session, WHO))["instance"]
        await here.reaches("chat", state="hibernated", owners=1, viewers=1)
        assert (await run(session, WHO))["instance"] != instance
        await run(session, "awake")
        assert (await first(events, "output")).seq == 6


async def test_listing_and_reading_do_not_wake_it(here, store, journal):
    await here.start(store)
    async with here.connect() as client:
        session = await client.open("chat", config={"journal": journal.path})
        await run(session, "hello", id="turn")
    await here.replace(store)
    steps = journal.steps()
    async with here.connect() as client:
        assert [info.state for info in await client.sessions()] == ["hibernated"]
        for role in ("viewer", "caller", "owner"):
            session = await client.open("chat", role=role)
            assert data(await history(session), "output") == ["hello"]
            assert await collect(session.turn("turn").outputs()) == ["hello"]
        assert await run(session, "hello", id="turn") == "hello"
        await session.report(title="Renamed asleep")
        info = await client.inspect("chat")
        assert (info.state, info.report) == ("hibernated", {"title": "Renamed asleep"})
    assert journal.steps() == steps


async def test_hibernated_sessions_leave_memory_and_take_no_capacity_slot(here, store):
    await here.start(store, grace=0, max_sessions=5)
    async with here.connect() as client:
        for number in range(30):
            session = await client.open(f"chat-{number:02}")
            await run(session, number)
            await session.detach()
        await until(lambda: not sum(here.supervisor.stats().sessions.values()))
        assert [info.state for info in await client.sessions()] == ["hibernated"] * 30
        assert not sum(here.supervisor.stats().sessions.values())


async def test_hibernation_kills_what_the_agent_spawned(here, store):
    async def spawn(turn):
        return (await turn.session.spawn("sleep", "300")).pid

    await here.start(store, ttl=0.05)
    async with here.connect() as client:
        await until_dead(await run(await client.open("chat"), script(spawn)))


async def test_a_submit_during_hibernation_waits_for_the_old_agent_and_runs(
    here, store, gate, journal
):
    await here.start(store, ttl=0.05)
    async with here.connect() as client:
        config = {"close": script(gate.wait), "journal": journal.path}
        session = await client.open("chat", config=config)
        await run(session, script(tally))
        await gate.reached()
        running = asyncio.create_task(run(session, script(tally)))
        await client.sessions()
        gate.open()
        assert await running == 2
        assert journal.steps()[:6] == ["start", "started", "close", "closed", "start", "started"]


async def test_submits_that_race_the_reap_all_run_once(here, store):
    await here.start(store, ttl=0.002)
    async with here.connect() as client:
        session = await client.open("chat")
        for number in range(1, 61):
            assert await run(session, script(tally)) == number
            await asyncio.sleep(number % 6 / 1000)
    assert here.supervisor.stats().reaps["ttl"]


async def test_waking_needs_a_capacity_slot(here, store):
    await here.start(store)
    async with here.connect() as client:
        await run(await client.open("sleeper"), script(tally))
    await here.replace(store, max_sessions=1)
    async with here.connect() as client:
        awake, sleeper = await client.open("awake"), await client.open("sleeper")
        with raises("capacity"):
            await sleeper.submit(script(tally))
        await awake.close()
        assert await run(sleeper, script(tally)) == 2


async def test_retention_deletes_hibernated_sessions_and_no_others(here, store):
    await here.start(store, grace=0, retention=0.2)
    async with here.connect() as client:
        awake = await client.open("awake")
        old = await client.open("old")
        await run(old, "hello")
        await client.bind("tab", "old")
        events = (await client.open("old", role="viewer")).events()
        await old.detach()
        assert data(await collect(events), "closed") == [{"reason": "ttl"}]
        assert await keys(client) == ["awake"]
        with raises("not_found"):
            await client.open(name="tab", create=False)
        assert await run(awake, "unharmed") == "unharmed"


async def test_retention_reaches_what_an_earlier_supervisor_stored(here, store):
    await here.start(store)
    async with here.connect() as client:
        await asyncio.gather(*(client.open(f"chat-{number}") for number in range(300)))
    await here.replace(store, retention=3600)
    async with here.connect() as client:
        assert len(await keys(client)) == 300
        await here.replace(store, retention=0.01)

        async def empty():
            return not await keys(client)

        await until(empty)


async def test_retention_spares_a_parent_whose_child_is_at_work(here, store, gate):
    await here.start(store, drain=0)
    async with here.connect() as client:
        await client.open("parent")
        child = await client.open("child", parent="parent")
        await child.submit(script(forever))
        turn = await child.submit(script(gate.wait))
        await here.replace(store, grace=0, retention=0.1)
        marker = await client.open("marker")
        events = (await client.open("marker", role="viewer")).events()
        await marker.detach()
        await first(events, "closed")  # A whole retention has passed.
        assert await keys(client) == ["child", "parent"]
        gate.open()
        assert await turn.result() is None
