"""Checks on the events that readers were shown. Each yields what is wrong, in words."""

from itertools import pairwise

from tests.checker.evidence import may_have_acted
from tests.checker.history import describe


def turns_take_turns(e):
    for log in e.ordered_logs():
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
    for log in e.ordered_logs():
        seen = []
        for event in log:
            if event.what == "output" and seen[-1:] != [agent := event.data["agent"]]:
                if agent in seen:
                    yield f"its agent had been replaced: {describe(event)}"
                seen.append(agent)


def outputs_belong_to_their_turn(e):
    tokens = {ran.turn: ran.token for ran in e.all["ran"]}
    for event in e.all["event"]:
        if event.what == "output":
            mark = event.data
            if mark["n"] < 0 or mark["token"] != tokens.get(event.turn):
                yield f"it comes from another turn, or one that was over: {describe(event)}"


def agents_have_the_logged_config(e):
    refused = {c.config["tag"] for c in e.calls["reconfigure"] if c.code in ("failed", "busy")}
    for log in e.ordered_logs():
        tag, seq = None, 0
        for event in log:
            tag, seq = tag if event.seq == seq + 1 else None, event.seq
            if event.what == "reloaded":
                tag = event.data["config"]["tag"]
                if tag in refused:
                    yield f"the caller was told that this had not happened: {describe(event)}"
            elif event.what == "output" and event.turn and tag not in (None, event.data["tag"]):
                yield f"the config is {tag}, but not its agent's: {describe(event)}"


def switches_happen_once(e):
    logged = {}
    for log in e.ordered_logs():
        tags = [event.data["config"]["tag"] for event in log if event.what == "reloaded"]
        switches = (*e.calls["reload"], *e.calls["reconfigure"])
        aimed = [c for c in switches if log[0].session in (c.session, c.session_after)]
        if len(tags) > len(aimed) and not e.replaced:
            yield f"{len(aimed)} calls reloaded {log[0].session} {len(tags)} times"
        logged[log[0].session] = tags if len(log) == log[-1].seq else None
    audited = {audit.session for audit in e.all["audit"]}
    for call in e.calls["reconfigure"]:
        tags = logged.get(call.session_after) if call.session_after in audited else None
        if call.code == "ok" and tags is not None and call.config["tag"] not in tags:
            yield f"it succeeded, and is not in the log: {describe(call)}"


def prompt_owners_get_no_gap(e):
    """An owner that keeps reading its turn paces the agent, so nothing is trimmed under it."""
    roles = {c.handle: c.how.get("role", "owner") for c in e.calls["open"] if c.code == "ok"}
    for reader in e.all["reader"]:
        submit = e.by_turn.get(reader.turn)
        if not submit or reader.pause or roles[submit.handle] != "owner":
            continue
        for gap in (event for event in e.read[reader.reader] if event.what == "gap"):
            moves = (c for c in e.all["call"] if c.op in ("detach", "bind", "unbind", "open"))
            unseated = any(may_have_acted(call, submit.at, gap.at) for call in moves)
            calm = not e.harmed(submit.at, gap.at, "connection", "time", "session")
            if calm and not unseated and "closed" not in gap.data["reason"]:
                yield f"its reader kept up: {describe(gap)}"


def ends_once_after_its_outputs(e):
    for log in e.ordered_logs():
        ended, started = set(), set()
        for event in log:
            if event.turn in ended:
                yield f"its turn had ended: {describe(event)}"
            elif event.what == "turn_ended":
                ended.add(event.turn)
            elif event.what == "turn_started":
                if event.turn in started:
                    yield f"its turn had started before: {describe(event)}"
                started.add(event.turn)
        if log[-1].what == "closed" and len(log) == log[-1].seq:
            for turn in {event.turn for event in log} - ended - {None}:
                yield f"turn {turn} never ended, and its session closed: {describe(log[-1])}"


def readers_miss_nothing(e):
    for reader in e.all["reader"]:
        if reader.turn:
            continue
        events = e.read[reader.reader]
        session, _, seq = (reader.after or "").rpartition(".")
        place = (session, int(seq)) if session else (reader.session, 0) if seq else None
        for event in events:
            if event.what == "gap":
                missed = event.data["missed"]
                if place and missed is not None and (event.session, event.seq - missed) != place:
                    yield f"the reader was at {place}, so the count is wrong: {describe(event)}"
            elif place and (event.session, event.seq - 1) != place:
                yield f"the reader was at {place}, and got no gap: {describe(event)}"
            place = (event.session, event.seq)
        last = events[-1].what if events else None
        if reader.code == "ok" and reader.follow and last not in ("closed", "gap"):
            yield f"it ended before its session did: {describe(reader)}"


def turn_readers_miss_nothing(e):
    for reader in e.all["reader"]:
        if not reader.turn:
            continue
        events, count = e.read[reader.reader], 0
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
                own = mark["token"] == e.by_turn[reader.turn].token  # Else it was a steer.
                if own and count not in (None, mark["n"]):
                    yield f"only {count} of its outputs were shown: {describe(event)}"
        last = events[-1].what if events else None
        if reader.code == "ok" and last not in ("turn_ended", "gap"):
            yield f"it ended before its turn did: {describe(reader)}"


def never_rewritten(e):
    for first, later in e.disputes:
        yield f"two events have one place:\n{describe(first)}\n{describe(later)}"


def audit_finds_all(e):
    for audit in e.all["audit"]:
        shown = [s for s, event in e.logs.get(audit.session, {}).items() if event.at <= audit.at]
        if max(shown, default=0) > audit.head:
            yield f"event {max(shown)} was shown, and is not stored: {describe(audit)}"


def state_survives(e):
    for log in e.ordered_logs():
        marks = [(x.data["value"], x) for x in log if x.what == "turn_ended" and x.data["value"]]
        for (before, _), (after, event) in pairwise(marks):
            if after["turns"] <= before["turns"] and after["token"] != before["token"]:
                yield f"the state had counted {before['turns']} turns: {describe(event)}"
