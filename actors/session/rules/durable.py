"""Durable turns: how an attempt records its work, how it ends, and how the next one begins.

    running ──suspended, or its agent is lost──▶ waiting ──due, and its records are read──▶ starting

A suspension is a request, which the worker may decline. Only the worker knows whether a step has
begun in the last moment, and cutting that short would run it twice although nothing had crashed.

The worker's half is `remoor/_worker/durable`.
"""

import math

from remoor.actors.session.parts.attempts import MAX_BACKOFF
from remoor.actors.session.parts.steps import MAX_SPANS, Replay
from remoor.actors.session.rules import turns
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step
from remoor.protocol import worker as w
from remoor.protocol.values import pack

# What a running attempt says.


def signal(session: Session, step: Step, signal: w.AttemptSignal) -> None:
    attempts, steps = session.attempts, session.steps
    if session.turns.running_id != signal.turn:
        return
    session.turns.sign_of_life(step)
    match signal:
        case w.Recorded():
            for steer in signal.steers:
                session.turns.steer_taken(step, steer)
            steps.record(step, signal.record)
            attempts.made_progress()
            step.effects.append(w.Stored(signal.agent, signal.n))
        case w.Checkpointed():
            _keep_only_waits(session, step, [])
            session.state.update(step, signal.state)
            attempts.forget_state()
            steps.clear(step)
            steps.record(step, signal.record)
            attempts.made_progress()
            step.effects.append(w.Stored(signal.agent, signal.n))
        case w.Emitting():
            steps.set_scope(step, signal.scope)
            if steps.span_count > MAX_SPANS:
                why = f"its steps interleaved their outputs {MAX_SPANS} times without a checkpoint"
                turns.stop(session, step, "cancel", why, status="failed")
        case w.Waiting():
            attempts.set_waiting(step, signal.waiting)
        case w.Suspended():
            _suspended(session, step, signal)


def _keep_only_waits(session: Session, step: Step, keys: list[str]) -> bool:
    """Drop the questions and sleeps that this attempt has not come to again.

    Return whether one of those questions had been answered.
    """
    session.sleeps.keep_only(keys)
    return session.questions.keep_only(step, keys)


# The end of an attempt.


def ask_to_suspend(session: Session, step: Step, force: bool = False) -> None:
    agent, turn = session.agent.id, session.turns.running_id
    assert agent and turn
    reason = "shutdown" if step.context.draining else "suspend"
    session.attempts.ask_to_suspend(step, agent, turn, reason, force)


def shut_down(session: Session, step: Step) -> None:
    """The drain is over, and the turn is left to the next supervisor."""
    if session.turns.running_id:
        ask_to_suspend(session, step, force=True)
    else:
        failed(session, step, "the supervisor shut down", counts=False)


def _suspended(session: Session, step: Step, signal: w.Suspended) -> None:
    attempts, turn = session.attempts, session.turns.current
    assert turn is not None
    if turn.phase == "stopping":  # A cancel crossed the suspension.
        turns.end(session, step, "cancelled")
        session.agent.stop(step, "suspend")
        return
    # An attempt that is cut short at work may yet have come to its other questions.
    only_waited = attempts.waiting_since is not None
    attempts.suspend(step, only_waited and _keep_only_waits(session, step, signal.waits))
    _end_attempt(session, step)
    if attempts.exhausted:
        _give_up(session, step, "because it asked another question than the one that was answered")
        return
    if any(t.phase == "offered" and t.id not in signal.steers for t in session.turns.queue):
        attempts.steered(step)  # That steer crossed the suspension.
    notice_ended_waits(session, step)
    until = step.unix if attempts.due else session.wake_at(with_schedules=False)
    session.log.event(step, "turn_suspended", turn.id, until=None if until == math.inf else until)
    step.note("turn suspended", turn=turn.id)


def failed(session: Session, step: Step, reason: str, counts: bool) -> None:
    """The attempt's agent is lost, or could not start."""
    attempts, turn = session.attempts, session.turns.current
    assert turn is not None
    attempts.fail(step, counts and attempts.forced_since is None)
    _end_attempt(session, step)
    if attempts.exhausted:
        _give_up(session, step, f"because {reason}")
    else:
        step.note("attempt failed", turn=turn.id, attempt=attempts.number, reason=reason)


def begin_without_agent(session: Session, step: Step) -> None:
    """Make the current turn durable if its agent is, although that has failed before saying so."""
    limit = step.context.agent_attempts.get(step.agent_name)
    if limit and session.turns.is_busy and not session.attempts.in_use:
        session.attempts.begin_turn(step, limit, session.turns.take_timeout())


def _end_attempt(session: Session, step: Step) -> None:
    session.steps.set_scope(step, None)
    session.questions.agent_left()
    session.turns.end_attempt(step)
    session.agent.stop(step, "suspend")


def _give_up(session: Session, step: Step, why: str) -> None:
    count = session.attempts.failures
    error = f"{count} attempts in a row failed, {why}" if count > 1 else f"it failed, {why}"
    turns.end(session, step, "interrupted", error=error)


# The next attempt.


def notice_ended_waits(session: Session, step: Step) -> None:
    """A suspended turn is due once it has an answer or has slept, whether or not it can run yet."""
    attempts = session.attempts
    ended = session.questions.undelivered or session.sleeps.any_over
    if ended and attempts.suspended and attempts.next_at is None:
        attempts.make_due(step)


def advance(session: Session, step: Step) -> None:
    """Begin a waiting turn's next attempt once it is due, and the last one's agent has gone."""
    context = step.context
    # A request that has woken the session is still among the deferred messages.
    if (
        session.is_dormant
        and context.durable
        and not (context.draining or session.deferred.messages)
    ):
        session.lifecycle.move(step, "hibernate")
        return
    attempts, steps = session.attempts, session.steps
    if not attempts.due or session.agent.id or step.context.draining:
        return
    if session.agent.not_served(step):
        attempts.put_off(step, MAX_BACKOFF)
        advance(session, step)
        return
    if attempts.reading_since is None:
        attempts.set_reading(step, True)
        steps.begin_reading(step)
    if replay := steps.take_replay(step):
        _begin_attempt(session, step, replay)


def stop_reading(session: Session, step: Step) -> None:
    """The store has not answered, so the records are asked for again."""
    session.steps.stop_reading()
    session.attempts.set_reading(step, False)


def _begin_attempt(session: Session, step: Step, replay: Replay) -> None:
    has_started = session.turns.started_id is not None
    if (state := session.attempts.begin_next(has_started)) is not None:
        session.state.update(step, state)
    withdrawn = replay.withdrawn()
    turn = session.turns.begin_attempt(withdrawn)
    if has_started:
        number = session.attempts.number
        session.log.event(step, "turn_resumed", turn.id, attempt=number, withdrawn=pack(withdrawn))
        step.note("turn resumed", turn=turn.id, attempt=number)
    if withdrawn:
        session.readers.tell_withdrawn(step, turn)
    session.agent.launch(step, session.settings.config, session.state.data, replay.records)


def run(session: Session, step: Step, agent: str) -> None:
    """Give the current turn to an agent that is ready, if the turn or the agent is durable."""
    attempts, limit = session.attempts, session.agent.attempts
    if not limit:
        turns.end(session, step, "interrupted", error="its agent is no longer durable")
        return
    if attempts.number:
        attempts.set_limit(limit)
    else:
        attempts.begin_turn(step, limit, session.turns.take_timeout())
    turns.run(session, step, agent, attempts.number)
    session.questions.agent_ready(step, agent)
    session.sleeps.send_ends_again(step, agent)
