"""`submit(replaces=)`: takes the session back to how it was before an earlier turn.

A rewind happens in the step that accepts the new turn: the state is set, the turns are marked, and
the agent is told to stop. So a crash leaves either all of it or none, and a retry finds the new
turn and does nothing. What must be read from the store is read first, while the request waits.
"""

from remoor.actors.messages import Call
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step
from remoor.actors.storage import LoadOutcome, LoadState, TurnRow
from remoor.protocol.errors import RemoorError
from remoor.protocol.traits import turn_key
from remoor.protocol.values import EMPTY


def rewind(session: Session, step: Step, call: Call, turn_id: str) -> bool:
    """Go back to before a turn, or return False if `call` must first wait for the store."""
    if session.turns.in_use or session.reloads.in_use:
        what = "has a turn; wait for it, or cancel it" if session.turns.in_use else "is reloading"
        raise RemoorError("busy", f"session {step.identity.key!r} {what}")
    if (turn := _find_turn(session, step, call, turn_id)) is None:
        return False
    state, start = session.state, turn.started_seq or turn.first_seq
    _check_replaceable(session, turn, start)
    # A turn that never ran changed nothing, so the state goes back to before the next that did.
    seq = turn.started_seq or state.start_of_turn_after(turn.number) or session.log.head + 1
    if start < state.history.reach or not state.reaches(step, seq):
        raise out_of_reach(step, f"before turn {turn.id!r}")
    if (data := _find_state(session, step, call, seq)) is None:
        return False

    if turn.started_seq:
        session.turns.mark_replaced(step, seq, state.oldest_turn_open_at(seq))
    else:
        session.turns.mark_replaced(step, turn.last_seq, turn.number)
    state.rewind(step, start, data)
    session.agent.dismiss(step)
    step.note("session rewound", turn=turn.id)
    return True


def out_of_reach(step: Step, when: str) -> RemoorError:
    why = f"the state {when} is no longer kept (rewind is {step.policy.rewind}"
    no_store = "" if step.context.durable else "; with no store, total_replay_bytes counts too"
    return RemoorError("gap", f"{why}{no_store})")


def _check_replaceable(session: Session, turn: TurnRow, start: int) -> None:
    if turn.started is not None and not turn.started_seq:
        why = f"turn {turn.id!r} is a steer that another turn took; replace that turn"
        raise RemoorError("conflict", why)
    # The state before such a turn has the work of turns that would stay marked as replaced.
    was_abandoned = turn.replaced_at is not None and start not in session.state.rewound_to
    if was_abandoned and start >= session.state.history.reach:
        why = f"turn {turn.id!r} was replaced along with an earlier one; fork at it to go on there"
        raise RemoorError("conflict", why)


def _find_turn(session: Session, step: Step, call: Call, id: str) -> TurnRow | None:
    query = LoadOutcome(step.identity.id, turn_key(id))
    if step.found and step.found.query == query:
        if step.found.value:
            session.outcomes.loaded(step, query.key, step.found.value)
    elif session.outcomes.may_be_stored(step, query.key):
        session.deferred.ask(step, query, call)
        return None
    session.turns.get(step, id)  # Raises `not_found`.
    return session.outcomes.turn(id)


def _find_state(session: Session, step: Step, call: Call, seq: int) -> bytes | None:
    query = LoadState(step.identity.tenant, step.identity.id, seq)
    if step.found and step.found.query == query:
        return step.found.value or EMPTY
    if (data := session.state.in_memory(step, seq)) is None:
        session.deferred.ask(step, query, call)
    return data
