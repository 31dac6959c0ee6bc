"""Listing a session's turns, and replacing one."""

import asyncio
import time

from tests.contract.rig import agentless, only
from tests.support.agents import WHO, fail, forever, script
from tests.support.chat import say, say_all, saying, shown
from tests.support.checks import collect, data, history, logged, raises, run

one_mode = only(workers=(0,), transport=("in-process", "ws"))
"""Once with a store and once without, for what neither workers nor transports can affect."""


async def test_turns_shows_each_turn_as_it_stands(rig):
    session, began = await rig.open(), time.time()
    assert await session.turns() == []
    await run(session, {"text": "hello"}, id="done")
    with raises("failed"):
        await run(session, script(fail), id="broken")
    running = await session.submit(script(forever), id="running")
    await anext(aiter(running))
    await (await session.submit(None, id="dropped")).cancel()
    await session.submit(0, id="queued")

    viewer = await (await rig.connect(readonly=True)).open("chat", role="viewer")
    turns = done, broken, _, dropped, queued = await viewer.turns()
    assert [(t.number, t.id, t.status, bool(t.started), bool(t.ended)) for t in turns] == [
        (1, "done", "completed", True, True),
        (2, "broken", "failed", True, True),
        (3, "running", "running", True, False),
        (4, "dropped", "cancelled", False, True),
        (5, "queued", "queued", False, False),
    ]
    assert (done.input, done.value, done.error) == ({"text": "hello"}, {"text": "hello"}, None)
    assert "the agent broke" in broken.error and (dropped.input, queued.input) == (None, 0)
    assert began - 1 < done.submitted <= done.started <= done.ended <= broken.submitted
    for turn in turns:
        events = await collect(viewer.events(turn.cursor, follow=False))
        own = [event for event in await history(viewer) if event.turn == turn.id]
        assert events[0] == own[0]
    assert [turn.id for turn in await viewer.turns(last=2, before="queued")] == [
        "running",
        "dropped",
    ]


@one_mode
async def test_scrolling_up_meets_every_turn_once_however_large(rig):
    session, inputs = await rig.open(), [f"{n}." * (200_000 if n < 4 else 1) for n in range(70)]
    for input in inputs:
        await run(session, input)
    assert [turn.input for turn in await session.turns()] == inputs[-20:]
    assert [turn.value for turn in await session.turns(last=2**53)] == inputs
    seen = await session.turns(last=33)
    while page := await session.turns(last=33, before=seen[0].id):
        seen = page + seen
    assert [turn.number for turn in seen] == list(range(1, 71))
    for number, first in ((6, 0), (41, 35), (10_000, 65)):
        assert await session.turns(last=5, before_number=number) == seen[first : first + 5]
    assert await session.turns(before_number=1) == []


@one_mode
async def test_an_unfinished_turn_keeps_its_place_among_large_later_ones(rig):
    session = await rig.open()
    await session.submit(script(forever))
    for _ in range(4):
        await (await session.submit("x" * 700_000)).cancel()
    assert [turn.number for turn in await session.turns()] == [1, 2, 3, 4, 5]


@agentless
async def test_bad_arguments_are_refused(rig):
    session = await rig.open()
    for arguments in ({"last": 0}, {"last": None}, {"last": True}, {"before": ""}, {"before": 1}):
        with raises("invalid"):
            await session.turns(**arguments)
    with raises("invalid"):
        await session.turns(before_number=0)
    with raises("invalid"):
        await session.submit(1, replaces=1)
    with raises("not_found", match="no turn 'x'"):
        await session.turns(before="x")
    with raises("not_found", match="no turn 'x'"):
        await session.submit(1, id="x", replaces="x")
    assert await session.turns() == []


async def test_an_edit_takes_the_state_back_on_a_fresh_agent(rig):
    async def save_on_the_way_out(session):
        session.state["words"] = ["stale"]
        await session.save()

    session = await rig.open(config={"close": script(save_on_the_way_out)})
    await say_all(session, "a b c")
    old = await run(session, WHO, id="who")
    assert await say(session, "B", replaces="b") == "a B"
    assert await shown(session) == "a (b) (c) (who) B"
    assert (await run(session, WHO))["instance"] != old["instance"]
    starts = data(await history(session), "turn_started")
    assert [set(start) - {"input"} for start in starts] == [*[set()] * 4, {"replaces"}, set()]
    assert starts[4]["replaces"] == "b"
    assert await collect(session.turn("c").outputs()) == ["c"]


@one_mode
async def test_an_edit_can_be_edited_and_a_branch_that_was_left_cannot(rig):
    session = await rig.open()
    await say_all(session, "a b c")
    assert await say(session, "b2", replaces="b") == "a b2"
    assert await say(session, "b3", replaces="b2") == "a b3"
    assert await say(session, "b4", replaces="b") == "a b4"
    with raises("conflict", match="replaced along with an earlier one"):
        await say(session, "c2", replaces="c")
    assert await shown(session) == "a (b) (c) (b2) (b3) b4"
    assert await say(session, "a2", replaces="a") == "a2"
    with raises("conflict"):
        await say(session, "b5", replaces="b")
    assert await say(session, "d") == "a2 d"
    assert await say(session, "a2", replaces="a") == "a2"  # The same id is the same turn.
    assert await say(session, "e") == "a2 d e"


@one_mode
async def test_rewind_reaches_exactly_ten_turns_back(rig):
    session = await rig.open()
    await say_all(session, "a b c d e f g h i j k l")
    with raises("gap", match="rewind is 10"):
        await say(session, "B", replaces="b")
    assert await say(session, "C", replaces="c") == "a b C"
    last = "C"
    for number in range(12):  # Each regeneration is the newest turn, so there is no end to them.
        assert await say(session, f"C{number}", replaces=last) == f"a b C{number}"
        last = f"C{number}"


@one_mode
async def test_an_edit_is_busy_during_a_turn_and_may_follow_its_cancel(rig):
    async def half_done(turn):
        turn.session.state["words"].append("half")
        await turn.session.save()
        await turn.ask("go on?")

    session = await rig.open()
    await say(session, "a")
    running = await session.submit(script(half_done), id="b")
    await logged(session, "question")
    await session.submit(saying("c"), id="c")
    await session.submit(saying("d"), id="d")
    for if_busy in ("queue", "interrupt", "steer"):
        with raises("busy"):
            await say(session, "A", replaces="a", if_busy=if_busy)
    await session.cancel()
    with raises("cancelled"):
        await running.result()
    assert await say(session, "C", replaces="c") == "a half C"  # That turn never ran.
    assert await shown(session) == "a b (c) (d) C"
    assert await say(session, "B", replaces="b") == "a B"


@one_mode
async def test_a_turn_cancelled_in_the_queue_is_replaced_from_its_own_place(rig, gate):
    session = await rig.open()
    await session.submit(script(gate.wait), id="slow")
    await session.submit(saying("a"), id="a")
    await (await session.submit(saying("b"), id="b")).cancel()
    last = await session.submit(saying("c"), id="c")
    gate.open()
    assert await last.result() == "a c"
    assert await say(session, "B", replaces="b") == "a B"
    assert await shown(session) == "slow a (b) (c) B"


@one_mode
async def test_a_steer_is_replaced_only_with_the_turn_that_took_it(rig):
    async def listen(turn):
        steered = asyncio.Event()
        turn.on_steer(lambda _: steered.set())
        await turn.emit("listening")
        await steered.wait()

    session = await rig.open()
    await session.submit(script(listen), id="host")
    await logged(session, "output")
    await run(session, "faster", id="steer", if_busy="steer")
    with raises("conflict", match="is a steer"):
        await say(session, "a", replaces="steer")
    await say(session, "a", replaces="host")
    assert await shown(session) == "(host) (steer) a"


@one_mode
async def test_requests_sent_behind_an_edit_keep_their_order(rig):
    session = await rig.open()
    await say_all(session, "a b c")
    results = await asyncio.gather(say(session, "B", replaces="b"), say(session, "d"))
    assert results == ["a B", "a B d"]
