"""Checks on the events that readers were shown."""

import math
from itertools import pairwise

from tests.checker.evidence import ended
from tests.checker.history import describe
from tests.checker.sessions import role
from tests.checker.spans import ROUNDING, limit, overlaps

EVENT_BYTES = 1000
"""No event takes more room than this, apart from its padding."""


def turns_do_not_overlap(e):
    for log in e.ordered_logs:
        running, seq = None, 0
        for event in log:
            if event.seq != seq + 1:  # Nobody saw what lies between.
                running = ...
            seq = event.seq
            if event.what == "turn_started":
                if running not in (None, ...):
                    yield f"it started while {running} was running: {describe(event)}"
                running = event.turn
            elif event.what == "turn_ended" and event.turn == running:
                running = None
            elif event.what == "output" and event.turn and running not in (event.turn, ...):
                yield f"its turn is not the running one: {describe(event)}"


def agents_never_return(e):
    for log in e.ordered_logs:
        seen = []
        for event in log:
            if event.what == "output" and seen[-1:] != [agent := event.data["agent"]]:
                if agent in seen:
                    yield f"its agent had been replaced: {describe(event)}"
                seen.append(agent)


def outputs_belong_to_their_turn(e):
    tokens = {(ran.tenant, ran.turn): ran.token for ran in e.all["ran"]}
    for event in e.all["event"]:
        if event.what == "output":
            mark = event.data
            if mark["n"] < 0 or mark["token"] != tokens.get((event.tenant, event.turn)):
                yield f"it comes from another turn, or one that was over: {describe(event)}"


def agents_have_the_logged_config(e):
    refused = {c.config["tag"] for c in e.calls["reconfigure"] if c.code in ("failed", "busy")}
    for log in e.ordered_logs:
        tag, seq = None, 0
        for event in log:
            tag, seq = tag if event.seq == seq + 1 else None, event.seq
            if event.what == "reloaded":
                tag = event.data["config"]["tag"]
                if tag in refused:
                    yield f"the caller was told that this had not happened: {describe(event)}"
            elif event.what == "output" and event.turn and tag not in (None, event.data["tag"]):
                yield f"the config is {tag}, but not its agent's: {describe(event)}"


def reloads_happen_once(e):
    logged = {}
    for log in e.ordered_logs:
        tags = [event.data["config"]["tag"] for event in log if event.what == "reloaded"]
        reloads = (*e.calls["reload"], *e.calls["reconfigure"])
        aimed = [c for c in reloads if log[0].session in (c.session, c.session_after)]
        if len(tags) > len(aimed) and not e.erased((log[0].tenant, log[0].key), 0, log[-1].at):
            yield f"{len(aimed)} calls reloaded {log[0].session} {len(tags)} times"
        logged[log[0].session] = tags if len(log) == log[-1].seq else None
    audited = {audit.session for audit in e.all["audit"]}
    for call in e.calls["reconfigure"]:
        tags = logged.get(call.session_after) if call.session_after in audited else None
        if call.code == "ok" and tags is not None and call.config["tag"] not in tags:
            yield f"it succeeded, and is not in the log: {describe(call)}"


def gaps_only_for_cause(e):
    for reader in e.all["reader"]:
        for gap in e.read[reader.reader]:
            if gap.what == "gap" and not _may_miss_events(e, reader, gap):
                yield f"nothing can have removed those events: {describe(gap)}"


def _may_miss_events(e, reader, gap):
    opened, place = e.opens[reader.handle], (reader.tenant, reader.key)
    session = e.sessions[opened.session]
    foreign_cursor = reader.after not in (None, "start") and not reader.after.startswith(
        gap.session
    )
    if foreign_cursor or session.erased_at <= gap.at or session.may_end <= gap.at:
        return True
    if not _may_be_trimmed(e, place):
        return False
    # An owner that keeps reading its turn paces the agent, so nothing is trimmed under it.
    if not reader.turn or reader.pause or role(opened) != "owner":
        return True
    since = e.by_id[reader.tenant, reader.turn].submit.at
    faults = [*e.user_faults(reader.user), *e.session_faults(place)]
    return session.dismissed_at(opened) <= gap.at or overlaps(faults, since - e.terms.slack, gap.at)


def _may_be_trimmed(e, place):
    policy = e.policy
    in_memory = min(
        limit(policy.replay_bytes), limit(policy.total_replay_bytes) / len(e.places) / 2
    )
    kept = limit(policy.log_bytes) if e.terms.durable else in_memory
    scripts = (turn.submit.script for turn in e.turns_at[place] if turn.submit)
    emits = (step for script in scripts for step in script if step[0] == "emit")
    volume = sum(step[1] * (EVENT_BYTES + sum(step[2:3])) for step in emits)
    return kept < 100 * EVENT_BYTES or volume > kept / 2


def readers_keep_up(e):
    """A reader that does not pause gets each output soon after it was emitted, to the last."""
    for reader in e.all["reader"]:
        place, events = (reader.tenant, reader.key), e.read[reader.reader]
        if reader.pause or e.erased(place, e.opens[reader.handle].at, ended(reader)):
            continue

        def reasons(reader=reader, place=place):
            paced = e.pacing(place, 0)  # Outputs then wait in the worker.
            return [*e.user_faults(reader.user), *e.agent_faults(place), *paced]

        ready = reader.at
        for event in events:
            emitted = event.data.get("at", event.at) if event.what == "output" else event.at
            if e.idled(max(ready, emitted), event.at, reasons):
                yield f"it came late, for no reason: {describe(event)}"
            ready = event.at
        if reader.turn or not events or events[-1].session != reader.session:
            continue
        later = [event for seq, event in e.logs[reader.session].items() if seq > events[-1].seq]
        if not later or events[-1].what == "gap":
            continue
        first = min(later, key=lambda event: event.at)
        if not reader.follow:
            missed = reader.code == "ok" and first.at < reader.at
        else:
            until = min(ended(reader), e.facts[-1].at)
            missed = e.idled(max(first.at, ready), until, reasons)
        if missed:
            yield f"reader {reader.reader} never got this: {describe(first)}"


def outputs_are_logged_once(e):
    """Where a log was seen without holes, it has each output of a turn once, and in order."""
    for log in e.ordered_logs:
        counts, seq = {}, 0
        for event in log:
            counts, seq = counts if event.seq == seq + 1 else {}, event.seq
            if event.what == "turn_started":
                counts[event.turn] = 0
            elif event.turn not in counts:
                continue
            elif event.what == "output":
                if event.data["n"] != counts[event.turn]:
                    yield f"output {counts[event.turn]} was due: {describe(event)}"
                counts[event.turn] = event.data["n"] + 1
            elif event.what == "turn_ended":
                mark = event.data["value"]
                if mark and mark["n"] != counts[event.turn]:
                    yield f"only {counts[event.turn]} outputs are logged: {describe(event)}"


def ends_once_after_its_outputs(e):
    for log in e.ordered_logs:
        over, started = set(), set()
        for event in log:
            if event.turn in over:
                yield f"its turn had ended: {describe(event)}"
            elif event.what == "turn_ended":
                over.add(event.turn)
            elif event.what == "turn_started":
                if event.turn in started:
                    yield f"its turn had started before: {describe(event)}"
                started.add(event.turn)
        if log[-1].what == "closed" and len(log) == log[-1].seq:
            for turn in {event.turn for event in log} - over - {None}:
                yield f"turn {turn} never ended, and its session closed: {describe(log[-1])}"


def _until_truncated(e, reader):
    """The events that a reader got before a fault could truncate its log, and whether one could."""
    opened, spans = e.opens[reader.handle], e.harms.spans((reader.tenant, reader.key), "truncates")
    cut = min((at for at, _ in spans if opened.at - e.terms.slack <= at), default=math.inf)
    return [event for event in e.read[reader.reader] if event.at < cut], cut < ended(
        reader
    ) + ROUNDING


def readers_miss_nothing(e):
    for reader in e.all["reader"]:
        if reader.turn:
            continue
        events, truncated = _until_truncated(e, reader)
        session, _, seq = (reader.after or "").rpartition(".")
        position = (session, int(seq)) if session else (reader.session, 0) if seq else None
        for event in events:
            if event.what == "gap":
                missed = event.data["missed"]
                if (
                    position
                    and missed is not None
                    and (event.session, event.seq - missed) != position
                ):
                    yield f"the reader was at {position}, so the count is wrong: {describe(event)}"
            elif position and (event.session, event.seq - 1) != position:
                yield f"the reader was at {position}, and got no gap: {describe(event)}"
            position = (event.session, event.seq)
        last = events[-1].what if events else None
        if (
            reader.code == "ok"
            and reader.follow
            and last not in ("closed", "gap")
            and not truncated
        ):
            yield f"it ended before its session did: {describe(reader)}"


def turn_readers_miss_nothing(e):
    for reader in e.all["reader"]:
        if not reader.turn:
            continue
        (events, truncated), count = _until_truncated(e, reader), 0
        for before, event in pairwise(filter(e.is_logged, events)):
            if event.seq <= before.seq:
                yield f"it came twice, or out of order: {describe(event)}"
        for event in events:
            if event.what == "gap":
                count = None
            elif event.what == "output":
                if count not in (None, event.data["n"]):
                    yield f"output {count} was due: {describe(event)}"
                count = event.data["n"] + 1
            elif event.what == "turn_ended" and (mark := event.data["value"]):
                # A steer that was taken has the result of the turn that took it.
                own = mark["token"] == e.by_id[reader.tenant, reader.turn].token
                if own and count not in (None, mark["n"]):
                    yield f"only {count} of its outputs were shown: {describe(event)}"
        last = events[-1].what if events else None
        if reader.code == "ok" and last not in ("turn_ended", "gap") and not truncated:
            yield f"it ended before its turn did: {describe(reader)}"
