"""A call whose reply was lost is sent again, and acts once.

Each test lets the call act, then changes the world so that acting again would show.
"""

import asyncio
import contextlib

import pytest
import pytest_asyncio

from tests.contract.rig import KEY, remote
from tests.support.agents import WHO, fail, forever, script
from tests.support.chat import say, say_all, saying
from tests.support.checks import collect, data, history, kinds, logged, raises, run
from tests.support.waiting import until

pytestmark = remote


class Unlucky:
    def __init__(self, client, proxy):
        self.client, self.proxy = client, proxy

    @contextlib.asynccontextmanager
    async def loses_reply_to(self, call):
        """The body runs while the reply is held back. Then the connection is cut."""
        self.proxy.swallow_replies()
        task = asyncio.ensure_future(call)
        yield task
        assert not task.done()
        self.proxy.cut()
        await task


@pytest_asyncio.fixture(loop_scope="session")
async def unlucky(rig):
    return Unlucky(*await rig.proxied())


async def test_open_creates_one_session_and_says_that_it_did(rig, unlucky):
    async with unlucky.loses_reply_to(unlucky.client.open()) as opening:
        (key,) = await until(rig.keys)
    session = opening.result()
    assert (session.key, session.created) == (key, True)
    assert await rig.keys() == [key]
    await rig.until_info(lambda info: info.owners == 1, key)


async def test_open_does_not_set_on_disconnect_again(rig, unlucky):
    async with unlucky.loses_reply_to(unlucky.client.open(KEY, on_disconnect="detach")) as opening:
        await until(rig.keys)
        await (await rig.open(on_disconnect="keep")).detach()
    await opening.result().detach()
    assert (await rig.until_info(lambda info: info.owners == 0)).due_in > rig.policy.grace


async def test_takeover_does_not_supersede_a_later_owner(rig, unlucky):
    earlier = await rig.open()
    async with unlucky.loses_reply_to(unlucky.client.open(KEY, takeover=True)):
        with raises("superseded"):
            await collect(earlier.events())
        later = await rig.open()
    await later.report(title="still mine")
    await rig.until_info(lambda info: info.owners == 2)


async def test_submit_runs_once(rig, unlucky):
    session, watcher = await unlucky.client.open(KEY), await rig.open()
    async with unlucky.loses_reply_to(session.submit("once")) as submitting:
        await logged(watcher, "turn_ended")
    assert await collect(submitting.result().outputs()) == ["once"]
    await run(session, "next")
    assert data(await history(session), "output") == ["once", "next"]


async def test_an_interrupting_submit_does_not_interrupt_a_later_turn(rig, unlucky, gate):
    session, other = await unlucky.client.open(KEY), await rig.open()
    async with unlucky.loses_reply_to(session.submit("now", if_busy="interrupt")):
        await logged(other, "turn_ended")
        later = await other.submit(script(gate.wait))
        await gate.reached()
    gate.open()
    assert await later.result() is None


async def test_cancel_does_not_cancel_a_later_turn(rig, unlucky, gate):
    session, other = await unlucky.client.open(KEY), await rig.open()
    earlier = await other.submit(script(forever))
    async with unlucky.loses_reply_to(session.cancel()):
        with raises("cancelled"):
            await earlier.result()
        later = await other.submit(script(gate.wait))
    gate.open()
    assert await later.result() is None


async def test_an_answer_does_not_conflict_with_itself(rig, unlucky):
    async def agent(turn):
        return await turn.ask("may I?")

    session, other = await unlucky.client.open(KEY), await rig.open()
    turn = await other.submit(script(agent))
    question = (await logged(other, "question")).data["id"]
    async with unlucky.loses_reply_to(session.answer(question, "yes")):
        assert await turn.result() == "yes"
    assert kinds(await history(session)).count("question_settled") == 1


async def test_a_reload_under_way_is_joined_and_not_repeated(rig, unlucky, gate, journal):
    config = {"journal": journal.path, "close": script(gate.wait)}
    session = await unlucky.client.open(KEY, config=config)
    await run(session, "hello")
    accepted = unlucky.proxy.accepted
    reloading = asyncio.create_task(session.reload())
    await gate.reached()
    unlucky.proxy.cut()
    await until(lambda: unlucky.proxy.accepted > accepted)
    await history(session)
    gate.open()
    await reloading
    await run(session, "hello")
    assert journal.steps().count("started") == 2


async def test_reconfigure_does_not_undo_a_later_one(rig, unlucky):
    session, other = await unlucky.client.open(KEY), await rig.open()
    async with unlucky.loses_reply_to(session.reconfigure({"model": "a"})):
        await logged(other, "reloaded")
        await other.reconfigure({"model": "b"})
    reloads = data(await history(session), "reloaded")
    assert reloads == [{"config": {"model": "a"}}, {"config": {"model": "b"}}]
    assert (await rig.info()).config == {"model": "b"}


async def test_report_does_not_undo_a_later_one(rig, unlucky):
    session, other = await unlucky.client.open(KEY), await rig.open()
    async with unlucky.loses_reply_to(session.report(title="earlier")):
        await rig.until_info(lambda info: info.report)
        await other.report(title="later")
    assert (await rig.info()).report == {"title": "later"}


async def test_bind_and_unbind_do_not_undo_a_later_bind(rig, unlucky):
    await rig.open("a")
    await rig.open("b")
    async with unlucky.loses_reply_to(unlucky.client.bind("tab", "a")):
        await rig.until_info(lambda info: info.names, "a")
        await rig.client.bind("tab", "b")
    async with unlucky.loses_reply_to(unlucky.client.bind("tab", "a", expect="b")):
        await rig.until_info(lambda info: info.names, "a")
    async with unlucky.loses_reply_to(unlucky.client.unbind("tab")):
        await rig.until_info(lambda info: not info.names, "a")
        await rig.client.bind("tab", "b")
    assert (await rig.client.open(name="tab", create=False)).key == "b"


async def test_a_hold_is_taken_once_and_released(rig, unlucky):
    hold = (await unlucky.client.open(KEY)).hold("indexing")
    async with unlucky.loses_reply_to(hold.__aenter__()):
        await rig.until_info(lambda info: info.holds)
    await rig.until_info(lambda info: info.holds == ["indexing"])
    async with unlucky.loses_reply_to(hold.__aexit__(None, None, None)):
        await rig.until_info(lambda info: not info.holds)
    await unlucky.client.sessions()
    assert (await rig.info()).holds == []


async def test_detach_is_not_undone_by_the_reconnect(rig, unlucky):
    session = await unlucky.client.open(KEY)
    async with unlucky.loses_reply_to(session.detach()):
        await rig.until_info(lambda info: info.owners == 0)
    assert (await unlucky.client.inspect(KEY)).owners == 0


async def test_close_succeeds_and_spares_a_namesake(rig, unlucky):
    session = await unlucky.client.open(KEY)
    async with unlucky.loses_reply_to(session.close()):
        await rig.until_gone()
        namesake = await rig.open()
    info = await unlucky.client.inspect(KEY)
    assert (info.id, info.owners, info.state) == (namesake.id, 1, "idle")


async def test_a_reconfigure_that_failed_does_not_stop_the_agent_again(rig, unlucky, journal):
    session, other = await unlucky.client.open(KEY), await rig.open()
    broken = {"journal": journal.path, "start": script(fail)}
    with raises("failed"):
        async with unlucky.loses_reply_to(session.reconfigure(broken)):
            await until(journal.read)
            agent = await run(other, WHO)
    assert journal.steps().count("start") == 1
    assert await run(other, WHO) == agent


async def test_opening_a_new_name_creates_one_session(rig, unlucky):
    async with unlucky.loses_reply_to(unlucky.client.open(name="tab")) as opening:
        (key,) = await until(rig.keys)
    assert (opening.result().key, opening.result().created) == (key, True)
    assert await rig.keys() == [key]


@pytest.mark.parametrize("change", ["rebind", "takeover"])
async def test_a_submit_that_was_accepted_is_not_reported_as_refused(rig, unlucky, change):
    """A refusal means that nothing happened, so its caller would submit again."""
    watcher = await rig.open()
    await rig.open("other")
    await rig.client.bind("tab", KEY)
    session = await unlucky.client.open(name="tab")
    async with unlucky.loses_reply_to(session.submit("once")) as submitting:
        await logged(watcher, "turn_ended")
        await (rig.client.bind("tab", "other") if change == "rebind" else rig.open(takeover=True))
    assert await submitting.result().result() == "once"


async def test_an_edit_rewinds_once(rig, unlucky):
    other, session = await rig.open(), await unlucky.client.open(KEY)
    await say_all(other, "a b")
    async with unlucky.loses_reply_to(session.submit(saying("B"), replaces="b")) as editing:
        await until(lambda: _ends_with(other, "a B"))
        await say(other, "c")
    assert await editing.result().result() == "a B"
    assert await say(other, "d") == "a B c d"


async def _ends_with(session, value):
    return [turn.value for turn in await session.turns(last=1)] == [value]


async def test_a_fork_is_made_once_and_is_no_conflict_with_itself(rig, unlucky):
    session = await unlucky.client.open(KEY)
    await say(session, "a")
    open_fork = session._open

    async def open_unluckily(request):
        async with unlucky.loses_reply_to(open_fork(request)) as opening:
            await rig.until_info(lambda info: info.owners == 1, "fork")
            await say(await rig.open("fork", role="caller"), "b")
        return opening.result()

    session._open = open_unluckily  # A fork is two requests, and the second creates the session.
    fork = await session.fork("fork")
    assert (fork.created, await say(fork, "c")) == (True, "a b c")
