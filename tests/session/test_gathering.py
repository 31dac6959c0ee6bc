"""An output from the middle of a turn may wait for others, once. Nothing else waits."""

import asyncio

import pytest

from remoor._link.link import Link
from remoor._worker import outbox
from remoor._worker.outbox import MIN_RUNS_TO_GATHER, Outbox, Uplink
from remoor._worker.threads import LoopBridge
from remoor.actors.storage import Write
from remoor.protocol import worker as w
from remoor.protocol.values import NONE, pack
from tests.session.rig import opened
from tests.session.wire import Wire, settle


class Flood:
    """A worker's sending side, whose supervisor is played by `wire`."""

    def __init__(self, agents):
        self.wire = Wire(w.FROM_WORKER)
        self.uplink = Uplink(LoopBridge())
        self.uplink.connect(Link(self.wire.channel, w.TO_WORKER, print, print))
        self.outboxes = [Outbox(self.uplink, f"agent {n}", 10**6) for n in range(agents)]

    async def emit(self, rounds):
        """Every agent emits in each pass of the loop. Returns the runs that arrive."""
        self.wire.messages.clear()
        for _ in range(rounds):
            for each in self.outboxes:
                each.add("turn", pack("word"))
            await asyncio.sleep(0)
        await settle()
        return self.wire.got(w.Output)


@pytest.fixture
async def flood(monkeypatch):
    monkeypatch.setattr(outbox, "GATHER_SECONDS", 3600)
    flood = Flood(MIN_RUNS_TO_GATHER)
    await flood.emit(20)
    assert await flood.emit(20) == []
    return flood


async def test_a_few_agents_never_wait(monkeypatch):
    monkeypatch.setattr(outbox, "GATHER_SECONDS", 3600)
    runs = await Flood(MIN_RUNS_TO_GATHER - 1).emit(20)
    assert sum(run.count for run in runs) == 20 * (MIN_RUNS_TO_GATHER - 1)
    assert not any(run.waited for run in runs)


async def test_a_flood_arrives_in_long_runs_that_say_they_have_waited(monkeypatch):
    monkeypatch.setattr(outbox, "GATHER_SECONDS", 0.001)
    flood = Flood(MIN_RUNS_TO_GATHER)
    runs = await flood.emit(20)
    while sum(run.count for run in runs) < 20 * MIN_RUNS_TO_GATHER:
        await settle()
        runs = flood.wire.got(w.Output)
    assert any(run.waited and run.count > 1 for run in runs)


async def test_a_first_output_does_not_wait_for_a_flood(flood):
    Outbox(flood.uplink, "newcomer", 10**6).add("its turn", pack("hello"))
    await settle()
    assert [run.agent for run in flood.wire.got(w.Output)] == ["newcomer"]


async def test_a_turns_end_does_not_wait_for_a_flood(flood):
    flood.outboxes[0].signal(w.Ended, "turn", NONE, None, None)
    await settle()
    assert [type(signal) for signal in flood.wire.messages] == [w.Output, w.Ended]


def test_the_commit_waits_only_for_outputs_in_mid_turn_that_have_not_waited():
    rig = opened(durable=True)
    rig.run()

    def may_wait(waited):
        write, *_ = rig.signal(w.Output, "t", 1, pack("word"), waited)
        assert isinstance(write, Write)
        return write.may_wait

    assert [may_wait(False), may_wait(False), may_wait(True)] == [False, True, False]
