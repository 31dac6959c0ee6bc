"""Several agents on one supervisor."""

from tests.contract.rig import KEY, serving
from tests.support.checks import raises, run


async def chat(turn):
    if turn.input is None:
        return ["async", turn.session.agent]
    child = await turn.session.client.open(parent=turn.session.key, **turn.input)
    return await run(child, None)


class Research:
    def __init__(self, session):
        self.session = session

    def turn(self, turn):
        if turn.input is None:
            return ["plain", self.session.agent]
        child = self.session.client.open(parent=self.session.key, **turn.input)
        return [child.agent, child.submit(None).result()]


class Agents(dict):
    __hash__ = object.__hash__  # The tests share their supervisors through a dict.


pytestmark = serving(Agents(chat=chat, research=Research))


async def test_a_session_gets_the_agent_that_it_names_or_else_the_first(rig):
    first, named = await rig.open("first"), await rig.open(None, name="tab", agent="research")
    assert (first.agent, await run(first, None)) == ("chat", ["async", "chat"])
    assert (named.agent, await run(named, None)) == ("research", ["plain", "research"])
    listed = {info.key: info.agent for info in await rig.client.sessions()}
    assert listed == {"first": "chat", named.key: "research"}

    await named.reload()
    assert await run(await rig.open_elsewhere(named.key), None) == ["plain", "research"]


async def test_a_child_gets_its_parents_agent_unless_it_names_another(rig):
    research = await rig.open(agent="research")
    assert await run(research, {}) == ["research", ["plain", "research"]]
    assert await run(research, {"agent": "chat"}) == ["chat", ["async", "chat"]]
    assert (await rig.open("child", parent=research)).agent == "research"
    assert await run(await rig.open("other"), {"agent": "research"}) == ["plain", "research"]


async def test_a_refused_name_changes_nothing(rig):
    for unknown in ("reserch", "default"):
        with raises("invalid", match=f"no agent '{unknown}'; choose from 'chat', 'research'"):
            await rig.open(None, name="tab", agent=unknown)
    for malformed in ("", 7, "x" * 257):
        with raises("invalid"):
            await rig.open(agent=malformed)
    assert await rig.keys() == []

    owner = await rig.open(agent="research")
    await rig.client.bind("tab", KEY)
    for how in ({"key": KEY}, {"key": None, "name": "tab"}):
        with raises("conflict", match="with the agent 'research', not 'chat'"):
            await rig.open(**how, agent="chat", takeover=True)
    with raises("invalid"):
        await rig.open(agent="reserch")
    assert not (await rig.open(agent="research")).created
    await owner.report(title="still the owner")


async def test_a_client_knows_the_served_agents(rig):
    assert (await rig.connect()).agents == ["chat", "research"]
