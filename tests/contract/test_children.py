"""Children: delegations that live and end with their parent."""

import asyncio

import remoor
from tests.contract.rig import KEY, tight_limits
from tests.support.agents import forever, script
from tests.support.checks import collect, first, raises, run


async def test_an_agent_delegates_to_a_child_through_its_client(rig):
    async def agent(turn):
        child = await turn.session.client.open("helper", parent=turn.session.key)
        async for value in (await child.submit("relayed")).outputs():
            await turn.emit(value)
        return turn.session.client.tenant

    turn = await (await rig.open()).submit(script(agent))
    assert await collect(turn.outputs()) == ["relayed"]
    assert await turn.result() == rig.tenant
    assert ((await rig.info()).children, (await rig.info("helper")).parent) == (["helper"], KEY)


async def test_an_agents_client_cannot_own_its_session_or_an_ancestor(rig):
    async def agent(turn):
        codes = []
        for key in ("top", "middle", "bottom"):
            await turn.session.client.open(key, role="viewer")
            try:
                await turn.session.client.open(key)
            except remoor.RemoorError as error:
                codes.append(error.code)
        return codes

    await rig.open("top")
    await rig.open("middle", parent="top")
    assert await run(await rig.open("bottom", parent="middle"), script(agent)) == ["forbidden"] * 3
    assert [info.owners for info in await rig.client.sessions()] == [1, 1, 1]


async def test_an_agents_handles_end_with_the_agent(rig):
    async def agent(turn):
        await turn.session.client.open("scratch", on_disconnect="close")

    session = await rig.open()
    await run(session, script(agent))
    assert (await rig.info("scratch")).owners == 1
    await session.close()
    await rig.until_gone("scratch")


async def test_closing_a_parent_closes_its_descendants_and_waits_for_them(rig, gate):
    top = await rig.open()
    await rig.open("middle", parent=KEY)
    bottom = await rig.open("bottom", parent="middle", config={"close": script(gate.wait)})
    await bottom.submit(script(forever))
    events = bottom.events()
    await first(events, "turn_started")
    closing = asyncio.create_task(top.close())
    await gate.reached()
    with raises("not_found"):
        await rig.open("latecomer", parent=KEY)
    assert not closing.done()
    gate.open()
    await closing
    assert await rig.keys() == []
    assert (await collect(events))[-1].data == {"reason": "parent"}


async def test_a_closed_child_leaves_its_parent_and_its_namesake_is_no_child(rig):
    parent = await rig.open()
    await (await rig.open("child", parent=KEY)).close()
    assert (await rig.info()).children == []
    await rig.open("child")
    await parent.close()
    assert await rig.keys() == ["child"]


async def test_a_parent_must_exist_and_cannot_be_changed(rig):
    with raises("not_found", "invalid"):
        await rig.open(parent=KEY)
    await rig.open("a")
    await rig.open("b", parent="a")
    try:
        await rig.open("a", parent="b")
    except remoor.RemoorError as error:
        assert error.code == "conflict"
    assert {i.key: i.parent for i in await rig.client.sessions()} == {"a": None, "b": "a"}


@tight_limits
async def test_depth_and_fan_out_are_bounded(rig):
    await rig.open()
    opened = await asyncio.gather(
        *(rig.open(key, parent=KEY) for key in "abc"), return_exceptions=True
    )
    assert [getattr(outcome, "code", None) for outcome in opened] == [None, None, "capacity"]
    await rig.open("grandchild", parent="a")
    with raises("capacity"):
        await rig.open("too deep", parent="grandchild")
    await opened[1].close()
    await rig.open("c", parent=KEY)
    assert await rig.keys() == ["a", "c", KEY, "grandchild"]


async def test_an_agent_can_close_its_own_session(rig):
    async def agent(turn):
        await (await turn.session.client.open(turn.session.key, role="caller")).close()

    session = await rig.open()
    reading = asyncio.create_task(collect(session.events()))
    await session.submit(script(agent))
    assert (await reading)[-1].data == {"reason": "requested"}
