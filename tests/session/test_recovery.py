"""A bug in a session's step, in an effect or in the host's logging loses nothing that is stored."""

import asyncio
import itertools
import logging
import sqlite3
from contextlib import asynccontextmanager, closing
from unittest import mock

import pytest

import remoor
from remoor.actors.effects import Note, Send
from remoor.actors.session import handlers, machine, persistence, recovery
from remoor.actors.session.rules import signals
from remoor.protocol import client as c
from remoor.protocol.worker import Run
from tests.support.checks import raises
from tests.support.waiting import PATIENCE, until


async def tally(turn):
    """Adds its input to a sum in `state`. It asks first if the input is negative."""
    state = turn.session.state
    await turn.emit("before")
    if turn.input < 0:
        await turn.emit(await turn.ask("subtract?"))
    state["sum"] = state.get("sum", 0) + turn.input
    await turn.emit("after")
    return state["sum"]


@asynccontextmanager
async def serving(store):
    async with (
        remoor.Supervisor(tally, store=store, workers=0) as supervisor,
        supervisor.connect() as client,
    ):
        yield supervisor, client


async def run(session, input):
    return await (await session.submit(input)).result()


async def question_of(turn):
    async for event in turn:
        if event.kind == "question":
            return event.data["id"]
    raise AssertionError("the turn ended without asking")


def broken(*args):
    raise ZeroDivisionError("a planted bug")


def stored_keys(store):
    with closing(sqlite3.connect(store)) as database:
        return [key.decode() for (key,) in database.execute("SELECT key FROM sessions")]


async def conversation(client):
    """Uses most kinds of message, and returns all that the client saw."""
    session = await client.open("books", config={"year": 1})
    child = await client.open("ledger", parent="books")
    await client.bind("accounts", "books")
    turn = await session.submit(-2)
    queued = await session.submit(7)
    await session.answer(await question_of(turn), "yes")
    results = [await turn.result(), await queued.result()]
    await session.report(title="Books")
    await child.close()
    await session.reconfigure({"year": 2})
    results.append(await run(session, 1))
    info = await client.inspect("books")
    events = [event async for event in session.events("start", follow=False)]
    outputs = [event.data for event in events if event.kind == "output"]
    await session.close()
    return results, outputs, info.config, info.report, info.names, await client.sessions()


async def test_a_failure_at_the_end_of_any_one_step_changes_nothing_that_a_client_sees(
    tmp_path, monkeypatch
):
    finish = machine.finish

    async def failing_at(number):
        count = itertools.count(1)

        def finish_or_fail(session, step):
            return broken() if next(count) == number else finish(session, step)

        monkeypatch.setattr(machine, "finish", finish_or_fail)
        async with serving(tmp_path / f"{number}.db") as (_, client):
            return await conversation(client), next(count) - 1

    expected, steps = await failing_at(0)
    assert expected[0] == [-2, 5, 6] and steps > 30
    for number in range(1, steps):
        assert (await failing_at(number))[0] == expected, f"step {number} failed"


async def test_a_request_that_always_fails_is_refused_and_the_running_turn_goes_on(
    tmp_path, monkeypatch
):
    monkeypatch.setitem(handlers.HANDLERS, c.Report, handlers.Handler(None, broken))
    async with serving(tmp_path / "store.db") as (_, client):
        session = await client.open("books")
        turn = await session.submit(-2)
        question = await question_of(turn)
        for _ in range(6):
            with raises("unavailable", match="a planted bug"):
                await session.report(title="Books")
        await session.answer(question, "yes")
        assert await turn.result() == -2


async def test_a_session_that_cannot_be_loaded_is_unavailable_and_keeps_its_data(
    tmp_path, monkeypatch
):
    store = tmp_path / "store.db"
    async with serving(store) as (_, client):
        await run(await client.open("books"), 5)
    async with serving(store) as (supervisor, client):
        with monkeypatch.context() as patch:
            patch.setattr(persistence, "load", broken)
            with raises("unavailable", match="a planted bug"):
                await client.open("books")
            assert await run(await client.open("other"), 1) == 1
            assert supervisor.ready and "books" in stored_keys(store)
        assert await run(await client.open("books"), 1) == 6


async def test_a_handle_whose_session_cannot_be_loaded_again_is_told_the_cause(
    tmp_path, monkeypatch
):
    async with serving(tmp_path / "store.db") as (_, client):
        session = await client.open("books")
        await run(session, 5)
        with monkeypatch.context() as patch:
            patch.setattr(client._connection, "timeout", 1)
            patch.setitem(handlers.HANDLERS, c.Submit, handlers.Handler(None, broken))
            patch.setattr(persistence, "load", broken)
            with raises("unavailable", match="a planted bug"):
                await session.submit(1)
        assert await run(await client.open("books"), 1) == 6


async def test_a_signal_that_always_fails_costs_its_turn_and_nothing_else(tmp_path, monkeypatch):
    async with serving(tmp_path / "store.db") as (_, client):
        session = await client.open("books")
        await run(session, 5)
        with monkeypatch.context() as patch:
            patch.setattr(signals, "_ended", broken)
            with raises("interrupted"):
                await run(session, 100)
        assert await run(session, 1) == 6


async def test_without_a_store_a_failure_closes_that_session_alone(monkeypatch):
    monkeypatch.setitem(handlers.HANDLERS, c.Report, handlers.Handler(None, broken))
    async with serving(None) as (_, client):
        session, other = await client.open("books"), await client.open("other")
        events = session.events()
        await question_of(await session.submit(-2))
        with raises("unavailable", match="a planted bug"):
            await session.report(title="Books")
        ended, closed = [event.data async for event in events][-2:]
        assert (ended["status"], closed) == ("interrupted", {"reason": "crashed"})
        assert await run(other, 1) == 1
        assert (await client.open("books")).created


async def test_a_failure_of_the_recovery_itself_stops_no_other_session(monkeypatch, caplog):
    monkeypatch.setitem(handlers.HANDLERS, c.Report, handlers.Handler(None, broken))
    async with serving(None) as (_, client):
        session, other = await client.open("books"), await client.open("other")
        with monkeypatch.context() as patch:
            patch.setattr(recovery, "recover", broken)
            report = asyncio.create_task(session.report(title="Books"))
            await until(lambda: "could not recover" in caplog.text)
        assert await run(other, 1) == 1
        report.cancel()


async def test_a_reader_whose_events_could_not_be_sent_gets_them_after_all(tmp_path):
    async with serving(tmp_path / "store.db") as (supervisor, client):
        performers, lost = supervisor._server.node.performers, []

        def lose_the_first_events(actor, effect, send=performers[Send]):
            if isinstance(effect.message, c.Events) and not lost:
                broken(lost.append(effect))
            send(actor, effect)

        performers[Send] = lose_the_first_events
        turn = await (await client.open("books")).submit(5)
        kinds = [event.kind async for event in turn]
        assert lost and kinds == ["turn_started", "output", "output", "turn_ended"]


async def test_a_turn_that_could_not_be_sent_to_its_agent_is_interrupted_at_once(tmp_path):
    async with serving(tmp_path / "store.db") as (supervisor, client):
        session, performers = await client.open("books"), supervisor._server.node.performers
        await run(session, 5)
        with mock.patch.dict(performers, {Run: broken}), raises("interrupted"):
            await asyncio.wait_for(run(session, 100), PATIENCE)
        assert await run(session, 1) == 6


async def test_an_effect_that_raises_stops_neither_its_step_nor_later_commits(tmp_path, caplog):
    async with serving(tmp_path / "store.db") as (supervisor, client):
        supervisor._server.node.performers[Note] = broken
        session = await client.open("books")
        assert [await run(session, 5), await run(session, 1)] == [5, 6]
    assert "effect failed" in caplog.text


@pytest.mark.parametrize("stored", [False, True])
async def test_a_log_filter_that_always_raises_disturbs_nothing(tmp_path, caplog, capsys, stored):
    caplog.set_level(logging.DEBUG, "remoor")
    logger = logging.getLogger("remoor")
    logger.addFilter(broken)
    try:
        async with serving(tmp_path / "store.db" if stored else None) as (_, client):
            assert (await conversation(client))[0] == [-2, 5, 6]
    finally:
        logger.removeFilter(broken)
    assert "a planted bug" in capsys.readouterr().err


async def test_a_cancelled_wait_for_a_result_frees_its_place_in_the_session():
    async with serving(None) as (supervisor, client):
        session = await client.open("books")
        turn = await session.submit(-2)
        (state,) = supervisor._server.node.sessions()
        waiting = asyncio.ensure_future(session.turn(turn.id).result())
        await until(lambda: state.turns.waiters)
        waiting.cancel()
        await until(lambda: not state.turns.waiters)
        await turn.cancel()
