"""How a session stops being awake: hibernated, closed, or ended by a crash."""

from contextlib import suppress

from remoor.actors.effects import Kill, no_session
from remoor.actors.messages import (
    Describe,
    Described,
    Evict,
    Expire,
    From,
    ParentClosed,
    Spared,
    Standing,
)
from remoor.actors.session import agent, bindings, family, log, memos, readers, record, turns
from remoor.actors.session.state import Binding, Session
from remoor.protocol.client import Close
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import bound
from remoor.protocol.values import NONE


def reap(s: Session, reason: str) -> None:
    s.note("session reaped", reason=reason)
    if s.world.durable:
        s.move("hibernate")
    else:
        close(s, reason)


def evict(s: Session, m: Evict) -> None:
    if s.phase == "awake" and not s.owned and not s.has_work:
        reap(s, "evicted")
    elif s.phase == "awake" or not s.seated:
        s.tell(Spared(s.tenant, s.key))


def expire(s: Session, m: Expire) -> None:
    if not s.exists or s.rested is None:
        return
    if s.phase != "hibernated" or s.has_work:
        s.dirty = True  # It is in use. A newer record keeps it out of the next sweep.
    elif s.rested + bound(s.world.policy.retention) <= s.world.unix():
        s.note("session reaped", reason="retention")
        close(s, "ttl")


def drain(s: Session) -> None:
    """The supervisor is shutting down. Without a store, hibernating is the end."""
    if not s.world.durable:
        turns.end_queued(s, "interrupted", "the supervisor shut down")
    if not s.turn and not s.switches:
        s.move("hibernate")


def requested(s: Session, binding: Binding, asker: From, m: Close) -> None:
    s.closers.append(asker)
    close(s, "requested")


def parent_closed(s: Session, m: ParentClosed) -> None:
    close(s, "parent")


def close(s: Session, reason: str) -> None:
    if s.phase == "closing":
        return
    s.move("close")
    s.close_reason = reason
    for switch in s.switches:
        s.refuse(switch.asker, no_session(s.key))
    s.switches = []
    turns.end_queued(s, "cancelled", f"the session closed ({reason})")
    turns.stop(s, "cancelled", f"the session closed ({reason})")
    _close_children(s)


def advance(s: Session) -> None:
    """Take a hibernating or closing session as far as it can go now."""
    if not s.turn:
        agent.stop(s, s.close_reason or "hibernate")
    if s.agent or s.asking:
        return
    if s.phase == "hibernating":
        s.move("agent stopped")
        s.note("session hibernated")
        s.dirty = True
        if s.world.durable:
            readers.feed_all(s)
            log.drop(s, len(s.entries))
            memos.forget_all(s)
    elif not s.children and family.may_leave(s):
        s.move("all stopped")
        _finish(s)


def crash(s: Session) -> None:
    """A step raised, so the state cannot be trusted. End the session, in any phase."""
    if s.agent:
        s.effects.append(Kill(s.agent.id))
    if not s.exists:
        s.refuse_waiting(RemoorError("unavailable", f"{s.key!r} could not be loaded"))
        waiting, s.waiting = s.waiting, []
        for message in waiting:
            if isinstance(message, Describe):
                s.tell(Described(message.listing, None))
            elif s.asking or s.phase != "loading":  # Else its record is unreadable, and stays so.
                s.waiting.append(message)
        if s.phase == "creating":
            record.drop_claims(s)
        family.leave(s)
        s.tell(Standing(s.tenant, s.key, seated=False, evictable=False))
        record.reset(s)
        s.phase = "loading" if s.world.durable else "absent"
        return
    with suppress(Exception):
        if s.turn:
            turns.end(s, "interrupted", NONE, "the session crashed")
        turns.end_queued(s, "interrupted", "the session crashed")
    s.close_reason = "crashed"
    _close_children(s)
    _finish(s)


def _close_children(s: Session) -> None:
    for key, child in s.children.items():
        s.relay(key, ParentClosed(s.key, s.id, child.id))


def _finish(s: Session) -> None:
    log.event(s, "closed", None, reason=s.close_reason)
    s.note("session closed", reason=s.close_reason)
    if s.world.durable or s.names or s.asking:
        s.changes().erase = True
        s.changes().notices = family.notices(s)
    if s.origin != s.id:
        s.world.bury(s.origin)
    s.tell(Standing(s.tenant, s.key, seated=False, evictable=False))
    family.leave(s)
    readers.flush_all(s)
    for asker in s.closers:
        s.done(asker)
    for binding in list(s.bindings.values()):
        bindings.dismiss(s, binding, no_session(s.key))
    record.reset(s)
