"""A session keeps its agent across supervisors, whichever agents those serve."""

import asyncio
from contextlib import asynccontextmanager

import pytest

import remoor
from tests.support.checks import data, history, raises, run
from tests.support.waiting import PATIENCE

POLICY = remoor.Policy(drain=0)


def counter(label):
    async def agent(turn):
        if turn.input == "wait":
            await asyncio.Event().wait()
        state = turn.session.state
        state["turns"] = state.get("turns", 0) + 1
        return [label, turn.session.agent, state["turns"]]

    return agent


A, B = counter("A"), counter("B")


@pytest.fixture
def serving(socket_folder):
    @asynccontextmanager
    async def serve(agents):
        supervisor = remoor.Supervisor(agents, store=socket_folder / "store.db", policy=POLICY)
        async with supervisor, supervisor.connect() as client:
            yield client

    return serve


async def test_the_order_of_the_agents_matters_only_to_new_sessions(serving):
    async with serving({"a": A, "b": B}) as client:
        await run(await client.open("first"), None)
    async with serving({"b": B, "a": A}) as client:
        assert [info.agent for info in await client.sessions()] == ["a"]
        assert await run(await client.open("first"), None) == ["A", "a", 2]
        assert await run(await client.open("new"), None) == ["B", "b", 1]


async def test_a_session_of_a_single_agent_counts_as_the_first_agents(serving):
    async with serving(A) as client:
        assert await run(await client.open("old"), None) == ["A", "default", 1]
    async with serving({"b": B, "a": A}) as client:
        assert [info.agent for info in await client.sessions()] == ["b"]
        assert await run(await client.open("old", agent="b"), None) == ["B", "b", 2]
        assert (await client.open("old", agent="default")).agent == "b"
        assert (await client.open(parent="old")).agent == "b"
        with raises("conflict"):
            await client.open("old", agent="a")
    async with serving({"b": B, "default": A}) as client:
        assert await run(await client.open("old"), None) == ["A", "default", 3]


async def test_a_session_whose_agent_is_gone_can_be_read_and_waits_for_it(serving):
    async with serving({"a": A, "b": B}) as client:
        idle, busy = await client.open("idle", agent="b"), await client.open("busy", agent="b")
        await run(idle, None, id="done")
        await busy.submit("wait")
        await busy.submit(None, id="queued")

    async with serving(A) as client:
        info = await client.inspect("idle")
        assert info.agent == "b" and "no longer served" in info.why
        idle = await client.open("idle", agent="b")
        assert data(await history(idle), "turn_ended")[0]["value"] == ["B", "b", 1]
        assert await run(idle, None, id="done") == ["B", "b", 1]
        for call in (lambda: idle.submit(None), idle.reload, lambda: idle.reconfigure({"x": 1})):
            with raises("unavailable", match="the agent 'b', which is no longer served"):
                await call()
        busy = await client.open("busy")
        with raises("failed", match="no longer served"):
            await busy.turn("queued").result()
        await busy.close()

    async with serving({"a": A, "b": B}) as client:
        assert await run(await client.open("idle"), None) == ["B", "b", 2]


async def test_without_a_store_an_owner_recreates_a_session_with_its_agent(socket_folder):
    address = f"ipc://{socket_folder}/socket"

    def serving(agents):
        return remoor.Supervisor(agents, listen=address, policy=POLICY)

    async with serving({"a": A, "b": B}):
        client = await remoor.connect(address, timeout=PATIENCE)
        parent = await client.open("parent", agent="b")
        child = await client.open("child", parent=parent, agent="a")
    async with client:
        async with serving({"a": A, "b": B}):
            assert await run(parent, None) == ["B", "b", 1]
            assert await run(child, None) == ["A", "a", 1]
        async with serving({"a": A}):
            with raises("unavailable", match="no longer served"):
                await parent.submit(None)
