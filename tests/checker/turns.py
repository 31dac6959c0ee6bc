"""Checks on turns: which ran, in what order, and how and when they ended."""

from itertools import combinations

from tests.checker.calls import may_be_crash_looping
from tests.checker.evidence import grouped, may_have_acted
from tests.checker.history import describe
from tests.checker.sessions import retried
from tests.checker.spans import ROUNDING, covered, limit

REFUSALS = ("busy", "capacity", "forbidden", "invalid", "too_large")
DISMISSALS = ("superseded", "session_rebound")
"""After these codes a turn must not run. A retry can meet the others after it was accepted."""


def _ended_as(e, status):
    """Steers that were taken are left out, because they end as the turn that took them."""
    return (turn for turn in e.submitted if turn.status == status and not turn.took)


def may_be_interrupted(e, turn, until):
    """Whether a fault allows this turn to end `interrupted`. It must name its session or worker."""
    since = turn.submit.at
    if e.harmed(turn.place, since, until, "erases", "interrupts"):
        return True
    if retried(e, turn.submit) and e.outlived_its_session(turn.submit):
        return True  # Its client cannot tell that it was sent only after the erasure.
    if turn.agent:
        return e.harmed(turn.agent.process, turn.agent.born.at, until, "kills")
    # It never ran, so it can only have been on its way to an agent that this session had then.
    return any(
        e.harmed(agent.process, agent.born.at, until, "kills")
        for agent in e.agents_at[turn.place]
        if agent.born.at <= until and not (agent.stopped and agent.stopped.at < since)
    )


def slowdowns(e, turn):
    """When a fault may have held the turn up while its deadlines were running."""
    found = list(e.harms.spans(turn.place, "slows"))
    return found + (e.harms.spans(turn.agent.process, "pauses") if turn.agent else [])


def faults_in_the_way(e, turn):
    """When a fault may have kept the turn, or the news of its end, waiting."""
    faults = [*e.user_faults(turn.submit.user), *e.agent_faults(turn.place)]
    return e.not_outlived(turn.submit, faults)


def run_at_most_once(e):
    for token, runs in grouped(e.all["ran"], "token").items():
        if len(runs) > 1 and token not in e.resubmitted:
            yield f"it ran twice: {describe(runs[1])}"
    for turn in e.submitted:
        if turn.took and turn.ran and turn.ran.agent == turn.took.agent:
            yield f"it was steered in, and also ran: {describe(turn.ran)}"
    for token, takes in grouped(e.all["took"], "token").items():
        if len({took.agent for took in takes}) < len(takes):
            yield f"the steer {token} was taken twice: {describe(takes[-1])}"
    for call in e.calls["resubmit"]:
        if call.altered and call.code == "ok" and not e.outlived_its_session(call):
            yield f"its id had been used with another input: {describe(call)}"


def refused_never_runs(e):
    for turn in e.submitted:
        call = turn.submit
        refusals = REFUSALS if e.outlived_its_session(call) else REFUSALS + DISMISSALS
        if call.code in refusals and (turn.ran or turn.took):
            yield f"it was refused, and ran: {describe(call)}"


def one_true_ending(e):
    for turn in e.submitted:
        told = [
            end[1:] for end in turn.endings if not e.is_forgotten(turn.place, end.at, end.error)
        ]
        if any(ending != told[0] for ending in told):
            yield f"the turn of {turn.token} ended in two ways: {told}"
        if turn.status != "completed":
            continue
        source = e.turns.get(turn.ending.value["token"]) if turn.ending.value else None
        if not (source and source.finished) or source.finished.failed:
            yield f"it completed, though no agent completed it: {describe(turn.submit)}"
        elif source is not turn and not any(
            took.token == turn.token and took.by == source.token for took in e.all["took"]
        ):
            yield f"it has the result of {source.token}: {describe(turn.submit)}"
    for call in e.calls["result"]:
        if call.code is None:
            yield f"the turn never ended: {describe(call)}"


def turns_end_in_time(e):
    """From its submit to its result, a turn waits only for its session's agent, or for a fault."""
    for turn in e.submitted:
        submit, place = turn.submit, turn.place
        result = turn.result
        if not result or result.code != "ok" or submit.follow in ("slowly", "late"):
            continue

        def reasons(turn=turn, place=place):
            return [*faults_in_the_way(e, turn), *e.transitions(place), *e.running(place)]

        stale = e.erased(place, e.opens[submit.handle].at, result.ended)
        if not stale and e.idled(submit.ended, result.ended, reasons):
            yield f"its session did nothing for it until {result.ended:.3f}: {describe(submit)}"


def turns_run_in_order(e):
    for turns in e.turns_at.values():
        ran = [turn for turn in turns if turn.ran and turn.submit and turn.submit.code == "ok"]
        ran = [turn for turn in ran if turn.token not in e.resubmitted]
        ran.sort(key=lambda turn: turn.ran.at)
        for first, second in combinations(ran[-200:], 2):
            if first.submit.session == second.submit.session and _overtook(first, second):
                yield f"it ran before {second.token}, which was ahead: {describe(first.submit)}"


def _overtook(first, second):
    """Whether `first`, which ran first, should have run after `second`."""
    if first.ran.at == second.ran.at:
        return False
    mode, other = (turn.submit.how.get("if_busy", "queue") for turn in (first, second))
    came_later = second.submit.ended < first.submit.at
    if other == "interrupt":
        if mode == "interrupt":
            return came_later
        return first.status == "completed" and second.submit.ended < first.ran.at
    return came_later and mode in ("queue", "reject")


def cancels_take_effect(e):
    """A turn that outlasts an acknowledged cancel cannot complete, and is soon asked to stop."""
    for call in (
        *e.calls["cancel"],
        *e.calls["cancel_turn"],
        *e.calls["close"],
        *e.calls["submit"],
    ):
        mode = call.how.get("if_busy") if call.op == "submit" else "cancel"
        if call.code != "ok" or mode not in ("cancel", "interrupt", "reject"):
            continue
        if e.outlived_its_session(call):
            continue
        for turn in e.turns_at[call.tenant, call.key]:
            if turn.token in e.resubmitted:
                continue
            if not _aimed_at(call, turn) or not turn.finished or turn.finished.at <= call.ended:
                continue
            asked = (turn.stopping or turn.finished).at
            if mode == "reject":
                if turn.status == "completed":
                    yield f"it was accepted while {turn.token} was running: {describe(call)}"
            elif turn.status == "completed" or (
                not turn.agent.wedged
                and e.idled(call.ended, asked, lambda turn=turn: e.delays_of(turn.agent))
            ):
                yield f"the turn of {turn.token} went on after this: {describe(call)}"


def _aimed_at(call, turn):
    submit = turn.submit
    if not (submit and submit.code == "ok" and submit.session == call.session) or turn.took:
        return False
    if call.op == "cancel_turn":
        return call.token == turn.token
    if call.op == "submit":
        return turn.ran is not None and turn.ran.at < call.at
    return submit.ended < call.at


def taken_steers_cannot_be_cancelled(e):
    """Cancelling one must raise `conflict`, and not pretend that it has had an effect."""
    for call in e.calls["cancel_turn"]:
        steer = e.turns[call.token]
        if call.code != "ok" or not steer.took or steer.status != "completed":
            continue
        host = e.turns[steer.took.by]
        if host.finished and host.finished.at > call.ended and not steer.ran:
            yield f"it did nothing, since {host.token} had taken the steer: {describe(call)}"


def cancelled_only_when_asked(e):
    for turn in _ended_as(e, "cancelled"):
        submit, until = turn.submit, turn.ending.at
        if turn.stopping and not e.harmed(turn.place, submit.at, until, "interrupts"):
            until = min(until, turn.stopping.at)
        stale = e.erased(turn.place, e.opens[submit.handle].at, until)
        causes = [
            call
            for call in e.calls_at[turn.place]
            if (stale or call.session == submit.session or e.outlived_its_session(call))
            and (
                call.op == "cancel"
                or (call.op == "cancel_turn" and call.token == turn.token)
                or (call.op == "submit" and call.how.get("if_busy") == "interrupt")
            )
        ]
        if any(may_have_acted(call, submit.at, until) for call in causes if call is not submit):
            continue
        session = e.sessions[e.opens[submit.handle].session]
        closings = ("requested", "disconnected", "parent", "crashed")
        if min(session.may_close[reason] for reason in closings) > until:
            yield f"nobody cancelled it or closed its session: {describe(submit)}"


def _overdue_children(e, turn):
    """While a paused worker kept a child's turn past `max_turn`, which its parent then ignores."""
    found = []
    for other in e.turns_at[turn.place[0], turn.place[1] + "/"]:
        if other.ran:
            overdue = other.ran.at + limit(e.policy.max_turn)
            pauses = e.harms.spans(other.agent.process, "pauses")
            found += [(max(start, overdue), end) for start, end in pauses if overdue < end]
    return found


def timed_out_only_past_a_limit(e):
    stall, slack = limit(e.policy.stall), e.terms.slack
    for turn in _ended_as(e, "timed_out"):
        submit, seen = turn.submit, turn.ending.at
        longest = min(limit(e.policy.max_turn), limit(submit.how.get("timeout")))
        if seen - submit.at < min(stall, longest) - ROUNDING:
            yield f"it timed out after only {seen - submit.at:.3f}s: {describe(submit)}"
        elif not turn.ran:
            if longest > slack and not e.may_not_start(turn.place, submit.at, seen):
                yield f"it timed out before it had run: {describe(submit)}"
        elif turn.finished:
            stopped = min(turn.finished.at, (turn.stopping or turn.finished).at)
            held_up = [*slowdowns(e, turn), *_overdue_children(e, turn)]
            if e.turns_at[turn.place[0], turn.place[1] + "/"]:
                # The agent hears of its child's result only when its own client has reconnected.
                held_up += e.harms.spans(turn.place, "restarts")
            lost = slack + covered(held_up, submit.at, seen)
            start, end = turn.finished.silence
            if end - start + lost < stall and stopped - turn.ran.at + lost < longest:
                yield f"it timed out within its limits: {describe(submit)}"


def turn_limits_are_enforced(e):
    policy = e.policy
    for turn in e.turns.values():
        if not (turn.ran and turn.finished) or turn.token in e.resubmitted:
            continue
        place, stopped = turn.place, min(turn.finished.at, (turn.stopping or turn.finished).at)
        timeout = turn.submit.how.get("timeout") if turn.submit else None
        longest = min(limit(policy.max_turn), limit(timeout))
        if e.erased(place, turn.agent.born.at, stopped):
            continue
        paused = e.harms.spans(turn.agent.process, "pauses")
        if stopped > e.expiry(place, turn.ran.at, longest, paused):
            yield f"it ran past its limit of {longest}s: {describe(turn.ran)}"
        start, end = turn.finished.silence
        if min(end, stopped) - start > limit(policy.stall):
            excuses = [*paused, *_signs_of_life(e, turn, start)]
            if min(end, stopped) > e.expiry(place, start, policy.stall, excuses):
                yield f"it was silent for longer than stall: {describe(turn.finished)}"


def _signs_of_life(e, turn, since):
    """Slow readers, working children and the output of background work all restart `stall`."""
    place = turn.place
    found = [(fact.at, fact.at) for fact in e.all["released"] if fact.agent == turn.ran.agent]
    found += (span for child in e.family(place) if child != place for span in e.work_at(child))
    return found + e.pacing(place, since)


def questions_wait_as_long_as_they_should(e):
    for asked in e.all["asked"]:
        allowed = e.time_to_answer(asked)
        if asked.how == "timed_out" and asked.at - asked.since < allowed - ROUNDING:
            yield f"it timed out early: {describe(asked)}"
        place = (asked.tenant, asked.key)
        paused = e.harms.spans(e.agents[asked.agent].process, "pauses")
        if any(held.agent == asked.agent and held.at <= asked.since for held in e.all["held"]):
            # The question may be in line behind an output of background work, which a reader paces.
            paused = [*paused, *e.pacing(place, asked.since)]
        if asked.at > e.expiry(place, asked.since, allowed, paused):
            yield f"it did not time out: {describe(asked)}"


def interrupted_only_by_a_fault(e):
    for turn in _ended_as(e, "interrupted"):
        if not may_be_interrupted(e, turn, turn.ending.at):
            yield f"no fault names it, and yet {turn.ending.error}: {describe(turn.submit)}"


def failed_only_by_its_agent(e):
    for turn in _ended_as(e, "failed"):
        submit, until = turn.submit, turn.ending.at
        if turn.ran:
            explained = ["fail"] in submit.script and "as scripted" in turn.ending.error
        else:
            explained = e.may_have_failed_to_start(turn.place, submit.at, until)
            explained = explained or may_be_crash_looping(e, turn.place, submit.at, until)
        if not explained:
            yield f"its agent did not fail, and yet {turn.ending.error}: {describe(submit)}"


def agents_wait_only_for_their_own_readers(e):
    """Only an owner or a caller may slow an agent, and for no longer than `reader_timeout`."""
    for waited in e.all["waited"]:

        def reasons(agent=e.agents[waited.agent], since=waited.since):
            return [*e.delays_of(agent), *e.pacing(agent.place, since)]

        if e.idled(waited.since, waited.at, reasons):
            yield f"no reader had the right to hold it up: {describe(waited)}"
