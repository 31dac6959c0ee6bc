"""Checks on calls: each returns in good time, and is refused only for a true reason."""

import math

from tests.checker.evidence import ended, may_have_acted
from tests.checker.harms import FIRST_BACKOFF
from tests.checker.history import describe
from tests.checker.sessions import renamings, retried, role, takeovers
from tests.checker.spans import covered, joined, limit, overlaps
from tests.checker.stored import possible_keys

NEED_NO_AGENT = ("sessions", "inspect", "leave", "unbind")
WRITES = ("submit", "resubmit", "cancel", "answer", "reload", "reconfigure", "report", "hold")
WRITES += ("cancel_turn", "close")


def _involved(e, call):
    """The places whose agents a call may have to wait for."""
    if call.op in NEED_NO_AGENT:
        return []
    if e.crowded(call.tenant):  # It may wait until an evicted session's agent has stopped.
        return list(e.places)
    if call.key is None:
        return [place for place in e.places if place[0] == call.tenant]
    keys = [call.key]
    if call.op == "open" and (name := call.how.get("name")):
        # The name may have pointed to a closing session, and then have been free for a new one.
        earlier = (c for c in (*e.calls["open"], *e.calls["bind"]) if c.at <= call.at and c.key)
        keys += (c.key for c in earlier if c.tenant == call.tenant and _name_in(c) == name)
    return [place for key in dict.fromkeys(keys) for place in e.family((call.tenant, key))]


def _name_in(call):
    return call.name if call.op == "bind" else call.how.get("name")


def faults_in_the_way(e, call):
    """When a fault may have kept this call waiting."""
    by_name = call.op in ("bind", "unbind") or (call.op == "open" and "name" in call.how)
    own = (call.tenant, None if by_name else call.key)
    found = [*e.user_faults(call.user), *e.session_faults(own)]
    for place in _involved(e, call):
        found += e.session_faults(place)
        if e.first_work(place) <= ended(call):
            found += e.worker_faults(place)
    return e.not_outlived(call, found)


def may_be_unavailable(e, call):
    """Whether a fault allows this call to raise `unavailable`."""
    terms, until = e.terms, ended(call)
    places = {(call.tenant, call.key), *_involved(e, call)}
    if call.op in ("bind", "unbind") or (call.op == "open" and "name" in call.how):
        places.add((call.tenant, None))
    if any(e.harmed(place, call.at, until, "refuses", "erases") for place in places):
        return True
    # A client that hears nothing goes on sending to a supervisor whose store has been replaced.
    unaware = (a for a, b in e.harms.spans(call.user, "delays") if a <= call.at <= b)
    if any(e.erased((call.tenant, None), since, until) for since in unaware):
        return True
    if e.harmed(call.user, call.at, until, "rejects"):
        return True
    if call.op in ("submit", "resubmit") and crash_loop_by_faults(e, call, until):
        return True
    outages = joined(faults_in_the_way(e, call), within=terms.slack)
    too_long = [(a, b) for a, b in outages if min(b, until) - a >= terms.call_timeout - 1]
    return overlaps(too_long, call.at, until) or e.outlived_its_session(call)


def calls_return_in_time(e):
    for call in e.all["call"]:
        if call.op == "result":  # `turns_end_in_time` judges these.
            continue
        if call.code is None:
            yield f"it never returned: {describe(call)}"
            continue
        parts = [(call.at, call.ended)]
        if call.op == "hold" and call.taken is not None:
            parts = [(call.at, call.taken), (call.given_up, call.ended)]
        for since, until in parts:
            waited = e.idled(since, until, lambda call=call: _reasons_to_wait(e, call))
            if waited and not e.outlived_its_session(call):
                yield f"it waited for no reason: {describe(call)}"


def _reasons_to_wait(e, call):
    found = faults_in_the_way(e, call)
    for start, end in e.harms.spans((call.tenant, call.key), "slows"):
        if e.harmed(call.user, start, end, "disconnects") and end - start >= e.terms.call_timeout:
            found.append((end, end + FIRST_BACKOFF))  # Its handle's resume has been refused.
    for place in _involved(e, call):
        found += e.transitions(place)
    if call.op in ("reload", "reconfigure") and call.how["if_busy"] == "queue":
        found += e.running((call.tenant, call.key))
    return found


def floods_starve_nobody(e):
    for flood in e.all["flood"]:
        if not flood.unanswered:
            yield f"a neighbour had to wait until the whole flood was served: {describe(flood)}"


def refused_only_for_cause(e):
    for call in e.all["call"]:
        if call.code in (None, "ok") or (call.handle and e.outlived_its_session(call)):
            continue
        if not CAUSES.get(call.code, lambda e, call: False)(e, call):
            yield f"nothing explains this refusal: {describe(call)}"


def _unavailable(e, call):
    left = call.client in e.left and e.left[call.client].at <= call.ended
    place, submits = (call.tenant, call.key), call.op in ("submit", "resubmit")
    return (
        left
        or may_be_unavailable(e, call)
        or (submits and may_be_crash_looping(e, place, call.at, call.ended))
        or (call.op == "open" and _closed_by_its_own_disconnect(e, call))
    )


def _closed_by_its_own_disconnect(e, call):
    """An open that is sent again does not bring back a session that it has made and lost."""
    return call.how.get("on_disconnect") == "close" and (
        e.harmed(call.user, call.at, call.ended, "disconnects")
    )


def may_be_crash_looping(e, place, since, until):
    """Whether a session may have been refusing to restart its agent, for `max_restarts`."""
    scripted = sum(
        agent.born.at <= until and bool(agent.wedged or agent.born.config.get("start") == "fail")
        for agent in e.agents_at[place]
    )
    return scripted + _crashes_by_faults(e, place, since, until) > limit(e.policy.max_restarts)


def crash_loop_by_faults(e, submit, until):
    """The same, if a fault has a part in it."""
    place = (submit.tenant, submit.key)
    return _crashes_by_faults(e, place, submit.at, until) > 0 and (
        may_be_crash_looping(e, place, submit.at, until)
    )


def _crashes_by_faults(e, place, since, until):
    """The most crashes that faults may have caused lately. A long one can fail several starts."""
    since -= 2 * limit(e.policy.restart_window) + e.terms.slack
    since -= covered(e.harms.spans(place, "suspends"), 0, until)
    if e.harms.spans(place, "ages"):
        since = 0
    spans = [*e.worker_faults(place), *e.harms.spans(place, "slows", "interrupts")]
    return sum(
        1 + (min(end, until) - start) // limit(e.policy.start_timeout)
        for start, end in spans
        if start <= until and since <= end
    )


def _not_found(e, call):
    if call.handle:
        session, opened = e.sessions[e.opens[call.handle].session], e.opens[call.handle]
        detaches = (c for c in session.calls if c.op == "detach" and c.handle == call.handle)
        causes = (*(c for c in detaches if c is not call), *renamings(e, opened))
        return (
            session.may_end <= call.ended
            or any(may_have_acted(cause, opened.at, call.ended) for cause in causes)
            or (call.op == "answer" and _may_be_settled(e, call))
        )
    if call.op == "unbind" or (call.op == "open" and "name" in call.how):
        name = call.name if call.op == "unbind" else call.how["name"]
        may_create = call.op == "open" and _may_create(call)
        keys = possible_keys(e, call.tenant, name, call.at, call.ended, but=call)
        return not may_create and None in keys
    needed = [call.key] if call.op != "open" or not _may_create(call) else []
    needed += [call.how["parent"]] if call.op == "open" and "parent" in call.how else []
    return any(not e.certainly_exists((call.tenant, key), call.at, call.ended) for key in needed)


def _may_create(call):
    return call.how.get("create", True) and role(call) != "viewer"


def _may_be_settled(e, call):
    asked = next((fact for fact in e.all["asked"] if fact.question == call.question), None)
    if asked is None:  # Its agent died while it waited.
        return True
    rivals = (c for c in e.calls["answer"] if c.question == call.question and c is not call)
    place = (asked.tenant, asked.key)
    times_out_at = asked.since + e.time_to_answer(asked)
    ended_otherwise = times_out_at <= call.ended or (
        not e.idled(call.ended, asked.at, lambda: e.agent_faults(place))
    )
    return any(rival.at <= call.ended for rival in rivals) or (
        asked.how != "answered" and ended_otherwise
    )


def _conflict(e, call):
    match call.op:
        case "resubmit":
            return call.altered
        case "answer":
            return _may_be_settled(e, call)
        case "cancel_turn":
            return e.turns[call.token].took is not None
        case "bind" | "unbind":
            keys = possible_keys(e, call.tenant, call.name, call.at, call.ended, but=call)
            return call.expect is not None and keys != {call.expect}
        case "open":  # A recreated child goes on without a parent that does not come back.
            return "parent" in call.how and e.erased((call.tenant, call.key), 0, call.ended)
    return False


def _waiting_turns(e, call):
    """The other turns that the call's session may have had at the time."""
    for turn in e.turns_at[call.tenant, call.key]:
        accepted = turn.submit or turn.delegated
        if accepted and accepted is not call and accepted.at <= call.ended:
            refused = turn.submit and turn.submit.code not in ("ok", None, "unavailable")
            if refused and turn.submit.code == "not_found" and retried(e, turn.submit):
                refused = False  # Its first attempt may have been taken before the session closed.
            if not refused and e.over_by(turn) >= call.at:
                yield turn


def _busy(e, call):
    rejects = getattr(call, "how", {}).get("if_busy") == "reject"
    return rejects and any(_waiting_turns(e, call))


def _children_attached(e, call):
    child = (call.tenant, f"{call.key}/")
    since = call.at - e.terms.patience
    may_work = child in e.places and (
        overlaps([*e.work_at(child), *e.transitions(child)], since, call.ended)
        or not e.certainly_exists(child, since, call.ended)  # A child's closing counts as work.
    )
    return call.op in ("reload", "reconfigure") and may_work


def _capacity(e, call):
    policy = e.policy
    if call.op == "submit" and len(list(_waiting_turns(e, call))) >= max(
        limit(policy.max_queue), 1
    ):
        return True
    if call.op == "open" and "parent" in call.how and limit(policy.max_children) <= 1:
        return True  # The parent may not have heard yet that its previous child has gone.
    wakes = e.terms.durable and call.op in ("submit", "resubmit", "reload", "reconfigure", "hold")
    return (call.op == "open" or wakes) and e.crowded(call.tenant)


def _failed(e, call):
    """A reload fails if its new agent cannot start."""
    place = (call.tenant, call.key)
    return call.op in ("reload", "reconfigure") and e.may_have_failed_to_start(
        place, call.at, call.ended
    )


def _dismissed(find_causes):
    def explained(e, call):
        opened = e.opens.get(call.handle, call)
        causes = find_causes(e, opened) if opened.op == "open" else ()
        return any(may_have_acted(cause, opened.at, call.ended) for cause in causes)

    return explained


def _superseded(e, opened):
    return takeovers(e, opened) if role(opened) == "owner" else ()


CAUSES = {
    "unavailable": _unavailable,
    "not_found": _not_found,
    "conflict": _conflict,
    "busy": _busy,
    "children_attached": _children_attached,
    "capacity": _capacity,
    "failed": _failed,
    "forbidden": lambda e, call: call.handle and role(e.opens[call.handle]) == "viewer",
    "superseded": _dismissed(_superseded),
    "session_rebound": _dismissed(renamings),
}
"""For each code that the workload can meet, whether something in the history explains it."""


def limits_are_applied(e):
    """The limits that protect a session's neighbours refuse what is beyond them."""
    policy = e.policy
    for info in e.all["info"]:
        if len(info.queued) > limit(policy.max_queue) + 1:  # One more may wait for a reload.
            yield f"its queue is longer than max_queue: {describe(info)}"
    for call in e.all["call"]:
        if call.code == "ok" and call.op in WRITES and role(e.opens[call.handle]) == "viewer":
            # To close a session that has gone succeeds, whoever asks.
            gone = call.op == "close" and e.sessions[call.session].may_end <= call.ended
            if not gone and not e.outlived_its_session(call):
                yield f"a viewer was allowed to write: {describe(call)}"
    for ran in e.all["ran"]:
        if min(limit(policy.max_sessions), limit(policy.max_tenant_sessions)) > len(e.places):
            return
        busy = {
            turn.place
            for turn in e.turns.values()
            if turn.ran and turn.status == "completed" and turn.ran.at < ran.at < _finish(turn)
        } | {(ran.tenant, ran.key)}
        own = sum(tenant == ran.tenant for tenant, _ in busy)
        beyond = len(busy) > limit(policy.max_sessions) or own > limit(policy.max_tenant_sessions)
        if beyond and not any(e.harmed(place, 0, ran.at, "restarts", "erases") for place in busy):
            yield f"more sessions are at work than the policy allows: {describe(ran)}"


def _finish(turn):
    return turn.finished.at if turn.finished else -math.inf
