"""Checks that a call touched only what it was aimed at, and that stale handles touch nothing."""

from tests.checker.calls import WRITES
from tests.checker.evidence import grouped
from tests.checker.history import describe
from tests.checker.sessions import renamings, retried, role, takeovers
from tests.checker.spans import overlaps

FENCED = tuple(op for op in WRITES if op not in ("cancel_turn", "close"))
"""A dismissed handle's turns can still be cancelled, and closing through it harmlessly succeeds."""


def handles_keep_their_incarnation(e):
    for call in e.all["call"]:
        moved = call.session_after not in (None, call.session)
        if moved and not e.outlived_its_session(call):
            yield f"its handle moved to another incarnation: {describe(call)}"
    for turn in e.submitted:
        if not turn.ran:
            continue
        own = e.sessions.get(turn.submit.session)
        elsewhere = e.session_of(turn.agent) not in (None, own) and own and own.creator
        if turn.ran.key != turn.submit.key or (elsewhere and own.erased_at > turn.ran.at):
            yield f"it was submitted to another session: {describe(turn.ran)}"
    for session in e.sessions.values():
        if sum(call.created for call in session.opens) > 1:
            yield f"two opens were told that they created {session.id}"


def closed_sessions_stay_closed(e):
    for session in e.sessions.values():
        for call in session.calls:
            acted = call.code == "ok" and call.op in ("open", "submit", "reload", "report")
            if acted and session.closed_by < call.at and not e.outlived_its_session(call):
                yield f"its session had been closed: {describe(call)}"
    for info in e.all["info"]:
        if (session := e.sessions.get(info.session)) and session.closed_by < info.since:
            yield f"it had been closed: {describe(info)}"
    # A session that is there at the end was opened by somebody, or by a call that got no answer.
    for audit in e.all["audit"]:
        session = e.sessions[audit.session]
        opens = [call for call in e.calls_at[session.place] if call.op == "open"]
        creators = [call for call in opens if call.how.get("create", True)]
        known = any(call.code != "ok" or call.session == session.id for call in creators)
        if not creators or known or session.is_child or e.erased(session.place, 0, audit.at):
            continue
        # Across nodes, a late copy of an open that was retried can create the session again.
        if not (e.terms.clustered and any(e.user_faults(call.user) for call in creators)):
            yield f"nobody was told that they opened it: {describe(audit)}"


def closed_only_for_cause(e):
    """Readers learn why a session closed from its log, and agents from their `stop_reason`."""
    sights = [
        (e.sessions.get(log[-1].session), log[-1].data["reason"], log[-1])
        for log in e.ordered_logs
        if log[-1].what == "closed"
    ]
    for agent in e.agents.values():
        if agent.stopped and agent.stopped.reason in ("requested", "disconnected", "parent"):
            sights.append((e.session_of(agent), agent.stopped.reason, agent.stopped))
    for session, reason, fact in sights:
        if session and min(session.may_close.get(reason, fact.at + 1), session.erased_at) > fact.at:
            yield f"its session had no such reason to close: {describe(fact)}"


def owners_stay_attached(e):
    """No late disconnect, and no other user's leaving, takes an owner off a session."""
    for info in e.all["info"]:
        session = e.sessions.get(info.session)
        if not session or session.may_end <= info.at:
            continue
        since = info.since - e.terms.patience
        if overlaps(e.session_faults(session.place), since, info.at):
            continue
        steady = sum(
            start < info.since
            and info.at < end
            and not overlaps(_unattached(e, opened.user, session), since, info.at)
            for opened, (start, end) in session.attachments
        )
        if info.owners < steady:
            yield f"{steady} owners were attached: {describe(info)}"


def _unattached(e, user, session):
    """While the user had no connection, or had yet to hear that it must attach again."""
    restarts = e.harms.spans(session.place, "restarts")
    late = [span for span in e.harms.spans(user, "delays") if overlaps(restarts, *span)]
    return [*e.reconnections(user), *late]


def dismissed_handles_stay_out(e):
    """Once a takeover, or the move of a name, is acknowledged, the old handles cannot write."""
    for call in e.all["call"]:
        if call.code != "ok" or call.op not in FENCED or e.outlived_its_session(call):
            continue
        if call.op == "resubmit" and retried(e, call):
            continue  # The client then only asks whether the session has the turn, and it has.
        # It asks the same if it hears of its dismissal only when the resubmit is under way.
        unaware = e.terms.slack if call.op == "resubmit" else 0
        opened = e.opens[call.handle]
        fences = [other for other in renamings(e, opened) if other.key != opened.key]
        if role(opened) == "owner":
            fences += [other for other in takeovers(e, opened) if other.session == call.session]
        for fence in fences:
            if fence.code == "ok" and opened.ended < fence.at and fence.ended < call.at - unaware:
                yield f"its handle had been dismissed:\n{describe(fence)}\n{describe(call)}"


def answers_settle_their_own_question(e):
    won = grouped((call for call in e.calls["answer"] if call.code == "ok"), "question")
    for calls in won.values():
        if len(calls) > 1:
            yield f"its question had been answered: {describe(calls[1])}"
    for asked in e.all["asked"]:
        winners = [call.answer for call in won.get(asked.question, ())]
        foreign = asked.answer and asked.answer["to"] != asked.question
        if foreign or (winners and asked.how != "withdrawn" and asked.answer not in winners):
            yield f"it is not the answer that won: {describe(asked)}"


def tenants_apart(e):
    """Every value that users and agents make carries its tenant's name."""
    owners = {}
    for fact in e.facts:
        if not (tenant := getattr(fact, "tenant", None)):
            continue
        if getattr(fact, "sender", tenant) != tenant or _is_foreign(vars(fact), tenant):
            yield f"it holds another tenant's value: {describe(fact)}"
        session = getattr(fact, "session", None)
        if session and owners.setdefault(session, tenant) != tenant:
            yield f"its session is {owners[session]}'s: {describe(fact)}"


def _is_foreign(value, tenant):
    return value.get("tenant", tenant) != tenant or any(
        _is_foreign(part, tenant) for part in value.values() if type(part) is dict
    )
