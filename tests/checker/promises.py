"""The ten promises, each with the checks that look for a breach of it."""

from typing import NamedTuple

from tests.checker import fences, lifetimes, logs, turns
from tests.checker.evidence import Evidence, Terms
from tests.checker.history import History

PROMISES = {
    "one at a time": (logs.turns_take_turns, logs.agents_never_return, lifetimes.one_agent),
    "stale is harmless": (
        logs.outputs_belong_to_their_turn,
        logs.agents_have_the_logged_config,
        turns.cancelled_only_when_asked,
        fences.handles_keep_their_incarnation,
        fences.closed_sessions_stay_closed,
        fences.closed_only_for_cause,
        fences.dismissed_only_for_cause,
        fences.dismissed_handles_stay_out,
        logs.switches_happen_once,
        fences.answers_settle_their_own_question,
    ),
    "no immortals": (
        lifetimes.always_a_deadline,
        lifetimes.orphans_get_one_grace,
        lifetimes.the_dead_own_nothing,
        lifetimes.comes_to_rest,
    ),
    "no early death": (
        lifetimes.work_defers_reaping,
        turns.timed_out_only_past_a_limit,
        turns.interrupted_only_by_a_fault,
        turns.failed_only_by_its_agent,
    ),
    "every turn ends once": (
        turns.run_at_most_once,
        turns.refused_never_runs,
        turns.one_ending,
        logs.ends_once_after_its_outputs,
    ),
    "no silent gap": (
        logs.readers_miss_nothing,
        logs.turn_readers_miss_nothing,
        logs.prompt_owners_get_no_gap,
    ),
    "what was seen is stored": (
        logs.never_rewritten,
        logs.audit_finds_all,
        logs.state_survives,
        lifetimes.sessions_do_not_vanish,
    ),
    "nothing is left behind": (lifetimes.no_leftovers, lifetimes.sessions_at_rest_agree),
    "neighbours don't matter": (
        turns.calls_return,
        turns.unavailable_only_by_a_fault,
        turns.bystander_is_served,
    ),
    "tenants don't meet": (fences.tenants_apart,),
}


class Violation(NamedTuple):
    promise: str
    check: str
    detail: str

    def __str__(self):
        return f"{self.promise} ({self.check}): {self.detail}"


def check(history: History, terms: Terms) -> list[Violation]:
    evidence = Evidence(history, terms)
    return [
        Violation(promise, look.__name__, detail)
        for promise, looks in PROMISES.items()
        for look in looks
        for detail in look(evidence)
    ]
