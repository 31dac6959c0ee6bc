"""`step(state, message, now) -> effects`. It does no I/O, and never waits."""

from collections.abc import Callable
from typing import Any

from remoor.actors import messages as m
from remoor.actors.effects import Effect, Retry, store_failed
from remoor.actors.session import (
    agent,
    arrival,
    bindings,
    departure,
    describe,
    expiry,
    family,
    log,
    memos,
    names,
    questions,
    readers,
    record,
    requests,
    turns,
    work,
)
from remoor.actors.session.state import Session
from remoor.actors.storage import Failed, Found, Load, Point, ReadLog, Recall
from remoor.protocol import worker as w

Handler = Callable[[Session, Any], None]


def step(s: Session, message: object, now: float) -> list[Effect]:
    if type(message) is w.Output:
        hear(s, message, now)
    else:
        if s.excused:
            s.last_sign = now
        s.now = now
        _receive(s, message)
        _advance(s)
        if s.waiting:
            _serve_waiting(s)
    if s.readers:
        readers.feed_all(s)
    agent.pace(s)
    log.trim(s)
    if s.dirty and s.world.durable and s.exists:
        record.save(s)
    return _take_effects(s)


def hear(s: Session, output: w.Output, now: float) -> None:
    """Most of the traffic. It changes nothing but the log, so the rest can wait for a `step`."""
    if s.excused:
        s.last_sign = now
    s.now = now
    _signal(s, output)


def crash(s: Session, now: float) -> list[Effect]:
    """Take the place of a step that raised."""
    s.now = now
    _take_effects(s)
    departure.crash(s)
    _serve_waiting(s)
    return _take_effects(s)


def is_quiet(s: Session) -> bool:
    """Whether the actor can be dropped, to be loaded again when it is next needed."""
    if s.waiting or s.asking or s.bindings:
        return False
    if s.phase == "hibernated":
        return _handing_on(s) or (s.world.durable and not s.working and not s.owners_returning)
    return s.phase in ("absent", "loading")


def _handing_on(s: Session) -> bool:
    return s.world.shared and s.world.drain_until is not None


def _take_effects(s: Session) -> list[Effect]:
    effects, s.effects, s.write, s.dirty = s.effects, [], None, False
    return effects


def _receive(s: Session, message: object) -> None:
    if s.phase == "loading" and not s.asking and type(message) in LOADS:
        arrival.load(s, message)
    # One that is being created adopts nobody: it might be waiting for its own child, or itself.
    unborn = s.phase == "creating" and not isinstance(message, m.Adopt)
    if (s.phase == "loading" or unborn) and type(message) in NEED_A_SESSION:
        s.waiting.append(message)
    else:
        HANDLERS[type(message)](s, message)


def _serve_waiting(s: Session) -> None:
    """Offer the waiting messages again, in order. Those that still cannot be taken wait on."""
    while s.waiting and not s.asking and s.phase not in ("creating", "waking"):
        before = s.phase
        waiting, s.waiting = s.waiting, []
        for message in waiting:
            _receive(s, message)
            _advance(s)
        if s.phase == before and len(s.waiting) == len(waiting):
            return


def _advance(s: Session) -> None:
    """Do whatever the state now calls for. Handlers change the state and leave the rest here."""
    if not s.exists or s.world.store_error:
        return
    _watch_owners(s)
    if s.phase == "awake":
        work.advance(s)
        if s.world.drain_until is not None:
            departure.drain(s)
    if s.phase in ("hibernating", "closing"):
        departure.advance(s)
    if s.phase == "absent":
        return
    if s.phase == "hibernated" and _handing_on(s):
        bindings.send_away(s)
    if s.working != s.has_work:
        s.working = not s.working
        s.idle_since, s.last_active, s.dirty = s.now, s.world.unix(), True
        family.tell_working(s)
    seated = s.phase == "awake" or (s.seated and s.phase in ("hibernating", "closing"))
    evictable = s.phase == "awake" and not s.owned and not s.working
    if (seated, evictable) != (s.seated, s.evictable):
        s.seated, s.evictable = seated, evictable
        s.tell(m.Standing(s.tenant, s.key, seated, evictable))


def _watch_owners(s: Session) -> None:
    if s.owners:
        s.owners_returning = False
    if s.owned == bool(s.owners) or s.owners_returning:
        return
    s.owned, s.ownerless_since = bool(s.owners), s.now
    s.note("session attached" if s.owned else "session detached", on_disconnect=s.on_disconnect)
    if s.on_disconnect == "close":
        s.dirty = True
        if not s.owned:
            departure.close(s, "disconnected")


def _signal(s: Session, signal: w.Signal) -> None:
    """Only the next signal of the current agent counts. The worker sends any others again."""
    current = s.agent
    if not current or signal.agent != current.id or current.phase == "killed":
        return
    if signal.n != current.heard + 1:
        return
    current.heard = signal.n
    current.owed += w.weight(signal)
    s.dirty = s.dirty or type(signal) is not w.Output
    SIGNALS[type(signal)](s, signal)


def _about_agent(handler: Handler) -> Handler:
    return lambda s, msg: handler(s, msg) if s.agent and s.agent.id == msg.agent else None


def _from_child(handler: Handler) -> Handler:
    return lambda s, msg: handler(s, msg) if family.is_child(s, msg) else None


def _from_parent(handler: Handler) -> Handler:
    return lambda s, msg: handler(s, msg) if family.is_parent(s, msg) else None


def _found(s: Session, found: Found) -> None:
    query = found.query
    if isinstance(query, ReadLog):
        readers.fetched(s, query, found.value)
    elif query is s.asking:
        s.asking = None
        if isinstance(query, Point):
            (arrival.claimed if s.phase == "creating" else names.bound)(s, query, found.value)
        elif isinstance(query, Recall):
            memos.recalled(s, query, found.value)
        elif isinstance(query, Load):
            arrival.loaded(s, query, found.value)
    elif isinstance(query, Point) and query.claim is None:
        names.bound_late(s, query, found.value)


def _failed(s: Session, failed: Failed) -> None:
    if isinstance(failed.query, ReadLog):
        readers.fetch_failed(s, failed.query, failed.reason)
    elif failed.query is not s.asking:
        return
    elif s.phase == "creating":
        arrival.give_up(s, store_failed(failed.reason))
    else:
        s.refuse_waiting(store_failed(failed.reason))
        if s.waiting:
            s.effects.append(Retry(failed.query))
        else:
            s.asking = None


SIGNALS: dict[type, Handler] = {
    w.Started: agent.started,
    w.Output: agent.output,
    w.Asked: questions.asked,
    w.Unasked: questions.unasked,
    w.Took: turns.took,
    w.Held: family.agent_hold,
    w.Saved: agent.saved,
    w.Ended: agent.ended,
    w.Stopped: agent.stopped,
}

NEED_A_SESSION: dict[type, Handler] = {
    m.Describe: describe.describe,
    m.Expire: departure.expire,
    m.NameMoved: names.moved,
    m.PassedOn: requests.passed_on,
    m.Adopt: family.adopt,
    m.ChildWorking: _from_child(family.child_working),
    m.ChildAsked: _from_child(questions.child_asked),
    m.ChildSettled: _from_child(questions.child_settled),
    m.ChildLeaving: family.child_leaving,
    m.ChildGone: _from_child(family.child_gone),
    m.ParentClosed: _from_parent(departure.parent_closed),
    m.RollCall: _from_parent(family.report_in),
}

LOADS = {m.From, *NEED_A_SESSION}

HANDLERS: dict[type, Handler] = {
    m.From: requests.receive,
    m.Disconnected: bindings.disconnected,
    m.Due: expiry.due,
    m.Review: lambda s, _: None,
    m.Seat: arrival.seat,
    m.Adopted: arrival.adopted,
    m.MayLeave: family.let_go,
    m.Evict: departure.evict,
    m.Lost: _about_agent(agent.lost),
    m.Evacuate: _about_agent(agent.evacuate),
    w.Beat: _about_agent(agent.beat),
    Found: _found,
    Failed: _failed,
    **dict.fromkeys(SIGNALS, _signal),
    **NEED_A_SESSION,
}
