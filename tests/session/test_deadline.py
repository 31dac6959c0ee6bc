"""What is due in each state, and what happens when it comes. All times are the rig's `POLICY`."""

from dataclasses import replace

import pytest

from remoor.actors import messages as m
from remoor.actors import storage
from remoor.actors.effects import Kill
from remoor.actors.session.parts.deadline import KILL_TIMEOUT, NEVER, REPLY_TIMEOUT
from remoor.actors.session.parts.reader import FIRST_READ_TIMEOUT
from remoor.protocol import client as c
from remoor.protocol import worker as w
from remoor.protocol.values import NONE
from tests.session.rig import ANN, BOB, POLICY, Rig, code, opened


def test_an_idle_session_with_an_owner_is_reaped_at_its_ttl():
    rig = opened()
    assert rig.deadlines() == {"ttl": 9000}
    rig.run_until(8999)
    assert rig.session.lifecycle.phase == "awake"
    rig.run_until(9000)
    assert rig.session.lifecycle.phase == "absent" and not rig.deadlines()


def test_the_grace_runs_from_the_loss_of_the_last_owner():
    rig = opened()
    rig.run_until(100)
    rig.disconnect()
    assert rig.deadlines() == {"grace": 120, "ttl": 9000}
    rig.run_until(120)
    assert rig.session.lifecycle.phase == "absent"


def test_the_grace_of_an_orphan_runs_from_the_end_of_its_turn():
    rig = opened()
    rig.run()
    rig.disconnect()
    rig.run_until(100)
    rig.end()
    assert rig.deadlines() == {"grace": 120, "ttl": 9100}


def test_a_kept_session_has_no_grace():
    rig = opened(on_disconnect="keep")
    rig.disconnect()
    assert rig.deadlines() == {"ttl": 9000}


def test_a_limit_of_none_never_comes():
    rig = opened(replace(POLICY, ttl=None, grace=None))
    rig.disconnect()
    assert not rig.deadlines()


def test_a_reaped_session_with_a_store_hibernates_and_has_nothing_due():
    rig = opened(durable=True)
    rig.run_until(9000)
    assert rig.session.lifecycle.phase == "hibernated" and rig.session.deadline() == NEVER


def test_owners_get_one_grace_to_return_after_a_restart():
    rig = opened(durable=True, on_disconnect="close")
    rig.run_until(100)
    rig.restart()
    assert rig.deadlines() == {"owners": 120, "ttl": 9100}
    rig.run_until(120)
    assert rig.session.lifecycle.phase == "absent"


def test_a_session_that_is_closing_no_longer_waits_for_its_owners():
    rig = opened(durable=True, on_disconnect="close")
    rig.run()
    rig.restart()
    rig.run_until(20)
    assert rig.deadlines() == {"kill_after": 27}


def test_a_session_that_gets_no_slot_is_refused_in_time():
    rig = Rig()
    rig.unanswered = (m.RequestSlot,)
    rig.open()
    assert rig.deadlines() == {"opening": REPLY_TIMEOUT}
    rig.run_until(REPLY_TIMEOUT)
    assert [code(reply) for reply in rig.sent(c.Reply)] == ["unavailable"]


def test_a_session_that_cannot_wake_refuses_the_submit_in_time():
    rig = opened(durable=True)
    rig.run_until(9000)
    rig.unanswered = (m.RequestSlot,)
    rig.submit("t")
    assert rig.deadlines() == {"opening": 9000 + REPLY_TIMEOUT}
    rig.run_until(9000 + REPLY_TIMEOUT)
    assert (rig.session.lifecycle.phase, code(rig.sent(c.Reply)[-1])) == (
        "hibernated",
        "unavailable",
    )


def test_a_load_has_a_deadline_from_when_the_store_is_asked():
    rig = Rig(durable=True)
    assert not rig.deadlines()
    rig.now, rig.unanswered = 5, (storage.Load,)
    rig.open()
    assert rig.deadlines() == {"opening": 5 + REPLY_TIMEOUT}
    rig.run_until(5 + REPLY_TIMEOUT)
    assert [code(reply) for reply in rig.sent(c.Reply)] == ["unavailable"]


def test_an_old_session_that_asks_the_store_is_not_taken_for_one_that_cannot_open():
    rig = opened(durable=True)
    rig.now, rig.unanswered = 1000, (storage.SetName,)
    rig.request(c.Bind, "name", "key")
    assert rig.session.deferred.query and rig.deadlines() == {"ttl": 9000}


@pytest.mark.parametrize(
    ("mode", "left", "end"), [("detach", 20, "hibernated"), ("close", 0, "absent")]
)
def test_a_session_that_is_leaving_gives_up_on_a_store_that_does_not_answer(mode, left, end):
    rig = opened(durable=True, on_disconnect=mode)
    rig.unanswered = (storage.SetName,)
    rig.request(c.Bind, "name", "key", by=BOB)
    rig.disconnect()
    rig.run_until(left)
    assert rig.deadlines() == {"query": left + REPLY_TIMEOUT}
    rig.run_until(left + REPLY_TIMEOUT)
    assert (rig.session.lifecycle.phase, code(rig.sent(c.Reply, BOB)[-1])) == (end, "unavailable")


def test_an_agent_that_does_not_start_fails_its_turn_and_is_stopped_killed_and_given_up():
    rig = opened()
    rig.submit("t")
    assert rig.deadlines() == {"start_timeout": 50}
    rig.run_until(50)
    assert rig.statuses() == ["failed"]
    assert rig.deadlines() == {"kill_after": 57, "ttl": 9050}
    rig.run_until(57)
    assert rig.made(Kill) and rig.deadlines() == {"killed": 57 + KILL_TIMEOUT, "ttl": 9050}
    rig.run_until(57 + KILL_TIMEOUT)
    assert rig.session.agent.phase == "none"


def test_a_turn_that_no_agent_has_been_given_cannot_stall():
    rig = opened(durable=True)
    rig.submit("t")
    rig.context.store_error = "the disk is full"  # So the turn is not dispatched.
    rig.start()
    assert rig.session.turns.current and not rig.deadlines()


def test_a_silent_turn_stalls_and_each_sign_of_life_puts_that_off():
    rig = opened()
    rig.run()
    assert rig.deadlines() == {"stall": 600, "max_turn": 4000}
    rig.run_until(500)
    rig.emit()
    rig.run_until(1000)
    rig.tell(w.Beat(rig.session.agent.id))
    assert rig.session.deadline()[:2] == (1600, "stall")
    rig.run_until(1600)
    rig.end()
    assert rig.statuses() == ["timed_out"]


@pytest.mark.parametrize(("timeout", "end"), [(None, 4000), (5000, 4000), (90, 90)])
def test_a_lively_turn_ends_at_max_turn_or_its_own_timeout(timeout, end):
    rig = opened(replace(POLICY, stall=None))
    rig.run(timeout=timeout)
    rig.run_until(end - 1)
    assert not rig.made(w.Interrupt)
    rig.run_until(end)
    rig.end()
    assert rig.statuses() == ["timed_out"]


def test_a_turn_that_ignores_its_cancel_gets_its_agent_killed():
    rig = opened()
    rig.run(timeout=3)
    rig.call(c.Cancel)
    assert rig.deadlines() == {"kill_after": 7}
    rig.run_until(7)
    assert rig.deadlines() == {"killed": 7 + KILL_TIMEOUT}
    rig.run_until(7 + KILL_TIMEOUT)
    assert rig.statuses() == ["cancelled"]


def test_a_shutdown_interrupts_a_turn_once_after_the_drain():
    rig = opened()
    rig.run()
    rig.context.drain_until = 10
    assert rig.deadlines()["drain"] == 10
    rig.run_until(10)
    assert rig.deadlines() == {"kill_after": 17}
    rig.end()
    assert rig.statuses() == ["interrupted"] and rig.deadlines() == {"kill_after": 17}


def test_a_drain_does_not_take_a_session_that_is_reloading_for_idle():
    rig = opened()
    rig.call(c.Reconfigure)
    rig.context.drain_until = 10
    assert rig.deadlines() == {"start_timeout": 50}


def test_a_drain_does_not_hibernate_an_idle_session_while_the_store_fails():
    rig = opened(durable=True)
    rig.context.drain_until = 10
    assert rig.deadlines()["idle in drain"] == 10
    rig.context.store_error = "the disk is full"
    assert "idle in drain" not in rig.deadlines()


@pytest.mark.parametrize(("timeout", "end"), [(None, 300), (400, 300), (30, 30)])
def test_a_question_times_out_and_until_then_excuses_silence(timeout, end):
    rig = opened()
    rig.run()
    rig.signal(w.Asked, "q", NONE, timeout)
    assert rig.deadlines() == {"question": end, "max_turn": 4000}
    rig.run_until(end)
    assert [settled["how"] for settled in rig.logged("question_settled")] == ["timed_out"]
    assert rig.deadlines() == {"stall": end + 600, "max_turn": 4000}


def test_a_childs_question_times_out_in_the_child_only():
    rig = opened()
    rig.tell(m.Adopt("child", "id"))
    rig.tell(m.ChildAsked(rig.session.identity.id, "child", "id", "q", NONE, "child"))
    assert rig.session.questions.open and rig.deadlines() == {"child": 4000}


def hold_as_agent(rig):
    rig.run()
    rig.signal(w.Held, 1, "indexing")
    rig.end()


WORK = {
    "agent hold": hold_as_agent,
    "client hold": lambda rig: rig.call(c.Hold, 1, "uploading"),
    "child": lambda rig: rig.tell(m.Adopt("child", "id")),
}


@pytest.mark.parametrize("cause", WORK)
def test_other_work_defers_reaping_until_max_turn(cause):
    rig = opened()
    WORK[cause](rig)
    assert rig.deadlines() == {cause: 4000}
    rig.run_until(4000)
    assert rig.deadlines() == {"ttl": 13000}


def test_a_closing_session_gives_up_on_a_child_that_never_answers():
    rig = opened()
    rig.tell(m.Adopt("child", "id"))
    rig.call(c.Close)
    end = 2 * (7 + KILL_TIMEOUT)
    assert rig.deadlines() == {"children": end, "child": 4000}
    rig.run_until(end)
    assert rig.session.lifecycle.phase == "absent"


def test_a_closing_session_stops_waiting_for_children_once_the_last_has_gone():
    rig = opened()
    rig.run()
    rig.end()
    rig.tell(m.Adopt("child", "id"))
    rig.call(c.Close)
    family = rig.session.family  # The session drops it once it is empty.
    rig.tell(m.ChildGone(rig.session.identity.id, "child", "id"))
    assert not list(family.deadlines(POLICY))


def test_a_closing_session_with_no_children_waits_for_its_agent_alone():
    rig = opened()
    rig.run()
    rig.end()
    rig.call(c.Close)
    assert rig.deadlines() == {"kill_after": 7}


def test_a_reader_that_is_never_iterated_soon_stops_pacing():
    rig = opened()
    rig.run(window=1)
    assert rig.deadlines()["reader"] == FIRST_READ_TIMEOUT
    rig.run_until(FIRST_READ_TIMEOUT)
    assert "reader" not in rig.deadlines()


def test_an_owner_that_iterates_is_waited_for_only_while_it_has_no_credit():
    rig = opened()
    rig.call(c.Read, "start", 1, id=7)
    rig.call(c.Credit, 0, id=7)
    assert "reader" not in rig.deadlines()
    rig.run()
    assert rig.deadlines()["reader"] == 13


def test_a_viewer_that_stalls_is_not_waited_for():
    rig = opened()
    rig.open(role="viewer", by=BOB)
    rig.call(c.Read, "start", 0, by=BOB)
    assert rig.session.readers.all and rig.deadlines() == {"ttl": 9000}


def test_a_timer_that_rings_during_a_turn_changes_nothing_and_the_orphan_is_still_reaped():
    rig = opened()
    rig.disconnect()
    rig.open(role="caller")
    rig.run()
    rig.now = 20
    assert rig.tell(m.Due()) == []
    rig.end()
    rig.run_until(40)
    assert rig.session.lifecycle.close_reason == "grace"


def test_a_child_that_its_parents_agent_uses_stays_awake_until_the_drain_is_over():
    rig = Rig()
    rig.open(parent="parent", by=m.Peer(1, "agent", ANN.grant, ("the parent's id",)))
    rig.tell(m.Adopted(rig.session.identity.id, ["the parent's id"], "parent"))
    rig.context.drain_until = 10
    rig.tell(m.ContextChanged())
    assert rig.deadlines()["idle in drain"] == 10
    rig.run_until(10)
    assert rig.session.lifecycle.phase == "hibernated"


def test_a_draining_node_takes_no_work_from_the_agents_of_other_nodes():
    rig = opened()
    rig.run()
    local = m.Peer(7, "local", ANN.grant, ("a session",))
    remote = m.Peer(8, "remote", ANN.grant, ("another",), forwarded=True)
    rig.context.drain_until = 10
    for peer, accepted in ((local, True), (remote, False)):
        rig.open(by=peer)
        assert isinstance(rig.submit(peer.client, by=peer), c.Done) == accepted


def test_a_drain_starts_a_clients_queued_turn_only_if_an_agents_is_behind_it():
    agent = m.Peer(7, "agent", ANN.grant, ("another session",))
    for agent_submits, started in ((False, ["first"]), (True, ["first", "second"])):
        rig = opened(durable=True)
        rig.run("first", input="first")
        rig.submit("second", "second")
        rig.open(by=agent)
        rig.context.drain_until = 10
        if agent_submits:
            rig.submit("third", by=agent)
        rig.end()
        assert [event["input"] for event in rig.logged("turn_started")] == started
