"""`fork()`: a new session that starts with a copy of another's history.

A fork takes two requests. `Locate` goes through the original's handle, and turns the id of a turn
into a place in the log. Then an `Open` that names that place creates the new session like any
other, so it is routed, retried and attached like any other. While that session is being created,
it asks for the copy:

- With a store, the store makes it. So the original may be on another node, or not be loaded.
- Without one, the original is on this node, and makes the copy from its memory.

The place comes from the client, so whoever makes the copy checks it again.
"""

from msgspec import Struct
from msgspec.msgpack import decode
from msgspec.structs import replace

from remoor.actors import messages as m
from remoor.actors.effects import Effect, Tell
from remoor.actors.session.handlers import handles
from remoor.actors.session.parts.attachments import Binding
from remoor.actors.session.record import Record
from remoor.actors.session.rules.rewinding import out_of_reach
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step
from remoor.actors.storage import Copied, CopyHistory, TurnRow
from remoor.protocol import client as c
from remoor.protocol import cursor
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import MIB
from remoor.protocol.values import EMPTY

LOG_BYTES = 16 * MIB
"""How much of the log a fork copies at most."""


class Copy(Struct, kw_only=True):
    """What a fork starts with. With a store, the last three are there, and are empty here."""

    original: Record
    """Only its key, its agent and the fields of its `SavedState` are used."""
    config: bytes
    seq: int
    log_size: int
    turn_count: int
    state: bytes
    state_versions: tuple[int, ...]
    entries: list[c.Entry] = []
    turns: list[TurnRow] = []
    old_states: dict[int, bytes] = {}


# In the original.


@handles(c.Locate)
def locate(session: Session, step: Step, binding: Binding, request: c.Locate) -> None:
    seq = _end_of(session, step, request.at) if request.at else session.state.last_turn_end
    if seq is None or not session.state.reaches(step, seq):
        raise out_of_reach(step, f"after turn {request.at!r}" if request.at else "between turns")
    step.send(binding.peer, c.Located(request.id, cursor.write(step.identity.id, seq)))


def _end_of(session: Session, step: Step, id: str) -> int:
    session.turns.get(step, id)  # Raises `not_found`.
    if (turn := session.outcomes.turn(id)) is None:
        raise RemoorError("busy", f"turn {id!r} has not ended; wait, or fork at an earlier one")
    ended_in_the_queue = not (turn.started_seq or turn.started) and turn.first_seq < turn.last_seq
    if ended_in_the_queue and turn.last_seq != session.state.last_turn_end:
        # Its end may lie in the middle of another turn, where no state is kept.
        raise RemoorError("conflict", f"turn {id!r} never ran; fork at one that did")
    return turn.last_seq


def copy_from_memory(session: Session, step: Step, wanted: m.CopyWanted) -> None:
    step.tell_session(wanted.key, m.CopyMade(wanted.to, _from_memory(session, step, wanted)))


def _from_memory(session: Session, step: Step, wanted: m.CopyWanted) -> Copy | RemoorError:
    me, state, seq = session.identity, session.state, wanted.seq
    turns = [turn for turn in session.outcomes.turns() if turn.last_seq <= seq]
    at_an_end = seq in (0, state.last_turn_end) or (turns and turns[-1].last_seq == seq)
    if not (session.lifecycle.exists and me.id == wanted.id and at_an_end):
        return _no_original()
    if (data := state.in_memory(step, seq)) is None:
        return out_of_reach(step, "at which to fork")
    original = Record(me.tenant, me.key, agent_name=me.agent_name)
    state.save(original)
    versions = tuple(version for version in state.history.versions if version < seq)
    older = {version: step.context.old_states.get(me.id, version) for version in versions[:-1]}
    entries, log_size = session.log.up_to(seq, LOG_BYTES)
    return Copy(
        original=original,
        config=session.settings.config,
        seq=seq,
        log_size=log_size,
        turn_count=max((turn.number for turn in turns), default=0),
        state=data,
        state_versions=versions,
        entries=entries,
        turns=[_as_it_was(turn, seq) for turn in turns],
        old_states={version: old for version, old in older.items() if old is not None},
    )


def _as_it_was(turn: TurnRow, seq: int) -> TurnRow:
    was_replaced = turn.replaced_at is not None and turn.replaced_at < seq
    return replace(turn, replaced_at=turn.replaced_at if was_replaced else None)


# In the new session.


def request_for_copy(step: Step, source: c.Source, to: str) -> Effect:
    """What the new incarnation `to` must ask for."""
    me, (id, seq) = step.identity, cursor.read(source.cursor)
    if step.context.durable:
        return CopyHistory(me.tenant, id, seq, to, LOG_BYTES)
    return Tell(m.Relay(me.tenant, source.key, m.CopyWanted(me.key, to, id, seq)))


def from_store(query: CopyHistory, copied: Copied | None) -> Copy | RemoorError:
    if copied is None:
        return _no_original()
    return Copy(
        original=decode(copied.record, type=Record),
        config=copied.config or EMPTY,
        seq=query.seq,
        log_size=copied.size,
        turn_count=copied.turn_count,
        state=copied.state or EMPTY,
        state_versions=copied.state_versions,
    )


def start_from(session: Session, step: Step, source: c.Source, copy: Copy | RemoorError) -> None:
    """Fill in the parts of the session that is being created, or raise why it cannot be."""
    if isinstance(copy, RemoorError):
        raise copy
    if copy.original.key != source.key:
        raise _no_original()
    if copy.seq < copy.original.states.reach:
        raise out_of_reach(step, "at which to fork")
    session.set_identity(step, replace(session.identity, agent_name=copy.original.agent_name))
    session.settings.set_config(step, copy.config)
    session.log.start_from(step.context, copy.seq, copy.log_size, copy.entries)
    session.turns.start_from(step, copy.turn_count, copy.turns)
    session.state.start_from(copy.original, copy.seq, copy.state_versions, copy.state)
    for version, data in copy.old_states.items():
        step.context.old_states.add(session.identity.id, version, data)


def _no_original() -> RemoorError:
    why = "the session to be forked has ended, or no longer has that place in its history"
    return RemoorError("not_found", why)
