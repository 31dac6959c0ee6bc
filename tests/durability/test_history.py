"""Listing, replacing and forking turns across restarts, hibernation and a migration."""

import asyncio
import contextlib
import shutil
import sqlite3

import pytest

import remoor
import remoor.testing
from tests.durability import sample
from tests.support.agents import Scripted, script
from tests.support.chat import say, say_all, saying, shown
from tests.support.checks import history, kinds, raises, run
from tests.support.waiting import until


async def test_turns_are_listed_without_waking_and_edited_after_a_restart(here, store):
    await here.start(store)
    async with here.connect() as client:
        chat = await client.open("chat")
        await say_all(chat, "a b c")
        turns = await chat.turns()
        await here.replace(store)
        assert await chat.turns() == turns
        assert await chat.turns(before="b") == turns[:1]
        with raises("not_found"):
            await say(chat, "x", replaces="unknown")
        await here.replace(store)
        await chat.turns()
        assert (await client.inspect("chat")).state == "hibernated"

        assert await say(chat, "B", replaces="b") == "a B"
        await here.replace(store)
        assert await shown(chat) == "a (b) (c) B"
        assert await say(chat, "B2", replaces="b") == "a B2"
        with raises("conflict"):
            await say(chat, "C", replaces="c")


@pytest.mark.long
async def test_a_kill_while_the_old_agent_closes_leaves_the_edit_whole(site, gate):
    async def save_late(session):
        await gate.wait()
        session.state["words"] = ["stale"]
        await session.save()

    server = await site.serve()
    async with site.connect() as client:
        chat = await client.open("chat", config={"close": script(save_late)})
        await say_all(chat, "a b")
        edit = await chat.submit(saying("B"), id="B", replaces="b")
        await gate.reached()
        await server.kill()
        await site.serve()
        assert await shown(chat) == "a (b) B"
        gate.open()
        assert await edit.result() == "a B"
        assert (await history(chat))[-3].data["replaces"] == "b"


async def test_migrated_turns_are_listed_and_forked_and_only_new_ones_can_be_replaced(file):
    shutil.copy(sample.FORMATS / "1.db", file)
    async with (
        remoor.Supervisor(sample.agent, store=file) as supervisor,
        supervisor.connect() as client,
    ):
        chat = await client.open("chat")
        turns = await chat.turns()
        assert [(t.number, t.id, t.input, t.status, t.value) for t in turns[:2]] == [
            (1, "first", "one two three", "completed", 1),
            (2, "second", "proceed?", "completed", 2),
        ]
        assert [(t.submitted, t.started, t.ended) for t in turns] == [(None, None, None)] * 3
        assert {event.time for event in await history(chat)} == {None}
        for turn in turns:
            with raises("gap"):
                await chat.submit("edited", replaces=turn.id)
        with raises("gap"):
            await chat.fork(at="first")
        fork = await chat.fork()
        assert [turn.id for turn in await fork.turns()] == [turn.id for turn in turns]
        assert await run(fork, "in the fork") == 3
        assert await run(chat, "new", id="new") == 3
        assert await run(chat, "edited", replaces="new") == 3


async def test_without_a_store_old_states_give_way_to_the_memory_limit():
    async def grow(turn):
        turn.session.state["words"].append("x" * 30_000)

    policy = remoor.Policy(total_replay_bytes=100_000)
    async with (
        remoor.Supervisor(Scripted, policy=policy) as supervisor,
        supervisor.connect() as client,
    ):
        chat = await client.open()
        await say(chat, "a")
        for number in range(4):
            await run(chat, script(grow), id=f"large {number}")
        with raises("gap", match="total_replay_bytes"):
            await say(chat, "x", replaces="large 0")
        assert len((await say(chat, "x", replaces="large 3")).split()) == 5


async def test_times_and_the_order_of_a_listing_follow_the_test_clock(file):
    async with (
        remoor.testing.Supervisor(Scripted, store=file) as supervisor,
        supervisor.connect() as client,
    ):
        old, new = await client.open("old"), await client.open("new")
        await say(old, "a")
        await supervisor.advance(86400)
        await say(new, "a")
        assert [info.key for info in await client.sessions(order="recent")] == ["new", "old"]
        await say(old, "A", replaces="a")
        first, second = await old.turns()
        assert round(second.ended - first.ended) == 86400
        assert (await history(old))[-1].time == second.ended


async def test_a_hibernated_session_is_forked_and_the_fork_outlives_restarts(here, store):
    await here.start(store)
    async with here.connect() as client:
        chat = await client.open("chat", config={"model": "a"})
        await say_all(chat, "a b c")
        await here.replace(store)
        early, late = await chat.fork("early", at="b"), await chat.fork("late")
        assert (await client.inspect("chat")).state == "hibernated"
        await client.purge("chat")
        await here.replace(store)
        assert (await client.inspect("early")).config == {"model": "a"}
        assert await say(late, "d") == "a b c d"
        assert await say(early, "B", replaces="b") == "a B"
        assert [event.seq for event in await history(early)] == list(range(1, 10))
        assert await say(await early.fork(at="a"), "x") == "a x"


async def test_a_fork_keeps_its_agent_and_one_with_no_room_leaves_no_copy(file):
    agents, policy = {"first": print, "second": Scripted}, remoor.Policy(max_sessions=2)
    supervisor = remoor.Supervisor(agents, store=file, policy=policy)
    async with supervisor, supervisor.connect() as client:
        chat = await client.open("chat", agent="second")
        await say(chat, "a")
        fork = await chat.fork()
        assert (fork.agent, await say(fork, "b")) == ("second", "a b")
        with raises("capacity"):
            await chat.fork()
    with contextlib.closing(sqlite3.connect(file)) as store:
        with_turns = {id for (id,) in store.execute("SELECT session FROM turns")}
    assert with_turns == {chat.id, fork.id}


@pytest.mark.long
@pytest.mark.parametrize("stored", [False, True])
async def test_a_fork_gets_only_the_newest_16_mib_of_the_log(here, file, stored):
    async def flood(turn):
        for _ in range(20):
            await turn.emit(bytes(2**20))

    await here.start(file if stored else None, replay_bytes=None)
    async with here.connect() as client:
        chat = await client.open()
        await say(chat, "a")
        await run(chat, script(flood))
        fork = await chat.fork()
        assert kinds(await history(fork)) == ["gap", *["output"] * 15, "turn_ended"]
        assert await say(fork, "b") == "a b"


async def test_a_durable_step_that_runs_again_finds_the_fork_that_it_made():
    forks = []

    @remoor.durable
    async def agent(turn):
        async def branch():
            original = await turn.session.client.open("original")
            forks.append((await original.fork()).id)
            if turn.attempt == 1:
                await asyncio.Event().wait()

        await turn.step("branch", branch)

    async with remoor.testing.Supervisor(agent) as supervisor, supervisor.connect() as client:
        turn = await (await client.open("chat")).submit(None)
        await until(lambda: forks)
        await supervisor.crash_agent("chat")
        await supervisor.advance(1)
        await turn.result()
        assert len(forks) == 2 and forks[0] == forks[1]
