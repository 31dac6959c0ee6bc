"""Mailbox messages that do not come from a wire. Those that do are in `protocol`."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from remoor.protocol.client import Info, Request
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant

Blame = Literal["none", "suspect", "certain"]


class Peer(Struct, frozen=True):
    """One connection of one client. `connection` rises, and is never used twice."""

    connection: int
    client: str
    grant: Grant
    lineage: tuple[str, ...] = ()
    """For an agent's own client: the incarnations of its session and of that one's ancestors."""


class From(Struct, gc=False):
    peer: Peer
    request: Request


class Disconnected(Struct):
    """Names the binding that it is about, so that it cannot end a later one."""

    peer: Peer
    handle: int
    returning: bool = False
    """It was a forwarding node that went, and not the client."""


class Due(Struct):
    """A time that the receiver asked for has come. It may have nothing to do by now."""


class Review(Struct):
    """Something in the `World` has changed."""


# From the worker pool to a session.


class Lost(Struct):
    """The agent is gone. `blame` says whether it brought its worker down."""

    agent: str
    reason: str
    blame: Blame


class Evacuate(Struct):
    """The agent's worker is retiring: stop the agent once it is idle."""

    agent: str


# Between sessions and the directory.


class Relay(Struct):
    """For the session with this key, which is loaded if need be."""

    tenant: str
    key: str
    message: Any


class WantSeat(Struct):
    tenant: str
    key: str


class Seat(Struct):
    refusal: RemoorError | None


class Standing(Struct):
    """Whether a session takes a seat, and whether it would give it up."""

    tenant: str
    key: str
    seated: bool
    evictable: bool


class Evict(Struct):
    pass


class Spared(Struct):
    """The session was no longer idle and ownerless when its `Evict` came."""

    tenant: str
    key: str


class Quiet(Struct):
    """After `handled` messages, the actor holds nothing that the store does not."""

    tenant: str
    key: str
    handled: int


class Expire(Struct):
    """The session seems to be past its retention."""


class Pressure(Struct):
    """The logs together are over `total_replay_bytes`."""


class Describe(Struct):
    listing: int


class Described(Struct):
    listing: int
    info: Info | None


class Survey(Struct):
    """Another node asks how these sessions stand."""

    tenant: str
    keys: list[str]
    reply: Callable[[list[Info]], None]


class Surveyed(Struct):
    listing: int
    infos: list[Info]


class NameMoved(Struct):
    """`name` no longer points to the receiver, as it did under `stamp`."""

    name: str
    stamp: str
    code: Literal["session_rebound", "not_found"]


class Renamed(Struct):
    """A bind is committed. The directory tells the name's old session, and only then replies."""

    asker: From
    old_key: str
    moved: NameMoved


# Between parents and children. Each names the incarnation that it is meant for.


class Adopt(Struct):
    key: str
    id: str


class Adopted(Struct):
    child: str
    lineage: list[str]
    root: str
    refusal: RemoorError | None = None
    parent: str = ""


class FromChild(Struct):
    parent: str
    key: str
    id: str


class ChildWorking(FromChild):
    working: bool


class ChildAsked(FromChild):
    question: str
    value: bytes
    session: str


class ChildSettled(FromChild):
    question: str
    how: str
    answer: bytes
    by: str


class ChildLeaving(FromChild):
    """Answered with `MayLeave`, once the parent is stored as waiting for the child."""


class MayLeave(Struct):
    child: str


class ChildGone(FromChild):
    pass


class FromParent(Struct):
    key: str
    id: str
    child: str


class ParentClosed(FromParent):
    pass


class RollCall(FromParent):
    """The parent was loaded again, and asks whether the child still has work."""


class PassedOn(Struct):
    """An `Answer` that was given in an ancestor of the session that asked."""

    asker: From
