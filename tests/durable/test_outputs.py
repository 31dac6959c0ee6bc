"""The outputs that stand are those of a run with no crash, and a reader is told of the others."""

import asyncio
import threading

import pytest

import remoor._client.blocking
from tests.support.checks import collect, history, raises
from tests.support.waiting import until


def story(rig, crash_before):
    """Emits each letter once if nothing crashes. Attempt 1 crashes before one of them."""

    async def agent(turn):
        async def say(letters):
            for letter in letters:
                if letter == crash_before:
                    await rig.crash_point(turn)
                await turn.emit(letter)

        async def outer():
            await say("de")
            await turn.step("inner", say, "fg")
            await say("hi")

        await say("ab")
        await turn.step("first", say, "c")
        await turn.step("outer", outer)
        await say("jk")
        await turn.step("silent", say, "")
        await say("lm")

    return agent


@pytest.mark.parametrize("crash_before", "bcdefghijklm")
async def test_a_crash_anywhere_doubles_nothing_for_a_live_reader_or_a_late_one(rig, crash_before):
    turn = await rig.submit(story(rig, crash_before))
    seen, withdrawn = [], []

    async def follow():
        async for letter in turn.outputs(on_withdraw=withdrawn.extend):
            seen.append(letter)

    following = asyncio.create_task(follow())
    await rig.crash()
    await following
    assert "".join(x for place, x in enumerate(seen) if place not in withdrawn) == "abcdefghijklm"
    assert "".join(await rig.standing()) == "abcdefghijklm"


async def test_what_is_emitted_before_a_nested_record_keeps_its_place(rig):
    async def agent(turn):
        async def outer():
            await turn.emit("inside")
            await turn.step("inner", int)
            await rig.crash_point(turn)

        yield f"before, in attempt {turn.attempt}"
        await turn.step("outer", outer)
        yield "after"

    await rig.submit(agent)
    await rig.crash()
    assert await rig.standing() == ["before, in attempt 1", "inside", "after"]


async def test_of_two_concurrent_steps_only_the_unfinished_one_is_withdrawn(rig):
    async def agent(turn):
        async def stream(name):
            for n in range(3):
                await turn.emit(f"{name}{n}")
                await asyncio.sleep(0)
            if name == "b":
                await asyncio.shield(first)
                await rig.crash_point(turn)

        first = asyncio.ensure_future(turn.step("a", stream, "a"))
        await turn.step("b", stream, "b")

    await rig.submit(agent)
    await rig.crash()
    assert await rig.standing() == ["a0", "a1", "a2", "b0", "b1", "b2"]


async def test_the_ranges_cover_withdrawn_outputs_and_no_other_event(rig):
    async def agent(turn):
        if turn.input:
            return
        await turn.emit("one")
        await turn.session.emit("the session's own")
        await turn.emit("two")
        await turn.session.submit("queued", id="next")
        await turn.emit("three")
        await rig.crash_point(turn)

    turn = await rig.submit(agent)
    await rig.crash()
    await turn.result()
    events = {event.seq: event for event in await history(rig.session)}
    [resumed] = await rig.events("turn_resumed")
    covered = [events[seq].data for a, b in resumed["withdrawn"] for seq in range(a, b + 1)]
    assert covered == ["one", "two", "three"]


async def crashes_twice(turn, rig):
    await turn.emit("kept")
    await turn.step("x", int)
    await turn.emit(f"try {turn.attempt}")
    await rig.crash_point(turn, 1)
    await rig.crash_point(turn, 2)


async def test_without_a_callback_a_withdrawal_raises_and_reading_again_is_right(rig):
    turn = await rig.submit(lambda turn: crashes_twice(turn, rig))
    outputs = turn.outputs()
    assert [await anext(outputs), await anext(outputs)] == ["kept", "try 1"]
    await rig.crash()
    with raises("withdrawn") as caught:
        await anext(outputs)
    assert caught.value.retryable
    await rig.crash()
    assert await collect(turn.outputs()) == ["kept", "try 3"]


async def test_outputs_that_were_buffered_but_not_yet_read_are_skipped(rig):
    turn = await rig.submit(lambda turn: crashes_twice(turn, rig))
    await rig.crash()
    await rig.crash()
    assert await collect(turn.outputs()) == ["kept", "try 3"]


async def test_the_blocking_client_calls_back_on_the_thread_that_reads(rig):
    inner = await rig.submit(lambda turn: crashes_twice(turn, rig))
    turn = remoor._client.blocking.Turn(inner, asyncio.get_running_loop())
    seen = []

    def read():
        me = threading.current_thread()
        note = lambda places: seen.append((places, threading.current_thread() is me))  # noqa: E731
        for output in turn.outputs(note):
            seen.append(output)

    reading = asyncio.ensure_future(asyncio.to_thread(read))
    for shown in ("try 1", "try 2"):
        await until(lambda shown=shown: shown in seen)
        await rig.crash()
    await reading
    assert seen == ["kept", "try 1", ([1], True), "try 2", ([2], True), "try 3"]


async def test_a_plain_generator_and_emit_nowait_are_covered_too(rig):
    def agent(turn):
        yield "a"
        turn.step("x", turn.emit_nowait, "b")
        turn.emit_nowait("c")
        yield "d"
        rig.plain_crash_point(turn)

    await rig.submit(agent)
    await rig.crash()
    assert await rig.standing() == [*"abcd"]


async def test_a_reader_after_a_restart_still_skips_what_was_withdrawn(stored):
    rig = stored
    turn = await rig.submit(lambda turn: crashes_twice(turn, rig))
    await rig.crash()
    await rig.crash()
    await turn.result()
    await rig.start(print)
    assert await rig.standing() == ["kept", "try 3"]
