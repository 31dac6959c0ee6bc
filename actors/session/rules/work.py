"""What an awake session does next: a reload if one is waiting, and otherwise the next turn."""

from remoor.actors.session.handlers import handles
from remoor.actors.session.parts.attachments import Binding
from remoor.actors.session.rules import draining, durable, relatives, turns
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step
from remoor.protocol.client import Reconfigure
from remoor.protocol.errors import RemoorError


@handles(Reconfigure)
def reconfigure(session: Session, step: Step, binding: Binding, request: Reconfigure) -> None:
    if refusal := session.agent.not_served(step):
        raise refusal
    session.reloads.add(step, binding.peer, request, has_turn=session.turns.current is not None)


def advance(session: Session, step: Step) -> None:
    queue, agent = session.turns, session.agent
    while queue.current is None and session.is_reloading:
        if not _advance_reload(session, step):
            return
    if queue.current is None and queue.queue and draining.may_start_a_turn(session, step):
        queue.take_next()
    if queue.current and queue.current.phase in ("starting", "waiting"):
        _start(session, step)
        if not queue.current:
            advance(session, step)  # The turn has ended, and others may have been waiting for it.
    elif queue.current is None and agent.retiring and not session.holds.of_agent:
        agent.stop(step, "reload")


def _start(session: Session, step: Step) -> None:
    """Get the current turn to an agent."""
    queue, agent = session.turns, session.agent
    resumed = bool(session.optional_parts) and session.attempts.in_use
    if resumed and agent.id is None and not queue.is_waiting:
        # The agent was still starting, so this is no fault of the turn's, and may be a handoff.
        durable.failed(session, step, "its agent did not outlive the supervisor", counts=False)
    if queue.is_waiting:
        durable.advance(session, step)
    if not queue.is_busy:
        return
    if agent.retiring and not session.holds.of_agent:
        agent.stop(step, "reload")
    if agent.id and agent.phase == "ready":
        (durable.run if resumed or agent.attempts else turns.run)(session, step, agent.id)
        # The parent counts a child's work for up to `max_turn` from the last news of it.
        relatives.tell_parent_of_work(session, step)
    elif agent.id is None and (refusal := agent.launch_refusal(step)):
        turns.end(session, step, "failed", error=refusal.message)
        turns.end_queued(session, step, "failed", refusal.message)
    elif agent.id is None:
        agent.launch(step, session.settings.config, session.state.data)


def _advance_reload(session: Session, step: Step) -> bool:
    """Take the first reload as far as it can go now, and return whether it is over."""
    reloads, agent = session.reloads, session.agent
    reload = reloads.queue[0]
    if reload.config is None:
        try:
            _check_no_child_works(session)
            reloads.begin(step, session.settings.config)
        except RemoorError as refusal:
            reloads.refuse_first(step, refusal)
            return True
    assert reload.config is not None
    if agent.id is None:
        reloads.launched(agent.launch(step, reload.config, session.state.data))
    elif agent.id != reload.agent:
        agent.stop(step, "reload")
    elif agent.phase == "ready":
        # The config changes only now, so an agent that cannot start leaves the old one in place.
        session.settings.set_config(step, reload.config)
        agent.reset_restarts()
        session.log.event(step, "reloaded", None, config=reload.config)
        step.note("session reloaded")
        reloads.complete(step)
        return True
    return False


def _check_no_child_works(session: Session) -> None:
    if session.family.child_working:
        why = f"a child of {session.identity.key!r} has work; wait or close it"
        raise RemoorError("children_attached", why)
