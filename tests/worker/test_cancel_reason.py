"""A turn that is asked to stop is told why."""

import asyncio

import pytest

import remoor.testing
from tests.support.agents import Journal
from tests.support.checks import first, raises
from tests.support.waiting import block_until
from tests.worker.support import serving


async def in_a_task(turn):
    before = turn.cancel_reason
    try:
        await turn.emit("running")
        await asyncio.Event().wait()
    finally:
        Journal(turn.input).write([before, turn.cancel_reason])


def on_a_thread(turn):
    before = turn.cancel_reason
    turn.emit("running")
    block_until(lambda: turn.cancelled)
    Journal(turn.input).write([before, turn.cancel_reason])


async def running(client, journal, **options):
    session = await client.open()
    turn = await session.submit(journal.path, **options)
    await first(turn, "output")
    return session, turn


@pytest.mark.parametrize("agent", [in_a_task, on_a_thread])
async def test_each_way_of_stopping_a_turn_has_its_reason(agent, workers, journal):
    async with serving(agent, workers=workers) as client:
        _, turn = await running(client, journal)
        await turn.cancel()
        with raises("cancelled"):
            await turn.result()

        session, _ = await running(client, journal)
        await first(await session.submit(journal.path, if_busy="interrupt"), "output")
        await session.close()

        await running(client, journal)
    reasons = ["cancel", "interrupt", "close", "shutdown"]
    assert journal.read() == [[None, reason] for reason in reasons]


@pytest.mark.parametrize("agent", [in_a_task, on_a_thread])
async def test_a_turn_that_times_out_is_told_so(agent, journal):
    async with remoor.testing.Supervisor(agent) as supervisor, supervisor.connect() as client:
        _, turn = await running(client, journal, timeout=5)
        await supervisor.advance(5)
        with raises("timed_out"):
            await turn.result()
    assert journal.read() == [[None, "timeout"]]
