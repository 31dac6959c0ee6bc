"""`remoor.testing`, as a user's tests would use it."""

import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest

import remoor
from remoor.testing import Supervisor

HOUR = 3600


async def agent(turn):
    if turn.input == "hang":
        yield "hanging"
        await asyncio.Event().wait()
    yield turn.input


async def keys(client):
    return [info.key for info in await client.sessions()]


async def test_a_six_hour_ttl_passes_when_the_clock_is_advanced_and_not_before():
    async with Supervisor(agent) as supervisor, supervisor.connect() as client:
        session = await client.open("a")
        await (await session.submit("hi")).result()
        events = session.events()
        await supervisor.advance(6 * HOUR - 1)
        assert (await client.inspect("a")).due_in == 1
        await supervisor.advance(1)
        assert await keys(client) == []
        assert [event.data async for event in events][-1] == {"reason": "ttl"}
        assert supervisor.now == 6 * HOUR


@pytest.mark.parametrize("workers", [0, 1])
async def test_one_advance_takes_each_deadline_in_turn(workers):
    async with Supervisor(agent, workers=workers, patience=30) as supervisor:
        async with supervisor.connect() as client:
            turn = await (await client.open("a")).submit("hang")
            assert await anext(turn.outputs()) == "hanging"
        await supervisor.advance(600 + 19)
        async with supervisor.connect() as client:
            assert (await client.inspect("a")).due_in == 1
            await supervisor.advance(1)
            assert await keys(client) == []
        assert supervisor.stats().turns == {"timed_out": 1}


async def test_hibernation_and_retention_follow_the_clock(tmp_path):
    policy = remoor.Policy(retention=HOUR)
    async with (
        Supervisor(agent, store=tmp_path / "s.db", policy=policy) as supervisor,
        supervisor.connect() as client,
    ):
        await (await client.open("a")).detach()
        await supervisor.advance(HOUR)
        assert (await client.inspect("a")).state == "hibernated"
        await supervisor.advance(120)
        assert await keys(client) == []


async def test_an_offline_owner_keeps_its_session_only_within_the_grace():
    async with Supervisor(agent) as supervisor, supervisor.connect() as client:
        session = await client.open("a")
        async with supervisor.offline(client):
            await supervisor.advance(19)
        assert (await client.inspect("a")).owners == 1
        async with supervisor.offline(client):
            await supervisor.advance(20)
        with pytest.raises(remoor.RemoorError, match="not_found"):
            await session.submit("hi")


async def test_a_dropped_connection_counts_as_a_disconnect():
    async with Supervisor(agent) as supervisor, supervisor.connect() as client:
        await client.open("kept")
        await client.open("throwaway", on_disconnect="close")
        await supervisor.drop_connection(client)
        assert await keys(client) == ["kept"]


@pytest.mark.parametrize("workers", [0, 1])
async def test_a_crashed_agent_interrupts_its_turn_and_is_replaced(workers):
    async with Supervisor(agent, workers=workers) as supervisor, supervisor.connect() as client:
        session = await client.open("a")
        with pytest.raises(remoor.RemoorError, match="has no agent"):
            await supervisor.crash_agent("a")
        turn = await session.submit("hang")
        await anext(turn.outputs())
        await supervisor.crash_agent("a")
        assert (await turn.status())["status"] == "interrupted"
        assert [value async for value in (await session.submit("back")).outputs()] == ["back"]


async def test_leaving_with_a_turn_that_never_ends_does_not_hang():
    async with Supervisor(agent) as supervisor, supervisor.connect() as client:
        await anext((await (await client.open("a")).submit("hang")).outputs())
    assert supervisor._server.stats.turns == {"interrupted": 1}


def test_the_fixture_runs_the_example_in_the_docs(tmp_path):
    root = Path(__file__).parents[1]
    (example,) = re.findall(r"```py\n(.*?)```", (root / "docs/testing.md").read_text(), re.S)
    (tmp_path / "test_example.py").write_text(example)
    plugins = ["--disable-plugin-autoload", "-p", "pytest_asyncio.plugin"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *plugins, "-p", "remoor._pytest_plugin"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert "2 passed" in done.stdout, done.stdout + done.stderr
