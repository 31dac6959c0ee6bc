"""The checker must object to each kind of violation. Each test falsifies one sound history."""

import copy
import itertools
from types import SimpleNamespace as Fact

import pytest

from tests.checker import ALL, Coverage, History, Step, Terms, judge
from tests.checker.coverage import EXCUSED, STRICT, UNTOUCHED, WAITING
from tests.checker.history import FOLDER, FileRecorder
from tests.checker.promises import PROMISES
from tests.simulation import probes
from tests.simulation.run import simulate
from tests.simulation.scenario import Scenario

STEPS = [
    Step(0, 0, "open", {"key": "a", "watch": True}),
    Step(0, 3, "open", {"key": "a"}),
    Step(0.05, 1, "open", {"key": "a", "role": "viewer"}),
    Step(0.1, 0, "submit", {"script": [["emit", 3], ["ask", None]], "follow": "events"}),
    Step(0.2, 0, "answer", {}),
    Step(0.3, 0, "reconfigure", {"manner": {}, "if_busy": "reject"}),
    Step(0.4, 0, "submit", {"script": [["emit", 2], ["sleep", 0.1], ["steer"], ["sleep", 0.1]]}),
    Step(0.42, 0, "submit", {"script": [], "if_busy": "steer"}),
    Step(0.44, 0, "submit", {"script": [["sleep", 0.05]]}),
    Step(0.46, 0, "submit", {"script": [["sleep", 0.05]]}),
    Step(0.55, 0, "cancel_turn", {"back": 3}),
    Step(0.8, 0, "bind", {"name": "x", "key": "a"}),
    Step(0.8, 0, "report", {}),
    Step(0.8, 1, "report", {}),
    Step(0.9, 0, "look", {}),
]
SCENARIO = Scenario(0, "file", 1, {}, 0, False, STEPS, [])
TERMS = Terms(SCENARIO.policy, durable=True, slack=0.01, patience=0.01)
PLACE = ("red", "a")


@pytest.fixture(scope="module")
def sound():
    with probes.installed():
        return simulate(SCENARIO).history.facts


class Editor:
    """Finds and changes the facts in a copy of a history."""

    def __init__(self, facts):
        self.history = History()
        self.facts = self.history.facts = copy.deepcopy(facts)

    def all(self, kind, **fields):
        fields = {"kind": kind, **fields}
        return [fact for fact in self.facts if fields.items() <= vars(fact).items()]

    def one(self, kind, index=0, **fields):
        return self.all(kind, **fields)[index]

    def call(self, op, index=0, **fields):
        return self.one("call", index, op=op, **fields)

    def set(self, fact, **fields):
        vars(fact).update(fields)

    def again(self, fact, **fields):
        self.facts.insert(self.facts.index(fact) + 1, Fact(**copy.deepcopy(vars(fact)) | fields))

    def watched(self, what, index=0):
        """An event as the reader of the whole log saw it."""
        return self.one("event", index, what=what, reader=self.one("reader").reader)

    def followed(self, what, index=0):
        """An event as the reader of the first turn saw it."""
        return self.one("event", index, what=what, reader=self.one("reader", 1).reader)

    def everywhere(self, event, **fields):
        for sight in self.all("event", session=event.session, seq=event.seq):
            self.set(sight, **fields)

    def data(self, event, **fields):
        self.everywhere(event, data=event.data | fields)

    def ends(self, status, error="why"):
        """Change how the first turn ended."""
        outcome = self.one("outcome")
        self.set(outcome, status=status, value=None, error=error)
        for event in self.all("event", what="turn_ended", turn=outcome.turn):
            event.data = {"status": status, "value": None, "error": error}

    def close(self, reason):
        closed = {"seq": 99, "what": "closed", "turn": None, "data": {"reason": reason}}
        self.again(self.watched("turn_ended", -1), **closed)

    def fault(self, at, lasts=0, **harms):
        self.history.clock = lambda: at
        self.history.fault("something", lasts, **harms)

    def objections(self):
        return {violation.check for violation in judge(self.history, TERMS).violations}


def a_takeover_precedes(h):
    fields = {"at": 0.01, "ended": 0.02, "handle": "other", "created": False}
    h.again(h.call("open"), how={"key": "a", "takeover": True}, **fields)


def two_turns_run_out_of_order(h):
    third, fourth = h.all("ran")[2:]
    third.at, fourth.at = fourth.at, third.at


def two_interrupts_run_out_of_order(h):
    two_turns_run_out_of_order(h)
    for submit in h.all("call", op="submit")[-2:]:
        submit.how = {"if_busy": "interrupt"}


def a_queued_turn_runs_before_an_interrupt(h):
    h.call("submit", -1).how = {"if_busy": "interrupt"}


def an_only_owner_loses_its_erased_session(h):
    h.fault(0.5, erases=ALL)
    h.facts.remove(h.call("open", user=1))
    h.facts.remove(h.call("report", user=1))
    h.facts[:] = [fact for fact in h.facts if fact.at < 1]
    h.call("report").code = "not_found"


def an_agent_is_reaped_during_a_hold(h):
    h.again(h.one("ran", 1), kind="held", hold="h")


def the_last_turn_takes_long(h):
    h.set(h.one("finished", -1), at=9)


FALSEHOODS = [
    ("turns_do_not_overlap", lambda h: h.everywhere(h.watched("output"), what="turn_started")),
    ("turns_do_not_overlap", lambda h: h.everywhere(h.watched("output"), turn="another")),
    ("agents_never_return", lambda h: h.data(h.watched("output", 1), agent="another")),
    ("one_agent", lambda h: h.facts.remove(h.one("closed"))),
    ("one_agent", lambda h: h.again(h.one("ran"), token="another")),
    ("turns_run_in_order", two_turns_run_out_of_order),
    ("turns_run_in_order", two_interrupts_run_out_of_order),
    ("turns_run_in_order", a_queued_turn_runs_before_an_interrupt),
    ("outputs_belong_to_their_turn", lambda h: h.data(h.watched("output"), token="another")),
    ("outputs_belong_to_their_turn", lambda h: h.data(h.watched("output"), n=-1)),
    ("agents_have_the_logged_config", lambda h: h.data(h.watched("output", -1), tag="old")),
    ("agents_have_the_logged_config", lambda h: h.set(h.call("reconfigure"), code="failed")),
    ("reloads_happen_once", lambda h: h.again(h.watched("reloaded"), seq=99)),
    ("reloads_happen_once", lambda h: h.data(h.watched("reloaded"), config={"tag": "another"})),
    ("cancelled_only_when_asked", lambda h: h.ends("cancelled")),
    ("handles_keep_their_incarnation", lambda h: h.set(h.call("submit"), session_after="x")),
    ("handles_keep_their_incarnation", lambda h: h.set(h.one("ran"), key="b")),
    ("handles_keep_their_incarnation", lambda h: h.again(h.call("open"), handle="h")),
    ("closed_sessions_stay_closed", lambda h: h.again(h.call("answer"), op="close")),
    ("closed_only_for_cause", lambda h: h.close("disconnected")),
    ("closed_only_for_cause", lambda h: h.close("requested")),
    ("closed_only_for_cause", lambda h: h.close("crashed")),
    ("owners_stay_attached", lambda h: h.set(h.one("info"), owners=0)),
    ("dismissed_handles_stay_out", a_takeover_precedes),
    ("answers_settle_their_own_question", lambda h: h.again(h.call("answer"))),
    ("answers_settle_their_own_question", lambda h: h.set(h.one("asked"), answer=None)),
    ("owners_recreate_their_sessions", an_only_owner_loses_its_erased_session),
    ("always_a_deadline", lambda h: h.set(h.one("info"), due_in=None)),
    ("idle_sessions_are_reaped", lambda h: h.set(h.one("info", state="idle"), due_in=9)),
    ("the_departed_own_nothing", lambda h: h.set(h.one("info", -1), owners=1)),
    ("comes_to_rest", lambda h: h.set(h.one("final"), at_rest=False)),
    ("turn_limits_are_enforced", the_last_turn_takes_long),
    ("questions_wait_as_long_as_they_should", lambda h: h.set(h.one("asked"), how="timed_out")),
    ("questions_wait_as_long_as_they_should", lambda h: h.set(h.one("asked"), at=2)),
    ("reaped_only_when_idle", lambda h: h.set(h.one("stopped"), reason="hibernate")),
    ("reaped_only_when_idle", lambda h: h.set(h.one("info"), state="hibernated")),
    ("reaped_only_when_idle", an_agent_is_reaped_during_a_hold),
    ("agents_replaced_only_for_cause", lambda h: h.facts.remove(h.call("reconfigure"))),
    ("timed_out_only_past_a_limit", lambda h: h.ends("timed_out")),
    ("interrupted_only_by_a_fault", lambda h: h.ends("interrupted")),
    ("failed_only_by_its_agent", lambda h: h.ends("failed")),
    ("run_at_most_once", lambda h: h.again(h.one("ran"))),
    ("run_at_most_once", lambda h: h.again(h.one("took"))),
    ("refused_never_runs", lambda h: h.set(h.call("submit", 1), code="busy")),
    ("one_true_ending", lambda h: h.set(h.one("outcome"), status="failed", error="why")),
    ("one_true_ending", lambda h: h.set(h.call("result"), code=None)),
    ("one_true_ending", lambda h: h.set(h.one("finished"), failed=True)),
    (
        "turns_end_in_time",
        lambda h: h.set(h.call("result", token=h.call("submit", -1).token), ended=2),
    ),
    ("cancels_take_effect", lambda h: h.again(h.call("cancel_turn"), op="cancel", code="ok")),
    ("taken_steers_cannot_be_cancelled", lambda h: h.set(h.call("cancel_turn"), code="ok")),
    ("ends_once_after_its_outputs", lambda h: h.again(h.watched("output"), seq=99)),
    ("ends_once_after_its_outputs", lambda h: h.again(h.watched("turn_ended"), seq=99)),
    ("readers_miss_nothing", lambda h: h.facts.remove(h.watched("output"))),
    ("readers_miss_nothing", lambda h: h.again(h.watched("output"))),
    ("readers_miss_nothing", lambda h: h.set(h.one("reader"), code="ok")),
    (
        "readers_miss_nothing",
        lambda h: h.again(h.watched("output"), what="gap", data={"missed": 5}),
    ),
    ("turn_readers_miss_nothing", lambda h: h.facts.remove(h.followed("output", 1))),
    ("turn_readers_miss_nothing", lambda h: h.facts.remove(h.followed("output", -1))),
    ("turn_readers_miss_nothing", lambda h: h.facts.remove(h.followed("turn_ended"))),
    ("outputs_are_logged_once", lambda h: h.data(h.watched("output", 1), n=0)),
    ("gaps_only_for_cause", lambda h: h.set(h.followed("output"), what="gap")),
    ("never_rewritten", lambda h: h.set(h.followed("question"), data={})),
    ("seen_only_once_committed", lambda h: h.set(h.one("committed"), head=0)),
    ("seen_only_once_committed", lambda h: h.set(h.one("committed", 1), head=1)),
    ("audit_lists_every_turn", lambda h: h.set(h.one("audit", -1), turns=[])),
    ("audit_finds_all", lambda h: h.set(h.one("audit", -1), head=1)),
    ("state_survives", lambda h: h.set(h.one("ran", 1), state={})),
    ("configs_and_reports_are_kept", lambda h: h.set(h.one("info", 1), report={})),
    ("configs_and_reports_are_kept", lambda h: h.set(h.one("ran", 1), tag=h.one("ran").tag)),
    ("names_point_where_they_were_bound", lambda h: h.set(h.one("info", 1), names=[])),
    ("sessions_do_not_vanish", lambda h: h.set(h.call("sessions"), listed=[])),
    ("no_leftovers", lambda h: h.set(h.one("leftovers"), counts={"processes": 1})),
    ("agents_are_closed", lambda h: h.facts.remove(h.one("closed", -1))),
    ("sessions_at_rest_agree", lambda h: h.one("census").sessions["a"].update(parent="gone")),
    ("calls_return_in_time", lambda h: h.set(h.call("answer"), code=None)),
    ("calls_return_in_time", lambda h: h.set(h.call("report"), ended=2)),
    ("refused_only_for_cause", lambda h: h.set(h.call("answer"), code="unavailable")),
    ("refused_only_for_cause", lambda h: h.set(h.call("answer"), code="superseded")),
    ("limits_are_applied", lambda h: h.set(h.call("report", user=1), code="ok")),
    ("floods_starve_nobody", lambda h: h.history.record("flood", unanswered=0)),
    ("readers_keep_up", lambda h: h.set(h.watched("output"), at=0.19)),
    (
        "agents_wait_only_for_their_own_readers",
        lambda h: h.again(h.one("finished"), kind="waited", since=0.1),
    ),
    ("tenants_apart", lambda h: h.data(h.watched("output"), tenant="blue")),
    ("tenants_apart", lambda h: h.set(h.one("ran"), sender="blue")),
    ("tenants_apart", lambda h: h.set(h.call("open", user=3), session=h.call("open").session)),
    ("prefixes_confine", lambda h: h.history.record("trespass", user=6, op="inspect", how={})),
    ("prefixes_confine", lambda h: h.history.record("peek", user=6, shown=["a/own", "x"])),
    ("users_are_named_truly", lambda h: h.set(h.one("ran"), by="user 1")),
    ("users_are_named_truly", lambda h: h.set(h.watched("turn_started"), by=None)),
    ("users_are_named_truly", lambda h: h.set(h.watched("steered"), by="user 1")),
    ("users_are_named_truly", lambda h: h.set(h.watched("question_settled"), by=None)),
    ("users_are_named_truly", lambda h: h.set(h.watched("turn_ended"), by="user 0")),
    ("users_are_named_truly", lambda h: h.set(h.watched("output"), by="user 0")),
]
"""Each check, and a change to the sound history that it must notice."""


def test_a_sound_history_passes(sound):
    assert not Editor(sound).objections()


@pytest.mark.parametrize(("name", "falsify"), FALSEHOODS, ids=[name for name, _ in FALSEHOODS])
def test_a_falsified_history_is_flagged(sound, name, falsify):
    falsify(history := Editor(sound))
    assert name in history.objections()


def test_every_check_of_all_ten_promises_is_seen_to_object():
    assert len(PROMISES) == 10
    names = {check.__name__ for checks in PROMISES.values() for check in checks}
    assert names == {name for name, _ in FALSEHOODS}


@pytest.mark.parametrize(
    ("at", "harm", "own_process", "excused"),
    [
        (0.15, "kills", True, True),
        (0.15, "kills", False, False),
        (0.15, "pauses", True, False),
        (5, "kills", True, False),
    ],
)
def test_only_an_earlier_kill_of_its_own_process_excuses_an_interruption(
    sound, at, harm, own_process, excused
):
    history = Editor(sound)
    history.ends("interrupted")
    history.fault(at, **{harm: [history.one("born").process if own_process else 999]})
    assert ("interrupted_only_by_a_fault" not in history.objections()) == excused


@pytest.mark.parametrize(
    ("harms", "lasts", "excused"),
    [
        ({"delays": [0]}, 1.2, True),
        ({"delays": [0]}, 0.5, False),
        ({"delays": [3]}, 1.2, False),
        ({"suspends": [PLACE]}, 1.2, True),
        ({"suspends": [("blue", "a")]}, 1.2, False),
    ],
)
def test_a_call_may_wait_only_while_a_fault_names_its_user_or_its_session(
    sound, harms, lasts, excused
):
    history = Editor(sound)
    history.call("report").ended = 2
    history.fault(0.8, lasts, **harms)
    assert ("calls_return_in_time" not in history.objections()) == excused


@pytest.mark.parametrize(("over_at", "excused"), [(0.7, True), (0.35, False)])
def test_the_time_to_reconnect_ends_when_a_later_call_has_succeeded(sound, over_at, excused):
    history = Editor(sound)
    history.call("report").ended = 1.02
    history.fault(over_at - 2, 2, disconnects=[0])
    assert ("calls_return_in_time" not in history.objections()) == excused


def test_a_session_that_is_loaded_again_may_lose_nothing(sound):
    history = Editor(sound)
    history.fault(0.35, restarts=[PLACE], refuses=[PLACE])
    history.set(history.one("ran", 1), state={})
    history.set(history.call("sessions"), listed=[])
    assert {"state_survives", "sessions_do_not_vanish"} <= history.objections()


@pytest.mark.parametrize(
    ("harms", "verdict"),
    [
        ({"rejects": [3]}, STRICT),
        ({"delays": [0]}, WAITING),
        ({"rejects": [0]}, EXCUSED),
    ],
)
def test_a_call_counts_as_excused_even_if_it_needed_no_excuse(sound, harms, verdict):
    history = Editor(sound)
    history.fault(0.29, 0.02, **harms)  # This overlaps the reconfigure, and nothing else.
    coverage = judge(history.history, TERMS).coverage
    assert {key: n for key, n in coverage.items() if key[1] != UNTOUCHED} == {("calls", verdict): 1}


def test_a_run_falls_short_if_under_half_of_what_overlaps_a_fault_has_no_excuse():
    counts = {("calls", UNTOUCHED): 900, ("calls", STRICT): 5, ("turns", WAITING): 5}
    assert not Coverage(counts).shortfall()
    assert "45%" in Coverage(counts | {("turns", EXCUSED): 1}).shortfall()


def test_agents_facts_are_merged_in_order_without_a_torn_last_line(tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER, str(tmp_path))
    history = History()
    FileRecorder().record("born")
    history.record("call")
    FileRecorder().record("ran")
    (tmp_path / "killed.facts").write_text('{"at": 1, "ki')
    history.gather(tmp_path)
    assert [fact.kind for fact in history.facts] == ["born", "call", "ran"]


@pytest.mark.parametrize("lasts", [0, 5])
def test_a_fault_lasts_as_long_as_was_said_on_a_clock_that_moves(lasts):
    fault = History(itertools.count().__next__).fault("worker_death", lasts, kills=[1])
    assert fault.until - fault.at == lasts
