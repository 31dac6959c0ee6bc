"""The ten promises, each with the checks that look for a breach of it."""

from typing import NamedTuple

from tests.checker import calls, fences, lifetimes, logs, people, stored, turns
from tests.checker.coverage import Coverage, measure
from tests.checker.evidence import Evidence, Terms
from tests.checker.history import History

PROMISES = {
    "one at a time": (
        logs.turns_do_not_overlap,
        logs.agents_never_return,
        lifetimes.one_agent,
        turns.turns_run_in_order,
    ),
    "stale is harmless": (
        logs.outputs_belong_to_their_turn,
        logs.agents_have_the_logged_config,
        logs.reloads_happen_once,
        turns.cancelled_only_when_asked,
        fences.handles_keep_their_incarnation,
        fences.closed_sessions_stay_closed,
        fences.closed_only_for_cause,
        fences.owners_stay_attached,
        fences.dismissed_handles_stay_out,
        fences.answers_settle_their_own_question,
        stored.owners_recreate_their_sessions,
    ),
    "no immortals": (
        lifetimes.always_a_deadline,
        lifetimes.idle_sessions_are_reaped,
        lifetimes.the_departed_own_nothing,
        lifetimes.comes_to_rest,
        turns.turn_limits_are_enforced,
        turns.questions_wait_as_long_as_they_should,
    ),
    "no early death": (
        lifetimes.reaped_only_when_idle,
        lifetimes.agents_replaced_only_for_cause,
        turns.timed_out_only_past_a_limit,
        turns.interrupted_only_by_a_fault,
        turns.failed_only_by_its_agent,
    ),
    "every turn ends once": (
        turns.run_at_most_once,
        turns.refused_never_runs,
        turns.one_true_ending,
        turns.turns_end_in_time,
        turns.cancels_take_effect,
        turns.taken_steers_cannot_be_cancelled,
        logs.ends_once_after_its_outputs,
    ),
    "no silent gap": (
        logs.readers_miss_nothing,
        logs.turn_readers_miss_nothing,
        logs.outputs_are_logged_once,
        logs.gaps_only_for_cause,
    ),
    "what was seen is stored": (
        stored.never_rewritten,
        stored.seen_only_once_committed,
        stored.audit_finds_all,
        stored.audit_lists_every_turn,
        stored.state_survives,
        stored.configs_and_reports_are_kept,
        stored.names_point_where_they_were_bound,
        stored.sessions_do_not_vanish,
    ),
    "nothing is left behind": (
        lifetimes.no_leftovers,
        lifetimes.agents_are_closed,
        lifetimes.sessions_at_rest_agree,
    ),
    "neighbours don't matter": (
        calls.calls_return_in_time,
        calls.refused_only_for_cause,
        calls.limits_are_applied,
        calls.floods_starve_nobody,
        logs.readers_keep_up,
        turns.agents_wait_only_for_their_own_readers,
    ),
    "tenants don't meet": (
        fences.tenants_apart,
        people.prefixes_confine,
        people.users_are_named_truly,
    ),
}


class Violation(NamedTuple):
    promise: str
    check: str
    detail: str

    def __str__(self):
        return f"{self.promise} ({self.check}): {self.detail}"


class Verdict(NamedTuple):
    violations: list[Violation]
    coverage: Coverage


def judge(history: History, terms: Terms) -> Verdict:
    """Run every check on a history, and count how much its faults excused."""
    evidence = Evidence(history, terms)
    violations = [
        Violation(promise, check.__name__, detail)
        for promise, checks in PROMISES.items()
        for check in checks
        for detail in check(evidence)
    ]
    return Verdict(violations, measure(evidence))
