"""Stale messages from an agent: one that was replaced or killed, or that repeats itself."""

from remoor.actors import messages as m
from remoor.protocol import client as c
from remoor.protocol import worker as w
from remoor.protocol.values import NONE, pack, unpack
from tests.session.rig import opened


def reloaded():
    rig = opened()
    rig.run()
    rig.end()
    old = rig.session.agent.id
    rig.reload()
    return rig, old


def test_output_of_a_replaced_agent_is_dropped():
    rig, old = reloaded()
    rig.tell(w.Output(old, rig.session.agent.last_signal_seq + 1, None, 1, pack("stale")))
    assert rig.logged("output") == []


def test_the_loss_of_a_replaced_agent_does_not_end_the_turn_of_the_new_one():
    rig, old = reloaded()
    rig.run("next")
    rig.tell(m.Lost(old, "its worker died", "certain"))
    assert rig.session.turns.current and rig.session.agent.phase == "ready"


def test_a_killed_agent_saves_nothing():
    rig = opened()
    rig.run()
    rig.call(c.Cancel)
    rig.run_until(7)
    rig.signal(w.Saved, pack({"late": True}))
    assert unpack(rig.session.state.data) == {}


def test_signals_count_once_and_in_order():
    rig = opened()
    rig.run()
    for n in (2, 2, 4, 3, 4, 2):
        rig.tell(w.Output(rig.session.agent.id, n, "t", 1, pack(n)))
    assert rig.logged("output") == [2, 3, 4]


def test_a_config_changes_only_when_an_agent_has_started_with_it():
    rig = opened(config=pack("old"))
    rig.run()
    rig.end()
    rig.call(c.Reconfigure, pack("new"))
    assert unpack(rig.session.settings.config) == "old"
    rig.signal(w.Stopped, None)
    rig.start()
    assert unpack(rig.session.settings.config) == "new"


def second_turn():
    rig = opened()
    rig.run("first")
    rig.end()
    rig.run("second")
    return rig


def test_no_output_follows_the_end_of_its_turn():
    rig = second_turn()
    rig.signal(w.Output, "first", 1, pack("late"))
    assert rig.logged("output") == []


def test_the_end_of_an_earlier_turn_does_not_end_the_running_one():
    rig = second_turn()
    rig.signal(w.Ended, "first", NONE, None, None)
    assert rig.statuses() == ["completed"]


def test_a_turn_cannot_take_what_was_not_offered_to_it():
    rig = second_turn()
    rig.submit("third")
    rig.signal(w.Took, "third")
    assert [turn.id for turn in rig.session.turns.queue] == ["third"]


def test_a_successor_repeats_the_first_reason_for_which_a_turn_was_stopped():
    rig = opened(durable=True)
    rig.run(timeout=1)
    rig.run_until(1)
    rig.call(c.Cancel)
    rig.restart()
    assert [interrupt.reason for interrupt in rig.made(w.Interrupt)] == ["timeout", "timeout"]
