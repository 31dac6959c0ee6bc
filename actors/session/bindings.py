"""Bindings: which handle, on which connection, is attached in which role."""

from remoor.actors.effects import no_session
from remoor.actors.messages import Disconnected, From, Peer
from remoor.actors.session import facts, memos
from remoor.actors.session.state import Binding, Memo, Session, call_of
from remoor.protocol.client import Detach, Detached, HandleRequest, Moved, Open, Opened, Resume
from remoor.protocol.errors import RemoorError

MAX_BINDINGS = 4096


def find(s: Session, peer: Peer, handle: int) -> Binding | None:
    binding = s.bindings.get((peer.client, handle))
    return binding if binding and binding.peer.connection == peer.connection else None


def attach(s: Session, asker: From, m: Open) -> None:
    peer = asker.peer
    if s.phase == "hibernated" and s.world.shared and s.world.drain_until is not None:
        raise s.world.shutting_down()
    earlier = s.bindings.get((peer.client, m.handle))
    # Through other nodes, connections arrive in any order, so the client's own order comes first.
    rank = (m.id, m.again, peer.connection)
    if earlier and earlier.peer.connection != peer.connection and earlier.rank > rank:
        raise RemoorError("unavailable", "this handle has attached on a later connection")
    if len(s.bindings) >= MAX_BINDINGS and not earlier:
        raise RemoorError("capacity", f"a session has at most {MAX_BINDINGS} handles; detach some")
    if m.role == "owner" and s.id in peer.lineage:
        raise RemoorError("forbidden", "an agent cannot own its session or an ancestor of it")
    created = s.creator == call_of(asker)
    reign = _resume(s, m, m.resume) if m.resume else _join(s, asker, m, created)
    if m.role == "owner" and reign < s.reign:
        raise superseded(s)

    if earlier := s.bindings.get((peer.client, m.handle)):  # Unless its own takeover ended it.
        remove(s, earlier)
    s.bindings[peer.client, m.handle] = Binding(peer, m.handle, m.role, m.name, m.stamp, rank)
    s.owners += m.role == "owner"
    known = facts.of(s) if m.role == "owner" else None
    s.send(
        peer, Opened(m.id, m.handle, s.key, s.id, s.origin, created, s.head, reign, m.stamp, known)
    )


def _resume(s: Session, m: Open, resume: Resume) -> int:
    if resume.store == s.world.store:
        if resume.incarnation != s.id:
            raise no_session(s.key)
    elif resume.origin != s.origin:
        raise no_session(s.key)
    if resume.facts and m.role == "owner" and resume.reign >= s.reign:
        facts.reasserted(s, resume.facts)
    if m.role == "owner" and resume.reign > s.reign:  # It took over under an earlier supervisor.
        _take_over(s, resume.reign)
    return resume.reign


def _join(s: Session, asker: From, m: Open, created: bool) -> int:
    """Do what a first `Open` asks for, once, and return the reign in which it did."""
    if created:
        return 0
    if m.parent not in (None, s.parent):
        raise RemoorError("conflict", f"session {s.key!r} exists, but not as {m.parent!r}'s child")
    if not m.takeover and m.on_disconnect is None:
        return s.reign
    call = memos.of_call(call_of(asker))
    if call not in s.memos:
        if m.takeover:
            _take_over(s, s.reign + 1)
        if m.on_disconnect not in (None, s.on_disconnect):
            s.on_disconnect = m.on_disconnect or s.on_disconnect
            facts.changed(s)
        memos.remember(s, call, Memo(first=s.reign))
    return s.memos[call].first


def _take_over(s: Session, reign: int) -> None:
    s.reign, s.dirty = reign, True
    s.note("session taken over")
    for binding in [b for b in s.bindings.values() if b.role == "owner"]:
        dismiss(s, binding, superseded(s))


def superseded(s: Session) -> RemoorError:
    return RemoorError("superseded", f"another owner took {s.key!r} over; open it to join again")


def detach(s: Session, binding: Binding, asker: From, m: Detach) -> None:
    s.done(asker)
    dismiss(s, binding, RemoorError("not_found", "this handle is detached; open the session again"))


def disconnected(s: Session, m: Disconnected) -> None:
    if binding := find(s, m.peer, m.handle):
        remove(s, binding)
        if m.returning:
            _expect_owners(s)


def send_away(s: Session) -> None:
    """This node is draining. Its clients attach again, and reach the session's next holder."""
    for binding in list(s.bindings.values()):
        remove(s, binding)
        s.send(binding.peer, Moved(binding.handle))
        _expect_owners(s)


def _expect_owners(s: Session) -> None:
    if s.owned and not s.owners and s.on_disconnect == "close":
        s.owners_returning, s.ownerless_since = True, s.now


def dismiss(s: Session, binding: Binding, why: RemoorError) -> None:
    """End a binding and tell its client. What it asked for and has not begun will not happen."""
    remove(s, binding)
    s.switches = [
        switch
        for switch in s.switches
        if switch.config is not None or not _came_through(switch.asker, binding)
    ]
    s.send(binding.peer, Detached(binding.handle, why.code, why.message))


def remove(s: Session, binding: Binding) -> None:
    name = (binding.peer.client, binding.handle)
    del s.bindings[name]
    s.owners -= binding.role == "owner"
    s.readers = {k: reader for k, reader in s.readers.items() if reader.binding is not binding}
    s.awaits = [waiter for waiter in s.awaits if waiter[0] is not binding]
    s.client_holds = {k: hold for k, hold in s.client_holds.items() if k[:2] != name}


def _came_through(asker: From, binding: Binding) -> bool:
    assert isinstance(asker.request, HandleRequest)
    return (asker.peer.client, asker.request.handle) == (binding.peer.client, binding.handle)
