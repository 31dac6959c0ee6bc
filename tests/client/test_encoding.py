"""A message that cannot be encoded fails alone, and subclasses of numbers and text work."""

import asyncio

import pytest

from remoor._link.channel import MemoryChannel
from remoor._link.link import WINDOW, Link
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError
from tests.support.agents import script
from tests.support.checks import first, raises, run
from tests.support.waiting import until

TOO_BIG = 2**70
"""A valid number of seconds, which MessagePack cannot hold."""


class Float(float):
    pass


class Int(int):
    pass


class Text(str):
    def __str__(self):
        return "not its value"


@pytest.fixture
async def link():
    """A link, with what its peer has `received`, and the peer's `losses`."""
    ours, theirs = MemoryChannel.pair()
    link = Link(ours, c.FROM_CLIENT, print, print)
    link.received, link.losses = [], []
    Link(theirs, c.TO_CLIENT, link.received.append, link.losses.append)
    return link


@pytest.mark.parametrize("bad", [object(), TOO_BIG, "\ud800"], ids=["type", "size", "surrogate"])
async def test_a_link_refuses_one_message_and_delivers_its_neighbours(link, bad):
    for number in (1, 2):
        with raises("invalid"):
            link.send(c.Refused(0, "x" * 1000, bad))
        link.send(c.Done(number))
    assert await until(lambda: link.received) == [c.Done(1), c.Done(2)]
    assert link.losses == []


async def test_a_bad_message_that_waited_for_the_window_is_reported_and_skipped(link):
    reports = []
    asyncio.get_running_loop().set_exception_handler(lambda _, report: reports.append(report))
    for message in (c.Outcome(1, bytes(WINDOW)), c.Refused(2, "x", "\ud800"), c.Done(3)):
        link.send_bulk(message)
    assert await until(lambda: link.received[1:]) == [c.Done(3)]
    assert [report["exception"].code for report in reports] == ["invalid"]


async def test_a_link_closes_whatever_the_text_of_the_reason(link):
    link.close(RemoorError("unavailable", "no file \udcff"))
    assert (await until(lambda: link.losses))[0].message == r"no file \udcff"


@pytest.mark.parametrize("seconds", [Float(600), Int(600)], ids=["float", "int"])
async def test_a_clients_arguments_may_be_subclasses(client, seconds):
    session = await client.open(Text("chat"), role=Text("owner"), on_disconnect=Text("keep"))
    assert await run(session, 1, id=Text("id"), if_busy=Text("queue"), timeout=seconds) == 1
    await client.bind(Text("tab"), Text("chat"))
    async with session.hold(Text("upload")):
        info = await client.inspect(Text("chat"))
    assert (info.key, info.names, info.holds) == ("chat", ["tab"], ["upload"])
    assert await session.turn("id").result() == 1


@pytest.mark.parametrize("reconnecting", [False, True])
async def test_a_clients_bad_argument_fails_only_its_own_call(client, reconnecting):
    session = await client.open()
    if reconnecting:
        client._connection.link.lost("the test cut it")
    calls = run(session, 1), run(session, 2, timeout=TOO_BIG), run(session, 3)
    one, refusal, three = await asyncio.gather(*calls, return_exceptions=True)
    assert (one, refusal.code, three) == (1, "invalid", 3)


async def test_an_agents_bad_argument_fails_only_its_own_call(client):
    async def agent(turn):
        await turn.emit("before")
        try:
            await turn.ask("never sent", timeout=TOO_BIG)
        except RemoorError as error:
            await turn.emit(error.code)
        with turn.session.hold(Text("an approval")):
            return await turn.ask("sent", timeout=Float(600))

    session = await client.open("chat")
    turn = await session.submit(script(agent))
    question = await first(turn, "question")
    assert question.data["value"] == "sent"
    assert (await client.inspect("chat")).holds == ["an approval"]
    await session.answer(question.data["id"], "yes")
    assert [output async for output in turn.outputs()] == ["before", "invalid"]
    assert await turn.result() == "yes"
