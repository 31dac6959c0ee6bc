"""`step(session, message, now) -> effects`, and the table of who handles which message."""

from collections.abc import Callable
from functools import partial
from typing import Any

from remoor.actors import messages as m
from remoor.actors.effects import Effect, Retry, store_failed
from remoor.actors.session import describe, expiry, persistence, requests
from remoor.actors.session.rules import (
    attaching,
    closing,
    draining,
    durable,
    forking,
    history,
    naming,
    opening,
    relatives,
    signals,
    work,
)
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step
from remoor.actors.storage import (
    CopyHistory,
    Failed,
    FindChildren,
    Found,
    Load,
    LoadOutcome,
    LoadState,
    ReadLog,
    ReadSteps,
    ReadTurns,
    SetName,
)
from remoor.protocol import worker as w
from remoor.protocol.policy import bound

Handler = Callable[[Session, Step, Any], None]


def step(session: Session, message: object, now: float) -> list[Effect]:
    """Handle one message. Any `Write` comes first among the effects."""
    if type(message) is w.Output:
        return finish(session, take_output(session, message, now))
    current = begin(session, now)
    current.messages = (*session.deferred.messages, message)
    if reason := session.lifecycle.close_reason:
        current.was_closing = m.FinishRecovery(session.identity.id, reason)
    if session.lifecycle.working and session.agent_waits:
        session.turns.sign_of_life(current)  # `stall` counts only from the end of the wait.
    _handle(session, current, message)
    if session.deferred.messages:
        serve_deferred(session, current)
    return finish(session, current)


def take_output(session: Session, output: w.Output, now: float) -> Step:
    """Log an output, and leave the step open. The next message's `step` finishes it.

    The actor uses this when more mail is waiting, so that a burst of outputs is sent as one.
    """
    current = begin(session, now)
    signals.output(session, current, output)
    return current


def begin(session: Session, now: float) -> Step:
    if session.step is None:
        session.step = Step(session.context, session.identity, now)
    session.step.now = now
    return session.step


def _handle(session: Session, step: Step, message: object) -> None:
    step.handling = message
    phase, kind = session.lifecycle.phase, type(message)
    if phase == "loading" and not session.deferred.query and kind in CAUSE_A_LOAD:
        opening.load(session, step, message)
    # A session that is being created refuses `Adopt` at once. If that waited, two new sessions
    # that name each other as parent would wait for each other for ever. A listing goes on
    # without it too, because getting a slot can take as long as another agent needs to stop.
    must_wait = phase == "loading" or (phase == "creating" and kind not in (m.Adopt, m.Describe))
    if must_wait and kind in NEED_THE_SESSION:
        session.deferred.add(message)
    else:
        HANDLERS[kind](session, step, message)
    advance(session, step)


def serve_deferred(session: Session, step: Step) -> None:
    """Offer the deferred messages again, in order, for as long as that gets anywhere."""
    deferred = session.deferred

    def blocked() -> bool:
        return bool(deferred.query or session.lifecycle.opening)

    while deferred.messages and (deferred.unfinished or not blocked()):
        phase = session.lifecycle.phase
        if phase == deferred.stuck_in:
            return
        deferred.stuck_in = None
        taken = deferred.offer_again(partial(_handle, session, step), blocked)
        if deferred.unfinished:
            return
        if not taken and session.lifecycle.phase == phase:
            # What waits for the agent to stop need not be offered again until it has.
            if phase in ("hibernating", "closing") and not blocked():
                deferred.stuck_in = phase
            return


def advance(session: Session, step: Step) -> None:
    """Do whatever the state now calls for. Handlers only change the state."""
    lifecycle, context = session.lifecycle, step.context
    if not lifecycle.exists or context.store_error:
        return
    closing.watch_owners(session, step)
    if session.optional_parts:
        session.family.search_if_short(step, closing=lifecycle.phase == "closing")
        if session.turns.is_waiting:
            durable.notice_ended_waits(session, step)
    if lifecycle.phase == "awake":
        work.advance(session, step)
        if context.drain_until is not None:
            draining.advance(session, step)
    if lifecycle.phase in ("hibernating", "closing"):
        closing.advance(session, step)
    if lifecycle.phase == "absent":
        return
    if lifecycle.phase == "hibernated" and context.handing_over:
        attaching.redirect_clients(session, step)
    if lifecycle.phase == "hibernated" and session.turns.in_use:
        opening.wake_if_a_turn_is_due(session, step)
    if session.optional_parts or lifecycle.waiting:
        _watch_waiting(session, step)
    if lifecycle.working != session.has_work:
        lifecycle.set_working(step, not lifecycle.working)
        relatives.tell_parent_of_work(session, step)
    needed = session.attachments.owned or session.is_kept_for_a_schedule
    lifecycle.update_slot(step, needed, session.settings.on_disconnect == "keep")


def _watch_waiting(session: Session, step: Step) -> None:
    """The time for which a durable turn waits counts neither here nor in any ancestor."""
    waiting = session.only_waits
    session.turns.count_time(step, not waiting)
    if waiting != session.lifecycle.waiting:
        session.lifecycle.set_waiting(waiting)
        relatives.tell_parent_of_work(session, step)


def finish(session: Session, step: Step) -> list[Effect]:
    """Send what is new, derive the write and the deadline, and return the step's effects."""
    context, readers, agent = step.context, session.readers_if_any, session.agent
    if agent.attempts and step.messages:
        session.steps.skip_other_events(step)
    if readers:
        readers.feed(step)
    if acknowledging := agent.needs_acknowledgement:
        turn = session.turns.current
        stopping = turn is not None and turn.phase == "stopping"
        agent.acknowledge(step, hold_back=not stopping and session.readers.are_behind(step))
    if session.log.size_in_memory > context.log_share:
        session.log.trim(context, keep_from=session.readers.oldest_paced_seq())
    if context.old_states.size:
        context.old_states.shrink_to(bound(step.policy.total_replay_bytes) - context.log_size)
    if not context.limiting_logs and context.log_size > bound(step.policy.total_replay_bytes):
        context.limiting_logs = True
        step.tell_directory(m.LogMemoryExceeded())

    if context.durable and session.lifecycle.exists:
        persistence.save(session, step)
    # Outputs put deadlines off, and a `Due` that comes early is harmless. Only the flow control
    # that they set off can bring one forward.
    if step.messages or acknowledging or (readers and readers.stalled):
        session.due_at = session.deadline()[0]
    if step.messages:  # Outputs alone leave no part empty.
        session.drop_unused_parts()
    session.step = None
    return [*step.writes, *step.effects] if step.writes else step.effects


# The store's answers. Each carries its query, so a late one is not taken for the present one.


def _found(session: Session, step: Step, found: Found) -> None:
    query, value = found.query, found.value
    awaited = query is session.deferred.query
    call = session.deferred.end_query() if awaited else None
    match query:
        case ReadLog():
            session.readers.fetched(step, query, value)
        case ReadSteps():
            session.steps.fetched(step, query, value)
        case ReadTurns():
            history.found(session, step, query, value)
        case FindChildren() if query is session.family.search:
            session.family.found(value)
        case SetName(claim=None):
            naming.bound(session, step, call, query, value)
        case SetName() if awaited:
            opening.name_claimed(session, step, query, value)
        case CopyHistory() if awaited:
            opening.copied(session, step, m.CopyMade(query.to, forking.from_store(query, value)))
        case LoadOutcome() | LoadState() if call:
            step.found = found
            session.deferred.add_first(call)
        case LoadOutcome() if awaited:
            session.outcomes.loaded(step, query.key, value)
        case Load() if awaited:
            opening.loaded(session, step, query, value)


def _failed(session: Session, step: Step, failed: Failed) -> None:
    query, deferred = failed.query, session.deferred
    if isinstance(query, ReadLog):
        session.readers.fetch_failed(step, query, failed.reason)
    elif isinstance(query, ReadTurns):
        history.failed(session, step, query, failed.reason)
    elif query is session.family.search or query is session.steps.query:
        step.effects.append(Retry(query))
    elif query is deferred.query and session.lifecycle.phase == "creating":
        opening.fail(session, step, store_failed(failed.reason))
    elif query is deferred.query:
        deferred.refuse_calls(step, store_failed(failed.reason))
        if deferred.messages:
            step.effects.append(Retry(query))
        else:
            deferred.forget_query()


def _finish_recovery(session: Session, step: Step, message: m.FinishRecovery) -> None:
    if not session.lifecycle.exists:
        session.lifecycle.report_slot(step, has_slot=False)
    elif message.close_reason and message.id == session.identity.id:
        closing.close(session, step, message.close_reason)
    else:  # A session that was awake without an agent has been loaded as hibernated.
        relatives.tell_parent_of_work(session, step)


NEED_THE_SESSION: dict[type, Handler] = {
    m.Describe: describe.describe,
    m.Expire: closing.expire,
    m.Wake: expiry.due,
    m.NameMoved: naming.name_moved,
    m.FinishRecovery: _finish_recovery,
    m.ForwardedAnswer: requests.forwarded_answer,
    m.Adopt: relatives.adopt,
    m.ParentClosed: closing.parent_closed,
    m.ParentReloaded: relatives.parent_reloaded,
    **dict.fromkeys(m.FromChild.__subclasses__(), relatives.from_child),
}
"""These messages wait while the session is being loaded or created."""

CAUSE_A_LOAD = {m.Call, *NEED_THE_SESSION}

HANDLERS: dict[type, Handler] = {
    **NEED_THE_SESSION,
    m.Call: requests.receive,
    m.Disconnected: attaching.disconnected,
    m.Due: expiry.due,
    m.ContextChanged: lambda session, step, message: None,  # `advance` and `finish` act on it.
    m.Continue: lambda session, step, message: None,  # `serve_deferred` acts on it.
    m.SlotReply: opening.slot_reply,
    m.Evict: closing.evict,
    m.Adopted: opening.adopted,
    m.CopyWanted: forking.copy_from_memory,
    m.CopyMade: opening.copied,
    m.Lost: signals.lost,
    m.Evacuate: signals.evacuate,
    w.Beat: signals.heartbeat,
    **{kind: signals.signal for kind in w.Signal.__subclasses__() if kind is not w.Output},
    **dict.fromkeys(w.AttemptSignal.__subclasses__(), signals.signal),
    Found: _found,
    Failed: _failed,
}
