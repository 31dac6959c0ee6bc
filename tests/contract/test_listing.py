"""Pages of `sessions()`, and the times of events."""

import asyncio
import time

from tests.contract.rig import agentless, only
from tests.support.agents import forever, script
from tests.support.checks import history, raises, run


def keys(page):
    return [info.key for info in page]


async def test_every_reader_sees_the_same_time_on_an_event(rig):
    async def flood(turn):
        for number in range(50):
            turn.emit_nowait(number)

    session, began = await rig.open(), time.time()
    live = [event async for event in await session.submit(script(flood))]
    times = [event.time for event in live]
    assert len(times) == 52 and times == sorted(times)
    assert began - 1 < times[0] <= times[-1] < time.time() + 1
    assert await history(await rig.open_elsewhere(role="viewer")) == live


@agentless
@only(transport=("in-process", "ws"))
async def test_pages_are_full_and_hold_each_session_of_the_prefix_once(rig):
    wanted = [f"ann/{number:03}" for number in range(270)]  # That takes several replies.
    await asyncio.gather(*map(rig.open, ["ann", *wanted, "ann0", "bob/1"]))
    first = await rig.client.sessions(prefix="ann/", limit=260)
    last = await rig.client.sessions(prefix="ann/", limit=10, after=first.next)
    assert (keys(first), keys(last), last.next) == (wanted[:260], wanted[260:], None)
    everything = await rig.client.sessions()
    assert (len(everything), everything.next) == (273, None)


async def test_after_cannot_lead_out_of_the_prefix(rig):
    for key in ("ann/1", "bob/1", "cat/1"):
        await rig.open(key)
    assert keys(await rig.client.sessions(prefix="bob/", after="a")) == ["bob/1"]
    assert keys(await rig.client.sessions(prefix="bob/", after="bob/1")) == []
    assert keys(await rig.client.sessions(prefix="bob/", after="9e99 z", order="recent")) == [
        "bob/1"
    ]
    assert keys(await rig.client.sessions(prefix="%")) == []


async def test_the_last_active_come_first_and_a_state_selects(rig):
    sessions = {key: await rig.open(key) for key in ("a", "b c", "é", "d")}
    for key in ("d", "a", "é", "b c"):
        await run(sessions[key], "hello")
    seen, after = [], None
    for _ in range(4):
        page = await rig.client.sessions(order="recent", limit=1, after=after)
        seen, after = seen + keys(page), page.next
    assert (seen, after) == (["b c", "é", "a", "d"], None)

    await sessions["é"].submit(script(forever))
    await rig.until_info(lambda info: info.state == "running", "é")
    assert keys(await rig.client.sessions(state="running", limit=1)) == ["é"]
    assert keys(await rig.client.sessions(state="idle")) == ["a", "b c", "d"]


@agentless
async def test_a_bad_argument_is_refused_and_the_connection_stays(rig):
    session = await rig.open()
    for arguments in (
        *({"limit": limit} for limit in (0, -1, 1.5, True, "1", 2**60)),
        *({"after": after} for after in (1, "\ud800", "x" * 10_000)),
        *({"prefix": prefix} for prefix in (None, b"a", "\ud800", "x" * 257)),
        {"state": "asleep"},
        {"order": None},
        {"order": "recent", "after": "chat"},
    ):
        with raises("invalid"):
            await rig.client.sessions(**arguments)
    assert await run(session, "still here") == "still here"
