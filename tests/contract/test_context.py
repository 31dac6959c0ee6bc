"""`context`: what a client gives one turn, and nothing keeps."""

from tests.contract.rig import KEY
from tests.support.agents import script
from tests.support.checks import logged, raises, run


async def test_a_context_belongs_to_one_turn_and_a_retry_may_have_another(rig, gate):
    async def agent(turn):
        await gate.wait()
        earlier, turn.session.last_turn = getattr(turn.session, "last_turn", None), turn
        return [turn.context, earlier and earlier.context]

    session, input = await rig.open(), script(agent)
    first = await session.submit(input, id="first", context={"token": 1})
    await session.submit(input, id="first", context={"token": 2})
    queued = await session.submit(input, context={"token": 3})
    gate.open()
    assert await first.result() == [{"token": 1}, None]
    assert await queued.result() == [{"token": 3}, None]
    assert await run(session, input) == [{}, None]


async def test_only_the_answer_that_wins_replaces_the_context_of_the_turn_that_asked(rig):
    async def agent(turn):
        seen = []
        for number in range(3):
            await turn.ask(number, choices=[True])
            seen.append(turn.context)
        return seen

    parent = await rig.open()
    child = await rig.open("child", parent=KEY)
    turn = await child.submit(script(agent), context={"from": "submit"})
    contexts = iter([None, {"from": "answer"}, {}])
    async for event in parent.events():
        if event.kind == "question":
            id = event.data["id"]
            with raises("invalid"):
                await parent.answer(id, False, context={"from": "a refused answer"})
            await parent.answer(id, True, context=next(contexts))
            with raises("conflict"):
                await child.answer(id, True, context={"from": "a late answer"})
            if event.data["value"] == 2:
                break
    assert await turn.result() == [{"from": "submit"}, {"from": "answer"}, {}]


async def test_a_bad_context_is_refused_and_starts_nothing(rig):
    session = await rig.open()
    for code, context in (
        ("invalid", "text"),
        ("invalid", {"token": object()}),
        ("too_large", {"token": "x" * 600_000}),
    ):
        with raises(code, match="context must be a dict"):
            await session.submit("hello", context=context)
    await session.submit("good", id="good")
    assert (await logged(session, "turn_started")).turn == "good"
