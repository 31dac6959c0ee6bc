"""What a message costs does not depend on how many others are attached to its session, or wait."""

import pytest

from remoor.actors import messages as m
from remoor.actors import storage
from remoor.actors.session import machine
from remoor.actors.session.parts import readers as readers_part
from remoor.actors.session.parts.deferred import MAX_DEFERRED, TAKEN_PER_STEP
from remoor.protocol import client as c
from remoor.protocol import worker as w
from remoor.protocol.cursor import START
from remoor.protocol.values import pack
from tests.session.rig import ANN, BOB, code, opened
from tests.support.work import lines_run

FEW, MANY = 8, 200


def tell(rig, kind, id, *fields, by=BOB, **named):
    return rig.tell(m.Call(by, kind(id, False, *fields, **named)))


def crowded(count):
    """A running turn, and owners that each have a stalled reader, a waiter and a hold."""
    rig = opened()
    rig.run()
    for handle in range(count):
        tell(rig, c.Open, 4 * handle, handle, "key")
        tell(rig, c.Read, 4 * handle + 1, handle, START, window=1)
        tell(rig, c.Await, 4 * handle + 2, handle, "t")
        tell(rig, c.Hold, 4 * handle + 3, handle, 1, "busy")
    return rig


ACTS = {
    "open": lambda rig: tell(rig, c.Open, 9000, 9000, "key"),
    "read": lambda rig: tell(rig, c.Read, 9000, 3, START, window=1),
    "credit": lambda rig: tell(rig, c.Credit, 13, 3, 1000),
    "unread": lambda rig: tell(rig, c.Unread, 13, 3),
    "await": lambda rig: tell(rig, c.Await, 9000, 3, "t"),
    "hold": lambda rig: tell(rig, c.Hold, 9000, 3, 2, "busy"),
    "detach": lambda rig: tell(rig, c.Detach, 9000, 3),
    "disconnect": lambda rig: rig.tell(m.Disconnected(BOB, 3)),
    "heartbeat": lambda rig: rig.tell(w.Beat(rig.session.agent.id)),
    "a reader's timeout": lambda rig: (setattr(rig, "now", 2), rig.tell(m.Due())),
}


@pytest.mark.parametrize("act", ACTS)
def test_a_message_costs_the_same_in_a_crowd(act):
    few, many = crowded(FEW), crowded(MANY)
    assert lines_run(lambda: ACTS[act](many)) == lines_run(lambda: ACTS[act](few))


def test_a_crowd_that_leaves_leaves_nothing_behind():
    rig = crowded(FEW)
    for handle in range(FEW):
        rig.tell(m.Disconnected(BOB, handle))
    readers, turns = rig.session.readers, rig.session.turns
    assert not (readers.all or readers.by_binding or readers.changed)
    assert not (turns.waiters or turns.waiters.keys_of or rig.session.optional_parts)
    assert readers.oldest_paced_seq() == rig.session.log.head + 1


def with_forgotten_outcomes():
    rig = opened(durable=True)
    rig.run()
    rig.end()
    rig.session.outcomes.free_memory()
    return rig


def test_requests_that_each_ask_the_store_are_not_all_offered_for_each_answer():
    def cost_of_an_answer(count):
        rig = with_forgotten_outcomes()
        for number in range(count):
            tell(rig, c.Await, number, 1, f"t{number}", by=ANN)
        answer = storage.Found(rig.session.deferred.query, None)
        cost = lines_run(lambda: rig.tell(answer))
        assert len(rig.session.deferred.messages) == count - 1
        return cost

    assert cost_of_an_answer(MANY) == cost_of_an_answer(FEW)


def test_opens_that_wait_for_a_close_are_not_offered_again_until_it_is_over():
    def cost_of_one_more(count):
        rig = opened()
        rig.run()
        rig.call(c.Close)
        for handle in range(count):
            tell(rig, c.Open, handle, handle, "key")
        cost = lines_run(lambda: tell(rig, c.Open, count, count, "key"))
        rig.end()
        rig.signal(w.Stopped, None)
        assert [reply.handle for reply in rig.sent(c.Opened, BOB)] == list(range(count + 1))
        return cost

    assert cost_of_one_more(MANY) == cost_of_one_more(FEW)


def test_a_crowd_that_has_waited_is_served_in_order_over_several_steps():
    rig = with_forgotten_outcomes()
    for number in range(MANY):
        tell(rig, c.Await, number, 1, "missing", by=ANN)
    rig.effects = machine.step(rig.session, storage.Found(rig.session.deferred.query, None), 0)
    assert len(rig.sent(c.Refused)) == TAKEN_PER_STEP
    rig.tell(m.Continue())
    assert [reply.id for reply in rig.sent(c.Refused)] == list(range(MANY))


def test_a_credit_that_waits_is_not_lost_when_the_store_fails_to_answer():
    rig = with_forgotten_outcomes()
    tell(rig, c.Await, 1, 1, "one", by=ANN)
    tell(rig, c.Read, 2, 1, START, window=0, by=ANN)
    tell(rig, c.Await, 3, 1, "another", by=ANN)
    tell(rig, c.Credit, 2, 1, 1000, by=ANN)
    rig.tell(storage.Found(rig.session.deferred.query, None))
    rig.tell(storage.Failed(rig.session.deferred.query, "it is busy"))
    rig.tell(storage.Found(rig.session.deferred.query, None))
    assert rig.sent(c.Events)


def test_a_close_sends_the_rest_of_the_log_without_going_through_it_for_each_reader():
    def cost_of_closing(readers, outputs):
        rig = opened()
        rig.run()
        tell(rig, c.Open, 0, 1, "key", role="viewer")
        for id in range(1, readers + 1):
            tell(rig, c.Read, id, 1, START, window=0, turn="t" if id % 2 else None)
        for number in range(outputs):
            rig.emit(number)
        rig.end()
        rig.call(c.Close)
        cost = lines_run(lambda: rig.signal(w.Stopped, None))
        for events in rig.sent(c.Events, BOB):
            sent = [entry.data for entry in events.entries if entry.kind == "output"]
            assert events.end and sent == list(map(pack, range(outputs)))
        assert len(rig.sent(c.Events, BOB)) == readers
        return cost

    assert cost_of_closing(100, 100) < cost_of_closing(100, 2) + 1.5 * cost_of_closing(2, 100)


def test_readers_at_one_place_in_the_stored_log_share_a_query():
    rig = with_forgotten_outcomes()
    stored = list(rig.session.log.entries)
    rig.session.log.free_memory(rig.context)
    for id in range(MANY):
        tell(rig, c.Read, id, 1, START, window=10_000, follow=False, by=ANN)
    [query] = rig.made(storage.ReadLog)
    rig.tell(storage.Found(query, stored))
    assert [events.entries for events in rig.sent(c.Events)] == [stored] * MANY


def test_one_answer_of_the_store_is_sent_to_a_bounded_number_of_readers(monkeypatch):
    rig = with_forgotten_outcomes()
    stored = list(rig.session.log.entries)
    rig.session.log.free_memory(rig.context)
    monkeypatch.setattr(readers_part, "ENTRIES_PER_STEP", 3 * len(stored))
    for id in range(FEW):
        tell(rig, c.Read, id, 1, START, window=10_000, follow=False, by=ANN)
    while (served := len(rig.sent(c.Events))) < FEW:
        rig.tell(storage.Found(rig.made(storage.ReadLog)[-1], stored))
        assert 0 < len(rig.sent(c.Events)) - served <= 3


def test_the_closes_that_wait_are_bounded():
    rig = opened()
    rig.run()
    for id in range(MAX_DEFERRED):
        tell(rig, c.Close, id, 1, by=ANN)
    assert not rig.sent(c.Refused) and code(rig.call(c.Close)) == "capacity"
