"""What a session does while its supervisor shuts down.

The supervisor takes no new work from clients, and lets the running turns go on until `drain` is
over. Such a turn may need other sessions in order to finish, usually its children. So until then,
the agents that run on this node can still create and wake sessions, submit turns and reload
(`NodeContext.check_takes_work`).

Everything else stops as early as it can. A session hibernates once it has no turn, and a queued
turn that no agent needs is left for the next supervisor, which will not have to interrupt it.
A durable turn is suspended as soon as it only waits, and otherwise when `drain` is over.
"""

from remoor.actors.messages import Call
from remoor.actors.session.rules import durable, turns
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step


def may_start_a_turn(session: Session, step: Step) -> bool:
    """Turns keep their order, so those ahead of one that an agent needs are started too."""
    if not step.context.draining:
        return True
    return (
        step.context.within_drain(step.now)
        and any(turn.from_agent for turn in session.turns.queue)
        and bool(_attached_agents(session) - {session.identity.id})
    )


def advance(session: Session, step: Step) -> None:
    if session.turns.is_waiting and not step.context.durable:
        turns.stop(session, step, "shutdown", "the supervisor shut down")
    while session.turns.is_waiting and session.reloads.in_use:
        session.reloads.refuse_first(step, step.context.shutting_down())
    busy = session.turns.is_busy or session.reloads.in_use
    if not step.context.durable:  # No later supervisor will know of the queued turns.
        for turn in list(session.turns.queue):
            if not (busy and turn.from_agent):
                turns.end_queued(session, step, "interrupted", "the supervisor shut down", turn)
    if not busy and not (step.context.within_drain(step.now) and _is_needed(session)):
        session.lifecycle.move(step, "hibernate")


def time_is_up(session: Session, step: Step) -> None:
    """With a store, only an ordinary turn that has begun is lost."""
    if step.context.durable and session.attempts.in_use:
        durable.shut_down(session, step)
    elif step.context.durable and not session.turns.running_id:
        session.turns.put_back()
    else:
        turns.stop(session, step, "shutdown", "the supervisor shut down")


def _is_needed(session: Session) -> bool:
    """Whether a session with no turn of its own must stay awake for the turn of another."""
    # A child keeps its agent between the turns that an ancestor gives it. This is not done for any
    # attached agent, because two idle sessions could then keep each other awake until the end.
    used_by_an_ancestor = not _attached_agents(session).isdisjoint(session.identity.lineage)
    woken_for_an_agent = any(
        isinstance(message, Call) and message.peer.is_local_agent
        for message in session.deferred.messages
    )
    # In a cluster, a hibernated session turns its clients away, and they could not answer.
    asks = any(question.via for question in session.questions.open.values())
    descendant_asks = asks and not session.family.child_waiting
    return used_by_an_ancestor or woken_for_an_agent or descendant_asks


def _attached_agents(session: Session) -> set[str]:
    """The incarnations of the sessions whose agents run on this node and have a handle here."""
    peers = (binding.peer for binding in session.attachments.bindings.values())
    return {peer.lineage[-1] for peer in peers if peer.is_local_agent}
