"""The worker's fences. The test plays the supervisor."""

import asyncio
from contextlib import suppress

import pytest

from remoor._worker.outbox import MAX_EARLY_FRAMES, Uplink
from remoor._worker.threads import LoopBridge
from remoor._worker.worker import Worker
from remoor.protocol import worker as w
from remoor.protocol.values import EMPTY, NONE, pack, unpack
from tests.session.wire import Wire


async def agent(turn):
    if turn.input == "wait":
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
    elif turn.input == "ask":
        return await turn.ask("well?")
    elif turn.input == "ask bob":
        return await turn.ask("well?", users=["bob"])
    return None


@pytest.fixture
async def wire():
    wire = Wire(w.FROM_WORKER)
    wire.worker = Worker(wire.channel, agent)
    await wire.send(w.Setup(None, None, [], 1000, True), w.Start("a", "k", "t", NONE, EMPTY, 9999))
    yield wire
    wire.worker.end()
    await wire.worker.wait()


async def test_a_turn_that_a_successor_sends_again_does_not_run_again(wire):
    await wire.send(w.Run("a", "turn", 1, NONE))
    await wire.send(w.Run("a", "turn", 1, NONE))
    assert len(wire.got(w.Ended)) == 1


async def test_a_late_interrupt_spares_the_next_turn(wire):
    await wire.send(w.Run("a", "second", 5, pack("wait")))
    await wire.send(w.Interrupt("a", "first"))
    assert not wire.got(w.Ended)
    await wire.send(w.Interrupt("a", "second"))
    assert wire.got(w.Ended)


async def test_a_late_steer_is_not_offered_to_the_next_turn(wire):
    await wire.send(w.Run("a", "second", 5, pack("wait")))
    await wire.send(w.Steer("a", "first", "x", pack("late")), w.Steer("a", "second", "y", NONE))
    assert wire.worker.hosts["a"]._turn.steering() == [None]


async def test_only_the_answer_to_its_own_question_reaches_an_agent(wire):
    await wire.send(w.Run("a", "turn", 1, pack("ask")))
    await wire.send(w.Settle("a", "earlier", pack("no")))
    await wire.send(w.Settle("a", wire.got(w.Asked)[0].question, pack("yes")))
    assert [unpack(ended.value) for ended in wire.got(w.Ended)] == ["yes"]


async def test_an_answer_whose_user_an_older_supervisor_has_not_checked_is_not_taken(wire):
    await wire.send(w.Run("a", "turn", 1, pack("ask bob")))
    await wire.send(w.Settle("a", wire.got(w.Asked)[0].question, pack("yes")))
    assert "too old to check who answers" in wire.got(w.Ended)[0].error


async def test_nothing_of_an_abandoned_agent_gets_out(wire):
    await wire.send(w.Run("a", "turn", 1, pack("wait")))
    await wire.send(w.Abandon("a"))
    assert [type(signal) for signal in wire.got(w.Signal)] == [w.Started]


async def test_first_outputs_are_sent_early_only_while_turns_are_few():
    now = 0
    uplink = Uplink(LoopBridge(), lambda: now)
    uplink.own_loop = True
    assert sum(uplink.may_send_early() for _ in range(1000)) in (
        MAX_EARLY_FRAMES,
        MAX_EARLY_FRAMES + 1,
    )
    now = 0.1
    assert uplink.may_send_early()
