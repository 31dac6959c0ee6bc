"""The fences of the front-end, the directory and the actor. The test plays the client."""

import asyncio

import pytest

import remoor.testing
from remoor.protocol import client as c
from tests.session.wire import Wire, settle


async def agent(turn):
    await asyncio.Event().wait()


async def greet(supervisor):
    wire = Wire(c.TO_CLIENT)
    supervisor._accept(wire.channel, remoor.Grant("default"))
    await wire.send(c.Hello(1, "ann"))
    return wire


async def owners(supervisor):
    async with supervisor.connect() as client:
        return {info.key: info.owners for info in await client.sessions()}


@pytest.fixture
async def supervisor():
    async with remoor.testing.Supervisor(agent) as supervisor:
        yield supervisor


async def test_each_start_with_no_store_has_a_new_epoch_and_a_new_store_id(supervisor):
    async with remoor.Supervisor(agent) as other:
        (one,), (two,) = (await greet(supervisor)).messages, (await greet(other)).messages
    assert one.epoch != two.epoch and one.store != two.store


async def test_a_connection_that_dies_while_it_attaches_owns_nothing(supervisor):
    wire = await greet(supervisor)
    wire.link.send(c.Open(1, False, 1, "key"))
    wire.link.close()
    await settle()
    assert await owners(supervisor) == {"key": 0}


async def test_a_handle_number_that_is_used_again_lets_its_first_session_go(supervisor):
    wire = await greet(supervisor)
    await wire.send(c.Open(1, False, 1, "first"))
    await wire.send(c.Open(2, False, 1, "second"))
    assert await owners(supervisor) == {"first": 0, "second": 1}


async def test_a_late_detach_spares_the_session_that_now_has_the_handle_number(supervisor):
    wire = await greet(supervisor)
    await wire.send(c.Open(1, False, 1, "first"), c.Open(2, False, 2, "second"))
    await wire.send(c.Open(3, False, 1, "second"), c.Open(4, False, 3, "first", takeover=True))
    wire.link.close()
    await settle()
    assert await owners(supervisor) == {"first": 0, "second": 0}
    assert not wire.got(c.Detached)


async def test_an_open_that_arrives_after_its_own_retry_creates_nothing(supervisor):
    first, second = await greet(supervisor), await greet(supervisor)
    await second.send(c.Open(1, True, 1, "key"))
    await second.send(c.Close(2, False, 1))
    await first.send(c.Open(1, False, 1, "key"))
    assert await owners(supervisor) == {}


async def test_a_request_behind_the_reply_to_a_bind_misses_the_names_old_session(supervisor):
    wire = await greet(supervisor)
    await wire.send(c.Open(1, False, 1, None, "tab"), c.Open(2, False, 2, "other"))
    await wire.send(c.Bind(3, False, "tab", "other"))
    await wire.send(c.Reconfigure(4, False, 1))
    assert [refused.id for refused in wire.got(c.Refused)] == [4]


async def test_a_timer_that_finds_nothing_to_do_is_armed_again(supervisor):
    async with supervisor.connect() as client:
        await (await client.open("key")).detach()
        await supervisor.advance(supervisor.policy.grace - 1)
        await client.open("key")
    await supervisor.advance(supervisor.policy.grace - 1)
    assert await owners(supervisor) == {"key": 0}
    await supervisor.advance(1)
    assert await owners(supervisor) == {}
