"""Nothing lives for ever, and nothing is reaped while it has work.

Times are asserted only from below, from a moment taken before their cause: a slow machine can
make a test slower, but cannot fail it.
"""

import asyncio
import os
import time

import remoor
from tests.contract.rig import KEY, agentless, killable, serving, shared_workers, stored, storeless
from tests.support.agents import fail, forever, script
from tests.support.checks import collect, kinds, logged, raises, run
from tests.support.processes import until_dead

GRACE = 0.2
TTL = 0.3
short_grace = serving(grace=GRACE)
short_ttl = serving(ttl=TTL)


async def outlast(seconds):
    """Give a timer that must not fire its chance to."""
    await asyncio.sleep(seconds * 1.25)


async def assert_reaped_after(rig, seconds, since, key=KEY):
    await rig.until_reaped(key)
    assert time.monotonic() - since >= seconds


async def open_and_submit(rig, key, value):
    """Under a short ttl, a slow machine can lose the session between the two."""
    while True:
        session = await rig.open(key)
        try:
            return session, await session.submit(value)
        except remoor.RemoorError as error:
            if error.code != "not_found":
                raise


@storeless
@short_grace
async def test_an_ownerless_session_is_closed_after_the_grace_whoever_watches(rig):
    session = await rig.open()
    events = (await rig.open_elsewhere(role="viewer")).events("start")
    await rig.open_elsewhere(role="caller")
    await run(session, "hello")
    await anext(events)
    pid = (await rig.info()).pid
    left = time.monotonic()
    await session.detach()
    await assert_reaped_after(rig, GRACE, left)
    assert (await collect(events))[-1].data == {"reason": "grace"}
    if rig.workers == "per-session":
        await until_dead(pid)


@short_grace
async def test_a_grace_that_runs_out_mid_turn_starts_again_however_the_turn_ends(rig, new_gate):
    async def leave_mid_turn(status):
        gate = new_gate()

        async def agent(turn):
            await gate.wait()
            if status == "failed":
                await fail(turn)

        owner = await rig.open(status)
        turn = await owner.submit(script(agent))
        turn = (await rig.open(status, role="caller")).turn(turn.id)
        await gate.reached()
        await owner.detach()
        await outlast(GRACE)
        assert (await rig.info(status)).turn == turn.id
        ending = asyncio.create_task(collect(turn))
        ended = time.monotonic()
        if status == "cancelled":
            await turn.cancel()
        else:
            gate.open()
        assert (await ending)[-1].data["status"] == status
        await assert_reaped_after(rig, GRACE, ended, status)

    await asyncio.gather(*map(leave_mid_turn, ("completed", "failed", "cancelled")))


@short_grace
async def test_a_detached_turn_that_times_out_is_followed_by_one_grace(rig):
    owner = await rig.open()
    caller = await rig.open(role="caller")
    began = time.monotonic()
    turn = await caller.submit(script(forever), timeout=2 * GRACE)
    result = asyncio.create_task(turn.result())
    await owner.detach()
    with raises("timed_out"):
        await result
    await assert_reaped_after(rig, 3 * GRACE, began)


@killable
@short_grace
async def test_a_detached_turn_that_is_interrupted_is_followed_by_one_grace(rig, gate):
    async def agent(_turn):
        await gate.wait()
        os._exit(1)

    owner = await rig.open()
    turn = await (await rig.open(role="caller")).submit(script(agent))
    result = asyncio.create_task(turn.result())
    await gate.reached()
    await owner.detach()
    await outlast(GRACE)
    ended = time.monotonic()
    gate.open()
    with raises("interrupted"):
        await result
    await assert_reaped_after(rig, GRACE, ended)


@short_grace
async def test_a_reconnect_mid_turn_calls_the_reap_off(rig, gate):
    client = await rig.connect()
    turn = await (await client.open(KEY)).submit(script(gate.wait))
    await client.aclose()
    await rig.until_info(lambda info: info.owners == 0)
    back = await rig.open()
    gate.open()
    await back.turn(turn.id).result()
    await outlast(GRACE)
    info = await rig.info()
    assert (info.id, info.state) == (back.id, "idle")
    assert info.due_in > 1000


@short_grace
async def test_the_first_timer_does_not_cut_a_second_grace_short(rig):
    await (await rig.open()).detach()
    await asyncio.sleep(GRACE / 2)
    again = await rig.open()
    left = time.monotonic()
    await again.detach()
    await assert_reaped_after(rig, GRACE, left)


@short_grace
async def test_a_hold_defers_reaping_until_it_is_released_or_its_connection_ends(rig, gate):
    async def agent(turn):
        async def background(hold):
            await gate.wait()
            hold.release()

        with turn.session.hold("brief"):
            asyncio.create_task(background(turn.session.hold("indexing")))  # noqa: RUF006

    holder = await rig.connect()
    owners = [await rig.open(key) for key in ("agent", "client", "lost")]
    await run(owners[0], script(agent))
    forgotten = (await holder.open("lost", role="caller")).hold("upload")
    await forgotten.__aenter__()
    async with (await rig.open("client", role="caller")).hold("upload"):
        for owner in owners:
            await owner.detach()
        await outlast(GRACE)
        holds = {info.key: info.holds for info in await rig.client.sessions()}
        assert holds == {"agent": ["indexing"], "client": ["upload"], "lost": ["upload"]}
        released = time.monotonic()
    gate.open()
    await holder.aclose()
    await asyncio.gather(*(assert_reaped_after(rig, GRACE, released, key) for key in holds))


@short_grace
async def test_ancestors_stay_while_a_child_works(rig, gate):
    family = [await rig.open("top")]
    for key in ("middle", "bottom"):
        family.append(await rig.open(key, parent=family[-1].key))
    await family[-1].submit(script(gate.wait))
    for session in family:
        await session.detach()
    await outlast(GRACE)
    states = {info.key: info.state for info in await rig.client.sessions()}
    assert states == {"top": "idle", "middle": "idle", "bottom": "running"}
    assert "child" in (await rig.info("top")).why
    ended = time.monotonic()
    gate.open()
    await assert_reaped_after(rig, GRACE, ended, "top")


@short_ttl
async def test_idle_sessions_meet_their_ttl_while_their_connection_is_busy_with_another(rig, gate):
    opened = time.monotonic()
    await rig.open("kept", on_disconnect="keep")
    await rig.open("idle")
    _, turn = await open_and_submit(rig, "busy", script(gate.wait))
    await assert_reaped_after(rig, TTL, opened, "idle")
    await rig.until_reaped("kept")
    await gate.reached()
    assert (await rig.info("busy")).turn == turn.id
    ended = time.monotonic()
    gate.open()
    await assert_reaped_after(rig, TTL, ended, "busy")


@storeless
@short_ttl
async def test_reconnecting_and_looking_do_not_put_the_ttl_off(rig):
    session = await rig.open()
    reading = asyncio.create_task(collect(session.events()))
    with raises("not_found"):
        while True:
            visitor = await rig.open(create=False)
            await collect(visitor.events("start", follow=False))
            await rig.info()
            await visitor.detach()
            await asyncio.sleep(0.01)
    assert [event.data for event in await reading] == [{"reason": "ttl"}]


@serving(grace=0.002)
@shared_workers
async def test_a_submit_that_races_the_reap_runs_or_is_refused(rig, journal):
    async def agent(turn):
        journal.write(turn.id)

    accepted = []
    for number in range(20):
        owner = await rig.open()
        caller = await rig.open(role="caller")
        await run(owner, "start the agent, so that reaping takes a while")
        await owner.detach()
        await asyncio.sleep(number % 10 * 0.0004)
        try:
            turn = await caller.submit(script(agent))
        except remoor.RemoorError as error:
            assert (error.code, rig.stored) == ("not_found", False)
        else:
            await turn.result()
            accepted.append(turn.id)
    assert journal.read() == accepted


@serving(max_turn=0.2, grace=GRACE)
async def test_max_turn_ends_a_lively_turn_and_drops_a_forgotten_hold(rig):
    async def lively(turn):
        while True:
            await turn.emit("still here")
            await asyncio.sleep(0.02)

    session = await rig.open()
    began = time.monotonic()
    async with session.hold("forgotten"):
        with raises("timed_out"):
            await run(session, script(lively))
        assert time.monotonic() - began >= 0.2
        await rig.until_info(lambda info: not info.holds)


@serving(start_timeout=0.2, kill_after=0.2)
async def test_an_agent_that_never_starts_fails_its_turn(rig):
    session = await rig.open(config={"start": script(forever)})
    turn = await session.submit("hello")
    with raises("failed", match="start"):
        await turn.result()
    assert "output" not in kinds(await collect(turn))


@agentless
@serving(grace=None, ttl=None)
async def test_none_means_never(rig):
    await (await rig.open()).detach()
    assert (await rig.info()).due_in is None


@agentless
@stored
@serving(grace=0.01, retention=0.2)
async def test_a_hibernated_session_is_deleted_after_retention(rig):
    session = await rig.open()
    left = time.monotonic()
    await session.detach()
    await rig.until_gone()
    assert time.monotonic() - left >= 0.2
    assert (await rig.open()).created


async def test_why_names_what_keeps_a_session_alive(rig):
    session = await rig.open()
    turn = await session.submit(script(forever))
    await logged(session, "turn_started")
    await session.detach()
    info = await rig.info()
    assert "turn" in info.why
    assert 0 < info.due_in <= rig.policy.stall
    await (await rig.open(role="caller")).turn(turn.id).cancel()
    info = await rig.until_info(lambda info: info.state == "idle")
    assert "grace" in info.why or "owner" in info.why
    assert 0 < info.due_in <= rig.policy.grace
