"""How a session stops being awake: it hibernates, or it closes and is erased.

Both take several steps, because the agent, and for a close also the children, must stop first.
`erase` is the only code that deletes a stored session.
"""

from remoor.actors import messages as m
from remoor.actors.effects import SessionReaped, no_session
from remoor.actors.session.handlers import handles
from remoor.actors.session.parts.attachments import Binding
from remoor.actors.session.rules import relatives, turns
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step
from remoor.protocol.client import Close
from remoor.protocol.policy import bound

# The reasons.


@handles(Close)
def close_requested(session: Session, step: Step, binding: Binding, request: Close) -> None:
    session.lifecycle.reply_when_closed(m.Call(binding.peer, request))
    close(session, step, "requested", by=binding.peer.user)


def parent_closed(session: Session, step: Step, news: m.ParentClosed) -> None:
    if relatives.is_meant(session, step, news):
        close(session, step, "parent")


def watch_owners(session: Session, step: Step) -> None:
    if not session.attachments.update_owned(step):
        return
    owned, on_disconnect = session.attachments.owned, session.settings.on_disconnect
    step.note("session attached" if owned else "session detached", on_disconnect=on_disconnect)
    if not owned and on_disconnect == "close":
        close(session, step, "disconnected")


def reap(session: Session, step: Step, reason: str) -> None:
    _note_reaped(step, reason)
    if step.context.durable:
        session.lifecycle.move(step, "hibernate")
    else:
        close(session, step, reason)


def evict(session: Session, step: Step, request: m.Evict) -> None:
    lifecycle, me = session.lifecycle, session.identity
    needed = session.attachments.owned or session.has_work or session.is_kept_for_a_schedule
    if lifecycle.phase == "awake" and not needed:
        reap(session, step, "evicted")
    elif lifecycle.phase not in ("hibernating", "closing") or not lifecycle.has_slot:
        step.tell_directory(m.EvictionRefused(me.tenant, me.key))
    # Otherwise the session is about to give its slot up anyway.


def expire(session: Session, step: Step, news: m.Expire) -> None:
    lifecycle = session.lifecycle
    if not lifecycle.exists or lifecycle.inactive_since is None or session.schedules.in_use:
        return
    if lifecycle.phase != "hibernated" or session.has_work:
        lifecycle.restart_retention(step)  # It is in use, so the next sweep should not find it.
    elif lifecycle.inactive_since + bound(step.policy.retention) <= step.context.unix():
        _note_reaped(step, "retention")
        close(session, step, "ttl")


def _note_reaped(step: Step, reason: str) -> None:
    step.effects.append(SessionReaped(reason))
    step.note("session reaped", reason=reason)


# The way out.


def close(session: Session, step: Step, reason: str, by: str | None = None) -> None:
    if session.lifecycle.phase == "closing":
        return
    session.lifecycle.begin_closing(step, reason)
    while session.reloads.in_use:
        session.reloads.refuse_first(step, no_session(session.identity.key))
    turns.end_queued(session, step, "cancelled", f"the session closed ({reason})", by=by)
    turns.stop(session, step, "close", f"the session closed ({reason})", by=by)
    session.family.close_children(step)


def advance(session: Session, step: Step) -> None:
    """Take a hibernating or closing session as far as it can go now."""
    lifecycle = session.lifecycle
    if lifecycle.close_reason and session.family.hibernated:  # The store has found some more.
        session.family.close_children(step)
    if not session.turns.is_busy:
        session.agent.stop(step, lifecycle.close_reason or "hibernate")
    if session.agent.id or session.deferred.query:
        return
    if lifecycle.close_reason is None:
        _hibernate(session, step)
    elif not session.family.in_use:
        lifecycle.move(step, "all stopped")
        erase(session, step, lifecycle.close_reason)


def _hibernate(session: Session, step: Step) -> None:
    session.lifecycle.move(step, "agent stopped")
    session.lifecycle.restart_retention(step, session.is_active)
    step.note("session hibernated")
    relatives.tell_parent_of_work(session, step)
    if step.context.durable:
        session.readers.feed(step)
        session.log.free_memory(step.context)
        session.outcomes.free_memory()
        # The actor stays while a client is attached, but a secret must not stay for that reason.
        # A turn that is no longer dormant has just been answered, perhaps with a new context.
        if session.is_dormant:
            session.turns.drop_contexts()


def erase(session: Session, step: Step, reason: str) -> None:
    """End the incarnation: delete what is stored, and tell everyone who is attached."""
    me = session.identity
    session.log.event(step, "closed", None, reason=reason)
    step.note("session closed", reason=reason)
    if step.context.durable or session.settings.names or session.deferred.query:
        step.write().erase = True
    if step.context.durable:
        step.tell_directory(m.Erased())
    if me.recreated:
        step.context.remember_closed(me.origin)
    session.lifecycle.report_slot(step, has_slot=False)
    step.tell_parent(m.ChildGone)
    session.readers.flush(step)
    for call in session.lifecycle.close_calls:
        step.done(call.peer, call.request)
    session.attachments.dismiss_all(step, no_session(me.key))
    session.start_over(step, "absent")
