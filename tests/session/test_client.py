"""The client's fences. The test plays the supervisor."""

import asyncio

import pytest

from remoor._client.client import Client
from remoor._client.connection import Connection
from remoor.protocol import client as c
from tests.session.rig import facts
from tests.session.wire import Wire, settle


class Server:
    def __init__(self):
        self._dialled = asyncio.Queue()
        self.client = Client(Connection(self._dial))
        self.wire = None

    async def _dial(self):
        self._dialled.put_nowait(wire := Wire(c.FROM_CLIENT))
        return wire.channel

    async def welcome(self, epoch, store):
        """Cut any connection, and greet the next."""
        if self.wire:
            self.wire.link.close()
        self.wire = await self._dialled.get()
        await self.wire.send(c.Welcome(1, epoch, store, "default", 1000, None, None))

    async def attach(self):
        """Grant the latest `Open`, and return it."""
        m = self.wire.got(c.Open)[-1]
        id = "0" * 16
        await self.wire.send(c.Opened(m.id, m.handle, "key", id, id, True, 0, 0, None, FACTS))
        return m


FACTS = facts(3, "title")


async def begin(call):
    task = asyncio.ensure_future(call)
    await settle()
    return task


@pytest.fixture
async def server():
    server = Server()
    entering = await begin(server.client.__aenter__())
    await server.welcome("epoch", "store")
    await entering
    opening = await begin(server.client.open("key"))
    await server.attach()
    server.session = await opening
    yield server
    await server.client.aclose()


async def test_an_idle_owner_asserts_its_facts_to_a_new_epoch(server):
    await server.welcome("next epoch", "store")
    assert (await server.attach()).resume.facts == FACTS


async def test_a_reconnect_to_the_same_epoch_asserts_nothing(server):
    await server.welcome("epoch", "store")
    assert (await server.attach()).resume.facts is None


@pytest.mark.parametrize(("store", "retries"), [("store", 1), ("another", 0)])
async def test_a_submit_is_retried_only_on_the_store_that_may_have_seen_it(server, store, retries):
    submitting = await begin(server.session.submit("input"))
    await server.welcome("next epoch", store)
    await server.attach()
    assert [submit.again for submit in server.wire.got(c.Submit)] == [True] * retries
    submitting.cancel()


async def test_a_turn_is_not_looked_for_in_another_store(server):
    submitting = await begin(server.session.submit("input"))
    await server.wire.send(c.Done(server.wire.got(c.Submit)[0].id))
    turn = await submitting
    await server.welcome("next epoch", "another")
    await server.attach()
    assert not server.wire.got(c.Read)
    assert [event.data["status"] async for event in turn] == ["interrupted"]


async def test_an_attach_that_nobody_waits_for_any_more_is_undone(server):
    (await begin(server.client.open("other"))).cancel()
    await settle()
    late = await server.attach()
    assert [detach.handle for detach in server.wire.got(c.Detach)] == [late.handle]


@pytest.mark.parametrize(("session_lives", "code"), [(True, "superseded"), (False, "not_found")])
async def test_a_submit_whose_reply_was_lost_counts_as_refused_only_on_its_sessions_word(
    server, session_lives, code
):
    submitting = await begin(server.session.submit("input"))
    await server.welcome("epoch", "store")
    await server.wire.send(c.Refused(server.wire.got(c.Open)[-1].id, "superseded", "ousted"))
    if session_lives:
        await server.attach()
    asked = server.wire.got(c.Await if session_lives else c.Open)[-1]
    await server.wire.send(c.Refused(asked.id, "not_found", "no such thing"))
    assert submitting.exception().code == code
