"""The requests that add and remove schedules, and what happens when one is due.

A firing queues its turn and moves its schedule on in one step, and so in one commit. That is why it
happens exactly once, whenever a supervisor dies. A hibernated session takes the turn as well, and
then asks for a slot until it gets one.
"""

from remoor.actors.messages import Peer
from remoor.actors.session.handlers import handles
from remoor.actors.session.parts.attachments import Binding
from remoor.actors.session.rules import relatives, turns
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step
from remoor.protocol import client as c
from remoor.protocol import values
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.timing import next_firing

ID_CHARS_IN_TURN = 200
"""A firing's turn is named after its schedule, and must still be within the limit for an id."""


@handles(c.Schedule)
def schedule(session: Session, step: Step, binding: Binding, request: c.Schedule) -> None:
    user, running = binding.peer.user, session.turns.current
    if binding.peer.lineage[-1:] == (session.identity.id,) and running and running.started_seq:
        user = running.user  # The session's own agent schedules for whoever's turn it is running.
    was_kept = session.is_kept_for_a_schedule
    session.schedules.add(step, request, user)
    relatives.after_schedules_changed(session, step, was_kept)
    session.outcomes.complete(step, binding.peer, request)


@handles(c.Unschedule)
def unschedule(session: Session, step: Step, binding: Binding, request: c.Unschedule) -> None:
    was_kept = session.is_kept_for_a_schedule
    session.schedules.remove(request.schedule)
    relatives.after_schedules_changed(session, step, was_kept)
    session.outcomes.complete(step, binding.peer, request)


def fire(session: Session, step: Step, id: str) -> None:
    schedules = session.schedules
    due = schedules.by_id[id]
    try:
        following = next_firing(due.timing, due.next, step.unix)
        turn = _submit_unless_busy(session, step, id)
    except RemoorError as refusal:
        step.note("firing delayed", routine=due.refusals > 0, schedule=id, reason=refusal.message)
        schedules.retry_later(step, id)
    else:
        schedules.move_on(id, following, turn or due.last_turn)


def _submit_unless_busy(session: Session, step: Step, id: str) -> str | None:
    """Return the id of the firing's turn, or None if the firing is skipped."""
    due, input = session.schedules.by_id[id], session.schedules.inputs[id]
    if due.last_turn and session.turns.find_unfinished(due.last_turn):
        step.note("firing skipped", schedule=id, reason="its previous turn has not ended")
        return None
    if due.if_busy == "reject" and session.turns.in_use:
        step.note("firing skipped", schedule=id, reason="the session is busy")
        return None
    turn = f"{id[:ID_CHARS_IN_TURN]}.{step.context.new_id()}"
    author = Peer(connection=0, client="", grant=Grant(session.identity.tenant, user=due.user))
    request = c.Submit(0, False, 0, turn, input, due.if_busy)
    turns.accept(session, step, author, request, values.digest(input))
    step.note("schedule fired", routine=True, schedule=id, turn=turn)
    return turn
