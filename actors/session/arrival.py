"""How a session comes to be awake: loaded from the store, created, recreated or woken."""

import msgspec

from remoor.actors.effects import Effect, Forward, Tell, no_session, store_failed
from remoor.actors.messages import (
    Adopt,
    Adopted,
    ChildGone,
    Describe,
    Described,
    From,
    Relay,
    Seat,
    Standing,
    WantSeat,
)
from remoor.actors.session import agent, bindings, family, record
from remoor.actors.session.state import Session, call_of
from remoor.actors.storage import Holder, Load, Point, Pointed, Stored
from remoor.protocol.client import Facts, Open, Resume
from remoor.protocol.errors import RemoorError, TryAgain


def load(s: Session, message: object) -> None:
    request = message.request if isinstance(message, From) else None
    s.since = s.now
    s.ask(Load(s.tenant, s.key, _parent_in(request) if isinstance(request, Open) else None))


def _parent_in(m: Open) -> str | None:
    return m.resume.facts.parent if m.resume and m.resume.facts else m.parent


def loaded(s: Session, query: Load, stored: Stored) -> None:
    if stored.holder:
        _pass_on(s, stored.holder)
        return
    record.restore(s, stored)
    s.leased_with = query.parent or s.key
    if not s.world.store_error:
        family.read_notices(s, stored.parts)
    if s.phase != "awake":
        return
    s.working = s.has_work
    if not s.world.store_error:
        s.note("session recovered")
        agent.reclaim(s)
        family.call_roll(s)
        family.report_in(s)
        s.dirty = s.dirty or not (s.agent or s.has_work or s.owned)


def _pass_on(s: Session, holder: Holder) -> None:
    """Another node has it. Its relatives are there too, so only requests need to follow."""
    waiting, s.waiting = s.waiting, []
    for message in waiting:
        match message:
            case From():
                s.effects.append(Forward(holder, message))
            case Describe(listing=listing):
                s.tell(Described(listing, None))
            case Adopt(key=key, id=id):
                s.relay(key, Adopted(id, [], "", no_session(s.key)))


def open(s: Session, asker: From, m: Open) -> None:
    if s.phase == "absent" and s.world.shared and s.leased_with != (_parent_in(m) or s.key):
        s.move("needs its family's lease")
        s.waiting.insert(0, asker)
        load(s, asker)
    elif s.phase == "absent" and m.resume:
        _recreate(s, asker, m.resume)
    elif m.name and m.stamp is None and s.creator == call_of(asker) and m.name in s.names:
        bindings.attach(s, asker, msgspec.structs.replace(m, stamp=s.names[m.name]))
    elif m.name and (m.stamp or s.exists) and s.names.get(m.name, "") != m.stamp:
        _look_up_again(s, asker)
    elif s.exists:
        bindings.attach(s, asker, m)
    elif m.create and m.role != "viewer":
        names = {m.name: f"{s.world.new_id()}.0"} if m.name and not m.stamp else {}
        mode = m.on_disconnect or "detach"
        _create(s, asker, Facts(0, m.config or s.config, {}, names, mode, m.parent))
    else:
        raise no_session(s.key)


def _look_up_again(s: Session, asker: From) -> None:
    assert isinstance(asker.request, Open)
    s.tell(From(asker.peer, msgspec.structs.replace(asker.request, key=None)))


def _recreate(s: Session, asker: From, resume: Resume) -> None:
    """Only another store can have forgotten a session. Under the same one, it has closed."""
    if resume.store == s.world.store or resume.origin in s.world.ended:
        raise no_session(s.key)
    if resume.facts is None:
        raise RemoorError("unavailable", f"session {s.key!r} waits for an owner to recreate it")
    _create(s, asker, resume.facts)
    s.origin, s.reign, s.inherited = resume.origin, resume.reign, resume.facts.version


def _create(s: Session, asker: From, facts: Facts) -> None:
    """The `Open` waits, first in line, until the names, the parent and a seat are had."""
    if s.world.drain_until is not None and not asker.peer.lineage:
        # A client can wait for the next supervisor. An agent ends with this one.
        raise TryAgain("unavailable", s.world.shutting_down().message)
    _check_serving(s)
    s.move("open")
    s.id = s.origin = s.world.new_id()
    s.creator, s.root, s.parent = call_of(asker), s.key, facts.parent
    s.version, s.config, s.report = facts.version, facts.config, facts.report
    s.on_disconnect = facts.on_disconnect
    errands: list[Effect] = [
        Point(s.tenant, name, s.key, f"{s.id}.{name}", claim=stamp)
        for name, stamp in facts.names.items()
    ]
    if s.parent:
        errands.append(Tell(Relay(s.tenant, s.parent, Adopt(s.key, s.id))))
    s.errands = [*errands, Tell(WantSeat(s.tenant, s.key))]
    s.waiting.insert(0, asker)
    _next_errand(s)


def _next_errand(s: Session) -> None:
    errand = s.errands.pop(0)
    if isinstance(errand, Point):
        s.ask(errand)
    else:
        s.effects.append(errand)


def claimed(s: Session, query: Point, result: Pointed) -> None:
    if result.now and result.now.key == s.key:
        s.names[query.name] = result.now.stamp
    elif s.origin == s.id:  # Another client opened the same new name first: join its session.
        _look_up_again(s, s.waiting.pop(0))
        _undo(s)
        return
    _next_errand(s)


def adopted(s: Session, m: Adopted) -> None:
    if s.phase != "creating" or m.child != s.id:
        if m.parent and not m.refusal:  # It had given up waiting for this.
            s.relay(m.parent, ChildGone(m.lineage[-1], s.key, m.child))
        return
    if m.refusal is None:
        s.lineage, s.root = tuple(m.lineage), m.root
        _next_errand(s)
    elif s.origin != s.id:
        give_up(s, RemoorError("unavailable", f"the parent {s.parent!r} is not back yet"))
    else:
        give_up(s, m.refusal)


def wake(s: Session) -> None:
    _check_serving(s)
    s.move("work")
    s.tell(WantSeat(s.tenant, s.key))


def seat(s: Session, m: Seat) -> None:
    if s.phase not in ("creating", "waking") or s.errands:
        if m.refusal is None and not s.seated:
            s.tell(Standing(s.tenant, s.key, seated=False, evictable=False))
    elif m.refusal:
        give_up(s, m.refusal)
    else:
        if s.phase == "creating":
            s.note("session created" if s.origin == s.id else "session recreated", id=s.id)
            s.last_active = s.world.unix()
            family.tell_working(s)
        else:
            s.note("session woke")
        s.move("seated")
        s.seated = s.dirty = True
        s.idle_since = s.ownerless_since = s.now


def give_up(s: Session, why: RemoorError) -> None:
    """Refuse the request for which the session was being created or woken."""
    s.refuse(s.waiting.pop(0), why)
    if s.phase == "creating":
        _undo(s)
    else:
        s.move("refused")


def _undo(s: Session) -> None:
    family.leave(s)
    record.drop_claims(s)
    s.move("refused")
    record.reset(s)


def _check_serving(s: Session) -> None:
    if s.world.drain_until is not None:
        raise s.world.shutting_down()
    if s.world.store_error:
        raise store_failed(s.world.store_error)
