"""Going back to the state before a turn, without a store."""

from dataclasses import replace

from remoor.actors.session import machine
from remoor.protocol import client as c
from remoor.protocol import worker as w
from remoor.protocol.values import NONE, pack, unpack
from tests.session.rig import POLICY, opened


def complete(rig, id, state, saves=()):
    rig.run(id)
    for saved in saves:
        rig.signal(w.Saved, pack(saved))
    rig.signal(w.Ended, id, NONE, None, None if state is None else pack(state))
    return rig.session.outcomes.turn(id)


def before(rig, seq):
    step, state = machine.begin(rig.session, rig.now), rig.session.state
    return unpack(state.in_memory(step, seq)) if state.reaches(step, seq) else "gap"


def test_the_states_around_the_last_turns_are_within_reach():
    rig = opened(replace(POLICY, rewind=3))
    first = complete(rig, "a", {"n": 1})
    assert before(rig, first.started_seq) == {}
    rows = [first, complete(rig, "b", {"n": 2}), complete(rig, "c", None)]
    rig.signal(w.Saved, pack({"n": "between turns"}))
    rows.append(complete(rig, "d", {"n": 4}, saves=[{"n": "half way"}]))
    starts, ends = ([before(rig, getattr(r, f)) for r in rows] for f in ("started_seq", "last_seq"))
    assert starts == ["gap", {"n": 1}, {"n": 2}, {"n": "between turns"}]
    assert ends == ["gap", {"n": 2}, {"n": 2}, {"n": 4}]


def test_with_no_rewind_only_the_state_after_the_last_turn_is_within_reach():
    rig = opened(replace(POLICY, rewind=0))
    complete(rig, "a", {"n": 1})
    last = complete(rig, "b", {"n": 2})
    assert rig.context.old_states.size == 0
    rig.run("c")
    rig.signal(w.Saved, pack({"n": 3}))
    assert [before(rig, seq) for seq in (last.started_seq, last.last_seq)] == ["gap", {"n": 2}]


def test_old_states_share_the_memory_of_the_logs_and_the_oldest_go_first():
    rig = opened(replace(POLICY, total_replay_bytes=30_000))
    rows = [complete(rig, id, {"text": id * 10_000}) for id in "abcde"]
    assert [before(rig, row.last_seq) != "gap" for row in rows] == [False, False, True, True, True]
    rig.call(c.Close)
    rig.signal(w.Stopped, None)
    assert rig.context.old_states.size == 0


def test_a_rewind_restores_the_state_and_marks_the_turns_since():
    rig = opened()
    rows = [complete(rig, id, {"last": id}) for id in "abc"]
    rig.submit("b again", replaces="b")
    rig.signal(w.Stopped, None)
    assert [row.replaced_at is not None for row in rows] == [False, True, True]
    again = complete(rig, "b again", {"last": "b again"})
    assert [before(rig, r.started_seq) for r in (rows[2], again)] == [{"last": "b"}, {"last": "a"}]
    assert unpack(again.input) == "input"
