"""Names: movable pointers to sessions, and what becomes of a handle when its name moves."""

import asyncio

import pytest

from tests.contract.rig import assert_every_call_raises, remote, shared_workers
from tests.support.agents import WHO, forever, script
from tests.support.checks import collect, data, history, raises, run
from tests.support.waiting import PATIENCE, until


async def named(rig, client=None, **options):
    """A handle opened by the name "tab", which points to "old". "new" exists too."""
    await rig.open("old", **options)
    await rig.open("new")
    await rig.client.bind("tab", "old")
    return await (client or await rig.connect()).open(name="tab")


async def test_a_name_points_to_one_session_and_can_be_moved_or_removed(rig):
    handle = await named(rig)
    await rig.client.bind("second", "old")
    assert (handle.key, handle.created) == ("old", False)
    assert sorted((await rig.info("old")).names) == ["second", "tab"]
    await rig.client.bind("tab", "new")
    await rig.client.unbind("second")
    assert [(await rig.info(key)).names for key in ("old", "new")] == [[], ["tab"]]
    assert (await rig.client.open(name="tab")).key == "new"
    with raises("not_found"):
        await rig.client.open(name="second", create=False)
    with raises("not_found"):
        await rig.client.bind("tab", "missing")


async def test_opening_an_unbound_name_creates_one_session_for_it(rig):
    clients = [await rig.connect() for _ in range(3)]
    handles = await asyncio.gather(*(client.open(name="tab") for client in clients))
    assert sum(handle.created for handle in handles) == 1
    (info,) = await rig.client.sessions()
    assert (info.names, info.owners) == (["tab"], 3)


async def test_expect_makes_bind_and_unbind_conditional(rig):
    await named(rig)
    for call in (
        rig.client.bind("tab", "new", expect="new"),
        rig.client.unbind("tab", expect="new"),
        rig.client.bind("unbound", "new", expect="old"),
    ):
        with raises("conflict"):
            await call
    await rig.client.bind("tab", "new", expect="old")
    await rig.client.unbind("tab", expect="new")
    assert [info.names for info in await rig.client.sessions()] == [[], []]


async def test_closing_a_session_frees_its_names(rig):
    await (await named(rig)).close()
    namesake = await rig.open("old")
    assert (await rig.info(namesake.key)).names == []
    with raises("not_found"):
        await rig.client.open(name="tab", create=False)


async def test_a_moved_name_detaches_its_handles_and_touches_neither_session(rig):
    handle = await named(rig)
    await rig.client.bind("tab", "old")
    reading = asyncio.create_task(collect(handle.events()))
    await handle.report(title="binding it to the same key is no move")
    await rig.client.bind("tab", "new")
    await assert_every_call_raises("session_rebound", handle)
    with raises("session_rebound"):
        await reading
    await rig.client.bind("tab", "old")
    await assert_every_call_raises("session_rebound", handle)
    for key in ("old", "new"):
        assert (await rig.info(key)).owners == 1
        assert await history(await rig.open(key)) == []


async def test_a_name_that_was_unbound_and_bound_again_is_not_found(rig):
    handle = await named(rig)
    await rig.client.unbind("tab")
    await rig.client.bind("tab", "old")
    await assert_every_call_raises("not_found", handle)


@remote
@pytest.mark.parametrize("code", ["session_rebound", "not_found"])
async def test_a_request_on_its_way_while_the_name_changes_is_refused(rig, code):
    client, proxy = await rig.proxied()
    handle = await named(rig, client)
    proxy.refusing = True
    proxy.cut()
    request = asyncio.create_task(handle.submit("stale"))
    if code == "not_found":
        await rig.client.unbind("tab")
    await rig.client.bind("tab", "new")
    proxy.refusing = False
    with raises(code):
        await request
    for key in ("old", "new"):
        assert await history(await rig.open(key)) == []


async def test_an_accepted_turn_is_not_affected_when_its_name_moves(rig, gate):
    async def agent(turn):
        await turn.emit("before")
        await gate.wait()
        await turn.emit("after")
        return "done"

    handle = await named(rig)
    turn, queued = await handle.submit(script(agent)), await handle.submit("queued")
    outputs = turn.outputs()
    assert await anext(outputs) == "before"
    await rig.client.bind("tab", "new")
    await queued.cancel()
    gate.open()
    assert await collect(outputs) == ["after"]
    assert await turn.result() == "done"
    with raises("cancelled"):
        await queued.result()


async def test_a_name_that_moves_mid_teardown_tells_the_caller_and_spares_the_newcomer(rig, gate):
    handle = await named(rig, config={"close": script(gate.wait)})
    newcomer = await rig.open("new")
    agent, _ = await asyncio.gather(run(newcomer, WHO), run(handle, "hello"))
    tearing_down = asyncio.create_task(handle.reload())
    await gate.reached()
    waiting = asyncio.create_task(handle.reconfigure({"model": "stale"}))
    await history(handle)
    await rig.client.bind("tab", "new")
    gate.open()
    for request in (tearing_down, waiting):
        with raises("session_rebound"):
            await request
    assert await run(newcomer, WHO) == agent
    assert data(await history(newcomer), "reloaded") == []
    old = await rig.until_info(lambda info: info.state == "idle", "old")
    assert "model" not in old.config, "a refusal means that nothing happened"


@remote
@shared_workers
async def test_an_accepted_turn_can_be_cancelled_while_the_news_of_an_unbind_is_delayed(rig):
    async def emits(turn):
        await turn.emit(bytes(2 * 1024 * 1024))

    client, proxy = await rig.proxied()
    handle = await named(rig, client)
    turn = await handle.submit(script(forever))
    backlog = (await client.open("new")).events()
    proxy.swallow_replies()
    await run(await rig.open("new"), script(emits))
    await rig.client.unbind("tab")
    await rig.info("old")
    sent = proxy.sent
    cancelling = asyncio.create_task(turn.cancel())
    await until(lambda: proxy.sent > sent)
    await rig.info("old")
    proxy.resume()
    await cancelling
    with raises("cancelled"):
        async with asyncio.timeout(PATIENCE):
            await turn.result()
    await backlog.aclose()
