"""Checks on calls and turns: what was accepted, what ran, and how it ended."""

from tests.checker.evidence import grouped, limit, may_have_acted
from tests.checker.history import describe
from tests.checker.plan import BYSTANDER

REFUSALS = ("busy", "capacity", "forbidden", "invalid", "too_large")
DISMISSALS = ("superseded", "session_rebound")
"""A retry can meet the other codes after its first attempt was accepted."""


def _resubmitted_elsewhere(e):
    """An id is a new turn to a supervisor with another store."""
    return {call.token for call in e.calls["resubmit"]} if e.replaced else set()


def _ended_as(e, status):
    """Each submit whose turn ended so, when that was first seen, and its error."""
    exempt = _resubmitted_elsewhere(e)
    taken = {took.token for took in e.all["took"]}  # A steer ends as the turn that took it.
    for token, endings in e.endings.items():
        at, found, _, error = min(endings, key=lambda ending: ending[0])
        if found == status and token not in exempt and token not in taken:
            yield e.submits[token], at, error


def run_at_most_once(e):
    exempt = _resubmitted_elsewhere(e)
    for token, runs in grouped(e.all["ran"], "token").items():
        if len(runs) > 1 and token not in exempt:
            yield f"it ran twice: {describe(runs[1])}"
    runs = {ran.token: ran for ran in e.all["ran"]}
    for took in e.all["took"]:
        ran = runs.get(took.token)
        if ran and took.token not in exempt and ran.agent == took.agent:
            yield f"it was steered in, and also ran: {describe(ran)}"
    for call in e.calls["resubmit"]:
        if call.altered and call.code == "ok" and not e.replaced:
            yield f"its id was taken, with another input: {describe(call)}"


def refused_never_runs(e):
    refusals = REFUSALS if e.replaced else REFUSALS + DISMISSALS
    for fact in (*e.all["ran"], *e.all["took"]):
        if (call := e.submits.get(fact.token)) and call.code in refusals:
            yield f"it was refused, and ran: {describe(call)}"


def one_ending(e):
    exempt = _resubmitted_elsewhere(e)
    ran = {fact.token for fact in (*e.all["ran"], *e.all["took"])}
    for token, endings in e.endings.items():
        told = [ending[1:] for ending in endings if not e.is_orphaned(ending[3])]
        if token not in exempt and any(ending != told[0] for ending in told):
            yield f"the turn of {token} ended in two ways: {told}"
        if told and told[0][0] == "completed" and token not in ran:
            yield f"the turn of {token} completed, and never ran"
    for call in e.calls["result"]:
        if call.code is None:
            yield f"the turn never ended: {describe(call)}"
        elif call.code == "not_found" and "has no turn" in call.message and not e.replaced:
            yield f"an accepted turn was forgotten: {describe(call)}"


def cancelled_only_when_asked(e):
    interrupts = [c for c in e.calls["submit"] if c.how.get("if_busy") == "interrupt"]
    for submit, at, error in _ended_as(e, "cancelled"):
        causes = [call for call in e.calls["cancel_turn"] if call.token == submit.token]
        causes += [
            call
            for call in (*e.calls["cancel"], *interrupts)
            if call is not submit
            and (call.session == submit.session or (e.replaced and call.key == submit.key))
        ]
        if "closed" not in error and not any(may_have_acted(c, submit.at, at) for c in causes):
            yield f"nobody cancelled it: {describe(submit)}"


def timed_out_only_past_a_limit(e):
    began = {ran.token: ran.at for ran in e.all["ran"]}
    silences = {finished.token: finished.silence for finished in e.all["finished"]}
    stall = limit(e.policy.stall)
    for submit, at, _ in _ended_as(e, "timed_out"):
        longest = min(limit(e.policy.max_turn), limit(submit.how.get("timeout")))
        if at - submit.at < min(stall, longest) - 1e-3:
            yield f"it timed out after only {at - submit.at:.3f}s: {describe(submit)}"
        elif submit.token in silences and not e.harmed(submit.at, at, "time", "agents"):
            slack = e.terms.slack
            if (
                silences[submit.token] + slack < stall
                and at - began[submit.token] + slack < longest
            ):
                yield f"it timed out within its limits: {describe(submit)}"


def interrupted_only_by_a_fault(e):
    for submit, at, error in _ended_as(e, "interrupted"):
        if not e.harmed(submit.at, at, "agents", "memory", "session"):
            yield f"nothing went wrong, and yet {error}: {describe(submit)}"


def failed_only_by_its_agent(e):
    for submit, _, error in _ended_as(e, "failed"):
        if not any(
            cause in error for cause in ("as scripted", "could not start", "keeps crashing")
        ):
            yield f"its script does not fail with {error}: {describe(submit)}"


def unavailable_only_by_a_fault(e):
    for call in e.all["call"]:
        if call.code != "unavailable" or "keeps crashing" in call.message:
            continue
        left = any(c.user == call.user and c.at <= call.ended for c in e.calls["leave"])
        if not left and not e.harmed(call.at, call.ended, "connection", "memory", "session"):
            yield f"nothing went wrong, and yet: {describe(call)}"


def calls_return(e):
    for call in e.all["call"]:
        if call.code is None and call.op != "result":
            yield f"it never returned: {describe(call)}"


def bystander_is_served(e):
    for call in e.all["call"]:
        if call.user != BYSTANDER or call.code in (None, "capacity") or call.op == "leave":
            continue
        ending = min(e.endings.get(getattr(call, "token", None), [(call.ended, "completed")]))
        if e.harmed(call.at, ending[0], "connection", "agents", "time", "memory", "session"):
            continue
        if call.code != "ok" or ending[1] != "completed":
            yield f"it was not served ({ending[1]}): {describe(call)}"
        elif ending[0] - call.at > 2 * e.terms.slack:
            yield f"it waited {ending[0] - call.at:.3f}s: {describe(call)}"
