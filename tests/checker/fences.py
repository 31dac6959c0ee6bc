"""Checks that a call touched only what it was aimed at."""

import math

from tests.checker.evidence import grouped, may_have_acted
from tests.checker.history import describe


def _opens(e):
    return {call.handle: call for call in e.calls["open"] if call.code == "ok"}


def handles_keep_their_incarnation(e):
    for call in e.all["call"]:
        moved = hasattr(call, "session_after") and call.session_after != call.session
        if moved and not e.replaced:
            yield f"its handle moved to another incarnation: {describe(call)}"
    for ran in e.all["ran"]:
        if (submit := e.submits.get(ran.token)) and submit.key != ran.key:
            yield f"it was submitted to {submit.key!r}: {describe(ran)}"
    for session, opens in grouped(_opens(e).values(), "session").items():
        if sum(call.created for call in opens) > 1:
            yield f"two opens were told that they created {session}"
    closes = {c.session_after: c.ended for c in e.calls["close"] if c.code == "ok"}
    for call in (*e.calls["open"], *e.calls["submit"]):
        if call.code == "ok" and closes.get(call.session, math.inf) < call.at and not e.replaced:
            yield f"its session had been closed: {describe(call)}"


def closed_sessions_stay_closed(e):
    """A session that is there at the end was opened by somebody, or by a call with no answer."""
    if e.replaced or e.terms.slack is None:  # Across nodes, a late open may create one.
        return
    for audit in e.all["audit"]:
        found = next(call for call in _opens(e).values() if call.session == audit.session)
        creators = [
            call
            for call in e.calls["open"]
            if (call.tenant, call.how.get("key")) == (found.tenant, found.key)
            and call.how.get("create", True)
        ]
        known = any(c.code != "ok" or c.session == audit.session for c in creators)
        if creators and not known and not found.key.endswith("/"):
            yield f"nobody was told that they opened it: {describe(audit)}"


def closed_only_for_cause(e):
    for log in e.ordered_logs():
        if (closed := log[-1]).what != "closed":
            continue
        match closed.data["reason"]:
            case "requested":
                aimed = (
                    c for c in e.calls["close"] if closed.session in (c.session, c.session_after)
                )
                if not any(call.at <= closed.at for call in aimed):
                    yield f"nobody closed it: {describe(closed)}"
            case "disconnected" | "grace" | "evicted":
                for owner in _steady_owners(e, closed):
                    yield f"an owner was attached:\n{describe(owner)}\n{describe(closed)}"
            case "crashed" if not e.harmed(0, closed.at, "session"):
                yield f"its actor raised: {describe(closed)}"


def _steady_owners(e, closed):
    """The opens that made an owner of this session, whom nothing has unseated since."""
    for call in _opens(e).values():
        if call.session != closed.session or call.how.get("role", "owner") != "owner":
            continue
        unseating = [
            *(c for c in e.calls["detach"] if c.handle == call.handle),
            *(c for c in e.calls["leave"] if c.user == call.user),
            *_takeovers(e, call),
            *_renamings(e, call),
        ]
        unseated = any(may_have_acted(c, call.at, closed.at) for c in unseating)
        if not unseated and not e.harmed(call.at, closed.at, "connection"):
            yield call


def _takeovers(e, opened):
    for call in e.calls["open"]:
        if call.tenant != opened.tenant or call is opened or not call.how.get("takeover"):
            continue
        # A retry by name can end on another session than the one that its first attempt met.
        retried = "name" in call.how and e.harmed(call.at, call.ended or math.inf, "connection")
        if retried or getattr(call, "key", opened.key) == opened.key:
            yield call


def _renamings(e, opened):
    for call in (*e.calls["bind"], *e.calls["unbind"]):
        if (call.tenant, call.name) == (opened.tenant, opened.how.get("name")):
            yield call


def dismissed_only_for_cause(e):
    opens = _opens(e)
    causes = {"superseded": _takeovers, "session_rebound": _renamings}
    for call in e.all["call"]:
        if call.code in causes and hasattr(call, "handle") and not e.replaced:
            opened = opens[call.handle]
            suspects = causes[call.code](e, opened)
            if not any(may_have_acted(c, opened.at, call.ended) for c in suspects):
                yield f"nobody did that to its handle: {describe(call)}"


def dismissed_handles_stay_out(e):
    """Once a takeover, or the move of a name, is acknowledged, the old handles cannot write."""
    opens = _opens(e)
    for call in (*e.calls["submit"], *e.calls["reconfigure"], *e.calls["report"]):
        if call.code != "ok" or e.replaced:
            continue
        opened = opens[call.handle]
        fences = [c for c in _renamings(e, opened) if getattr(c, "key", None) != opened.key]
        if opened.how.get("role", "owner") == "owner":
            fences += [c for c in _takeovers(e, opened) if getattr(c, "session", 0) == call.session]
        for fence in fences:
            if fence.code == "ok" and opened.ended < fence.at and fence.ended < call.at:
                yield f"its handle had been dismissed:\n{describe(fence)}\n{describe(call)}"


def answers_settle_their_own_question(e):
    won = grouped((call for call in e.calls["answer"] if call.code == "ok"), "question")
    for calls in won.values():
        if len(calls) > 1:
            yield f"its question had been answered: {describe(calls[1])}"
    for heard in e.all["answered"]:
        winners = [call.answer for call in won.get(heard.question, ())]
        foreign = heard.answer and heard.answer["to"] != heard.question
        if foreign or (winners and heard.answer not in winners):
            yield f"it is not the answer that won: {describe(heard)}"


def tenants_apart(e):
    """Every value that users and agents make carries its tenant's name."""
    owners = {}
    for fact in e.facts:
        if not (tenant := getattr(fact, "tenant", None)):
            continue
        if getattr(fact, "sender", tenant) != tenant or _is_foreign(vars(fact), tenant):
            yield f"it holds another tenant's value: {describe(fact)}"
        if hasattr(fact, "session") and owners.setdefault(fact.session, tenant) != tenant:
            yield f"its session is {owners[fact.session]}'s: {describe(fact)}"


def _is_foreign(value, tenant):
    return value.get("tenant", tenant) != tenant or any(
        _is_foreign(part, tenant) for part in value.values() if type(part) is dict
    )
