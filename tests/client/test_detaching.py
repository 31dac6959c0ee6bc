"""A handle is a context manager, and leaving it detaches the handle."""

import asyncio

import pytest

import remoor.blocking
from tests.support.agents import Scripted, script
from tests.support.checks import raises, run


async def test_leaving_the_block_detaches_that_handle_and_its_turn_goes_on(client, gate):
    other = await client.open("chat")
    async with await client.open("chat") as session:
        turn = await session.submit(script(gate.wait))
        assert (await client.inspect("chat")).owners == 2
    assert (await client.inspect("chat")).owners == 1
    with raises("not_found", match="detached"):
        await session.submit("late")
    gate.open()
    assert await turn.result() is None
    assert await run(other, "hello") == "hello"


async def test_an_exception_detaches_and_is_not_swallowed(client):
    with pytest.raises(KeyError):
        async with await client.open("chat"):
            raise KeyError
    assert (await client.inspect("chat")).owners == 0


async def test_the_block_may_close_the_session_or_the_client(client):
    async with await client.open() as session:
        await session.close()
    async with await client.open():
        await client.aclose()
    with raises("unavailable"):
        await client.sessions()


async def test_a_cancelled_detach_is_not_undone_by_a_reconnect(client):
    session = await client.open("chat")
    detaching = asyncio.create_task(session.detach())
    await asyncio.sleep(0)
    detaching.cancel()
    client._connection.link.lost("the test cut it")
    with raises("not_found", match="detached"):
        await session.submit("late")
    assert (await client.inspect("chat")).owners == 0


def test_a_blocking_handle_detaches_too_and_may_outlive_its_supervisor():
    with remoor.blocking.Supervisor(Scripted) as server, server.connect() as client:
        with client.open("chat") as session:
            assert session.submit("hello").result() == "hello"
            assert client.inspect("chat").owners == 1
        assert client.inspect("chat").owners == 0
        late = client.open("chat")
    with late:
        pass
