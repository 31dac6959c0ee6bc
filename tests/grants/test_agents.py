"""A grant's `agents`: also an agent that a session gets by default, from a parent or in a fork."""

import remoor
from tests.grants.scene import KEY
from tests.support.agents import echo
from tests.support.checks import raises, run


async def test_a_session_is_created_only_for_a_permitted_agent(scene):
    before = await (await scene.set_up()).snapshot()
    client = await scene.connect(agents=["other"])
    for how in ({}, {"agent": "chat"}, {"name": "new"}, {"parent": KEY, "name": "new"}):
        with raises("forbidden", match="may not use the agent 'chat'; it may use 'other'"):
            await client.open(**how)
    with raises("invalid", match="choose from 'other'$"):
        await client.open(agent="unknown")
    assert await scene.snapshot() == before
    assert (await scene.admin.inspect(KEY)).children == [scene.child.key]

    child = await client.open(name="new", parent=KEY, agent="other")
    for session in (child, await child.fork(), await client.open(parent=child)):
        assert session.agent == "other"
        await run(session, "hello")


async def test_a_grant_with_no_agents_can_still_answer(scene):
    await scene.set_up(asking=True)
    session = await (await scene.connect(agents=[])).open(KEY)
    with raises("forbidden", match="it may use none"):
        await session.submit("hello")
    await session.answer(scene.question, "yes")
    assert await session.turn("asking").result() == "yes"


async def test_a_session_from_before_agents_had_names_counts_as_the_first_agents(tmp_path):
    store = tmp_path / "store.db"
    async with remoor.Supervisor(echo, store=store) as supervisor, supervisor.connect() as client:
        await client.open(KEY)
    async with remoor.Supervisor({"chat": echo, "other": echo}, store=store) as supervisor:
        async with supervisor.connect(remoor.Grant("default", agents=["chat"])) as client:
            await run(await client.open(KEY), "hello")
        async with supervisor.connect(remoor.Grant("default", agents=["default"])) as client:
            with raises("forbidden"):
                await run(await client.open(KEY), "hello")
