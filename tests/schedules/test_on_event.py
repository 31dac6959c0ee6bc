"""`on_event` gets every ended turn and every question, whatever happens to it or its supervisor."""

import asyncio
import contextlib
import threading

import pytest

import remoor
import remoor.testing
from remoor.supervisor import notifier
from tests.support.checks import history, raises, run
from tests.support.postgres import query
from tests.support.waiting import until


async def agent(turn):
    if turn.input == "ask":
        return await turn.ask("may I?")
    if turn.input == "delegate":
        child = await turn.session.client.open("child", parent=turn.session.key)
        return await (await child.submit("ask")).result()
    return turn.input


class Listener:
    """An `on_event` that notes the results that it gets, and raises on those in `refused`."""

    def __init__(self, refused=()):
        self.refused = set(refused)
        self.tried, self.taken = [], []

    async def __call__(self, tenant, key, event):
        self.tried.append(value := event.data["value"])
        if value in self.refused:
            raise ConnectionError("the receiver is down")
        self.taken.append(value)


@contextlib.asynccontextmanager
async def serving(store, on_event):
    supervisor = remoor.testing.Supervisor(agent, store=store, on_event=on_event, patience=0.2)
    async with supervisor, supervisor.connect() as client:
        yield supervisor, client


async def test_it_gets_ends_and_a_question_only_from_the_session_that_asked(rig):
    got = []
    async with serving(rig.store, lambda *call: got.append(call)) as (_, client):
        session = await client.open("parent")
        turn = await session.submit("delegate")
        await until(lambda: got)
        await session.answer(got[0][2].data["id"], "yes")
        await turn.result()
        await until(lambda: len(got) == 3)
        assert ("default", "parent", (await history(session))[-1]) in got
    calls = sorted((key, event.kind) for _, key, event in got)
    assert calls == [("child", "question"), ("child", "turn_ended"), ("parent", "turn_ended")]


async def test_a_call_that_blocks_holds_up_no_turn_and_no_other_session(rig):
    got, go_on = [], threading.Event()

    def on_event(tenant, key, event):
        if key == "slow":
            go_on.wait(30)
        got.append(event.data["value"])

    async with serving(rig.store, on_event) as (_, client):
        slow = await client.open("slow")
        for number in range(5):
            await run(slow, number)
        await slow.close()
        await run(await client.open("other"), "other")
        await until(lambda: got == ["other"])
        go_on.set()
    assert got == ["other", *range(5)]


async def test_a_failure_is_retried_in_order_and_is_dropped_and_counted_at_last(rig, caplog):
    listener = Listener(refused=["poison"])
    async with serving(rig.store, listener) as (supervisor, client):
        session = await client.open("s")
        await run(session, "poison")
        await run(session, "next")
        await supervisor.advance(1)
        assert listener.tried == ["poison"] * 3
        await supervisor.advance(3600)
        assert listener.tried == ["poison"] * notifier.MAX_TRIES + ["next"]
        assert supervisor.stats().notifications_dropped == 1
    assert caplog.text.count("notification dropped") == 1


@pytest.mark.parametrize("error", [SystemExit, StopIteration, asyncio.CancelledError])
async def test_an_unusual_exception_is_a_failure_like_any_other(error):
    tries = []

    def on_event(tenant, key, event):
        tries.append(event.cursor)
        if len(tries) == 1:
            raise error

    async with serving(None, on_event) as (supervisor, client):
        await run(await client.open("s"), 1)
        await supervisor.advance(1)
    assert len(tries) == 2


async def test_the_next_supervisor_delivers_for_a_closed_session_but_not_a_purged_one(store):
    async with serving(store, Listener(refused=["closed", "purged"])) as (_, client):
        await run(await client.open("done"), "delivered")
        for key in ("closed", "purged"):
            session = await client.open(key)
            await run(session, key)
            await session.close()
        await client.purge("purged")
    async with serving(store, listener := Listener()):
        await until(lambda: listener.taken)
    assert listener.taken == ["closed"]


async def test_a_purge_ends_the_retries(rig):
    async with serving(rig.store, listener := Listener(refused=[1])) as (supervisor, client):
        await run(await client.open("s"), 1)
        await until(lambda: listener.tried)
        await client.purge("s")
        await supervisor.advance(10)
    assert listener.tried == [1]


async def test_what_does_not_fit_in_memory_waits_in_the_store_or_is_counted(rig, monkeypatch):
    monkeypatch.setattr(notifier, "MAX_HELD", 2)
    async with serving(rig.store, listener := Listener(refused=[0])) as (supervisor, client):
        session = await client.open("s")
        for number in range(6):
            await run(session, number)
        listener.refused.clear()
        await supervisor.advance(1)
        expected = 6 if rig.store else 2
        await until(lambda: listener.taken == list(range(expected)))
        assert supervisor.stats().notifications_dropped == 6 - expected


async def test_a_node_takes_over_a_sessions_events_only_when_their_holder_has_gone(cluster):
    failing, working = Listener(refused=["first"]), Listener()
    old = await cluster.add(agent, on_event=failing, policy={"grace": 0})
    async with old.connect() as client:
        await run(await client.open("s"), "first")
    await until(lambda: failing.tried and not cluster.leases())
    client = await cluster.connect(await cluster.add(agent, on_event=working, policy={"lease": 3}))
    await run(await client.open("s"), "second")
    await run(await client.open("other"), "other")
    await until(lambda: working.taken == ["other"])
    await cluster.stop(old)
    await until(lambda: working.taken == ["other", "first", "second"])
    await until(lambda: not query(cluster.url, "SELECT 1 FROM outbox"))


@pytest.mark.parametrize("on_event", [5, lambda event: None, "no.such:module", "json"])
def test_what_is_not_a_function_of_three_arguments_is_refused(on_event):
    with raises("invalid"):
        remoor.Supervisor(agent, on_event=on_event)
