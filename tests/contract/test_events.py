"""Reading the log: order, cursors, replay, gaps, and who paces an agent."""

import asyncio
import contextlib
import time

from tests.contract.rig import remote, serving, shared_workers, tight_limits
from tests.support.agents import script
from tests.support.checks import collect, data, first, history, kinds, logged, raises, run

CHUNK = 32 * 1024
CHUNKS = 128
short_log = serving(replay_bytes=8 * CHUNK, log_bytes=8 * CHUNK)


def flood(journal=None):
    """Emits sixteen times what `short_log` keeps, and notes its progress."""

    async def agent(turn):
        for number in range(CHUNKS):
            await turn.emit([number, bytes(CHUNK)])
            if journal:
                journal.write(number)
        return "flooded"

    return script(agent)


async def test_events_are_numbered_from_one_and_carry_their_turn_and_data(rig):
    session = await rig.open()
    turn = await session.submit("hello")
    events = await collect(turn)
    assert [(e.seq, e.kind, e.turn, e.data) for e in events] == [
        (1, "turn_started", turn.id, {"input": "hello"}),
        (2, "output", turn.id, "hello"),
        (3, "turn_ended", turn.id, {"status": "completed", "value": "hello", "error": None}),
    ]
    assert await history(session) == events
    assert (await rig.info()).cursor == events[-1].cursor


async def test_output_that_beats_the_reply_to_submit_is_not_missed_nor_overtaken_by_the_end(rig):
    async def agent(turn):
        for number in range(20):
            turn.emit_nowait(number)

    session = await rig.open()
    for _ in range(20):
        events = await collect(await session.submit(script(agent)))
        assert kinds(events) == ["turn_started", *["output"] * 20, "turn_ended"]
        assert data(events, "output") == list(range(20))


async def test_a_reader_can_resume_after_any_cursor(rig):
    async def agent(turn):
        for number in range(5):
            await turn.emit(number)

    session = await rig.open()
    await run(session, script(agent))
    events = await history(session)
    for index, event in enumerate(events, start=1):
        assert await collect(session.events(event.cursor, follow=False)) == events[index:]


async def test_events_begin_where_the_handle_was_opened_and_end_after_closed(rig):
    early = await rig.open()
    await run(early, "before")
    late = await rig.open_elsewhere(role="viewer")
    await run(early, "after")
    assert data(await collect(early.events(follow=False)), "output") == ["before", "after"]
    events = late.events()
    assert (await first(events, "output")).data == "after"
    await early.close()
    rest = await collect(events)
    assert kinds(rest) == ["turn_ended", "closed"]
    assert (rest[-1].turn, rest[-1].data) == (None, {"reason": "requested"})


async def test_a_foreign_cursor_gives_a_gap_and_then_everything_and_a_malformed_one_is_invalid(rig):
    await rig.open("other")
    foreign = (await rig.info("other")).cursor
    session = await rig.open()
    await run(session, "hello")
    gap, *rest = await collect(session.events(foreign, follow=False))
    assert (gap.kind, gap.data["missed"], gap.data["questions"]) == ("gap", None, [])
    assert gap.data["reason"]
    assert rest == await history(session)
    assert await collect(session.events(gap.cursor, follow=False)) == rest
    for cursor in ("", "yesterday", 3):
        with raises("invalid"):
            await collect(session.events(cursor, follow=False))


@short_log
async def test_a_trimmed_log_gives_a_gap_that_counts_the_missed_and_lists_open_questions(rig):
    async def agent(turn):
        asking = asyncio.ensure_future(turn.ask("may I?"))
        await asyncio.sleep(0)
        for _ in range(CHUNKS):
            await turn.emit(bytes(CHUNK))
        await turn.session.report(state="flooded")
        return await asking

    session = await rig.open()
    await run(session, "long ago", id="old")
    turn = await session.submit(script(agent))
    (question,) = (await rig.until_info(lambda info: info.report)).questions
    events = await history(session)
    gap, kept = events[0], [event for event in events if event.kind != "gap"]
    assert gap.data["questions"] == [question]
    assert sum(g["missed"] for g in data(events, "gap")) + len(kept) == kept[-1].seq
    await session.answer(question["id"], "yes")
    assert await turn.result() == "yes"
    with raises("gap"):
        await collect(session.turn(turn.id).outputs())
    assert await run(session, "long ago", id="old") == "long ago", "outcomes outlast the log"
    assert "long ago" not in data(await history(session), "output")


@tight_limits
async def test_a_replay_larger_than_the_largest_frame_arrives_in_pieces(rig):
    async def agent(turn):
        for number in range(100):
            await turn.emit([number, bytes(CHUNK)])

    await run(await rig.open(), script(agent))
    replay = await history(await rig.open_elsewhere(role="viewer"))
    assert data(replay, "output") == [[number, bytes(CHUNK)] for number in range(100)]


@short_log
async def test_an_owner_that_stops_reading_pauses_its_own_agent_and_nobody_else(rig, journal):
    session, neighbour = await rig.open(), await rig.open("neighbour")
    outputs = (await session.submit(flood(journal))).outputs()
    assert (await anext(outputs))[0] == 0
    progress = None
    while progress != (progress := len(journal.read())):
        for number in range(20):
            assert await run(neighbour, number) == number
    assert progress < CHUNKS / 2
    assert [number for number, _ in await collect(outputs)] == list(range(1, CHUNKS))


@short_log
async def test_one_output_larger_than_the_whole_replay_buffer_still_arrives(rig):
    async def agent(turn):
        await turn.emit("ready?")
        await turn.ask("reading?")
        for _ in range(3):
            await turn.emit(bytes(100 * CHUNK))

    session = await rig.open()
    events = aiter(await session.submit(script(agent)))
    await session.answer((await first(events, "question")).data["id"], "yes")
    assert [len(value) for value in data(await collect(events), "output")] == [100 * CHUNK] * 3


@short_log
async def test_viewers_dropped_iterators_and_result_pace_nobody(rig):
    session = await rig.open()
    watched = (await rig.open_elsewhere(role="viewer")).events()
    await run(session, "hello")
    await anext(watched)
    async for _ in session.events():
        break
    turn = await session.submit(flood())
    assert await turn.result() == "flooded"
    assert (await first(watched, "gap")).data["missed"] > 0


@serving(replay_bytes=8 * CHUNK, log_bytes=8 * CHUNK, reader_timeout=0.2)
async def test_an_owner_stalled_past_reader_timeout_stops_slowing_its_agent(rig):
    session = await rig.open()
    await run(session, "hello")
    began = time.monotonic()
    events = session.events()
    await anext(events)
    assert await run(session, flood()) == "flooded"
    assert time.monotonic() - began >= 0.2
    assert (await first(events, "gap")).data["missed"] > 0


@short_log
async def test_cancel_gets_through_to_an_agent_that_waits_for_its_reader(rig):
    session = await rig.open()
    turn = await session.submit(flood())
    outputs = turn.outputs()
    await anext(outputs)
    await turn.cancel()
    with raises("cancelled"):
        await turn.result()
    with raises("cancelled"):
        await collect(outputs)


@remote
async def test_reconnecting_again_and_again_mid_stream_loses_and_doubles_nothing(rig, gate):
    async def agent(turn):
        number = 0
        while not gate.is_open():
            for _ in range(7):
                await turn.emit(number)
                number += 1
            await asyncio.sleep(0.001)
        return number

    async def follow():
        seqs = []
        async with contextlib.aclosing(session.events()) as events:
            async for event in events:
                seqs.append(event.seq)
                if event.kind == "turn_ended":
                    return seqs
        return None

    client, proxy = await rig.proxied()
    session = await client.open()
    following = asyncio.create_task(follow())
    turn = await session.submit(script(agent))
    await logged(session, "output")
    seen, cuts = [], 0
    async for number in turn.outputs():
        seen.append(number)
        if number % 10 == 0 and proxy.accepted > cuts and not gate.is_open():
            proxy.cut()
            cuts = proxy.accepted
            if cuts >= 5:
                gate.open()
    assert seen == list(range(await turn.result()))
    assert await following == list(range(1, len(seen) + 3))


@shared_workers
@serving(total_replay_bytes=8 * CHUNK)
async def test_the_total_cap_takes_nothing_that_a_reading_owner_needs(rig):
    async def agent(turn):
        for number in range(40):
            await turn.emit([number, bytes(CHUNK)])

    async def read(key):
        turn = await (await rig.open(key)).submit(script(agent))
        return [number async for number, _ in turn.outputs()]

    assert await asyncio.gather(*map(read, "abcdefgh")) == [list(range(40))] * 8


async def test_a_turn_s_events_can_be_read_up_to_the_present_and_then_from_there(rig, gate):
    async def halves(turn):
        await turn.emit("first")
        await turn.session.save()
        await gate.wait()
        await turn.emit("second")

    turn = await (await rig.open()).submit(script(halves))
    await gate.reached()
    so_far = await collect(turn.events(follow=False))
    assert kinds(so_far) == ["turn_started", "output"]
    gate.open()
    rest = await collect(turn.events(so_far[-1].cursor))
    assert kinds(rest) == ["output", "turn_ended"] and rest[0].data == "second"
    assert await collect(turn.events(rest[-1].cursor)) == []
