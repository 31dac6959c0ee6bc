"""What happens at each kind of deadline, in code and in the words that `remoor why` shows."""

from collections.abc import Callable
from typing import Any, NamedTuple

from remoor.actors.effects import store_failed
from remoor.actors.messages import Due, Wake
from remoor.actors.session.rules import (
    closing,
    draining,
    durable,
    opening,
    scheduling,
    signals,
    turns,
)
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step
from remoor.protocol.errors import RemoorError
from remoor.protocol.worker import CancelReason

Action = Callable[[Session, Step, Any], object]
"""Its last argument is the question, hold, child or reader that the deadline is about."""


class Expiry(NamedTuple):
    words: str
    act: Action


def due(session: Session, step: Step, message: Due | Wake) -> None:
    """The reaper's message may be early or stale, so the state is asked what is really due."""
    when, cause, subject = session.deadline()
    if when <= step.now:
        EXPIRIES[cause].act(session, step, subject)


def _opening(session: Session, step: Step, _: None) -> None:
    if session.lifecycle.phase == "loading":
        opening.load_timed_out(session, step)
    else:
        why = RemoorError("unavailable", "the session could not be opened in time")
        opening.fail(session, step, why)


def _query(session: Session, step: Step, _: None) -> None:
    session.deferred.forget_query()
    session.deferred.refuse_calls(step, store_failed("it does not answer"))


def _stop_turn(reason: CancelReason, error: str) -> Action:
    return lambda session, step, _: turns.stop(session, step, reason, error)


EXPIRIES: dict[str, Expiry] = {
    "opening": Expiry("the request that waits for it is refused", _opening),
    "query": Expiry("it stops waiting for the store", _query),
    "start_timeout": Expiry(
        "the agent fails unless it has started",
        lambda session, step, _: signals.start_timed_out(session, step),
    ),
    "kill_after": Expiry(
        "the agent is killed unless it has stopped",
        lambda session, step, _: session.agent.kill(step),
    ),
    "killed": Expiry(
        "the killed agent counts as dead",
        lambda session, step, _: signals.kill_timed_out(session, step),
    ),
    "max_turn": Expiry(
        "the turn times out (max_turn)", _stop_turn("timeout", "it ran past max_turn")
    ),
    "timeout": Expiry(
        "the turn times out (its timeout)", _stop_turn("timeout", "it ran past its timeout")
    ),
    "stall": Expiry(
        "the turn times out unless it shows life (stall)",
        _stop_turn("timeout", "it gave no output or heartbeat within stall"),
    ),
    "drain": Expiry(
        "the turn is interrupted, as the supervisor is shutting down",
        lambda session, step, _: draining.time_is_up(session, step),
    ),
    "idle in drain": Expiry(
        "it hibernates, as the supervisor is shutting down",
        lambda session, step, _: None,  # `draining.advance` follows every message.
    ),
    "question": Expiry(
        "a question times out",
        lambda session, step, id: session.questions.settle(step, id, "timed_out"),
    ),
    "sleep": Expiry(
        "a sleep ends",
        lambda session, step, id: session.sleeps.end(step, id, session.turns.agent),
    ),
    "suspend_after": Expiry(
        "the turn is suspended (suspend_after)",
        lambda session, step, _: durable.ask_to_suspend(session, step),
    ),
    "attempt": Expiry(
        "the turn's next attempt is due", lambda session, step, _: session.attempts.make_due(step)
    ),
    "records": Expiry(
        "it asks the store again for the turn's records",
        lambda session, step, _: durable.stop_reading(session, step),
    ),
    "schedule": Expiry("a schedule fires", scheduling.fire),
    "schedule again": Expiry("a firing that was refused is tried again", scheduling.fire),
    "wake again": Expiry(
        "it asks again for room to wake",
        lambda session, step, _: session.lifecycle.may_wake_again(),
    ),
    "agent hold": Expiry(
        "a hold is dropped (max_turn)", lambda session, step, key: session.holds.expire(step, key)
    ),
    "client hold": Expiry(
        "a hold is dropped (max_turn)", lambda session, step, key: session.holds.expire(step, key)
    ),
    "child": Expiry(
        "a child's work stops counting (max_turn)",
        lambda session, step, key: session.family.set_working(step, key, False),
    ),
    "reader": Expiry(
        "a stalled reader stops slowing the agent",
        lambda session, step, reader: session.readers.stop_pacing(reader),
    ),
    "children": Expiry(
        "it closes without its children",
        lambda session, step, _: session.family.give_up_on_children(),
    ),
    "owners": Expiry(
        "it closes unless an owner returns (grace)",
        lambda session, step, _: closing.close(session, step, "disconnected"),
    ),
    "ttl": Expiry(
        "it is reaped (ttl)", lambda session, step, _: closing.reap(session, step, "ttl")
    ),
    "grace": Expiry(
        "it is reaped (grace)", lambda session, step, _: closing.reap(session, step, "grace")
    ),
}
