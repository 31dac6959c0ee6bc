"""`python every_call.py ADDRESS` makes every call of the released client, and checks each."""

import asyncio
import contextlib
import sys

import remoor
import remoor.blocking

VALUES = [None, True, -(2**63), 1.5, "日本語", b"\0\xff", {"nested": [[], {}]}]
LONG = ["x" * 10_000] * 200
"""More than a reader's window, so that it needs flow control."""


@contextlib.contextmanager
def refused(code):
    try:
        yield
    except remoor.RemoorError as error:
        assert error.code == code, error
    else:
        raise AssertionError(f"expected {code}")


async def first(events, kind):
    async for event in events:
        if event.kind == kind:
            return event
    raise AssertionError(f"no {kind}")


async def turns(client):
    session = await client.open(config={"model": "small"})
    turn = await session.submit(["say", *VALUES], id="first", timeout=600)
    assert [value async for value in turn.outputs()] == VALUES == await turn.result()
    assert await (await session.submit(["say", *VALUES], id="first")).result() == VALUES
    with refused("conflict"):
        await session.submit(["say"], id="first")
    assert (await session.turn("first").status())["status"] == "completed"
    assert [value async for value in (await session.submit(["say", *LONG])).outputs()] == LONG
    with refused("failed"):
        await (await session.submit(["fail"])).result()

    log = [event async for event in session.events("start", follow=False)]
    assert [event.seq for event in log] == list(range(1, len(log) + 1))
    assert [event async for event in session.events(log[2].cursor, follow=False)] == log[3:]

    await session.reload()
    await session.reconfigure({"effort": 2}, merge=True)
    await session.report(title="Plan")
    async with session.hold("a review"):
        info = await client.inspect(session.key)
    assert (info.config, info.report) == ({"model": "small", "effort": 2}, {"title": "Plan"})
    assert (info.holds, info.owners, info.id) == (["a review"], 1, session.id)

    events = session.events(info.cursor)
    await session.close()
    assert (await first(events, "closed")).data == {"reason": "requested"}


async def questions(client):
    session = await client.open()
    turn = await session.submit(["ask", "proceed?"])
    question = await first(turn, "question")
    with refused("busy"):
        await session.submit(["say"], if_busy="reject")
    queued = await session.submit(["say"])
    await queued.cancel()
    with refused("cancelled"):
        await queued.result()
    steer = await session.submit("quickly", if_busy="steer")
    await first(turn, "steered")
    with contextlib.suppress(TimeoutError):  # A caller that gives up must disturb nobody.
        await asyncio.wait_for(session.turn(turn.id).result(), 0.05)
    await session.answer(question.data["id"], "yes")
    assert await turn.result() == ["quickly"] == await steer.result()
    with refused("conflict"):
        await session.answer(question.data["id"], "no")

    for stop in (session.cancel, lambda: session.submit(["say"], if_busy="interrupt")):
        turn = await session.submit(["ask", "again?"])
        await first(turn, "question")
        await stop()
        with refused("cancelled"):
            await turn.result()
    await session.close()


async def attachments(client):
    named = await client.open(name="tab")
    child = await client.open(parent=named)
    viewer = await client.open(named.key, role="viewer")
    with refused("forbidden"):
        await viewer.submit(["say"])
    infos = {info.key: info for info in await client.sessions()}
    assert (infos[named.key].names, infos[named.key].children) == (["tab"], [child.key])
    await viewer.detach()

    await client.bind("tab", child.key, expect=named.key)
    with refused("session_rebound"):
        await named.submit(["say"])
    await client.unbind("tab")
    await client.open(child.key, takeover=True)
    with refused("superseded"):
        await child.submit(["say"])
    await (await client.open(named.key, role="caller", create=False)).close()
    with refused("not_found"):
        await client.inspect(child.key)


async def main(address, token):
    async with remoor.connect(address, token=token, timeout=30) as client:
        for part in (turns, questions, attachments):
            await part(client)


def main_without_await(address, token):
    with remoor.blocking.connect(address, token=token, timeout=30) as client:
        session = client.open()
        assert list(session.submit(["say", 1, 2]).outputs()) == [1, 2]
        session.close()


if __name__ == "__main__":
    address = sys.argv[1]
    token = None if address.startswith("ipc") else "secret"
    asyncio.run(main(address, token))
    main_without_await(address, token)
    print(remoor.__file__)
