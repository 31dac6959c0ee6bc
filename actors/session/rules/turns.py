"""The requests that submit, cancel, await and read turns, and how a turn is stopped and ended."""

from remoor.actors.messages import Call, Peer
from remoor.actors.session.handlers import handles
from remoor.actors.session.parts.attachments import Binding
from remoor.actors.session.parts.turn import Turn
from remoor.actors.session.rules import rewinding
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step
from remoor.protocol import client as c
from remoor.protocol import values
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import NONE
from remoor.protocol.worker import CancelReason

MAX_READERS = 4096
"""How many readers and waiting `result()` calls a session may have."""

CANCELLED_BY_CLIENT = "a client cancelled it"

STATUSES: dict[CancelReason, str] = {
    "cancel": "cancelled",
    "interrupt": "cancelled",
    "close": "cancelled",
    "timeout": "timed_out",
    "shutdown": "interrupted",
}
"""How a turn ends that was stopped for each reason."""


@handles(c.Submit)
def submit(session: Session, step: Step, binding: Binding, request: c.Submit) -> None:
    digest = values.digest(request.input)
    turn = session.turns.find(request.turn)
    if turn:
        turn.check_input(digest)
    if request.window:
        _check_room_for_reader(session)
    turn = turn or accept(session, step, binding.peer, request, digest)
    if turn is None:  # The request waits for the store, and will come here again.
        return
    step.done(binding.peer, request)
    if request.window:
        session.readers.add(step, binding, request.id, request.window, turn)


def accept(
    session: Session, step: Step, peer: Peer, request: c.Submit, digest: bytes
) -> Turn | None:
    step.context.check_takes_work(peer, step.now)
    if refusal := session.agent.launch_refusal(step):
        raise refusal
    if request.replaces and not rewinding.rewind(
        session, step, Call(peer, request), request.replaces
    ):
        return None
    turn = session.turns.accept(step, peer, request, digest, session.is_reloading)
    if turn.interrupts:
        stop(session, step, "interrupt", "a later submit interrupted it", by=peer.user)
    elif turn.phase == "offered":
        session.attempts.steered(step)
    return turn


@handles(c.Cancel)
def cancel(session: Session, step: Step, binding: Binding, request: c.Cancel) -> None:
    turns, user = session.turns, binding.peer.user
    if request.turn is None:
        end_queued(session, step, "cancelled", CANCELLED_BY_CLIENT, by=user)
        stop(session, step, "cancel", CANCELLED_BY_CLIENT, by=user)
        session.outcomes.complete(step, binding.peer, request)
        return
    turn = turns.find_unfinished(request.turn)
    if turn and turn.phase == "taken":
        raise RemoorError(
            "conflict",
            f"the running turn has taken the steer {turn.id!r}; cancel turn {turns.running_id!r}",
        )
    if turn and turn is turns.current:
        stop(session, step, "cancel", CANCELLED_BY_CLIENT, by=user)
    elif turn:
        end_queued(session, step, "cancelled", CANCELLED_BY_CLIENT, only=turn, by=user)
    step.done(binding.peer, request)


@handles(c.Await)
def await_result(session: Session, step: Step, binding: Binding, request: c.Await) -> None:
    turn = session.turns.get(step, request.turn)
    if request.digest is not None:
        turn.check_input(request.digest)
    if turn.phase == "ended" or not request.wait:
        session.turns.send_result(step, binding, request.id, turn)
        return
    _check_room_for_reader(session)
    session.turns.add_waiter(binding, request.id, turn)
    session.readers.only_wants_result(binding, turn)


@handles(c.Read)
def read(session: Session, step: Step, binding: Binding, request: c.Read) -> None:
    _check_room_for_reader(session)
    turn = session.turns.get(step, request.turn) if request.turn else None
    session.readers.read(step, binding, request, turn)


@handles(c.Unread)
def unread(session: Session, step: Step, binding: Binding, request: c.Unread) -> None:
    session.readers.remove(binding, request.id)
    session.turns.remove_waiter(binding, request.id)


def _check_room_for_reader(session: Session) -> None:
    if len(session.readers.all) + len(session.turns.waiters or ()) >= MAX_READERS:
        raise RemoorError("capacity", f"a session has at most {MAX_READERS} readers; end some")


def run(session: Session, step: Step, agent: str, attempt: int = 0) -> None:
    """Give the current turn to an agent that is ready."""
    queue = session.turns
    queue.run(step, agent, attempt)
    if queue.current and attempt <= 1:
        session.state.turn_started(queue.current.started_seq, queue.oldest_number or 0)


def stop(
    session: Session,
    step: Step,
    reason: CancelReason,
    error: str,
    status: str = "",
    by: str | None = None,
) -> None:
    """Make the current turn end: at once, or when its agent has let go. The first reason holds.

    `by` is the user who asked for that.
    """
    if not session.turns.can_be_stopped:
        return
    session.turns.note_stopped_by(by)
    if session.turns.running_id:
        session.turns.ask_to_stop(step, reason, status or STATUSES[reason], error)
    else:
        end(session, step, status or STATUSES[reason], error=error)


def end(
    session: Session, step: Step, status: str, value: bytes = NONE, error: str | None = None
) -> None:
    """End the current turn. Its questions are withdrawn first, so its end is its last event."""
    if session.optional_parts:
        session.questions.turn_ending(step)
        session.sleeps.keep_only(())
        session.attempts.end_turn()
        session.steps.end_turn(step)
    session.turns.end_current(step, status, value, error)
    session.state.turn_ended(step, session.log.head)
    session.lifecycle.record_activity(step)


def end_queued(
    session: Session,
    step: Step,
    status: str,
    reason: str,
    only: Turn | None = None,
    by: str | None = None,
) -> None:
    if session.turns.queue:
        session.turns.end_queued(step, status, reason, only, by)
        session.lifecycle.record_activity(step)
