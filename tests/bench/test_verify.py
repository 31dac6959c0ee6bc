from types import SimpleNamespace

import pytest

from bench.agent import Turn, agent
from bench.load import Tally, follow
from bench.systems import Multiplexed
from bench.verify import Check, PacedCheck, WrongResult


async def events_of(check):
    return [event async for event in agent(Turn(check.job))]


async def deliver(check, events):
    """Through a peer's client, as a server would send them."""

    def answer(_):
        for event in events:
            connection.receive("event", "s", event)
        connection.receive("done", "s", None)

    connection = Multiplexed(answer)
    await connection.run("s", check)
    return connection


async def test_the_agents_own_events_pass():
    check = Check(4)
    await deliver(check, await events_of(check))
    assert check.seen == 4


@pytest.mark.parametrize(
    ("order", "complaint"),
    [
        ([1, 2, 3], "event 0 was lost"),
        ([0, 2, 3], "event 1 was lost"),
        ([0, 1, 2], "3 of 4 events"),
        ([], "0 of 4 events"),
        ([0, 1, 1, 2, 3], "event 1 came twice"),
        ([0, 1, 2, 3, 3], "event 3 came twice"),
        ([0, 1, 1, 3], "event 1 came twice"),
        ([0, 2, 1, 3], "overtaken by event 2"),
    ],
)
@pytest.mark.parametrize("make", [lambda: Check(4), lambda: PacedCheck(4, 0.0001)])
async def test_a_lost_doubled_or_reordered_event_is_caught(make, order, complaint):
    check = make()
    events = await events_of(check)
    with pytest.raises(WrongResult, match=complaint):
        await deliver(check, [events[n] for n in order])


async def test_another_turns_events_are_caught():
    with pytest.raises(WrongResult, match="an event of job"):
        await deliver(Check(2), await events_of(Check(2)))


async def test_a_damaged_payload_is_caught():
    check = Check(1)
    [event] = await events_of(check)
    with pytest.raises(WrongResult, match="wrong text"):
        await deliver(check, [event | {"text": "xxxx"}])


async def test_an_event_after_the_end_is_caught():
    check = Check(1)
    events = await events_of(check)
    connection = await deliver(check, events)
    connection.receive("event", "s", events[0])
    with pytest.raises(WrongResult, match="outside any turn"):
        connection.finish()


async def test_a_turn_that_is_cut_short_may_stop_early_but_not_skip():
    check = Check(4)
    events = await events_of(check)
    check.see(events[0])
    check.finish(cut_short=True)
    check.see(events[2])
    with pytest.raises(WrongResult, match="event 1 was lost"):
        check.finish(cut_short=True)


@pytest.mark.parametrize(
    ("log", "outcome"),
    [
        ([(1, "output"), (2, "output"), (3, "turn_ended")], "completed"),
        ([(1, "output"), (1, "output"), (3, "turn_ended")], "out_of_order"),
        ([(2, "output"), (1, "output"), (3, "turn_ended")], "out_of_order"),
        ([(2, "gap"), (2, "output"), (3, "turn_ended")], "gap"),
        ([(1, "output")], "unfinished"),
    ],
)
async def test_the_load_generator_names_what_was_wrong_with_a_turn(log, outcome):
    async def events():
        for seq, kind in log:
            yield SimpleNamespace(seq=seq, kind=kind, data={"status": "completed"})

    assert await follow(events(), 0, Tally()) == outcome
