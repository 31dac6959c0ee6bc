"""Who acted: in the agent, in events, in turns and in schedules."""

import asyncio
import functools

import pytest

import remoor
import remoor.blocking
import remoor.testing
from remoor.protocol import client as c
from tests.contract.rig import address_of
from tests.grants.scene import AGENTS, KEY, Agent, token_for
from tests.support.agents import Scripted, script
from tests.support.checks import history, logged, raises, run
from tests.support.waiting import until


async def sessions_of(scene, *users):
    return [await (await scene.connect(user=user)).open(KEY) for user in users]


def who(events):
    return [(event.kind, event.user) for event in events]


async def test_events_and_turns_name_who_submitted_answered_and_cancelled(scene):
    ann, bob, cy = await sessions_of(scene, "ann", "bob", "cy")
    await ann.submit("ask")
    question = await logged(ann, "question")
    queued, greeting = await bob.submit("hello"), await bob.submit("hello")
    await cy.turn(queued.id).cancel()
    await cy.answer(question.data["id"], True)
    assert await greeting.result() == "bob"
    assert who(await history(ann)) == [
        *[("turn_started", "ann"), ("question", None)],
        *[("turn_queued", "bob"), ("turn_queued", "bob"), ("turn_ended", "cy")],
        *[("question_settled", "cy"), ("turn_ended", None)],
        *[("turn_started", "bob"), ("output", None), ("turn_ended", None)],
    ]
    assert [turn.user for turn in await cy.turns()] == ["ann", "bob", "bob"]


@pytest.mark.parametrize("stop", ["cancel", "interrupt", "close"])
async def test_a_turn_that_is_stopped_ends_with_the_name_of_who_stopped_it(scene, stop):
    ann, bob = await sessions_of(scene, "ann", "bob")
    events = aiter(await ann.submit("wait"))
    await anext(events)
    interrupt = functools.partial(bob.submit, "hello", if_busy="interrupt")
    await getattr(bob, stop, interrupt)()
    assert who([event async for event in events]) == [("turn_ended", "bob")]


async def test_an_answer_through_an_ancestor_is_named_in_both_logs(scene):
    await scene.set_up(asking=True)
    (manager,) = await sessions_of(scene, "manager")
    await manager.answer(scene.childs_question, True)
    for session in (scene.session, scene.child):
        assert (await logged(session, "question_settled")).user == "manager"


async def test_a_retry_by_someone_else_does_not_change_who_submitted(scene):
    ann, bob = await sessions_of(scene, "ann", "bob")
    assert await run(ann, "hello", id="once") == await run(bob, "hello", id="once") == "ann"


async def test_a_steer_is_its_senders_and_the_turn_stays_its_submitters():
    async def steered(turn):
        await until(turn.steering)
        return turn.user

    async with remoor.Supervisor(Scripted) as supervisor:
        ann, bob = (supervisor.connect(remoor.Grant("acme", user=user)) for user in ("ann", "bob"))
        async with ann, bob:
            session = await ann.open(KEY)
            await session.submit(script(steered))
            await logged(session, "turn_started")
            assert await run(await bob.open(KEY), "also this", if_busy="steer") == "ann"
            assert (await logged(session, "steered")).user == "bob"


async def test_users_outlive_a_restart_and_a_schedule_fires_as_its_author(tmp_path):
    agent, ended = remoor.durable(type("Durable", (Agent,), {})), []
    start = functools.partial(remoor.testing.Supervisor, agent, store=tmp_path / "store.db")
    async with start() as supervisor:
        for user, text in (("ann", "ask"), ("bob", "hello")):
            async with supervisor.connect(remoor.Grant("default", user=user)) as client:
                await (session := await client.open(KEY)).submit(text)
                await logged(session, "question")
        async with supervisor.connect(remoor.Grant("default", user="cy")) as client:
            await (await client.open(KEY)).schedule("hello", after=3600)
    async with (
        start(on_event=lambda _, __, event: ended.append(event)) as supervisor,
        supervisor.connect(remoor.Grant("default", user="dee")) as client,
    ):
        assert (await client.inspect(KEY)).schedules[0]["user"] == "cy"
        session = await client.open(KEY)
        await session.turn((await session.turns())[0].id).cancel()
        await supervisor.advance(3700)
        await until(lambda: len(ended) == 3)
        turns = [(turn.user, turn.value) for turn in await session.turns()]
    assert turns == [("ann", None), ("bob", "bob"), ("cy", "cy")]
    assert [event.user for event in ended] == ["dee", None, None]


async def test_what_an_agent_schedules_fires_as_the_user_of_its_running_turn():
    async def remind(turn):
        await turn.session.schedule("wake up", after=60)

    async with (
        remoor.testing.Supervisor(Scripted) as supervisor,
        supervisor.connect(remoor.Grant("acme", user="ann")) as client,
    ):
        await run(session := await client.open(KEY), script(remind))
        assert (await client.inspect(KEY)).schedules[0]["user"] == "ann"
        await supervisor.advance(60)
        assert [turn.user for turn in await session.turns()] == ["ann", "ann"]


async def test_only_an_ipc_peer_without_a_token_may_say_who_it_is(supervisor_with):
    supervisor = await supervisor_with(None)

    def as_a_plain_program():
        with (
            remoor.blocking.connect(address_of(supervisor, "ipc"), user="ann") as client,
            client.open(on_disconnect="close") as session,
        ):
            return client.user, session.submit("hello").result()

    assert await asyncio.to_thread(as_a_plain_program) == ("ann", "ann")
    for transport in ("ipc", "tcp", "ws"):
        for user in (None, "bob"):
            token = token_for(remoor.Grant("acme", user=user))
            with raises("unauthorized", match="not for that user"):
                await remoor.connect(address_of(supervisor, transport), token=token, user="ann")
    with raises("invalid"):
        remoor.connect(user="")


async def test_a_supervisor_that_would_ignore_the_user_is_refused(socket_folder, monkeypatch):
    async with remoor.Supervisor(AGENTS, listen=f"ipc://{socket_folder}/socket") as supervisor:
        monkeypatch.setattr(c.Welcome, "missing_features", lambda _: frozenset({"users"}))
        with raises("version", match="too old for 'users'"):
            await remoor.connect(supervisor.addresses[0], user="ann")
