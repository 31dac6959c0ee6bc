"""What actors ask the node to do. The node does it once the step's `Write` is committed."""

from collections.abc import Sequence
from typing import Any, Protocol

from msgspec import Struct

from remoor.actors.context import NodeContext
from remoor.actors.messages import Call, Peer
from remoor.actors.reaper import Clock, Reaper
from remoor.actors.runtime import Actor, Dispatcher
from remoor.actors.storage import Holder, Notification, Query, Write
from remoor.protocol.client import Refused
from remoor.protocol.errors import RemoorError, TryAgain
from remoor.protocol.link import Message
from remoor.protocol.worker import Command, Start


class Send(Struct, gc=False):
    """Send a message to a client."""

    peer: Peer
    message: Message


class Tell(Struct):
    """Send a message to the directory."""

    message: Any


class TellLater(Struct):
    """Send a message to the directory after a pause."""

    seconds: float
    message: Any


# For the worker pool. A `Command` of the worker protocol is an effect too.


class Launch(Struct):
    """Start an agent. With `alone` it gets a worker of its own, as it may have crashed others."""

    start: Start
    lineage: tuple[str, ...]
    alone: bool


class Reclaim(Struct):
    """Take charge of an agent that was started before this session was loaded."""

    agent: str
    worker: str
    tenant: str
    lineage: tuple[str, ...]


class Kill(Struct):
    """Kill an agent that would not stop. The pool answers with `Lost`."""

    agent: str


class Discard(Struct):
    """Cut off an agent that its session no longer knows, without killing its worker."""

    agent: str


class Recovered(Struct):
    """Every session that the last supervisor left active is loaded, and has reclaimed its agent."""


# For the store. A `Write` and a `Query` are effects too.


class Retry(Struct):
    """Ask the store again, after a pause."""

    query: Query


# For the other nodes of a cluster.


class Forward(Struct):
    """Pass a request on to the node that holds its session."""

    holder: Holder
    call: Call


class Consult(Struct):
    """Ask another node to describe some of its sessions. It answers with `Surveyed`."""

    holder: Holder
    tenant: str
    keys: list[str]
    listing: int


# For the operator.


class Note(Struct):
    """A line for the log, at level DEBUG if it is `routine`. It never holds a payload."""

    event: str
    fields: dict[str, Any]
    routine: bool = False


class Notify(Struct):
    """Have `on_event` called. With a store, the step's write has put the event in the outbox."""

    notification: Notification


class Purged(Struct):
    """`on_event` must get no more events of the sessions whose keys started with `prefix`."""

    tenant: str
    prefix: str


class Metric(Struct, gc=False):
    """Something that the metrics count."""


class TurnStarted(Metric):
    queued_seconds: float


class TurnEnded(Metric):
    status: str


class SessionReaped(Metric):
    reason: str


class AgentLost(Metric):
    pass


class Drained(Struct):
    """The supervisor is shutting down, and no session is awake any more."""


Effect = (
    Send
    | Tell
    | TellLater
    | Command
    | Launch
    | Reclaim
    | Kill
    | Discard
    | Recovered
    | Write
    | Query
    | Retry
    | Forward
    | Consult
    | Note
    | Notify
    | Purged
    | Metric
    | Drained
)


class NodeServices(Protocol):
    """What an actor needs of the node on which it runs."""

    context: NodeContext
    clock: Clock
    dispatcher: Dispatcher
    reaper: Reaper

    def perform(self, actor: Actor, effects: Sequence[Effect]) -> None:
        """Perform the effects in order. Any `Write` must come before the others."""

    def is_held(self, actor: Actor) -> bool:
        """Whether effects of the actor are waiting for a commit."""


def refuse(call: Call, error: RemoorError) -> Send:
    retry = isinstance(error, TryAgain)
    return Send(call.peer, Refused(call.request.id, error.code, error.message, retry))


def no_session(key: str) -> RemoorError:
    return RemoorError("not_found", f"there is no session {key!r}, or it has ended; open it")


def store_failed(reason: str) -> RemoorError:
    return RemoorError("unavailable", f"the store has failed ({reason}); try again later")
