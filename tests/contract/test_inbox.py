"""Questions for named users, and the inbox that lists what a grant may answer."""

import asyncio
import contextlib
import time

import pytest_asyncio

import remoor
from remoor.actors.directory import inboxes
from tests.contract.rig import KEY, only
from tests.contract.test_questions import asking
from tests.support.agents import script
from tests.support.checks import logged, raises, run

in_one_process = only(workers=(0,))
"""The inbox is the same wherever the agents run, so workers would only cost time."""


@pytest_asyncio.fixture(loop_scope="session")
async def connect(rig):
    """Gives a client of the rig's tenant, with the other fields of its grant."""
    async with contextlib.AsyncExitStack() as stack:
        yield lambda **fields: stack.enter_async_context(
            rig.supervisor.connect(remoor.Grant(rig.tenant, **fields))
        )


async def ask(rig, key, value=None, parent=None, **options):
    """Have the session `key` ask a question, and return that question's data."""
    session = await rig.open(key, parent=parent)
    await session.submit(asking(value or key, **options))
    return (await logged(session, "question")).data


async def values(client, **options):
    return [question["value"] for question in await client.questions(**options)]


async def test_only_a_named_user_may_answer_also_through_an_ancestor(rig, connect):
    async def agent(turn):
        answer = await turn.ask(
            "pay?", choices=[True, False], users=["bob", "cy", "bob"], full=True
        )
        return [answer.value, answer.user, answer.time, bool(answer)]

    await rig.open()
    child = await rig.open("child", parent=KEY)
    turn = await child.submit(script(agent))
    question = (await logged(await rig.open(), "question")).data
    assert (question["users"], question["choices"]) == (["bob", "cy"], [True, False])

    ann, bob, began = await connect(user="ann"), await connect(user="bob"), time.time()
    for key in (KEY, "child"):
        for client, why in ((rig.client, "has no user"), (ann, "'ann' is not one of them")):
            with raises("forbidden", match=why):
                await (await client.open(key)).answer(question["id"], True)
        with raises("invalid"):
            await (await bob.open(key)).answer(question["id"], 1)
    assert await bob.questions() == [question]

    await (await bob.open(KEY)).answer(question["id"], False)
    settled = await logged(child, "question_settled")
    assert await turn.result() == [False, "bob", settled.time, False]
    assert settled.time >= began - 1 and await bob.questions() == []


@in_one_process
async def test_bad_users_are_refused_and_ask_nothing(rig):
    async def agent(turn):
        codes = []
        for users in ("bob", [], [""], [None], [f"user {n}" for n in range(257)]):
            try:
                await turn.ask("pay?", users=users)
            except remoor.RemoorError as error:
                codes.append(error.code)
        return codes

    assert await run(await rig.open(), script(agent)) == ["invalid"] * 4 + ["too_large"]


@in_one_process
async def test_the_inbox_has_what_each_grant_may_answer_once_and_oldest_first(rig, connect):
    await ask(rig, "b/1", users=["ann", "bob"])
    first = await ask(rig, "a/1", choices=["yes"])
    await ask(rig, "a/1/child", parent="a/1")
    await ask(rig, "a/0", users=["bob"])

    assert (await rig.client.questions())[0] == first
    assert await values(rig.client) == ["a/1", "a/1/child"]
    assert await values(await connect(user="ann")) == ["b/1", "a/1", "a/1/child"]
    assert await values(await connect(user="bob", prefix="a/")) == ["a/1", "a/1/child", "a/0"]
    assert await values(await connect(user="bob", prefix="c/")) == []
    assert await values(await connect(user="bob", answer=False)) == []
    assert await values(await connect(user="bob", readonly=True)) == []
    assert await values(await rig.connect(rig.tenant + "-other")) == []


@in_one_process
async def test_a_question_leaves_the_inbox_however_it_ends(rig):
    answered, _, _ = [await ask(rig, key) for key in ("answered", "cancelled", "closed")]
    await ask(rig, "kept")
    await ask(rig, "timed out", timeout=0.01)
    await (await rig.open("answered")).answer(answered["id"], True)
    await (await rig.open("cancelled")).cancel()
    await (await rig.open("closed")).close()
    for key in ("cancelled", "timed out"):
        await logged(await rig.open(key), "question_settled")
    assert await values(rig.client) == ["kept"]


@in_one_process
async def test_pages_are_full_and_go_on_after_a_question_that_is_settled(rig, monkeypatch):
    async def agent(turn):
        await asyncio.gather(*(turn.ask(number) for number in range(12)))

    monkeypatch.setattr(inboxes, "PAGE", 4)
    session = await rig.open("a key with spaces")
    await session.submit(script(agent))
    await rig.until_info(lambda info: len(info.questions) == 12, session.key)
    assert await values(rig.client) == list(range(12))

    first = await rig.client.questions(limit=6)
    await session.answer(first[-1]["id"], None)
    second = await rig.client.questions(limit=6, after=first.next)
    assert [question["value"] for question in first + second] == list(range(12))
    assert second.next is None
    for bad in ({"limit": 0}, {"after": 1}, {"after": "a key"}, {"after": "nan id key"}):
        with raises("invalid"):
            await rig.client.questions(**bad)


@in_one_process
async def test_a_page_of_large_questions_is_full_too(rig):
    async def agent(turn):
        await asyncio.gather(*(turn.ask(letter * 700_000) for letter in "abcd"))

    await (await rig.open()).submit(script(agent))
    await rig.until_info(lambda info: len(info.questions) == 4)
    page = await rig.client.questions(limit=3)
    assert [question["value"][0] for question in page] == ["a", "b", "c"]
    assert await values(rig.client, after=page.next) == ["d" * 700_000]
