"""Checks on how long sessions and agents live, and on what is left after them."""

import math
from itertools import pairwise

from tests.checker.history import describe
from tests.checker.spans import limit, overlaps

REAPS = ("grace", "ttl", "evicted", "hibernate")


def one_agent(e):
    for agents in e.agents_at.values():
        for old, new in pairwise(agents):
            over = old.closed and old.closed.at <= new.born.at
            if not over and not _may_be_given_up(e, old, new.born.at):
                yield f"agent {old.born.agent} had not closed: {describe(new.born)}"
    running = {}
    for fact in e.facts:
        if fact.kind == "finished":
            running.pop(fact.agent, None)
        elif fact.kind == "ran" and running.setdefault(fact.agent, fact) is not fact:
            yield f"its agent was in another turn: {describe(fact)}"


def _may_be_given_up(e, agent, until):
    """A session that is loaded again abandons an agent of whose start it has no record."""
    starting = e.expiry(agent.place, (agent.started or agent.last).at, 0)
    return e.may_have_died(agent, until) or (
        e.harmed(agent.place, agent.born.at, min(starting, until), "restarts")
    )


def agents_are_closed(e):
    """An agent's `close` is called, and before the `close` of its session returns."""
    if not any(final.at_rest for final in e.all["final"]):
        return
    for agent in e.agents.values():
        session = e.session_of(agent)
        due = session.closed_by if session else math.inf
        if not (agent.closed and agent.closed.at <= due) and not _may_be_given_up(e, agent, due):
            yield f"it was not closed in time: {describe(agent.born)}"


def agents_replaced_only_for_cause(e):
    """An agent is stopped for a reload only if one was asked for, or its worker is retiring."""
    for agent in e.agents.values():
        if not agent.stopped or agent.stopped.reason != "reload":
            continue
        since, until = agent.born.at, agent.stopped.at
        asked = any(
            call.op in ("reload", "reconfigure") and call.at <= until
            for call in e.calls_at[agent.place]
        )
        troubled = any(
            other.process == agent.process and e.may_have_died(other, until)
            for other in e.agents.values()
        )
        # A crashed session's agent is killed. If it was not yet born, its worker is not known.
        troubled = troubled or any(
            not turn.agent and e.erased(turn.place, max(since, turn.submit.at), until)
            for turn in e.submitted
            if turn.submit.at <= until and turn.status in (None, "interrupted")
        )
        adopted = e.harmed(agent.place, since, until, "restarts")
        if not (asked or troubled or adopted or e.harmed(agent.process, 0, until, "pauses")):
            yield f"nobody asked for this: {describe(agent.stopped)}"


def always_a_deadline(e):
    for info in e.all["info"]:
        if info.due_in is not None or info.state == "hibernated":
            continue
        # No deadline runs while the store is failing.
        if not e.harmed((info.tenant, info.key), info.since, info.at, "suspends"):
            yield f"nothing is due: {describe(info)}"


def idle_sessions_are_reaped(e):
    """A session goes within `ttl` of its last work, and within `grace` of its last owner too."""
    sights = [
        (e.sessions.get(info.session), info.since, info.due_in or 0, info)
        for info in e.all["info"]
        if info.state == "idle"
    ]
    for agent in e.agents.values():
        if agent.stopped and agent.stopped.reason in REAPS and not agent.wedged:
            sights.append((e.session_of(agent), agent.stopped.at, 0, agent.stopped))
    for session, seen, due_in, fact in sights:
        if not session or session.erased_at <= fact.at:
            continue
        work = e.work_at(session.place)
        needs = {"ttl": work}
        if "keep" not in session.modes and not session.is_child:  # Agents own children too.
            needs["grace"] = [*work, *session.possibly_owned]
        for name, spans in needs.items():
            since = seen + due_in - limit(getattr(e.policy, name)) - 2 * e.terms.patience
            if session.first_seen < since and not overlaps(spans, min(since, seen), fact.at):
                yield f"it outlives its {name}: {describe(fact)}"


def the_departed_own_nothing(e):
    for info in e.all["info"]:
        session = e.sessions.get(info.session)
        if not session or session.is_child or session.erased_at <= info.at:
            continue
        possible = sum(a <= info.at and info.since <= b for a, b in session.possibly_owned)
        if info.owners > possible:
            yield f"it has more owners than have stayed: {describe(info)}"


def comes_to_rest(e):
    for final in e.all["final"]:
        if not final.at_rest:
            yield "after the faults stopped, a call or a session never came to rest"


def reaped_only_when_idle(e):
    for agent in e.agents.values():
        stopped, session = agent.stopped, e.session_of(agent)
        if not (stopped and session and stopped.reason in REAPS):
            continue
        if e.harmed(agent.process, agent.born.at, stopped.at, "kills"):
            continue  # A shutdown hibernates sessions whatever they hold.
        reasons = session.reapable if stopped.reason == "hibernate" else [stopped.reason]
        if session.erased_at > stopped.at and not any(
            start <= stopped.at
            and not e.idled(end, stopped.at, lambda agent=agent: _stop_delays(e, agent))
            for reason in reasons
            for start, end in session.reapable[reason]
        ):
            yield f"it had work or an owner, or had lost them too lately: {describe(stopped)}"
    for info in e.all["info"]:
        session = e.sessions.get(info.session)
        if info.state != "hibernated" or not session or not session.creator:
            continue
        reapable = [span for spans in session.reapable.values() for span in spans]
        restarted = e.harmed(session.place, session.first_asked, info.at, "restarts", "erases")
        if not restarted and not overlaps(reapable, 0, info.at):
            yield f"it had not been idle for long enough: {describe(info)}"


def _stop_delays(e, agent):
    """What may come between the decision to reap a session and the call of its agent's `close`."""
    starting = (agent.born.at, (agent.started or agent.stopped).at)
    return [starting, *e.agent_faults(agent.place)]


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
