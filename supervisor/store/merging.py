"""Combines the writes that a session made while the last commit was under way."""

import msgspec

from remoor.actors.storage import Write


def merged(writes: list[Write]) -> list[Write]:
    """Combine the writes of each session into one. They stay as they are, in case of a retry."""
    by_session: dict[str, list[Write]] = {}
    for write in writes:
        by_session.setdefault(write.id, []).append(write)
    return [group[0] if len(group) == 1 else _combined(group) for group in by_session.values()]


def _combined(writes: list[Write]) -> Write:
    into = Write(writes[0].tenant, writes[0].key, writes[0].id, may_wait=True)
    for w in writes:
        if w.entries:
            into.entries += w.entries
            into.size, into.last_signal_seq = w.size, w.last_signal_seq
            into.trim = w.trim or into.trim
        if w.may_wait:
            continue
        if w.row:
            state_changed = w.row.state_changed or bool(into.row and into.row.state_changed)
            into.row = msgspec.structs.replace(w.row, state_changed=state_changed)
        into.parts |= w.parts
        into.inbox |= w.inbox
        into.outcomes |= w.outcomes
        into.inputs |= w.inputs
        into.turns += w.turns
        into.replaced += w.replaced
        into.states |= w.states
        into.previous_state = into.previous_state or w.previous_state
        into.steps += w.steps
        into.drop_steps_before = w.drop_steps_before or into.drop_steps_before
        into.outbox += w.outbox
        into.calls += w.calls
        into.erase, into.may_wait = into.erase or w.erase, False
    return into
