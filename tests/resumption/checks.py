"""The promises of durable turns. A check takes one session's facts, and yields what is wrong."""

import math
from collections import Counter, defaultdict

from tests.checker import Violation
from tests.resumption import scripts

EARLY_SECONDS = 0.05
"""How far the time of day may drift from the clock of the facts."""


class Facts:
    """What was recorded about one session, whose first turn ran `script`."""

    def __init__(self, history, key, script):
        self.script = script
        self.all = [fact for fact in history.facts if getattr(fact, "key", None) == key]
        self.clock_jumped = any(f.kind == "fault" and "ages" in f.harms for f in history.facts)
        logs = self.of("log")
        self.events = logs[-1].events if logs else []

    def of(self, kind):
        return [fact for fact in self.all if fact.kind == kind]

    def logged(self, kind):
        return [event.data for event in self.events if event.kind == kind]


def no_step_begins_after_it_returned(facts):
    returned = set()
    for fact in facts.all:
        if fact.kind == "step returned":
            returned.add(fact.place)
        elif fact.kind == "step began" and fact.place in returned:
            yield f"step {fact.place} began again in attempt {fact.attempt}"


def a_step_has_one_result_and_it_is_its_own(facts):
    made_by = {fact.token: fact.place for fact in facts.of("step began")}
    for place, tokens in _grouped(facts.of("step returned"), "token").items():
        if len(tokens) > 1 or made_by.get(min(tokens)) != place:
            yield f"step {place} returned the results of {[made_by.get(t) for t in tokens]}"


def a_step_has_one_key_of_its_own(facts):
    keys = _grouped(facts.of("step began"), "step_key")
    if any(len(each) > 1 for each in keys.values()) or len(set().union(*keys.values())) < len(keys):
        yield f"the keys were {dict(keys)}"


def a_step_finds_its_child_again(facts):
    for field in ("child", "turn"):
        for place, found in _grouped(facts.of("child"), field).items():
            if len(found) > 1:
                yield f"action {place} had the {field} {sorted(found)}"


def readers_end_up_with_each_output_once(facts):
    for read in facts.of("read"):
        if not scripts.could_be_output(read.outputs, facts.script):
            yield f"a {read.reader} reader has {read.outputs}, not {scripts.outputs(facts.script)}"


def a_late_reader_sees_nothing_withdrawn(facts):
    for read in facts.of("read"):
        if read.reader == "late" and read.erased:
            yield f"it had to erase {read.erased} outputs"


def the_log_withdraws_outputs_only_and_each_once(facts):
    standing = {}
    for event in facts.events:
        if event.kind == "output":
            standing[event.seq] = event.data
        elif event.kind == "turn_resumed":
            for first, last in event.data["withdrawn"]:
                if None in [standing.pop(seq, None) for seq in range(first, last + 1)]:
                    yield f"the range {first} to {last} has more than standing outputs"
    if facts.events and not scripts.could_be_output(list(standing.values()), facts.script):
        yield f"the log leaves {list(standing.values())}, not {scripts.outputs(facts.script)}"


def each_question_gets_its_own_answer(facts):
    for fact in facts.of("answered"):
        if fact.answer != (None if fact.question["kind"] == "in vain" else fact.question):
            yield f"{fact.question} got {fact.answer} in attempt {fact.attempt}"


def each_question_is_put_once(facts):
    for question, times in Counter(str(data["value"]) for data in facts.logged("question")).items():
        if times > 1:
            yield f"{question} was put {times} times"


def each_steer_is_taken_once_at_its_place(facts):
    for fact in facts.of("steered"):
        if fact.steers != [fact.place]:
            yield f"action {fact.place} took {fact.steers} in attempt {fact.attempt}"
    for fact in facts.of("steer ran as a turn"):
        yield f"the steer for {fact.place} ran as a turn"
    wanted = [place for place, action in scripts.places(facts.script) if action[0] == "steer"]
    if facts.events and (logged := [data["input"] for data in facts.logged("steered")]) != wanted:
        yield f"the log has the steers {logged}, not {wanted}"


def the_turn_completes_with_the_state_of_one_run(facts):
    ending = {"status": "completed", "value": scripts.count(facts.script, "count"), "error": None}
    if (endings := facts.logged("turn_ended")) != [ending]:
        yield f"it ended {endings}" if endings else "it never ended"


def no_sleep_ends_early(facts):
    due = {}
    for fact in facts.all:
        if fact.kind == "sleep began":
            due.setdefault(fact.place, fact.at + fact.seconds - EARLY_SECONDS)
        elif fact.kind == "woke" and fact.at < due[fact.place] and not facts.clock_jumped:
            yield f"sleep {fact.place} ended {due[fact.place] - fact.at:.3f} s early"


def each_firing_is_one_turn_and_is_not_early(facts):
    for id in {fact.place for fact in facts.of("scheduled")}:
        # A call that is refused may have taken effect, and its retry then schedules once more.
        calls = [fact for fact in facts.of("scheduled") if fact.place == id]
        [(kind, seconds)], times = calls[0].when.items(), {}
        for fact in facts.of("fired"):
            if fact.place == id:
                times.setdefault(fact.turn, fact.at - calls[0].at + EARLY_SECONDS)
        least, most = (2, math.inf) if kind == "every" else (1, len(calls))
        if not least <= len(times) <= most:
            yield f"{id}, {kind} {seconds} s, fired {len(times)} times"
        for number, at in enumerate(times.values(), 1):
            if at < number * seconds and not facts.clock_jumped:
                yield f"{id}, {kind} {seconds} s, had fired {number} times after {at:.2f} s"


PROMISES = {
    "a recorded step never runs again": (
        no_step_begins_after_it_returned,
        a_step_has_one_result_and_it_is_its_own,
        a_step_has_one_key_of_its_own,
        a_step_finds_its_child_again,
    ),
    "no output is doubled": (
        readers_end_up_with_each_output_once,
        a_late_reader_sees_nothing_withdrawn,
        the_log_withdraws_outputs_only_and_each_once,
    ),
    "an answer reaches only its own question": (
        each_question_gets_its_own_answer,
        each_question_is_put_once,
        each_steer_is_taken_once_at_its_place,
    ),
    "no waiting turn is forgotten": (
        the_turn_completes_with_the_state_of_one_run,
        no_sleep_ends_early,
    ),
    "a firing happens once": (each_firing_is_one_turn_and_is_not_early,),
}


def judge(history):
    """Run every check on every session that was given a script, children included."""
    sessions = {fact.key: fact.script for fact in history.facts if fact.kind == "submitted"}
    sessions |= {fact.child: fact.script for fact in history.facts if fact.kind == "child"}
    violations = []
    for key, script in sessions.items():
        facts = Facts(history, key, script)
        violations += (
            Violation(promise, check.__name__, f"session {key}: {detail}")
            for promise, checks in PROMISES.items()
            for check in checks
            for detail in check(facts)
        )
    return violations


def _grouped(facts, field):
    """For each place, the different values of a field."""
    groups = defaultdict(set)
    for fact in facts:
        groups[fact.place].add(getattr(fact, field))
    return groups
