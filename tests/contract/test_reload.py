"""`reload` and `reconfigure`."""

import asyncio

import pytest

from tests.contract.rig import KEY
from tests.support.agents import WHO, fail, forever, script
from tests.support.checks import data, history, raises, run


async def test_reload_starts_a_fresh_agent_with_the_same_config(rig):
    session = await rig.open(config={"model": "a"})
    before = await run(session, WHO)
    await session.reload()
    after = await run(session, WHO)
    assert after["instance"] != before["instance"]
    assert after["config"] == {"model": "a"}
    assert data(await history(session), "reloaded") == [{"config": {"model": "a"}}]
    assert (await rig.info()).id == session.id


async def test_reconfigure_replaces_the_config_or_merges_keys_into_it(rig):
    session = await rig.open(config={"model": "a", "tools": ["x"]})
    await session.reconfigure({"model": "b", "effort": {"level": 1}})
    await session.reconfigure({"effort": {"cap": 2}}, merge=True)
    with raises("invalid"):
        await session.reconfigure(["not a dict"], merge=True)
    merged = {"model": "b", "effort": {"cap": 2}}
    assert (await run(session, WHO))["config"] == (await rig.info()).config == merged


async def test_a_config_whose_agent_cannot_start_is_rolled_back(rig, gate):
    async def start(session):
        await gate.wait()
        await fail(session)

    session = await rig.open(config={"model": "a"})
    switching = asyncio.create_task(session.reconfigure({"start": script(start)}))
    await gate.reached()
    assert (await rig.info()).config == {"model": "a"}
    meanwhile = asyncio.create_task(run(session, WHO))
    gate.open()
    with raises("failed", match="the agent broke"):
        await switching
    assert (await meanwhile)["config"] == (await rig.info()).config == {"model": "a"}
    assert data(await history(session), "reloaded") == []


@pytest.mark.parametrize("order", ["reload first", "reconfigure first"])
async def test_reload_and_reconfigure_never_overlap_and_the_reported_config_remains(
    rig, gate, journal, order
):
    config = {"journal": journal.path, "label": "old", "close": script(gate.wait)}
    one, two = await rig.open(config=config), await rig.open_elsewhere()
    await run(one, "hello")
    calls = [(one, one.reload), (two, lambda: two.reconfigure({"label": "new"}, merge=True))]
    running = []
    for session, call in calls if order == "reload first" else reversed(calls):
        running.append(asyncio.create_task(call()))
        await gate.reached()
        await history(session)
    assert (await rig.info()).state == "reloading"
    gate.open()
    await asyncio.gather(*running)
    assert (await run(one, WHO))["config"] == (await rig.info()).config == config | {"label": "new"}
    assert journal.steps() == ["start", "started", "close", "closed"] * 2 + ["start", "started"]


async def test_a_submit_during_a_reconfigure_waits_and_runs_on_the_new_agent(rig, gate):
    session = await rig.open()
    config = {"start": script(gate.wait)}
    switching = asyncio.create_task(session.reconfigure(config))
    await gate.reached()
    turn = await (await rig.open_elsewhere()).submit(WHO)
    gate.open()
    await switching
    assert (await turn.result())["config"] == config


async def test_a_running_turn_refuses_a_reload_unless_it_is_queued(rig, gate):
    session = await rig.open(config={"model": "a"})
    turn = await session.submit(script(gate.wait))
    await gate.reached()
    for call in (session.reload, lambda: session.reconfigure({"model": "refused"})):
        with raises("busy"):
            await call()
    switching = asyncio.create_task(session.reconfigure({"model": "b"}, if_busy="queue"))
    await asyncio.sleep(0)
    later = await session.submit(WHO)
    assert (await rig.info()).config == {"model": "a"}
    gate.open()
    await switching
    assert await turn.result() is None
    assert (await later.result())["config"] == {"model": "b"}


async def test_a_working_child_refuses_a_reload_and_an_idle_one_does_not(rig):
    parent = await rig.open()
    child = await rig.open("child", parent=KEY)
    await child.submit(script(forever))
    for call in (parent.reload, lambda: parent.reconfigure({})):
        with raises("children_attached") as caught:
            await call()
    assert caught.value.retryable
    await child.cancel()
    await rig.until_info(lambda info: info.state == "idle", "child")
    await parent.reload()
    assert (await rig.info()).children == ["child"]


async def test_a_reload_whose_key_is_closed_and_reused_under_it_spares_the_newcomer(rig, gate):
    session = await rig.open(config={"close": script(gate.wait)})
    other = await rig.open_elsewhere()
    await run(session, "hello")
    tearing_down = asyncio.create_task(session.reload())
    await gate.reached()
    waiting = asyncio.create_task(session.reconfigure({"model": "stale"}))
    await history(session)
    closing = asyncio.create_task(other.close())
    await rig.until_info(lambda info: info.state == "closing")
    reopening = asyncio.create_task(rig.open(config={"model": "new"}))
    gate.open()
    await closing
    for request in (tearing_down, waiting):
        with raises("not_found"):
            await request
    newcomer = await reopening
    assert await history(newcomer) == []
    assert (await run(newcomer, WHO))["config"] == {"model": "new"}
