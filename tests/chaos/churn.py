"""Short lives for sessions, each with another use and another end. Workers import this."""

import asyncio
import contextlib

import remoor
from tests.support.agents import fail, forever, script
from tests.support.waiting import PATIENCE


async def _count(turn):
    for number in range(turn.input["count"]):
        await turn.emit([number, "a few words of a reply " * 4])


async def _ask(turn):
    return await turn.ask("proceed?")


async def _spawn(turn):
    await turn.session.spawn("sleep", "600")


async def _delegate(turn):
    child = await turn.session.client.open(parent=turn.session.key)
    return await (await child.submit("hello")).result()


async def stream(session, count=500):
    turn = await session.submit(script(_count) | {"count": count})
    assert [number async for number, _ in turn.outputs()] == list(range(count))


async def _answer(session):
    turn = await session.submit(script(_ask))
    async for event in turn:
        if event.kind == "question":
            await session.answer(event.data["id"], "yes")
    assert await turn.result() == "yes"


async def _cancel(session):
    await session.submit(script(forever))
    await session.submit("steered", if_busy="steer")
    await session.cancel()


async def _reconfigure(session):
    await session.report(title="A title")
    await session.reconfigure({"model": "large"})


async def _abandon_a_reader(session):
    turn = await session.submit(script(_count) | {"count": 50})
    await anext(turn.outputs())


async def _fail(session):
    with contextlib.suppress(remoor.TurnError):
        await (await session.submit(script(fail))).result()


def _running(work):
    async def use(session):
        await (await session.submit(script(work))).result()

    return use


USES = (stream, _answer, _cancel, _reconfigure, _abandon_a_reader, _fail)
USES += (_running(_spawn), _running(_delegate))
ENDS = ("close", "detach", "disconnect")
"""Eight and three have no common factor, so every use meets every end."""


async def visit(site, shared, number):
    use, end = USES[number % len(USES)], ENDS[number % len(ENDS)]
    async with asyncio.timeout(PATIENCE), contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(site.connect()) if end == "disconnect" else shared
        session = await client.open(name=f"tab-{number}")
        await stream(session, 10)
        await use(session)
        if end != "disconnect":
            await getattr(session, end)()
