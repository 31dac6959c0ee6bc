"""Questions: asked by an agent, answered once by any writer, and seen settled by all."""

import asyncio
import os
import time

from tests.contract.rig import KEY, killable, remote, tight_limits
from tests.support.agents import script
from tests.support.checks import data, first, history, kinds, logged, raises, run


def asking(value="may I?", **options):
    async def agent(turn):
        try:
            return await turn.ask(value, **options)
        except TimeoutError:
            return "nobody answered"

    return script(agent)


async def test_the_first_answer_wins_and_everyone_sees_it(rig):
    session, other = await rig.open(), await rig.open_elsewhere()
    viewer = await rig.open_elsewhere(role="viewer")
    turn = await session.submit(asking({"tool": "rm"}))
    event = await logged(viewer, "question")
    id = event.data["id"]
    assert (event.turn, event.data) == (
        turn.id,
        {"id": id, "value": {"tool": "rm"}, "session": KEY},
    )
    assert (await rig.info()).questions == [event.data]
    await other.answer(id, "yes")
    with raises("conflict"):
        await session.answer(id, "no")
    assert await turn.result() == "yes"
    with raises("conflict"):
        await session.answer(id, "no")
    with raises("not_found"):
        await session.answer("never-asked", "no")
    for reader in (session, other, viewer):
        settled = data(await history(reader), "question_settled")
        assert settled == [{"id": id, "how": "answered", "answer": "yes"}]
    assert (await rig.info()).questions == []


async def test_an_answer_settles_its_own_question_only(rig):
    async def agent(turn):
        return await asyncio.gather(turn.ask("first"), turn.ask("second"))

    session = await rig.open()
    turn = await session.submit(script(agent))
    one, two = (await rig.until_info(lambda info: len(info.questions) == 2)).questions
    await session.answer(two["id"], None)
    assert (await rig.info()).questions == [one]
    await session.answer(one["id"], False)
    assert await turn.result() == [False, None]


async def test_a_late_answer_cannot_settle_a_question_of_the_next_agent(rig):
    session = await rig.open()
    await session.submit(asking())
    stale = (await logged(session, "question")).data["id"]
    await session.cancel()
    await session.reload(if_busy="queue")
    await session.submit(asking())
    (current,) = (await rig.until_info(lambda info: info.questions)).questions
    with raises("conflict", match="already: it was withdrawn"):
        await session.answer(stale, "yes")
    assert (await rig.info()).questions == [current]


@remote
async def test_a_question_stays_open_across_a_reconnect(rig):
    client, proxy = await rig.proxied()
    session = await client.open(KEY)
    turn = await session.submit(asking())
    events = session.events()
    question = (await first(events, "question")).data
    proxy.refusing = True
    proxy.cut()
    assert (await rig.until_info(lambda info: info.owners == 0)).questions == [question]
    proxy.refusing = False
    await session.answer(question["id"], "yes")
    assert (await anext(events)).data == {"id": question["id"], "how": "answered", "answer": "yes"}
    assert await turn.result() == "yes"


async def test_ask_raises_after_its_own_timeout(rig):
    session = await rig.open()
    assert await run(session, asking(timeout=0.02)) == "nobody answered"
    (settled,) = data(await history(session), "question_settled")
    assert (settled["how"], settled["answer"]) == ("timed_out", None)
    with raises("conflict", match="already: it timed out before"):
        await session.answer(settled["id"], "too late")


@tight_limits
async def test_question_timeout_caps_any_longer_one(rig):
    session = await rig.open()
    began = time.monotonic()
    assert await run(session, asking(timeout=600)) == "nobody answered"
    assert time.monotonic() - began >= rig.policy.question_timeout


async def test_a_question_is_withdrawn_when_its_asker_gives_up_or_its_turn_ends(rig, gate):
    async def agent(turn):
        dropped = asyncio.ensure_future(turn.ask("dropped"))
        await gate.wait()
        dropped.cancel()
        await turn.ask("kept")

    session = await rig.open()
    turn = await session.submit(script(agent))
    await logged(session, "question")
    gate.open()
    await rig.until_info(lambda info: [q["value"] for q in info.questions] == ["kept"])
    await turn.cancel()
    await logged(session, "turn_ended")
    events = await history(session)
    assert [settled["how"] for settled in data(events, "question_settled")] == ["withdrawn"] * 2
    assert kinds(events)[-1] == "turn_ended"


@killable
async def test_questions_are_withdrawn_when_their_agent_dies(rig, gate):
    async def agent(turn):
        asked = asyncio.ensure_future(turn.ask("may I?"))
        await gate.wait()
        os._exit(asked.done())

    session = await rig.open()
    await session.submit(script(agent))
    id = (await logged(session, "question")).data["id"]
    gate.open()
    settled = await logged(session, "question_settled")
    assert settled.data == {"id": id, "how": "withdrawn", "answer": None}
    assert (await rig.info()).questions == []


async def test_a_childs_question_reaches_its_ancestors_and_can_be_answered_there(rig):
    top = await rig.open()
    middle = await rig.open("middle", parent=KEY)
    child = await rig.open("child", parent="middle")
    turn = await child.submit(asking())
    question = (await logged(top, "question")).data
    assert question == (await logged(child, "question")).data
    assert question["session"] == "child"
    assert (await rig.info("middle")).questions == [question]
    await top.answer(question["id"], "yes")
    assert await turn.result() == "yes"
    for session in (top, middle, child):
        assert (await logged(session, "question_settled")).data["answer"] == "yes"
        with raises("conflict", match="already: another answer came first"):
            await session.answer(question["id"], "no")


async def test_of_two_answers_at_once_through_parent_and_child_exactly_one_wins(rig):
    parent = await rig.open()
    child = await rig.open("child", parent=KEY)
    turn = await child.submit(asking())
    id = (await logged(parent, "question")).data["id"]
    outcomes = await asyncio.gather(
        parent.answer(id, 0), child.answer(id, 1), return_exceptions=True
    )
    winner = await turn.result()
    assert outcomes[winner] is None
    assert outcomes[1 - winner].code == "conflict"


async def test_closing_a_child_withdraws_its_question_from_its_parent(rig):
    parent = await rig.open()
    child = await rig.open("child", parent=KEY)
    await child.submit(asking())
    await logged(parent, "question")
    await child.close()
    assert (await logged(parent, "question_settled")).data["how"] == "withdrawn"
    assert (await rig.info()).questions == []
