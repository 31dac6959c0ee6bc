"""The checker must object to each kind of violation. Each test spoils one sound history."""

import copy
import dataclasses
from types import SimpleNamespace as Fact

import pytest

from tests.checker import History, Step, Terms, check
from tests.checker.history import FOLDER, Ledger
from tests.checker.plan import BYSTANDER
from tests.checker.promises import PROMISES
from tests.simulation import probes
from tests.simulation.run import simulate
from tests.simulation.scenario import Scenario

STEPS = [
    Step(0, 0, "open", {"key": "a", "watch": True}),
    Step(0, 3, "open", {"key": "a"}),
    Step(0.1, 0, "submit", {"script": [["emit", 3], ["ask", None]], "follow": "events"}),
    Step(0.2, 0, "answer", {}),
    Step(0.3, 0, "reconfigure", {"manner": {}, "if_busy": "reject"}),
    Step(0.4, 0, "submit", {"script": [["emit", 2]]}),
    Step(0.5, BYSTANDER, "bystand", {}),
    Step(0.6, 0, "look", {}),
]
SCENARIO = Scenario(0, "file", 1, {}, 0, False, STEPS, [])
TERMS = Terms(SCENARIO.policy, durable=True, slack=0.01)


@pytest.fixture(scope="module")
def sound():
    with probes.installed():
        return simulate(SCENARIO).history.facts


class Spoiler:
    def __init__(self, facts):
        self.history = History()
        self.facts = self.history.facts = copy.deepcopy(facts)

    def all(self, kind, **fields):
        fields = {"kind": kind, **fields}
        return [fact for fact in self.facts if fields.items() <= vars(fact).items()]

    def one(self, kind, index=0, **fields):
        return self.all(kind, **fields)[index]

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

    def ends(self, status, error="why", index=0):
        outcome = self.one("outcome", index)
        self.set(outcome, status=status, value=None, error=error)
        for event in self.all("event", what="turn_ended", turn=outcome.turn):
            event.data = {"status": status, "value": None, "error": error}

    def close(self, reason):
        closed = {"seq": 99, "what": "closed", "turn": None, "data": {"reason": reason}}
        self.again(self.watched("turn_ended", -1), **closed)


def a_takeover_precedes(s):
    fields = {"at": 0.01, "ended": 0.02, "handle": "other", "created": False}
    s.again(s.one("call", op="open"), how={"key": "a", "takeover": True}, **fields)


def the_session_is_never_seen_again(s):
    s.facts.remove(s.one("call", op="close"))


SPOILS = [
    ("turns_take_turns", lambda s: s.everywhere(s.watched("output"), what="turn_started")),
    ("turns_take_turns", lambda s: s.everywhere(s.watched("output"), turn="another")),
    ("agents_never_return", lambda s: s.data(s.watched("output", 1), agent="another")),
    ("one_agent", lambda s: s.facts.remove(s.one("stopped"))),
    ("one_agent", lambda s: s.again(s.one("ran"), token="another")),
    ("outputs_belong_to_their_turn", lambda s: s.data(s.watched("output"), token="another")),
    ("outputs_belong_to_their_turn", lambda s: s.data(s.watched("output"), n=-1)),
    ("agents_have_the_logged_config", lambda s: s.data(s.watched("output", -1), tag="old")),
    (
        "agents_have_the_logged_config",
        lambda s: s.set(s.one("call", op="reconfigure"), code="failed"),
    ),
    ("cancelled_only_when_asked", lambda s: s.ends("cancelled")),
    (
        "handles_keep_their_incarnation",
        lambda s: s.set(s.one("call", op="submit"), session_after="x"),
    ),
    ("handles_keep_their_incarnation", lambda s: s.set(s.one("ran"), key="b")),
    ("handles_keep_their_incarnation", lambda s: s.again(s.one("call", op="open"), handle="h")),
    ("closed_sessions_stay_closed", lambda s: s.set(s.one("call", op="open"), session="closed")),
    ("closed_only_for_cause", lambda s: s.close("disconnected")),
    ("closed_only_for_cause", lambda s: s.close("requested")),
    ("closed_only_for_cause", lambda s: s.close("crashed")),
    ("dismissed_only_for_cause", lambda s: s.set(s.one("call", op="answer"), code="superseded")),
    ("dismissed_handles_stay_out", a_takeover_precedes),
    ("switches_happen_once", lambda s: s.again(s.watched("reloaded"), seq=99)),
    ("switches_happen_once", lambda s: s.data(s.watched("reloaded"), config={"tag": "another"})),
    ("answers_settle_their_own_question", lambda s: s.again(s.one("call", op="answer"))),
    ("answers_settle_their_own_question", lambda s: s.set(s.one("answered"), answer=None)),
    ("always_a_deadline", lambda s: s.set(s.one("info"), due_in=None)),
    ("orphans_get_one_grace", lambda s: s.set(s.one("info", state="idle"), owners=0)),
    ("the_dead_own_nothing", lambda s: s.set(s.one("info", -1), owners=1)),
    ("comes_to_rest", lambda s: s.set(s.one("final"), at_rest=False)),
    ("work_defers_reaping", lambda s: s.ends("cancelled", "the session closed (grace)")),
    ("work_defers_reaping", lambda s: s.set(s.one("stopped"), reason="hibernate")),
    ("work_defers_reaping", lambda s: s.again(s.one("ran", 1), kind="held", hold="h")),
    ("timed_out_only_past_a_limit", lambda s: s.ends("timed_out")),
    ("interrupted_only_by_a_fault", lambda s: s.ends("interrupted")),
    ("failed_only_by_its_agent", lambda s: s.ends("failed")),
    ("run_at_most_once", lambda s: s.again(s.one("ran"), agent="another")),
    ("run_at_most_once", lambda s: s.again(s.one("ran"), kind="took")),
    ("refused_never_runs", lambda s: s.set(s.one("call", 1, op="submit"), code="busy")),
    ("one_ending", lambda s: s.set(s.one("outcome"), status="failed", error="why")),
    ("one_ending", lambda s: s.set(s.one("call", op="result"), code=None)),
    ("one_ending", lambda s: s.facts.remove(s.one("ran"))),
    ("ends_once_after_its_outputs", lambda s: s.again(s.watched("output"), seq=99)),
    ("ends_once_after_its_outputs", lambda s: s.again(s.watched("turn_ended"), seq=99)),
    ("readers_miss_nothing", lambda s: s.facts.remove(s.watched("output"))),
    ("readers_miss_nothing", lambda s: s.again(s.watched("output"))),
    ("readers_miss_nothing", lambda s: s.set(s.one("reader"), code="ok")),
    (
        "readers_miss_nothing",
        lambda s: s.again(s.watched("output"), what="gap", data={"missed": 5}),
    ),
    ("turn_readers_miss_nothing", lambda s: s.facts.remove(s.followed("output", 1))),
    ("turn_readers_miss_nothing", lambda s: s.facts.remove(s.followed("output", -1))),
    ("turn_readers_miss_nothing", lambda s: s.facts.remove(s.followed("turn_ended"))),
    (
        "prompt_owners_get_no_gap",
        lambda s: s.set(s.followed("output"), what="gap", data={"reason": ""}),
    ),
    ("never_rewritten", lambda s: s.set(s.followed("question"), data={})),
    ("audit_finds_all", lambda s: s.set(s.one("audit", -1), head=1)),
    ("state_survives", lambda s: s.watched("turn_ended", 1).data["value"].update(turns=1)),
    ("sessions_do_not_vanish", the_session_is_never_seen_again),
    ("no_leftovers", lambda s: s.set(s.one("leftovers"), counts={"processes": 1})),
    ("sessions_at_rest_agree", lambda s: s.one("census").sessions["a"].update(parent="gone")),
    ("calls_return", lambda s: s.set(s.one("call", op="answer"), code=None)),
    (
        "unavailable_only_by_a_fault",
        lambda s: s.set(s.one("call", op="answer"), code="unavailable", message=""),
    ),
    ("bystander_is_served", lambda s: s.ends("failed", index=-1)),
    ("bystander_is_served", lambda s: s.set(s.one("call", user=BYSTANDER), ended=5)),
    ("tenants_apart", lambda s: s.data(s.watched("output"), tenant="blue")),
    ("tenants_apart", lambda s: s.set(s.one("ran"), sender="blue")),
    ("tenants_apart", lambda s: s.set(s.one("call", user=3), session=s.one("call").session)),
]


def objections(history, terms=TERMS):
    return {violation.check for violation in check(history, terms)}


def test_a_sound_history_passes(sound):
    assert not objections(Spoiler(sound).history)


@pytest.mark.parametrize(("name", "spoil"), SPOILS, ids=[name for name, _ in SPOILS])
def test_a_spoiled_history_is_flagged(sound, name, spoil):
    spoil(spoiler := Spoiler(sound))
    assert name in objections(spoiler.history)


def test_every_check_of_all_ten_promises_is_seen_to_object():
    assert len(PROMISES) == 10
    checks = {look.__name__ for looks in PROMISES.values() for look in looks}
    assert checks == {name for name, _ in SPOILS}


@pytest.mark.parametrize(
    ("at", "harm", "excused"),
    [(0.1, "agents", True), (0.1, "connection", False), (5, "agents", False)],
)
def test_a_fault_excuses_only_its_own_harm_and_only_afterwards(sound, at, harm, excused):
    spoiler = Spoiler(sound)
    spoiler.ends("interrupted")
    spoiler.history.clock = lambda: at
    spoiler.history.fault("something", harm)
    assert ("interrupted_only_by_a_fault" not in objections(spoiler.history)) == excused


def test_a_slow_machine_excuses_an_interruption_but_not_a_second_run(sound):
    spoiler = Spoiler(sound)
    spoiler.ends("interrupted")
    spoiler.again(spoiler.one("ran"), agent="another")
    assert objections(spoiler.history, dataclasses.replace(TERMS, slack=None)) == {
        "run_at_most_once"
    }


def test_ledgers_are_merged_in_order_without_a_torn_last_line(tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER, str(tmp_path))
    history = History()
    Ledger().record("born")
    history.record("call")
    Ledger().record("ran")
    (tmp_path / "killed.ledger").write_text('{"at": 1, "ki')
    history.gather(tmp_path)
    assert [fact.kind for fact in history.facts] == ["born", "call", "ran"]
