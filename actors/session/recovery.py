"""What happens when a session's step raises, which means that remoor has a bug.

The step may have changed half of what it meant to, so the state cannot be trusted.

With a store, that costs nothing but time. The step's write and effects are dropped, and the session
is loaded again, exactly as after a restart: its clients attach again and repeat their unanswered
requests, and its agent's worker repeats its unacknowledged signals. Nothing here ever erases.

Without a store there is nothing to go back to, so the session is closed as `crashed`. Its readers
may miss the events of the failed step.
"""

from contextlib import suppress

from remoor.actors import messages as m
from remoor.actors.context import Failures
from remoor.actors.effects import Discard, Effect, Kill, Send, TellLater, no_session
from remoor.actors.session import machine
from remoor.actors.session.rules import closing, naming, opening, relatives, turns
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step
from remoor.actors.storage import Found, NameChange, SetName
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import NONE

FAILURE_WINDOW = 60
"""A failure that comes within this many seconds of the last one counts as a repeat."""
MAX_RELOADS = 3
"""How many times in a row a session is loaded again when no request can be blamed."""
PAUSE_WINDOW = 1
"""A load begins with a pause if it comes within this many seconds of the session's giving up."""
RETRY_SECONDS = 10
"""How long after it gave up a session is loaded again, if no request asks for it sooner."""


def recover(session: Session, error: BaseException, now: float) -> list[Effect]:
    """Put the session right after its step raised, and return the effects to perform instead."""
    failed = machine.begin(session, now)
    why = RemoorError(
        "unavailable",
        f"session {session.identity.key!r} failed ({type(error).__name__}: {error!s:.200});"
        " the supervisor's log has the traceback",
    )
    if session.context.durable:
        session.step = None
        step = machine.begin(session, now)
        _load_again(session, step, failed, why)
    else:
        step = failed  # The state is not rolled back, so what the step did so far must be told.
        _close_as_crashed(session, step, why)
        # The waiting messages may meet the same bug, so each gets a step of its own.
        for message in session.deferred.take_all():
            step.tell_session(session.identity.key, message)
    _pass_on_moved_name(step, failed)
    return machine.finish(session, step)


def _pass_on_moved_name(step: Step, failed: Step) -> None:
    """A name that the store has moved stays moved, so its old session must still hear of that."""
    for message in failed.messages:
        match message:
            case Found(SetName(claim=None) as query, NameChange(done=True) as result):
                naming.announce_move(step, None, query, result)


def _load_again(session: Session, step: Step, failed: Step, why: RemoorError) -> None:
    """Drop the state, and queue all that the failed step consumed, to be handled after the load.

    The first failure is hidden from clients. If it repeats, the request that was being handled is
    refused with the cause. If it repeats with no request to blame, the session gives up.
    """
    me, lifecycle = session.identity, session.lifecycle
    failures = step.context.failures_of(me.tenant, me.key)
    repeat = step.now < failures.last_at + FAILURE_WINDOW
    culprit = _refusable(failed.handling) if repeat else None
    failures.reloads = (failures.reloads if repeat else 0) + (culprit is None)
    failures.last_at = step.now
    if session.stored:
        failures.agent = session.stored.agent.id if session.stored.agent else None
    giving_up = failures.reloads > MAX_RELOADS
    if culprit:
        step.refuse(culprit, why)

    for peer, handle in _attached_handles(session, failed):
        step.send(peer, c.Moved(handle))
    if session.stored is None:  # It was being created. Loading its key frees any claimed names.
        step.identity = failed.undone_creation or step.identity
        step.tell_parent(m.ChildGone)
    step.tell_directory(m.EvictionRefused(me.tenant, me.key))

    failures.was_loaded |= lifecycle.phase != "loading"
    has_slot = lifecycle.has_slot and not giving_up
    session.start_over(step, "loading")
    session.lifecycle.report_slot(step, has_slot)
    session.deferred.take_all()
    for message in failed.messages:
        if _is_handled_again(message) and not (culprit and message is failed.handling):
            session.deferred.add(message)
    if giving_up:
        if failures.was_loaded:
            _retry_later(session, step, failures, failed.was_closing)
        _give_up(session, step, failures, why)
    else:
        # No message is handled in this step, since it could meet the same bug.
        session.deferred.add_first(first := failed.was_closing or m.FinishRecovery())
        opening.load(session, step, first)


def _attached_handles(session: Session, failed: Step) -> list[tuple[m.Peer, int]]:
    """The handles that their clients take to be attached.

    A client whose `Open` the failed step took is still waiting for the reply. If it were told to
    attach again, it would attach twice, and then send each of its requests twice.
    """
    calls = (message for message in failed.messages if isinstance(message, m.Call))
    waiting = {
        (call.peer, call.request.handle) for call in calls if isinstance(call.request, c.Open)
    }
    bound = [(b.peer, b.handle) for b in session.attachments.bindings.values()]
    return [each for each in dict.fromkeys([*failed.ended_handles, *bound]) if each not in waiting]


def _is_handled_again(message: object) -> bool:
    """The senders of all other messages repeat them, or the load makes them pointless."""
    if isinstance(message, m.Call):
        return not isinstance(message.request, c.HandleRequest)
    return type(message) in machine.NEED_THE_SESSION or isinstance(message, m.Adopted)


def _retry_later(
    session: Session, step: Step, failures: Failures, was_closing: m.FinishRecovery | None
) -> None:
    """Without this, a session that no client asks for would never end its turn or its close."""
    closing = was_closing or next(filter(_orders_a_close, session.deferred.messages), None)
    failures.was_loaded = False
    if step.now >= failures.retry_at or (closing and not failures.retry_closes):
        # The margin is for a timer that fires early: a failure then must schedule the next retry.
        failures.retry_at = step.now + RETRY_SECONDS - 1
        failures.retry_closes = closing is not None
        relay = m.Relay(step.identity.tenant, step.identity.key, closing or m.FinishRecovery())
        step.effects.append(TellLater(RETRY_SECONDS, relay))


def _orders_a_close(message: object) -> bool:
    if isinstance(message, m.FinishRecovery):
        return message.close_reason is not None
    return isinstance(message, m.ParentClosed)


def _give_up(session: Session, step: Step, failures: Failures, why: RemoorError) -> None:
    """Leave the session in the store as it is. The next request for it tries to load it again.

    Its clients attach again at once. If that load did not pause, the session would fail, and
    perhaps start an agent, as fast as the machine can go.
    """
    failures.pause_until, failures.missed_news = step.now + PAUSE_WINDOW, True
    if failures.agent:
        step.effects.append(Discard(failures.agent))
    session.deferred.refuse_calls(step, why)
    session.deferred.skip_in_listings(step)
    for message in session.deferred.take_all():
        if isinstance(message, m.Adopt):
            relatives.refuse_child(step, message, why)
        elif isinstance(message, m.Adopted):
            relatives.decline_adoption(step, message)


def _close_as_crashed(session: Session, step: Step, why: RemoorError) -> None:
    # A name that the failed step was about to bind would be bound after the erasure, and stay.
    step.effects[:] = [effect for effect in step.effects if not isinstance(effect, SetName)]
    step.write().erase = True  # This frees a name that was bound, but that the step did not note.
    if call := _refusable(step.handling):
        session.deferred.remove(call)
        step.refuse(call, why)
    _answer_other_actors(session, step, why)
    session.deferred.refuse_calls(step, why)
    for call in _dropped_calls(session, step):
        step.refuse(call, why)
    if session.agent.id:
        step.effects.append(Kill(session.agent.id))

    handles = [(b.peer, b.handle) for b in session.attachments.bindings.values()]
    _end_incarnation(session, step)
    # An exception may have come between ending a binding and telling its client.
    for peer, handle in dict.fromkeys([*step.ended_handles, *handles]):
        step.send(peer, c.Detached(handle, "not_found", no_session(step.identity.key).message))


def _answer_other_actors(session: Session, step: Step, why: RemoorError) -> None:
    """Refuse all whose questions the failed step took. A second answer does them no harm."""
    me, still_deferred = step.identity, set(map(id, session.deferred.messages))
    for message in step.messages:
        if id(message) in still_deferred:
            continue
        if isinstance(message, m.Describe):
            step.tell_directory(m.Described(message.listing, me.tenant, me.key, None))
        elif isinstance(message, m.Adopt):
            relatives.refuse_child(step, message, why)
        elif isinstance(message, m.CopyWanted):
            step.tell_session(message.key, m.CopyMade(message.to, why))


def _end_incarnation(session: Session, step: Step) -> None:
    if session.lifecycle.exists:
        # Each of these may meet the same bug, and the last lines must run whatever happens.
        why = "the session crashed"
        with suppress(Exception):
            session.turns.end_after_failure(step, why)
            if session.turns.current:
                turns.end(session, step, "interrupted", error=why)
        with suppress(Exception):
            if session.turns.current:  # Another part was left in a state that it cannot end from.
                session.turns.end_current(step, "interrupted", NONE, why)
            turns.end_queued(session, step, "interrupted", why)
        session.family.close_children(step)
        with suppress(Exception):
            closing.erase(session, step, "crashed")
            return
    opening.undo_creation(session, step)
    session.lifecycle.report_slot(step, has_slot=False)
    session.start_over(step, "absent")


def _dropped_calls(session: Session, step: Step) -> list[m.Call]:
    """The requests that the failed step took from the line and did not answer.

    Those that came through a handle are left out, because they end with their handle.
    """
    sends = (effect for effect in step.effects if isinstance(effect, Send))
    answered = {(send.peer, getattr(send.message, "id", None)) for send in sends}
    return [
        call
        for call in step.messages
        if isinstance(call, m.Call)
        and not isinstance(call.request, c.HandleRequest)
        and (call.peer, call.request.id) not in answered
    ]


def _refusable(message: object) -> m.Call | None:
    call = message.call if isinstance(message, m.ForwardedAnswer) else message
    return call if isinstance(call, m.Call) and call.request.traits.replies else None
