"""What is due while a durable turn runs, waits, is suspended, and is started again."""

from dataclasses import replace

import pytest

from remoor.actors import messages as m
from remoor.actors import storage
from remoor.actors.session.parts.attempts import FIRST_BACKOFF
from remoor.actors.session.parts.deadline import KILL_TIMEOUT, REPLY_TIMEOUT
from remoor.actors.session.parts.lifecycle import FIRST_WAKE_RETRY
from remoor.protocol import client as c
from remoor.protocol import worker as w
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import NONE
from tests.session.rig import POLICY, opened

DURABLE_POLICY = replace(POLICY, suspend_after=30, max_wait=70_000)


def running(*, store=True, **options):
    """A rig whose durable turn "t" is in its first attempt."""
    rig = opened(DURABLE_POLICY, durable=store)
    rig.submit("t", **options)
    rig.signal(w.Started, 42, "worker", 3)
    return rig


def sleeping(**options):
    rig = running(**options)
    rig.signal(w.Sleeping, "nap", 1000)
    rig.signal(w.Waiting, "t", True)
    return rig


def due(rig):
    """Deadlines that are kept as Unix times come a microsecond early."""
    return {cause: round(when, 3) for cause, when in rig.deadlines().items()}


def test_a_turn_that_only_waits_is_asked_once_to_suspend_and_does_not_count_towards_max_turn():
    rig = sleeping()
    assert due(rig) == {"suspend_after": 30, "sleep": 1000}
    rig.run_until(30)
    assert len(rig.made(w.Suspend)) == 1 and due(rig) == {"sleep": 1000}


def test_a_turn_that_declines_to_suspend_is_asked_again_later():
    rig = sleeping()
    rig.run_until(30)
    rig.signal(w.Waiting, "t", True)
    assert due(rig)["suspend_after"] == 60


def test_a_turn_is_not_suspended_under_a_hold():
    rig = sleeping()
    rig.signal(w.Held, 1, "indexing")
    assert "suspend_after" not in due(rig)


def test_a_turn_that_is_being_cancelled_is_neither_suspended_nor_timed_out():
    rig = sleeping(timeout=3)
    rig.call(c.Cancel)
    assert due(rig).keys() <= {"kill_after", "sleep"}


def test_a_waiting_turn_is_suspended_at_once_if_its_worker_is_retiring():
    rig = sleeping()
    rig.tell(m.Evacuate(rig.session.agent.id))
    assert due(rig)["suspend_after"] == 0


@pytest.mark.parametrize(("store", "when"), [(True, 0), (False, 30)])
def test_a_drain_suspends_a_waiting_turn_at_once_only_if_a_store_will_keep_it(store, when):
    rig = sleeping(store=store)
    rig.context.drain_until = 100
    assert due(rig)["suspend_after"] == when


def test_a_sleep_that_is_over_is_not_due_again():
    rig = running()
    rig.signal(w.Sleeping, "nap", 5)
    rig.run_until(5)
    assert len(rig.made(w.Settle)) == 1 and "sleep" not in due(rig)


@pytest.mark.parametrize(("timeout", "end"), [(None, 70_000), (500, 500)])
def test_a_durable_question_waits_until_max_wait_and_not_question_timeout(timeout, end):
    rig = running()
    rig.signal(w.Asked, "q", NONE, timeout)
    assert due(rig)["question"] == end


def test_a_turns_timeout_runs_on_while_it_is_suspended():
    rig = sleeping(timeout=500)
    rig.run_until(30)
    rig.signal(w.Suspended, "t", ["nap"])
    rig.signal(w.Stopped, None)
    assert due(rig) == {"timeout": 500, "sleep": 1000}


def test_a_failed_attempt_is_followed_by_a_pause_and_a_bounded_wait_for_its_records():
    rig = running()
    rig.signal(w.Recorded, "t", w.StepRecord("step", NONE), [])
    rig.tell(m.Lost(rig.session.agent.id, "its worker died", "none"))
    assert due(rig) == {"attempt": FIRST_BACKOFF}
    rig.unanswered = (storage.ReadSteps,)
    rig.run_until(FIRST_BACKOFF)
    assert due(rig) == {"records": FIRST_BACKOFF + REPLY_TIMEOUT}


def test_a_drain_leaves_a_turn_between_two_attempts_alone():
    rig = running()
    rig.tell(m.Lost(rig.session.agent.id, "its worker died", "none"))
    rig.context.drain_until = 10
    assert "drain" not in due(rig)


def test_an_attempt_that_ignores_the_end_of_a_drain_gets_its_agent_killed():
    rig = running()
    rig.context.drain_until = 10
    rig.run_until(10)
    assert rig.session.deadline()[:2] == (17, "kill_after")
    rig.run_until(17)
    assert due(rig) == {"killed": 17 + KILL_TIMEOUT}


def test_a_child_that_waits_in_a_durable_turn_counts_as_work_beyond_max_turn():
    rig = opened(DURABLE_POLICY)
    rig.tell(m.Adopt("child", "id"))
    rig.tell(m.ChildWorking(rig.session.identity.id, "child", "id", True, waiting=True))
    assert rig.session.has_work and not due(rig)


def refused_a_slot():
    """A rig whose suspended turn has slept, at 1000, and whose session found no room to wake."""
    rig = sleeping()
    rig.run_until(30)
    rig.signal(w.Suspended, "t", ["nap"])
    rig.signal(w.Stopped, None)
    rig.unanswered = (m.RequestSlot,)
    rig.run_until(1000)
    rig.tell(m.SlotReply(RemoorError("capacity", "max_sessions is reached")))
    return rig


def test_a_session_that_finds_no_room_for_its_turn_asks_again():
    rig = refused_a_slot()
    assert due(rig) == {"wake again": 1000 + FIRST_WAKE_RETRY}
    rig.run_until(1000 + FIRST_WAKE_RETRY)
    assert rig.session.lifecycle.waits_for_slot


def test_a_session_that_is_closing_does_not_ask_for_room_again():
    rig = refused_a_slot()
    rig.tell(m.Adopt("child", "id"))
    rig.call(c.Close)
    assert rig.session.lifecycle.phase == "closing" and "wake again" not in due(rig)
