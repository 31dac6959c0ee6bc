"""`Attachments`: which handle, on which connection, is attached to the session in which role.

This is where a reconnect beats a teardown. A binding names its connection, and a client that
reconnects replaces its handle's binding with one that names the new connection. If the news that
the old connection was lost comes after that, `find` sees that it is about another connection, and
it changes nothing. If the news comes first, the binding ends, the grace period begins, and the
reconnect ends it again. Both are messages to one actor, so there is no third order.
"""

from collections.abc import Callable

from msgspec import Struct

from remoor.actors.messages import Call, Peer
from remoor.actors.session.handlers import handles
from remoor.actors.session.parts.deadline import Deadline, after
from remoor.actors.session.record import Record
from remoor.actors.session.step import Step
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import Policy

MAX_BINDINGS = 4096


class Binding(Struct, eq=False, gc=False):
    peer: Peer
    handle: int
    role: c.Role
    name: str | None
    """The name through which the handle was opened. The binding ends if that name moves."""
    name_version: str | None
    request_id: int
    again: bool
    """These two are of the `Open` that made the binding."""

    @property
    def order(self) -> tuple[int, bool, int]:
        """Of two attempts to attach one handle, the later one has the greater value."""
        return self.request_id, self.again, self.peer.connection


class Attachments(Struct):
    on_end: Callable[[Binding, bool], None]
    """Frees what a binding held in other parts. The flag says that its client will not be back."""
    bindings: dict[tuple[str, int], Binding] = {}
    """The bindings by client and handle."""
    owners: int = 0
    viewers: int = 0
    takeover_count: int = 0
    owned: bool = False
    """The session has an owner, or expects one back."""
    expecting_owners: bool = False
    """The owners lost their server through no fault of theirs, and have `grace` to return."""
    ownerless_since: float = 0

    def find(self, peer: Peer, handle: int) -> Binding | None:
        binding = self.bindings.get((peer.client, handle))
        return binding if binding and binding.peer.connection == peer.connection else None

    # Attaching.

    def check_attach(self, step: Step, call: Call, request: c.Open) -> None:
        peer = call.peer
        earlier = self.bindings.get((peer.client, request.handle))
        if earlier is None:
            if len(self.bindings) >= MAX_BINDINGS:
                why = f"a session has at most {MAX_BINDINGS} handles; detach some"
                raise RemoorError("capacity", why)
        elif earlier.peer.connection != peer.connection and earlier.order > _order(call):
            raise RemoorError("unavailable", "this handle has attached on a later connection")
        if request.role == "owner" and step.identity.id in peer.lineage:
            raise RemoorError("forbidden", "an agent cannot own its session or an ancestor of it")

    def attach(self, step: Step, call: Call, request: c.Open, takeover_count: int) -> None:
        """Bind a handle, in place of its earlier binding.

        `takeover_count` is the count when the handle first joined. If it has risen since, an owner
        was taken over while it was away.
        """
        if request.role == "owner" and takeover_count < self.takeover_count:
            raise _superseded(step)
        peer, handle = call.peer, request.handle
        if earlier := self.bindings.get((peer.client, handle)):
            self.remove(step, earlier)
        self.bindings[peer.client, handle] = Binding(
            peer,
            handle,
            request.role,
            request.name,
            request.name_version,
            request.id,
            request.again,
        )
        self.owners += request.role == "owner"
        self.viewers += request.role == "viewer"

    def take_over(self, step: Step, takeover_count: int) -> None:
        self.takeover_count = takeover_count
        step.note("session taken over")
        for binding in self.of_owners():
            self.dismiss(step, binding, _superseded(step))

    def inherit_takeovers(self, takeover_count: int) -> None:
        """Start a recreated session with the count that its owner had in the old one."""
        self.takeover_count = takeover_count

    def of_owners(self) -> list[Binding]:
        return [binding for binding in self.bindings.values() if binding.role == "owner"]

    # Ending a binding.

    @handles(c.Detach, "attachments")
    def detach(self, step: Step, binding: Binding, request: c.Detach) -> None:
        step.done(binding.peer, request)
        why = RemoorError("not_found", "this handle is detached; open the session again")
        self.dismiss(step, binding, why)

    def dismiss(self, step: Step, binding: Binding, why: RemoorError) -> None:
        """End a binding for good, and tell its client why."""
        self.remove(step, binding, for_good=True)
        step.send(binding.peer, c.Detached(binding.handle, why.code, why.message))

    def dismiss_all(self, step: Step, why: RemoorError) -> None:
        for binding in list(self.bindings.values()):
            self.dismiss(step, binding, why)

    def dismiss_named(self, step: Step, name: str, name_version: str, why: RemoorError) -> None:
        for binding in list(self.bindings.values()):
            if (binding.name, binding.name_version) == (name, name_version):
                self.dismiss(step, binding, why)

    def redirect(self, step: Step, binding: Binding) -> None:
        """Have a client attach again, which takes it to the node that has the session next."""
        self.remove(step, binding)
        step.send(binding.peer, c.Moved(binding.handle))

    def remove(self, step: Step, binding: Binding, for_good: bool = False) -> None:
        step.ended_handles.append((binding.peer, binding.handle))
        del self.bindings[binding.peer.client, binding.handle]
        self.owners -= binding.role == "owner"
        self.viewers -= binding.role == "viewer"
        self.on_end(binding, for_good)

    # Owners.

    def expect_owners(self, step: Step) -> None:
        if self.owned and not self.owners:
            self.expecting_owners, self.ownerless_since = True, step.now

    def update_owned(self, step: Step) -> bool:
        """Bring `owned` up to date, and return whether it changed.

        This runs once after a message, so an owner that is replaced by a takeover or a reconnect
        does not count as lost in between.
        """
        if self.owners:
            self.expecting_owners = False
        if self.owned == bool(self.owners) or self.expecting_owners:
            return False
        self.owned, self.ownerless_since = bool(self.owners), step.now
        return True

    def return_deadline(self, policy: Policy) -> Deadline:
        """When the session stops waiting for the owners that it expects."""
        return after(self.ownerless_since, policy.grace), "owners", None

    def save(self, record: Record, closes_on_disconnect: bool) -> None:
        """Only a session that closes without its owners needs to remember that it had some."""
        record.takeover_count = self.takeover_count
        record.owned = self.owned and closes_on_disconnect

    def load(self, step: Step, record: Record) -> None:
        self.takeover_count = record.takeover_count
        self.owned = self.expecting_owners = record.owned and record.on_disconnect == "close"
        self.ownerless_since = step.now


def _order(call: Call) -> tuple[int, bool, int]:
    """The client's own order counts first: through other nodes, connections arrive in any order."""
    return call.request.id, call.request.again, call.peer.connection


def _superseded(step: Step) -> RemoorError:
    key = step.identity.key
    return RemoorError("superseded", f"another owner took {key!r} over; open it to join again")
