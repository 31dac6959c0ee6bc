"""Saves a session's parts to the store, and loads them again.

Events, turns, outcomes, states and the inbox's entries are added to the step's write by the parts
that make them. All else is derived: after each step, a record is built from the parts and compared
with the one that the store has, and what differs is written.
"""

import math

import msgspec

from remoor.actors.session.record import Record
from remoor.actors.session.session import Session
from remoor.actors.session.step import Identity, Step
from remoor.actors.storage import Row, State, Stored, Write

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Record).decode
_NOTHING = Record("", "")


def save(session: Session, step: Step) -> None:
    """Add to the step's write whatever the store does not have yet."""
    if step.writes and (write := step.write()).entries:
        write.last_signal_seq = session.agent.last_signal_seq
        if session.stored:
            _advance_to(session.stored, session.log.head, write.last_signal_seq)
        if not step.messages:  # The step took only outputs, which change nothing but the log.
            in_mid_turn = write.entries[0].seq > session.turns.first_output_seq
            # An agent that has just been acknowledged may be waiting to hear of it.
            urgent = step.outputs_have_waited or not session.agent.unacked_bytes
            write.may_wait = in_mid_turn and not urgent
            return
    record, active = _record_of(session), session.is_active
    # A session that was loaded while the store is failing must not write just for being loaded.
    flag_is_right = active == (record.inactive_since is None) or session.context.store_error
    if record == session.stored and flag_is_right:
        return
    session.lifecycle.restart_retention(step, active)
    session.lifecycle.save(record)
    _write_changes(step.write(), session, record)
    session.stored = record


def load(session: Session, step: Step, stored: Stored) -> None:
    """Fill in a session that is loading. No time has passed for it, so its waits start again."""
    assert stored.record is not None
    record = _decode(stored.record)
    record.large = stored.parts
    _advance_to(record, stored.head, stored.last_signal_seq)
    fields = {name: getattr(record, name) for name in Identity.__struct_fields__}
    session.set_identity(step, Identity(**fields))
    session.attachments.load(step, record)
    session.settings.load(record, stored.names)
    session.log.load(record, stored.size)
    session.outcomes.load(record)
    session.agent.load(step, record)
    session.state.load(record, stored.state)
    session.turns.load(step, record, stored.inputs)
    session.questions.load(step, record, session.turns.started_id)
    session.sleeps.load(record)
    session.attempts.load(step, record)
    session.steps.load(record)
    session.schedules.load(record)
    session.holds.load(step, record)
    session.family.load(step, record, stored.children)
    session.lifecycle.load(step, record, session.has_work)
    session.stored = _record_of(session)


def _record_of(session: Session) -> Record:
    record = Record(*msgspec.structs.astuple(session.identity))
    session.lifecycle.save(record)
    session.attachments.save(record, session.settings.on_disconnect == "close")
    session.settings.save(record)
    session.log.save(record)
    session.outcomes.save(record)
    session.agent.save(record)
    session.state.save(record)
    session.turns.save(record)
    if session.optional_parts:
        session.questions.save(record)
        session.holds.save(record)
        session.family.save(record, asking={q.via for q in record.questions.values()})
        session.sleeps.save(record)
        session.attempts.save(record)
        session.steps.save(record)
        session.schedules.save(record)
        record.dormant = session.is_dormant and not session.closes_if_left
        if record.dormant or not session.is_active:  # An active session keeps its own time.
            record.wake_at = wake_at if (wake_at := session.wake_at()) < math.inf else None
    return record


def _write_changes(write: Write, session: Session, record: Record) -> None:
    before = session.stored or _NOTHING
    write.row = Row(
        _encode(msgspec.structs.replace(record, large={})),
        record.root,
        None if record.scheduled else record.inactive_since,
        _state_of(record),
        record.last_active,
        record.agent_name,
        parent=record.lineage[-1] if record.parent else None,
        oldest_open_turn=session.turns.oldest_number,
        wake_at=record.wake_at,
        state_changed=before is _NOTHING or _indexed(record) != _indexed(before),
    )
    if record.large != before.large:
        write.parts |= dict.fromkeys(name for name in before.large if name not in record.large)
        for name, value in record.large.items():
            if value != before.large.get(name):
                write.parts[name] = value if type(value) is bytes else _encode(value)


def _state_of(record: Record) -> State:
    if record.dormant:
        return "waiting"
    return "active" if record.inactive_since is None else "hibernated"


def _indexed(record: Record) -> tuple[object, ...]:
    return record.inactive_since, record.dormant, record.wake_at, record.scheduled


def _advance_to(record: Record, head: int, last_signal_seq: int) -> None:
    """Each stored run of events carries these two numbers, so outputs need no new record."""
    if head > record.head:
        record.head = head
        if record.agent:
            record.agent.last_signal_seq = last_signal_seq
