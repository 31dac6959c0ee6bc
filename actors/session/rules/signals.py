"""What the agent says, and what follows when it is lost or does not start."""

from remoor.actors.messages import Blame, Evacuate, Lost
from remoor.actors.session.rules import durable, turns
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step
from remoor.protocol import worker as w


def output(session: Session, step: Step, signal: w.Output) -> None:
    """Outputs are most of the traffic, so they have a handler of their own."""
    if session.agent.accept(signal):
        session.turns.output(step, signal)
        step.outputs_have_waited |= signal.waited
        if session.agent.attempts:
            session.steps.output_logged()


def signal(session: Session, step: Step, signal: w.Signal) -> None:
    agent = session.agent
    if not agent.accept(signal):
        if isinstance(signal, w.Stopped) and agent.has_missed_signals_before(signal):
            # The pool forgets an agent that has stopped, and would drop what is being sent again.
            agent.reclaim(step)
        return
    match signal:
        case w.Ended():
            _ended(session, step, signal)
        case w.Started():
            agent.started(step, signal)
        case w.AttemptSignal():
            durable.signal(session, step, signal)
        case w.Saved():
            session.attempts.remember_state(session.state.data)
            if not agent.outdated:
                session.state.update(step, signal.state)
            step.effects.append(w.Stored(signal.agent, signal.n))
        case w.Asked():
            session.questions.asked(step, signal, session.turns.running_id, agent.attempts > 0)
        case w.Sleeping():
            session.sleeps.begin(step, signal)
        case w.Unasked():
            session.sleeps.forget(signal.question)
            session.questions.no_longer_asked(step, signal.question)
        case w.Took():
            session.turns.steer_taken(step, signal.steer)
        case w.Held():
            session.holds.agent_hold(step, signal)
        case w.Stopped():
            _stopped(session, step, signal)


def _ended(session: Session, step: Step, signal: w.Ended) -> None:
    if session.turns.running_id != signal.turn:
        return
    if signal.state is not None:
        session.state.update(step, signal.state)
    status = "completed" if signal.error is None else "failed"
    turns.end(session, step, status, signal.value, signal.error)


def _stopped(session: Session, step: Step, signal: w.Stopped) -> None:
    reason = signal.error or "it stopped by itself"
    if session.agent.phase == "starting":
        _failed_to_start(session, step, reason)
    elif _has_attempt(session):  # It is told to stop if its worker retires while it starts.
        durable.failed(session, step, reason, counts=session.agent.phase != "stopping")
    elif session.turns.running_id:
        turns.end(session, step, "interrupted", error=reason)
    session.agent.stopped(step)
    session.holds.release_agent()


def heartbeat(session: Session, step: Step, beat: w.Beat) -> None:
    if beat.agent == session.agent.id:
        session.turns.sign_of_life(step)


def evacuate(session: Session, step: Step, news: Evacuate) -> None:
    if news.agent == session.agent.id:
        session.agent.retire()


def lost(session: Session, step: Step, news: Lost) -> None:
    agent, blame = session.agent, news.blame
    if news.agent != agent.id:
        return
    was_starting = agent.phase == "starting"
    agent.lost(step, news.reason, blame)
    session.holds.release_agent()
    at_fault = blame == "certain" or (blame == "suspect" and agent.restarts.needs_own_worker)
    if _has_attempt(session):
        if blame == "suspect":  # `attempts` replaces `max_restarts`, but suspects are isolated.
            agent.count_crash(step, blame)
        durable.failed(session, step, news.reason, counts=blame != "none")
    elif was_starting and at_fault:
        _failed_to_start(session, step, news.reason, blame, news.agent)
    elif was_starting:  # It has run no turn yet, so its turn can wait for the next agent.
        agent.count_crash(step, blame)
    elif session.turns.running_id:
        agent.count_crash(step, blame)
        turns.end(session, step, "interrupted", error=news.reason)


def start_timed_out(session: Session, step: Step) -> None:
    _failed_to_start(session, step, "it ran past start_timeout")
    session.agent.stop(step, "reload")


def kill_timed_out(session: Session, step: Step) -> None:
    assert session.agent.id is not None
    lost(session, step, Lost(session.agent.id, "the agent was killed", "suspect"))


def _failed_to_start(
    session: Session, step: Step, reason: str, blame: Blame = "certain", agent: str | None = None
) -> None:
    """Fail the reload or the turn for which an agent, by default the present one, was launched."""
    error = f"the agent could not start: {reason}"
    reload = session.reloads.under_way
    if reload and reload.agent == (agent or session.agent.id):
        session.reloads.complete(step, f"{error}; the config is unchanged")
        return
    durable.begin_without_agent(session, step)
    if _has_attempt(session):
        durable.failed(session, step, error, counts=True)
        return
    session.agent.count_crash(step, blame)
    if session.turns.is_busy:
        turns.end(session, step, "failed", error=error)


def _has_attempt(session: Session) -> bool:
    """Whether the agent is running, or was launched for, a durable turn that is to go on."""
    turn = session.turns.current
    return turn is not None and turn.phase in ("starting", "running") and session.attempts.in_use
