"""Who may answer a durable turn, who did, and what becomes of its context."""

import pytest

import remoor
from tests.support.checks import raises
from tests.support.waiting import until


async def answer(rig, user, question, value=True, **options):
    async with rig.supervisor.connect(remoor.Grant("default", user=user)) as client:
        session = await client.open(question["session"], role="caller")
        await session.answer(question["id"], value, **options)


async def inbox(rig, user):
    async with rig.supervisor.connect(remoor.Grant("default", user=user)) as client:
        return await client.questions()


async def test_every_attempt_learns_who_answered_and_when(rig):
    async def agent(turn):
        rig.call(await turn.ask("pay?", users={"bob", "ann"}, full=True))
        await rig.crash_point(turn, attempt=2)

    turn = await rig.submit(agent)
    question = await rig.question()
    assert question["users"] == ["ann", "bob"]
    await rig.suspend()
    with raises("forbidden"):
        await answer(rig, "cy", question)
    await answer(rig, "bob", question)
    await rig.crash()
    await turn.result()
    (settled,) = [e async for e in turn if e.kind == "question_settled"]
    assert rig.calls == [remoor.Answer(True, "bob", settled.time)] * 2


async def test_a_question_for_other_users_is_another_question(rig):
    async def agent(turn):
        return await turn.ask("pay?", users=["ann" if turn.attempt == 1 else "bob"])

    turn = await rig.submit(agent)
    for_ann = await rig.question()
    await rig.suspend()
    await answer(rig, "ann", for_ann, "from ann")
    (for_bob,) = await until(lambda: inbox(rig, "bob"))
    await answer(rig, "bob", for_bob, "from bob")
    assert await turn.result() == "from bob"


async def test_the_inbox_and_an_answers_details_outlive_the_supervisor(stored):
    async def agent(turn):
        answer = await turn.ask("pay?", users=["bob"], full=True)
        return [answer.value, answer.user, answer.time]

    await stored.start({"refunds": remoor.durable(agent)})
    await stored.session.submit(None, id="t")
    question = await stored.question()
    await stored.start({"another": print})  # The turn cannot go on, so its answer is only stored.
    await stored.session.detach()
    await until(lambda: not stored.supervisor.stats().sessions)
    assert await inbox(stored, "bob") == [question] and await inbox(stored, "ann") == []
    assert not stored.supervisor.stats().sessions
    await answer(stored, "bob", question)
    assert await inbox(stored, "bob") == []

    await stored.start({"refunds": remoor.durable(agent)})
    await stored.supervisor.advance(60)
    turn = stored.session.turn("t")
    (settled,) = [e async for e in turn if e.kind == "question_settled"]
    assert await turn.result() == [True, "bob", settled.time]


async def test_questions_of_one_instant_are_in_the_order_in_which_they_were_asked(rig):
    await rig.start(lambda turn: turn.ask(turn.session.key))
    for key in "cab":
        await (await rig.client.open(key)).submit(None)
        await rig.question(key=key)
    assert [question["value"] for question in await rig.client.questions()] == list("cab")


@pytest.mark.parametrize("given", [{"token": "first"}, None])
async def test_a_context_outlives_a_crash_but_not_its_sessions_leaving_memory(rig, given):
    async def agent(turn):
        rig.call(turn.context)
        await rig.crash_point(turn)
        await turn.ask(1)
        await turn.ask(2)
        await rig.crash_point(turn, attempt=4)

    turn = await rig.submit(agent, options={"context": given})
    await rig.crash()
    for number, context in ((1, None), (2, {"token": "second"})):
        question = await rig.question(number)
        await rig.suspend()
        await rig.session.answer(question["id"], True, context=context)
    await rig.crash()
    await turn.result()
    first = given or {}
    after_waiting = None if given and rig.store else first
    assert rig.calls == [first, first, after_waiting, {"token": "second"}, {"token": "second"}]
