"""Checks that what was acknowledged or shown stays true: logs, state, configs, reports, names."""

import math
from typing import NamedTuple

from tests.checker.history import ALL, describe

DID_NOTHING = ("busy", "failed", "forbidden", "children_attached", "capacity", "conflict")
UNKNOWN = "a key that was made up"


class Write(NamedTuple):
    """A change made between `since` and `until`. If `until` is infinite, it may never have been."""

    since: float
    until: float
    value: object


def _write(call, value):
    return Write(call.at, call.ended if call.code == "ok" else math.inf, value)


def possible_values(writes, since, until):
    """The values that a read in this span may see: those that were not certainly overwritten."""
    overwritten = max((w.since for w in writes if w.until < since), default=-math.inf)
    return {w.value for w in writes if w.since <= until and w.until >= overwritten}


def possible_keys(e, tenant, name, since, until, but=None):
    """The keys to which a name may have pointed in this span. None stands for no key."""
    writes = [Write(-math.inf, -math.inf, None)]
    for call in (*e.calls["bind"], *e.calls["unbind"]):
        same_name = (call.tenant, call.name) == (tenant, name)
        if same_name and call is not but and call.code not in DID_NOTHING:
            writes.append(_write(call, call.key))
    for call in e.calls["open"]:
        if (call.tenant, call.how.get("name")) != (tenant, name):
            continue
        if call.created:
            writes.append(_write(call, call.key))
        if call.code != "ok" or e.harmed(call.user, call.at, call.ended, "disconnects"):
            writes += [Write(call.at, math.inf, UNKNOWN), Write(call.at, math.inf, None)]
    if e.erased((tenant, None), 0, until):  # Owners then assert the names that they last knew.
        return {write.value for write in writes}
    keys = possible_values(writes, since, until)
    gone = (key for key in keys if key and not _outlasts(e, (tenant, key), until))
    return keys | {None for _ in gone}


def _outlasts(e, place, until):
    """Whether no session under this key can have ended by then, and taken its names with it."""
    sessions = e.sessions_at[place]
    unseen = any(c.op == "open" and c.code in (None, "unavailable") for c in e.calls_at[place])
    return sessions and not unseen and all(session.may_end > until for session in sessions)


def names_point_where_they_were_bound(e):
    names = {(call.tenant, call.name) for call in (*e.calls["bind"], *e.calls["unbind"])}
    names |= {(call.tenant, call.how["name"]) for call in e.calls["open"] if "name" in call.how}
    for call in e.opens.values():
        if "name" in call.how:
            keys = possible_keys(e, call.tenant, call.how["name"], call.at, call.ended)
            others = keys - {call.key}
            if not (None in keys if call.created else {call.key, UNKNOWN} & keys):
                yield f"its name pointed to {others}: {describe(call)}"
    for call in (*e.calls["bind"], *e.calls["unbind"]):
        if call.code == "ok" and call.expect is not None:
            keys = possible_keys(e, call.tenant, call.name, call.at, call.ended, but=call)
            if call.expect not in keys:
                yield f"its name pointed to {keys}: {describe(call)}"
    for info in e.all["info"]:
        if e.harmed((info.tenant, None), info.since, info.at, "suspends", "slows"):
            continue
        for name in {name for tenant, name in names if tenant == info.tenant} | {*info.names}:
            keys = possible_keys(e, info.tenant, name, info.since, info.at)
            if not {info.key, UNKNOWN} & keys if name in info.names else keys == {info.key}:
                yield f"{name!r} pointed to {keys}: {describe(info)}"


def _history_of(session, op, initial, value):
    calls = (call for call in session.calls if call.op == op and call.code not in DID_NOTHING)
    return [Write(-math.inf, -math.inf, initial), *(_write(call, value(call)) for call in calls)]


def configs_and_reports_are_kept(e):
    """A session shows, and its agent has, the config and the report that were last acknowledged."""
    configs, reports = {}, {}
    for id, session in e.sessions.items():
        first = session.creator.config["tag"] if session.creator else UNKNOWN
        configs[id] = _history_of(session, "reconfigure", first, lambda call: call.config["tag"])
        reports[id] = _history_of(session, "report", None, lambda call: call.title)

    def wrong(writes, id, value, since, until):
        if id not in writes or e.sessions[id].erased_at <= until:
            return False
        return not {value, UNKNOWN} & possible_values(writes[id], since, until)

    for info in e.all["info"]:
        if wrong(configs, info.session, info.config["tag"], info.since, info.at):
            yield f"this is not its latest config: {describe(info)}"
        if wrong(reports, info.session, info.report.get("title"), info.since, info.at):
            yield f"this is not its latest report: {describe(info)}"
    for turn in e.submitted:
        ran = turn.ran
        if ran and wrong(configs, turn.submit.session, ran.tag, turn.submit.at, ran.at):
            yield f"its agent does not have the latest config: {describe(ran)}"


def state_survives(e):
    """A turn starts from its own session's state, with all that was saved or that completed."""
    saves = {}
    for saved in e.all["saved"]:
        saves[saved.token, saved.agent] = saved.version
    latest = {}
    for ran in e.all["ran"]:
        turn = e.turns[ran.token]
        if not (session := e.session_of(turn.agent)) or session.erased_at <= ran.at:
            continue
        if ran is not turn.ran or (turn.agent.wedged and turn.agent.wedged.at < ran.at):
            continue
        if ran.state.get("version", 0) < (least := latest.get(session, 0)):
            yield f"version {least} of the state had been acknowledged: {describe(ran)}"
        writer = e.turns.get(ran.state.get("token"))
        if writer and e.session_of(writer.agent) not in (None, session):
            yield f"it has the state of another session: {describe(ran)}"
        done = turn.ending.value["version"] if turn.status == "completed" and not turn.took else 0
        latest[session] = max(least, saves.get((ran.token, ran.agent), 0), done)


def never_rewritten(e):
    for first, later in e.disputes:
        yield f"two events have one position:\n{describe(first)}\n{describe(later)}"


def seen_only_once_committed(e):
    """No event is shown, no turn runs and no result is given before its event is in the store.

    Only the simulator can record commits. Elsewhere this shows only if a crash comes in between.
    """
    if not e.all["committed"]:
        return
    logged = {(ev.tenant, ev.turn, ev.what): ev for log in e.ordered_logs for ev in log}
    heads = {}
    for fact in e.facts:
        event = None
        if fact.kind == "committed":
            heads[fact.id] = fact.head
        elif fact.kind == "event" and e.is_logged(fact):
            event = fact
        elif fact.kind in ("ran", "outcome") and fact.token not in e.resubmitted:
            what = "turn_started" if fact.kind == "ran" else "turn_ended"
            event = logged.get((fact.tenant, fact.turn, what))
        if event and event.seq > heads.get(event.session, 0):
            yield f"event {event.seq} had not been committed: {describe(fact)}"


def audit_lists_every_turn(e):
    for audit in e.all["audit"]:
        listed = {id: status for _, id, status in audit.turns}
        if [number for number, _, _ in audit.turns] != list(range(1, len(listed) + 1)):
            yield f"its turns are not numbered once each: {describe(audit)}"
        for event in e.logs.get(audit.session, {}).values():
            ended = event.what == "turn_ended" and event.at <= audit.at
            if ended and listed.get(event.turn) != event.data["status"]:
                yield f"turns() does not show this end: {describe(event)}"


def audit_finds_all(e):
    for audit in e.all["audit"]:
        shown = [s for s, event in e.logs.get(audit.session, {}).items() if event.at <= audit.at]
        if max(shown, default=0) > audit.head:
            yield f"event {max(shown)} was shown, and is not stored: {describe(audit)}"


def sessions_do_not_vanish(e):
    """Until something may rightly have ended a session, it is listed and its key is taken."""
    for session in e.sessions.values():
        for call in (*e.calls["sessions"], *e.calls_at[session.place]):
            if call.code != "ok" or call.tenant != session.place[0]:
                continue
            if not (session.first_seen < call.at and call.ended < session.may_end):
                continue
            if e.harmed(session.place, call.at, call.ended, "hides"):
                continue
            if call.op == "sessions" and call.listed.count(session.id) != 1:
                yield f"{session.id} is not listed exactly once: {describe(call)}"
            elif call.op == "open" and call.session != session.id:
                yield f"its key belonged to {session.id}: {describe(call)}"


def owners_recreate_their_sessions(e):
    """After an erasure, a session's only owner makes it again, and its handle goes on working."""
    policy = e.policy
    for session in e.sessions.values():
        opens = [call for call in e.calls_at[session.place] if call.op == "open"]
        if len(opens) > 1 or not session.attachments or session.is_child or session.modes:
            continue
        opened, (_, dismissed) = session.attachments[0]
        if "name" in opened.how or e.crowded(opened.tenant) or policy.retention is not None:
            continue
        ends = (call.at for call in e.calls_at[session.place] if call.op in ("close", "detach"))
        until = min(dismissed, opened.at + policy.ttl, *ends)
        if any(fault.harms["erases"] != ALL for fault, _ in e.harms.each(session.place, "erases")):
            continue  # A session that crashed has closed, and must not come back.
        lost = e.harms.each(opened.user, "disconnects")
        if not e.terms.durable and any("erases" not in fault.harms for fault, _ in lost):
            continue  # It may have been reaped while its owner was cut off.
        for call in e.calls_at[session.place]:
            gone = call.code == "not_found" and call.op in ("submit", "report", "reload", "hold")
            if gone and session.erased_at < call.ended < until:
                yield f"its owner did not recreate it: {describe(call)}"
