"""The names that point to this session. The store decides where a name points."""

from remoor.actors.messages import From, NameMoved, Renamed
from remoor.actors.session import bindings, facts
from remoor.actors.session.state import Session, call_of
from remoor.actors.storage import Point, Pointed
from remoor.protocol.client import Bind
from remoor.protocol.errors import RemoorError

MAX_NAMES = 256


def bind(s: Session, asker: From, m: Bind) -> None:
    """The session itself asks the store, so that it cannot close between check and bind."""
    if len(s.names) >= MAX_NAMES and m.name not in s.names:
        raise RemoorError("capacity", f"a session has at most {MAX_NAMES} names; unbind some")
    s.ask(Point(s.tenant, m.name, s.key, call_of(asker), m.expect))
    s.waiting.insert(0, asker)


def bound(s: Session, query: Point, result: Pointed) -> None:
    asker = s.waiting.pop(0)
    if not result.done:
        s.refuse(asker, unexpected(query))
        return
    if result.now and result.now.key == s.key and s.names.get(query.name) != result.now.stamp:
        s.names[query.name] = result.now.stamp
        facts.changed(s)
    if result.before and result.before.key != s.key:
        moved = NameMoved(query.name, result.before.stamp, "session_rebound")
        s.tell(Renamed(asker, result.before.key, moved))
    else:
        s.done(asker)


def bound_late(s: Session, query: Point, result: Pointed) -> None:
    """The session gave up waiting for this bind, and the store has made it after all."""
    if not (result.done and result.now and result.now.key == s.key):
        return
    if result.before and result.before.key != s.key:
        s.relay(result.before.key, NameMoved(query.name, result.before.stamp, "session_rebound"))
    if s.exists:
        s.names[query.name] = result.now.stamp
        facts.changed(s)


def moved(s: Session, m: NameMoved) -> None:
    if not s.exists or s.phase == "closing":
        if s.names.get(m.name) == m.stamp:
            del s.names[m.name]
        return
    for binding in [b for b in s.bindings.values() if (b.name, b.stamp) == (m.name, m.stamp)]:
        bindings.dismiss(s, binding, lost_name(m.name, m.code))
    if s.names.get(m.name) == m.stamp:
        del s.names[m.name]
        facts.changed(s)


def lost_name(name: str, code: str) -> RemoorError:
    what = "was unbound" if code == "not_found" else "points to another session now"
    return RemoorError(code, f"the name {name!r} {what}; open it again")


def unexpected(query: Point) -> RemoorError:
    return RemoorError("conflict", f"the name {query.name!r} does not point to {query.expect!r}")
