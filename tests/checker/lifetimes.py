"""Checks on how long sessions and agents live, and on what is left after them."""

import math
from itertools import pairwise

from tests.checker.evidence import grouped, limit
from tests.checker.history import describe

REAPS = ("grace", "ttl", "evicted", "hibernate")


def one_agent(e):
    stopped = {fact.agent: fact.at for fact in e.all["stopped"]}
    for births in grouped(e.all["born"], "key").values():
        for of_tenant in grouped(births, "tenant").values():
            for old, new in pairwise(of_tenant):
                alive = stopped.get(old.agent, math.inf) > new.at
                if alive and not e.harmed(old.at, new.at, "agents", "memory", "restart"):
                    yield f"agent {old.agent} had not stopped: {describe(new)}"
    running = {}
    for fact in e.facts:
        if fact.kind == "finished":
            running.pop(fact.agent, None)
        elif fact.kind == "ran" and running.setdefault(fact.agent, fact) is not fact:
            yield f"its agent was in another turn: {describe(fact)}"


def always_a_deadline(e):
    for info in e.all["info"]:
        if info.state == "idle" and info.queued and e.harmed(info.at, info.at, "restart"):
            continue  # Its next turn waits for a failing store, and no time passes for it.
        if info.due_in is None and info.state != "hibernated":
            yield f"nothing is due: {describe(info)}"


def orphans_get_one_grace(e):
    keepers = {call.tenant for call in e.calls["open"] if call.how.get("on_disconnect") == "keep"}
    for info in e.all["info"]:
        kept = info.owners or info.queued or info.holds or info.children
        orphan = info.state == "idle" and not kept
        if (
            orphan
            and info.tenant not in keepers
            and (info.due_in or 0) > limit(e.policy.grace) + 1e-3
        ):
            yield f"it has no owner and no work, and more than a grace to live: {describe(info)}"


def the_dead_own_nothing(e):
    for info in e.all["info"]:
        if not info.owners or info.key.endswith("/"):  # Agents own their children too.
            continue
        if e.harmed(0, info.at, "connection", "time"):
            continue
        left = {c.user: c.at for c in e.calls["leave"] if c.at < info.at - e.terms.slack}
        opens = (c for c in e.calls["open"] if c.tenant == info.tenant and c.at <= info.at)
        owning = (call for call in opens if call.how.get("role", "owner") == "owner")
        if info.owners > sum(call.at >= left.get(call.user, 0) for call in owning):
            yield f"it has more owners than have stayed: {describe(info)}"


def comes_to_rest(e):
    for final in e.all["final"]:
        if not final.at_rest:
            yield "after the faults stopped, a call or a session never came to rest"


def work_defers_reaping(e):
    for submit_token, endings in e.endings.items():
        for _, _, _, error in endings[:1]:
            if any(f"closed ({reason})" in (error or "") for reason in REAPS):
                yield f"the turn of {submit_token} was cut off: {error}"
    for life in grouped((f for f in e.facts if hasattr(f, "agent")), "agent").values():
        for stop in (fact for fact in life if fact.kind == "stopped" and fact.reason in REAPS):
            # A shutdown hibernates sessions whatever they hold.
            if stop.reason != "hibernate" or not e.harmed(life[0].at, stop.at, "agents"):
                yield from _reaped_too_soon(e, life[: life.index(stop)], stop)


def _reaped_too_soon(e, life, stop):
    policy = e.policy
    released = {fact.hold for fact in life if fact.kind == "released"}
    for held in (fact for fact in life if fact.kind == "held" and fact.hold not in released):
        if stop.at - held.at < limit(policy.max_turn) - 1e-3:
            yield f"it held {held.hold}: {describe(stop)}"
    crowded = min(limit(policy.max_sessions), limit(policy.max_tenant_sessions)) < 1000
    idle = min(limit(policy.grace), limit(policy.ttl))
    wait = {"grace": idle, "ttl": limit(policy.ttl), "hibernate": 0 if crowded else idle}
    for finished in (fact for fact in life if fact.kind == "finished"):
        if stop.at - finished.at < wait.get(stop.reason, 0) - 1e-3:
            yield f"its turn ended only {stop.at - finished.at:.3f}s before: {describe(stop)}"
    for hold in e.calls["hold"]:
        if (hold.tenant, hold.key) == (stop.tenant, stop.key) and _holds_through(e, hold, stop):
            yield f"a user held it:\n{describe(hold)}\n{describe(stop)}"


def _holds_through(e, hold, stop):
    if not hasattr(hold, "given_up") or e.harmed(hold.at, stop.at, "connection", "time"):
        return False
    until = min(hold.given_up, hold.at + limit(e.policy.max_turn))
    unseating = ("detach", "leave", "bind", "unbind", "open", "close")
    disturbed = any(
        c.op in unseating and c.at <= stop.at and hold.at <= (c.ended or math.inf)
        for c in e.all["call"]
    )
    return hold.taken + e.terms.slack < stop.at < until and not disturbed


def sessions_do_not_vanish(e):
    """With a store, only a close, a lost owner, a parent, a crash or retention ends a session."""
    if not e.terms.durable or e.replaced or e.policy.retention is not None:
        return
    if not any(final.at_rest for final in e.all["final"]) or e.harmed(0, math.inf, "session"):
        return
    explained = {call.session for call in e.calls["close"]}
    opens = e.calls["open"]
    fleeting = {call.tenant for call in opens if call.how.get("on_disconnect") == "close"}
    for call in opens:
        if call.code != "ok" or call.key.endswith("/"):  # A child ends with its parent.
            continue
        if call.session not in explained and call.tenant not in fleeting:
            yield f"its session is not in the store: {describe(call)}"


def sessions_at_rest_agree(e):
    """Parents and children list each other, a name has one session, and nothing waits."""
    if e.policy.retention is not None:  # It may be closing a family while they are listed.
        return
    for census in e.all["census"]:
        sessions = census.sessions
        names = [name for session in sessions.values() for name in session["names"]]
        if len(names) != len(set(names)):
            yield f"two sessions have one name: {sessions}"
        for key, session in sessions.items():
            children = {other for other, child in sessions.items() if child["parent"] == key}
            if session["parent"] not in (None, *sessions) or children != set(session["children"]):
                yield f"the family of {key!r} does not match: {sessions}"
            if session["queued"] or session["questions"] or session["holds"]:
                yield f"something still waits in {key!r}: {session}"


def no_leftovers(e):
    for leftovers in e.all["leftovers"]:
        for what, count in leftovers.counts.items():
            if count:
                yield f"{what}: {count}"
