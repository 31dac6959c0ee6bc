"""A turn that is running when a shutdown begins can use other sessions in order to finish."""

import asyncio
from contextlib import AsyncExitStack

import pytest

import remoor.testing
from tests.cluster.rig import Cluster
from tests.support import postgres
from tests.support.agents import WHO, Scripted, forever, script
from tests.support.checks import first, raises, run
from tests.support.waiting import PATIENCE, until

DRAIN = 10 * PATIENCE
"""No test may need the drain to run out."""


class Site:
    """One supervisor, which the test shuts down, and a client of it."""

    def __init__(self, supervisor, client, stop):
        self.supervisor, self.client, self._stop = supervisor, client, stop

    async def begin_shutdown(self):
        self._stopping = asyncio.ensure_future(self._stop())
        await until(lambda: not self.supervisor.ready)

    async def stopped(self):
        await asyncio.wait_for(self._stopping, PATIENCE)

    async def result_in_drain(self, function, gate):
        """Run a turn that waits at `gate`, which opens once the shutdown has begun."""
        turn = await (await self.client.open("parent")).submit(script(function))
        await gate.reached()
        await self.begin_shutdown()
        gate.open()
        result = await asyncio.wait_for(turn.result(), PATIENCE)
        await self.stopped()
        return result


@pytest.fixture(params=["no store", "sqlite", "last node", "one of two nodes"])
async def site(request, socket_folder):
    async with AsyncExitStack() as stack:
        if "node" in request.param:
            url = stack.enter_context(postgres.shared().database())
            cluster = await stack.enter_async_context(Cluster(url))
            supervisor = await cluster.add(policy={"drain": DRAIN})
            if request.param == "one of two nodes":
                await cluster.add()
            stop = lambda: cluster.stop(supervisor)  # noqa: E731
        else:
            store = socket_folder / "store.db" if request.param == "sqlite" else None
            supervisor = remoor.Supervisor(Scripted, store=store, policy=remoor.Policy(drain=DRAIN))
            await stack.enter_async_context(supervisor)
            stop = lambda: supervisor.__aexit__(None, None, None)  # noqa: E731
        yield Site(supervisor, await stack.enter_async_context(supervisor.connect()), stop)


async def test_a_turn_can_create_wake_and_reload_sessions(site, gate):
    await site.client.open("neighbour")

    async def delegate(turn):
        client = turn.session.client
        await (await client.open("old child", parent="parent")).detach()
        neighbour = await client.open("neighbour")
        await gate.wait()
        child = await client.open(name="new child", parent="parent")
        await child.reconfigure({"model": "small"})
        grandchild = await client.open(parent=child)
        others = [await client.open("old child"), neighbour, await client.open("stranger")]
        results = [await run(session, "done") for session in (grandchild, *others)]
        config = (await run(child, WHO))["config"]
        await child.close()
        return results, config

    assert await site.result_in_drain(delegate, gate) == [["done"] * 4, {"model": "small"}]


async def test_a_child_runs_what_its_parent_had_queued_and_keeps_its_agent(site, gate):
    async def delegate(turn):
        child = await turn.session.client.open(parent="parent")
        before = await run(child, WHO)
        await child.submit(script(gate.wait))
        queued = await child.submit(WHO)
        return [each == before for each in (await queued.result(), await run(child, WHO))]

    assert await site.result_in_drain(delegate, gate) == [True, True]


async def test_a_childs_question_can_be_answered_through_its_idle_parent(site, gate):
    async def ask(turn):
        await gate.wait()
        return await turn.ask("proceed?")

    parent = await site.client.open("parent")
    turn = await (await site.client.open("child", parent=parent)).submit(script(ask))
    await gate.reached()
    await site.begin_shutdown()
    gate.open()
    await parent.answer((await first(turn, "question")).data["id"], "yes")
    assert await turn.result() == "yes"
    await site.stopped()


async def test_idle_sessions_whose_agents_use_each_other_do_not_delay_a_shutdown(site):
    def attach_to(key):
        async def attach(turn):
            await turn.session.client.open(key, role="caller")

        return script(attach)

    parent = await site.client.open("parent")
    child = await site.client.open("child", parent=parent)
    await run(parent, attach_to("child"))
    await run(child, attach_to("parent"))
    await site.begin_shutdown()
    await site.stopped()


async def test_turns_that_no_agent_waits_for_are_left_to_the_next_supervisor(tmp_path, new_gate):
    parents_gate, childs_gate = new_gate(), new_gate()

    async def delegate(turn):
        child = await turn.session.client.open("child", parent="parent")
        await child.submit(script(childs_gate.wait))
        await child.submit("left behind", id="queued")
        await parents_gate.wait()
        await turn.session.submit("follow-up", id="own")

    def serving():
        return remoor.Supervisor(Scripted, store=tmp_path / "db", policy=remoor.Policy(drain=DRAIN))

    async with serving() as old, old.connect() as client:
        site = Site(old, client, lambda: old.__aexit__(None, None, None))
        parent = await client.open("parent")
        turn = await parent.submit(script(delegate))
        await parents_gate.reached()
        await site.begin_shutdown()
        with raises("unavailable", match="shutting down"):
            await (await client.open("child")).submit("from a client")
        parents_gate.open()
        await turn.result()

        async def parent_has_stopped():
            return (await client.inspect("parent")).state == "hibernated"

        await until(parent_has_stopped)
        childs_gate.open()
        await site.stopped()

    async with serving() as new, new.connect() as client:
        assert await (await client.open("parent")).turn("own").result() == "follow-up"
        assert await (await client.open("child")).turn("queued").result() == "left behind"
        assert new.stats().turns == {"completed": 2}


async def test_an_agent_gets_no_more_work_done_once_the_drain_is_over(journal, gate):
    async def insist(turn):
        child = await turn.session.client.open(parent="parent")
        await run(child, "so that it has an agent")
        try:
            await gate.wait()
        finally:
            with raises("unavailable") as refusal:
                await child.submit(script(forever))
            journal.write(refusal.value.message)

    supervisor = remoor.testing.Supervisor(Scripted, patience=PATIENCE)
    async with supervisor, supervisor.connect() as client:
        await (await client.open("parent")).submit(script(insist))
        await gate.reached()
    assert journal.read() == ["the supervisor is shutting down, and its drain is over"]
