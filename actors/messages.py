"""The messages that actors get from inside the supervisor. Those of a wire are in `protocol`."""

import math
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from remoor.protocol.client import Info, Request
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant

# From the front-end.


class Peer(Struct, frozen=True):
    """One connection of one client. `connection` rises, and is never used twice."""

    connection: int
    client: str
    grant: Grant
    lineage: tuple[str, ...] = ()
    """For an agent's own client: the incarnations of its session and of that one's ancestors."""
    forwarded: bool = False
    """It is connected to another node, which passes its requests on."""

    @property
    def user(self) -> str | None:
        """Who acts. It comes with the connection, also through another node, not with a request."""
        return self.grant.user

    @property
    def is_local_agent(self) -> bool:
        """It is the client of an agent that runs on this node, and so ends with this node."""
        return bool(self.lineage) and not self.forwarded


class Call(Struct, gc=False):
    """A request, with the connection that it came from and that its reply goes to."""

    peer: Peer
    request: Request

    @property
    def id(self) -> str:
        return self.request.call_id(self.peer.client)


class Disconnected(Struct):
    """A connection is lost. The message names the connection, so it cannot end a later binding."""

    peer: Peer
    handle: int
    returning: bool = False
    """What was lost is a node that forwarded for the client, so the client will attach again."""


# From the node and the reaper.


class Due(Struct):
    """A time that the receiver asked for has come. It may have nothing to do by now."""


class Continue(Struct):
    """A session sends this to itself, ahead of its other mail, to go on with deferred messages."""


class PollAlarms(Struct):
    """Other nodes may have stored sessions that must be woken."""


class ContextChanged(Struct):
    """Something in the `NodeContext` has changed, and the receiver may have to act on it."""


# From the worker pool to a session.

Blame = Literal["none", "unknown", "suspect", "certain"]
"""Whether an agent brought its worker down. It is a suspect if others were at work there too, and
nothing is known of one that went away with an earlier supervisor."""


class Lost(Struct):
    """The agent is gone, without having been able to say so."""

    agent: str
    reason: str
    blame: Blame


class Evacuate(Struct):
    """The agent's worker is retiring, so the agent should be stopped once it is idle."""

    agent: str


# Between sessions and the directory.


class Relay(Struct):
    """Pass `message` to the session with this key, and start an actor for it if need be."""

    tenant: str
    key: str
    message: Any


class RequestSlot(Struct):
    """The session asks for one of the `max_sessions` slots, so that it may be awake."""

    tenant: str
    key: str


class SlotReply(Struct):
    refusal: RemoorError | None


class SlotStatus(Struct):
    """Whether a session takes a slot, and whether it would give that up for another session."""

    tenant: str
    key: str
    has_slot: bool
    evictable: bool
    kept: bool
    """It is evictable, no `grace` will free its slot, and it would only hibernate."""


class Evict(Struct):
    """Another session needs the receiver's slot."""


class EvictionRefused(Struct):
    """The session was no longer idle and ownerless when its `Evict` came."""

    tenant: str
    key: str


class CanUnload(Struct):
    """After its first `handled` messages, the actor holds nothing that the store does not."""

    tenant: str
    key: str
    handled: int
    wake_at: float = math.inf
    """The Unix time at which it must be loaded again."""


class Wake(Struct):
    """According to the store, the receiver's `wake_at` has come."""


class Expire(Struct):
    """According to the store, the receiver has been inactive for longer than `retention`."""


class LogMemoryExceeded(Struct):
    """The logs of all sessions together are over `total_replay_bytes`."""


class Erased(Struct):
    """The sender has left something in the store for a `Tidy` to delete."""


class NextPage(Struct):
    """The directory tells itself that it may begin this tenant's next page of a listing."""

    tenant: str


class Describe(Struct):
    """Asks a session for its `Info`, on behalf of the listing with this number."""

    listing: int


class Described(Struct):
    listing: int
    tenant: str
    key: str
    info: Info | None


class Survey(Struct):
    """Another node asks for the `Info` of these sessions."""

    tenant: str
    keys: list[str]
    reply: Callable[[list[Info]], None]


class Surveyed(Struct):
    listing: int
    infos: list[Info]


class NameMoved(Struct):
    """`name` no longer points to the receiver, as it did under `name_version`."""

    name: str
    name_version: str
    code: Literal["session_rebound", "not_found"]


class Renamed(Struct):
    """A bind is committed. The directory tells the name's old session, and only then replies."""

    call: Call
    old_key: str
    moved: NameMoved


# From a session to itself.


class FinishRecovery(Struct):
    """Waits in a session whose step has failed, until the session is loaded again.

    The store does not know that a session is closing, so this message carries that across.
    """

    id: str | None = None
    close_reason: str | None = None


# Between a fork and its original, if there is no store to make the copy.


class CopyWanted(Struct):
    """The new session `key`, with the incarnation `to`, wants the history of `id` up to `seq`."""

    key: str
    to: str
    id: str
    seq: int


class CopyMade(Struct):
    to: str
    copy: Any
    """A `forking.Copy`, or the `RemoorError` that says why there is none."""


# Between parents and children. A key can be used again after a close, so each of these names the
# incarnation that it is meant for.


class Adopt(Struct):
    """A session that is being created asks to be the receiver's child."""

    key: str
    id: str


class Adopted(Struct):
    child: str
    lineage: list[str]
    root: str
    refusal: RemoorError | None = None
    parent: str = ""
    agent_name: str = ""
    """The parent's agent."""


class FromChild(Struct):
    """`parent` is the parent's incarnation. `key` and `id` are the child's key and incarnation."""

    parent: str
    key: str
    id: str


class ChildWorking(FromChild):
    working: bool
    waiting: bool = False
    """Its work is a durable turn that waits, or that of a descendant, and so may take days."""
    scheduled: bool = False
    """There is no store, and the child or a descendant has a schedule that reaping would lose."""


class ChildAsked(FromChild):
    question: str
    data: bytes
    """The data of the question's event."""
    session: str


class ChildSettled(FromChild):
    question: str
    how: str
    answer: bytes
    by: str
    """The id of the call that answered."""
    user: str | None = None


class ChildHibernated(FromChild):
    pass


class ChildGone(FromChild):
    pass


class FromParent(Struct):
    """`key` and `id` are the parent's key and incarnation. `child` is the child's incarnation."""

    key: str
    id: str
    child: str


class ParentClosed(FromParent):
    pass


class ParentReloaded(FromParent):
    """The parent was loaded from the store, and may have missed what the child last told it."""


class ForwardedAnswer(Struct):
    """An `Answer` that a client gave in an ancestor of the session that asked."""

    call: Call
