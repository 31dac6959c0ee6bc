"""Work that is not a turn: children and holds."""

from remoor.actors.effects import no_session
from remoor.actors.messages import (
    Adopt,
    Adopted,
    ChildGone,
    ChildLeaving,
    ChildWorking,
    From,
    FromChild,
    FromParent,
    MayLeave,
    ParentClosed,
    RollCall,
)
from remoor.actors.session import questions
from remoor.actors.session.state import Binding, Child, Hold, Session
from remoor.actors.storage import ORPHAN, gone
from remoor.protocol import client
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import bound
from remoor.protocol.worker import Held

MAX_HOLDS = 1024
"""Clients' holds on one session. The worker bounds the agent's own."""


def adopt(s: Session, m: Adopt) -> None:
    policy, refusal = s.world.policy, None
    if not s.exists or s.phase == "closing":
        refusal = no_session(s.key)
    elif len(s.lineage) >= bound(policy.max_depth):
        refusal = RemoorError("capacity", f"children nest at most {policy.max_depth} deep")
    elif len(s.children) >= bound(policy.max_children):
        refusal = RemoorError(
            "capacity", f"a session has at most {policy.max_children} children; close some"
        )
    else:
        # Being created counts as work, so that no child evicts its own parent.
        s.children[m.key] = Child(m.id, s.now)
        s.dirty = True
    s.relay(m.key, Adopted(m.id, [*s.lineage, s.id], s.root, refusal, s.key))


def is_child(s: Session, m: FromChild) -> bool:
    return m.parent == s.id and m.key in s.children and s.children[m.key].id == m.id


def is_parent(s: Session, m: FromParent) -> bool:
    """If the child that the parent means is no more, the parent is told."""
    if s.exists and m.child == s.id:
        return True
    s.relay(m.key, ChildGone(m.id, s.key, m.child))
    return False


def child_working(s: Session, m: ChildWorking) -> None:
    s.children[m.key].since = s.now if m.working else None
    s.dirty = True
    if not m.working:
        questions.withdraw(s, m.key)


def child_gone(s: Session, m: ChildGone) -> None:
    del s.children[m.key]
    s.keep(gone(m.id), None)
    s.dirty = True
    questions.withdraw(s, m.key)


def call_roll(s: Session) -> None:
    """A draining node leaves this to the next one: it would load the session for each answer."""
    if s.world.drain_until is not None:
        return
    for key, child in s.children.items():
        if child.since is not None:
            s.relay(key, RollCall(s.key, s.id, child.id))


def report_in(s: Session, m: RollCall | None = None) -> None:
    """Tell the parent how things stand. It may have missed a change while it was not loaded."""
    tell_working(s)
    for id, question in s.questions.items():
        questions.pass_up(s, id, question)


def tell_working(s: Session) -> None:
    if s.parent:
        working = s.has_work or bool(s.farewell)
        s.relay(s.parent, ChildWorking(s.lineage[-1], s.key, s.id, working))


def may_leave(s: Session) -> bool:
    """Leaving counts as work, so a parent that misses the end of it in a crash calls the roll."""
    if s.parent and s.world.durable and not s.farewell:
        s.farewell = "asked"
        s.relay(s.parent, ChildLeaving(s.lineage[-1], s.key, s.id))
    return s.farewell != "asked"


def child_leaving(s: Session, m: ChildLeaving) -> None:
    if is_child(s, m):
        s.children[m.key].since, s.dirty = s.now, True
    s.relay(m.key, MayLeave(m.id))


def let_go(s: Session, m: MayLeave) -> None:
    if m.child == s.id:
        s.farewell = "granted"


def leave(s: Session) -> None:
    if s.parent and s.lineage:
        s.relay(s.parent, ChildGone(s.lineage[-1], s.key, s.id))


def notices(s: Session) -> tuple[tuple[str, str, str], ...]:
    """What to leave in the store for relatives that are not waiting for this session's end."""
    left = [(key, child.id, ORPHAN) for key, child in s.children.items()]
    if s.parent and s.farewell != "granted":
        left.append((s.parent, s.lineage[-1], gone(s.id)))
    return tuple(left)


def read_notices(s: Session, parts: dict[str, bytes]) -> None:
    news: list[object] = [
        ChildGone(s.id, key, child.id)
        for key, child in s.children.items()
        if gone(child.id) in parts
    ]
    if s.parent and ORPHAN in parts:
        news.append(ParentClosed(s.parent, s.lineage[-1], s.id))
    s.waiting[:0] = news


def client_hold(s: Session, binding: Binding, asker: From, m: client.Hold) -> None:
    name = (asker.peer.client, m.handle, m.hold)
    if m.reason is None:
        s.client_holds.pop(name, None)
    elif len(s.client_holds) >= MAX_HOLDS:
        raise RemoorError("capacity", f"a session has at most {MAX_HOLDS} holds; release some")
    else:
        s.client_holds.setdefault(name, Hold(m.reason, s.now))
    s.done(asker)


def agent_hold(s: Session, m: Held) -> None:
    if m.reason is None:
        s.agent_holds.pop(m.hold, None)
    else:
        s.agent_holds[m.hold] = Hold(m.reason, s.now)
