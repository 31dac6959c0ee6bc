"""Opening, inspecting and closing sessions, and the roles of those attached."""

import asyncio
import time

from tests.contract.rig import KEY, assert_every_call_raises
from tests.support.agents import WHO, fail, forever, script
from tests.support.checks import collect, data, first, history, kinds, raises, run


async def test_open_creates_once_and_only_the_creators_config_applies(rig):
    with raises("not_found"):
        await rig.open(create=False)
    creator = await rig.open(config={"model": "a"})
    joiner = await rig.open_elsewhere(config={"model": "b"})
    assert (creator.created, joiner.created) == (True, False)
    assert (joiner.key, joiner.id) == (KEY, creator.id)
    assert (await rig.info()).config == {"model": "a"}


async def test_a_key_is_any_text_of_1_to_256_characters_or_is_made_up(rig):
    keys = ["x", "🦉" * 256, "a/../b?c#d", " ", "nul\x00'; --\n", "X"]
    for key in keys:
        assert (await rig.open(key)).key == key
        assert (await rig.info(key)).key == key
    made_up = [(await rig.client.open()).key for _ in range(2)]
    assert await rig.keys() == sorted({*keys, *made_up})
    assert made_up[0] != made_up[1]


async def test_a_bad_open_is_invalid_and_creates_nothing(rig):
    for key in ("", "x" * 257, 7, b"bytes", "\udc80"):
        with raises("invalid"):
            await rig.open(key)
        with raises("invalid"):
            await rig.info(key)
    for options in (
        *({"name": "tab"}, {"role": "boss"}, {"on_disconnect": "explode"}),
        *({"config": object()}, {"parent": ""}),
    ):
        with raises("invalid"):
            await rig.open(**options)
    assert await rig.keys() == []


async def test_info_describes_an_idle_session(rig):
    before = time.time()
    session = await rig.open(config={"model": "a"})
    await rig.open_elsewhere(role="viewer")
    await rig.open_elsewhere(role="caller")
    (listed,) = await rig.client.sessions()
    for info in (listed, await rig.info()):
        assert (info.key, info.id, info.state) == (KEY, session.id, "idle")
        assert (info.owners, info.viewers, info.turn, info.parent, info.pid) == (1, 1, *[None] * 3)
        assert info.queued == info.names == info.holds == info.children == info.questions == []
        assert (info.config, info.report) == ({"model": "a"}, {})
        assert before - 1 <= info.last_active <= time.time() + 1
        assert rig.policy.ttl - 100 < info.due_in <= rig.policy.ttl
        assert "owner" in info.why


async def test_sessions_lists_more_than_fits_in_one_reply(rig):
    keys = sorted(f"s{number}" for number in range(40))
    await asyncio.gather(*(rig.open(key, config=bytes(64 * 1024)) for key in keys))
    assert await rig.keys() == keys


async def test_report_merges_fields(rig):
    session = await rig.open()
    await session.report(state="thinking", title="Plan")
    await (await rig.open_elsewhere(role="caller")).report(state="idle", tokens=12)
    assert (await rig.info()).report == {"state": "idle", "title": "Plan", "tokens": 12}


async def test_a_second_client_takes_nothing_from_the_first_and_a_viewer_leaving_ends_nothing(rig):
    owner = await rig.open(on_disconnect="close")
    events = owner.events()
    await run(owner, "one")
    assert (await first(events, "output")).data == "one"
    visitor = await rig.connect()
    second, viewer = await visitor.open(KEY), await visitor.open(KEY, role="viewer")
    await run(second, "two")
    assert data(await collect(viewer.events(follow=False)), "output") == ["two"]
    await visitor.aclose()
    await rig.until_info(lambda info: (info.owners, info.viewers) == (1, 0))
    await run(owner, "three")
    assert [(await first(events, "output")).data for _ in range(2)] == ["two", "three"]


async def test_a_viewer_creates_nothing_and_changes_nothing(rig):
    with raises("not_found"):
        await rig.open(role="viewer")
    owner = await rig.open()
    turn = await owner.submit(script(forever))
    viewer = await rig.open_elsewhere(role="viewer")
    for call in (
        lambda: viewer.submit("hello"),
        viewer.cancel,
        viewer.turn(turn.id).cancel,
        lambda: viewer.answer("q", "yes"),
        viewer.reload,
        lambda: viewer.reconfigure({}),
        lambda: viewer.report(title="mine"),
        viewer.hold("mine").__aenter__,
        viewer.close,
    ):
        with raises("forbidden"):
            await call()
    for options in ({"takeover": True}, {"on_disconnect": "close"}):
        with raises("forbidden", "invalid"):
            await rig.open(role="viewer", **options)
    info = await rig.info()
    assert (info.owners, info.turn, info.report, info.holds) == (1, turn.id, {}, [])
    await viewer.detach()
    assert (await rig.info()).viewers == 0


async def test_a_caller_creates_and_writes_but_its_leaving_changes_nothing(rig):
    client = await rig.connect()
    caller = await client.open(KEY, role="caller", on_disconnect="close")
    assert caller.created
    assert await run(caller, "hello") == "hello"
    assert (await rig.info()).owners == 0
    await caller.detach()
    await client.aclose()
    assert not (await rig.open()).created


async def test_takeover_supersedes_the_other_owners_but_not_viewers_or_the_turn(rig, gate):
    old = await rig.open(on_disconnect="close")
    viewer, caller = [await rig.open_elsewhere(role=role) for role in ("viewer", "caller")]
    turn = await old.submit(script(gate.wait))
    reading = asyncio.create_task(collect(old.events()))
    new = await rig.open_elsewhere(takeover=True)
    for call in (lambda: old.submit("stale"), old.cancel, old.close, lambda: reading):
        with raises("superseded"):
            await call()
    assert (new.id, (await rig.info()).owners) == (old.id, 1)
    gate.open()
    await new.turn(turn.id).result()
    await run(caller, "hello")
    assert data(await history(viewer), "output") == ["hello"]


async def test_detach_is_one_handles_disconnect(rig):
    one, two = await rig.open(on_disconnect="close"), await rig.open()
    assert (await rig.info()).owners == 2
    await one.detach()
    await one.detach()
    assert (await rig.info()).owners == 1
    await two.report(title="still attached")
    await two.detach()
    await rig.until_gone()


async def test_on_disconnect_says_what_the_loss_of_the_last_owner_does(rig):
    async def due_after_leaving(on_disconnect):
        await (await rig.open(on_disconnect=on_disconnect)).detach()
        return (await rig.info()).due_in

    assert await due_after_leaving(None) <= rig.policy.grace
    assert await due_after_leaving("keep") > rig.policy.grace
    assert await due_after_leaving(None) > rig.policy.grace
    assert await due_after_leaving("detach") <= rig.policy.grace


async def test_on_disconnect_close_ends_the_session_at_once_even_mid_turn(rig, gate):
    client = await rig.connect()
    await (await client.open(KEY, on_disconnect="close")).submit(script(gate.wait))
    events = (await rig.open(role="viewer")).events("start")
    await first(events, "turn_started")
    await client.aclose()
    ended, closed = await collect(events)
    assert ended.data["status"] in ("cancelled", "interrupted")
    assert closed.data == {"reason": "disconnected"}
    await rig.until_gone()


async def test_close_ends_every_turn_and_returns_once_the_agent_has_stopped(rig, gate, journal):
    session = await rig.open(config={"journal": journal.path, "close": script(gate.wait)})
    turns = [await session.submit(script(forever)), await session.submit("queued")]
    events = session.events()
    await first(events, "turn_started")
    closing = asyncio.create_task(session.close())
    await gate.reached()
    assert (await rig.info()).state == "closing"
    assert not closing.done()
    gate.open()
    await closing
    assert journal.steps()[-1] == "closed"
    assert await rig.keys() == []
    assert kinds(await collect(events))[-3:] == ["turn_ended", "turn_ended", "closed"]
    for turn in turns:
        with raises("cancelled", "interrupted"):
            await turn.result()


async def test_a_handle_stays_with_its_incarnation_and_the_namesake_starts_empty(rig):
    async def remember(turn):
        before = dict(turn.session.state)
        turn.session.state["seen"] = True
        return before

    old = await rig.open(config={"model": "old"})
    await run(old, script(remember), id="t1")
    await (await rig.open_elsewhere()).close()
    new = await rig.open()
    assert (new.created, new.id != old.id, await history(new)) == (True, True, [])
    assert await run(new, script(remember), id="t1") == {}
    agent = await run(new, WHO)
    await assert_every_call_raises("not_found", old)
    assert await run(new, WHO) == agent


async def test_an_open_during_a_close_gets_a_new_session_after_the_old_agent_stopped(
    rig, gate, journal
):
    old = await rig.open(config={"journal": journal.path, "close": script(gate.wait)})
    await run(old, "hello")
    closing = asyncio.create_task(old.close())
    await gate.reached()
    opening = asyncio.create_task(rig.open())
    await rig.info()
    await rig.info()
    assert not opening.done()
    gate.open()
    new = await opening
    assert journal.steps()[-1] == "closed"
    await closing
    assert new.created
    assert (await rig.info()).id == new.id != old.id


async def test_a_slow_or_failing_close_delays_and_skips_no_other(rig, gate, journal):
    client = await rig.connect()
    hooks = {"slow": script(gate.wait), "failing": script(fail), "plain": None}
    for key, hook in hooks.items():
        config = {"close": hook, "journal": journal.path, "label": key}
        await run(await client.open(key, config=config, on_disconnect="close"), "hello")
    await client.aclose()
    await rig.until_gone("failing")
    await rig.until_gone("plain")
    assert [e["label"] for e in journal.read() if e["step"] == "closed"] == ["plain"]
    assert await rig.keys() == ["slow"]
    gate.open()
    await rig.until_gone("slow")
