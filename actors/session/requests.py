"""The one gate that every client request passes: in order, fenced, authorised, and acting once."""

from collections.abc import Callable
from typing import Any, NamedTuple

from remoor.actors.effects import no_session, store_failed
from remoor.actors.messages import From, NameMoved, PassedOn
from remoor.actors.session import (
    arrival,
    bindings,
    departure,
    describe,
    facts,
    family,
    memos,
    names,
    questions,
    readers,
    turns,
    work,
)
from remoor.actors.session.state import Binding, Session, call_of
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError

MAX_WAITING = 4096


class Rule(NamedTuple):
    handle: Callable[[Session, Binding, From, Any], None]
    writes: bool = False
    """Refused to viewers, while the session closes, and while the store is failing."""
    wakes: bool = False


RULES: dict[type[c.Request], Rule] = {
    c.Submit: Rule(turns.submit, writes=True, wakes=True),
    c.Reconfigure: Rule(work.reconfigure, writes=True, wakes=True),
    c.Hold: Rule(family.client_hold, writes=True, wakes=True),
    c.Cancel: Rule(turns.cancel, writes=True),
    c.Answer: Rule(questions.answer, writes=True),
    c.Report: Rule(facts.report, writes=True),
    c.Close: Rule(departure.requested, writes=True),
    c.Await: Rule(turns.outcome),
    c.Read: Rule(readers.read),
    c.Credit: Rule(readers.credit),
    c.Unread: Rule(readers.unread),
    c.Detach: Rule(bindings.detach),
}


def receive(s: Session, asker: From) -> None:
    try:
        if not _handle(s, asker):
            if len(s.waiting) >= MAX_WAITING:
                raise RemoorError("capacity", f"too many requests wait for {s.key!r}; try later")
            s.waiting.append(asker)
    except RemoorError as refusal:
        s.refuse(asker, refusal)


def passed_on(s: Session, m: PassedOn) -> None:
    """An ancestor has checked the binding."""
    answer = m.asker.request
    assert isinstance(answer, c.Answer)
    if s.asking or not _recalled(s, m.asker):
        s.waiting.append(m)
        return
    try:
        questions.answer(s, None, m.asker, answer)
    except RemoorError as refusal:
        s.refuse(m.asker, refusal)


def _handle(s: Session, asker: From) -> bool:
    """Act on a request, or raise its refusal, or return False: it must wait."""
    m = asker.request
    if not s.exists and s.phase != "absent":
        return False
    if isinstance(m, c.HandleRequest):
        return _through_handle(s, asker, m)
    if isinstance(m, c.Open):
        # While it closes, a newcomer waits for the key: nobody joins a half-closed session.
        if s.asking or (s.phase == "closing" and not m.resume) or not _recalled(s, asker):
            return False
        if m.takeover or (m.on_disconnect and s.exists):
            _check_store(s)
        arrival.open(s, asker, m)
    elif isinstance(m, c.Unname):
        names.moved(s, NameMoved(m.name, m.stamp, m.code))
        s.done(asker)
    elif not s.exists or (isinstance(m, c.Bind) and s.phase == "closing"):
        raise no_session(s.key)
    elif isinstance(m, c.Inspect):
        describe.inspect(s, asker, m)
    elif s.asking or s.phase == "waking":
        return False
    else:
        assert isinstance(m, c.Bind)
        _check_store(s)
        names.bind(s, asker, m)
    return True


def _through_handle(s: Session, asker: From, m: c.HandleRequest) -> bool:
    # A binding ends with its incarnation, its name, its reign and its connection, so this one
    # look-up fences them all.
    binding = bindings.find(s, asker.peer, m.handle)
    if binding is None:
        raise no_session(s.key)
    rule = RULES[type(m)]
    # A reader's flow control never waits: what waits can be refused, and it would stall for good.
    flow = isinstance(m, c.ONE_WAY) and (asker.peer.connection, m.id) in s.readers
    if (s.asking or (s.waiting and s.phase != "closing")) and not flow:
        return False
    if rule.writes:
        if binding.role == "viewer":
            raise RemoorError("forbidden", "a viewer only reads; open the session as an owner")
        if s.phase == "closing" and not isinstance(m, c.Close):
            raise no_session(s.key)
        _check_store(s)
    if not _recalled(s, asker):
        return False
    if rule.wakes and s.phase not in ("awake", "closing") and _is_new_work(s, asker):
        if s.phase == "hibernated":
            arrival.wake(s)
        return False
    rule.handle(s, binding, asker, m)
    return True


def _recalled(s: Session, asker: From) -> bool:
    """Whether the memo that this request may need is at hand."""
    if not s.world.durable or not s.exists:
        return True
    match asker.request:
        case c.Submit(again=True, turn=turn) | c.Await(turn=turn) | c.Read(turn=str(turn)):
            return bool(readers.find_turn(s, turn)) or memos.at_hand(s, memos.of_turn(turn))
        case c.Answer(question=id):
            return id in s.questions or memos.at_hand(s, memos.of_question(id))
        case c.Open(again=True, resume=None) | c.Cancel(again=True) | c.Reconfigure(again=True):
            return memos.at_hand(s, memos.of_call(call_of(asker)))
    return True


def _is_new_work(s: Session, asker: From) -> bool:
    match asker.request:
        case c.Submit(again=True, turn=turn):
            return readers.find_turn(s, turn) is None
        case c.Hold(reason=reason):
            return reason is not None
    return memos.of_call(call_of(asker)) not in s.memos


def _check_store(s: Session) -> None:
    if s.world.store_error:
        raise store_failed(s.world.store_error)
