"""What actors want done. The node does it, once the step's `Write` is committed."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, Protocol

from msgspec import Struct

from remoor.actors.messages import From, Peer
from remoor.actors.reaper import Clock, Reaper
from remoor.actors.runtime import Actor, Dispatcher
from remoor.actors.storage import Holder, Query, Write
from remoor.actors.world import World
from remoor.protocol.client import Refused
from remoor.protocol.errors import RemoorError, TryAgain
from remoor.protocol.link import Message
from remoor.protocol.worker import Command, Start


class Send(Struct, gc=False):
    peer: Peer
    message: Message


class Tell(Struct):
    """A message for the directory."""

    message: Any


class Launch(Struct):
    """Start an agent; `alone`, in a worker of its own, because it may have brought others down."""

    start: Start
    lineage: tuple[str, ...]
    alone: bool


class Reclaim(Struct):
    """Take charge of an agent that an earlier supervisor started."""

    agent: str
    worker: str
    tenant: str
    lineage: tuple[str, ...]


class Kill(Struct):
    """Answered with `Lost`."""

    agent: str


class Retry(Struct):
    """Ask the store again, after a pause."""

    query: Query


class Forward(Struct):
    holder: Holder
    asker: From


class Consult(Struct):
    """Ask another node how its sessions stand. Answered with `Surveyed`."""

    holder: Holder
    tenant: str
    keys: list[str]
    listing: int


class Note(Struct):
    """A lifecycle change, for the log and the metrics. It never holds a payload."""

    event: str
    fields: dict[str, Any]


class Recovered(Struct):
    """Every session that the last supervisor left with something going on is loaded."""


class Drained(Struct):
    """No session is awake, and none will wake."""


Effect = (
    Send
    | Tell
    | Command
    | Launch
    | Reclaim
    | Kill
    | Write
    | Query
    | Retry
    | Forward
    | Consult
    | Note
    | Recovered
    | Drained
)


class Stage(Protocol):
    """An actor's surroundings. The node provides them."""

    world: World
    clock: Clock
    dispatcher: Dispatcher
    reaper: Reaper
    lately_idle: OrderedDict[Any, None]

    def perform(self, actor: Actor, effects: Sequence[Effect]) -> None:
        """Any `Write` comes first in `effects`."""

    def is_held(self, actor: Actor) -> bool:
        """Whether effects of the actor are waiting for a commit."""


def refuse(asker: From, error: RemoorError) -> Send:
    retry = isinstance(error, TryAgain)
    return Send(asker.peer, Refused(asker.request.id, error.code, error.message, retry))


def no_session(key: str) -> RemoorError:
    return RemoorError("not_found", f"there is no session {key!r}, or it has ended; open it")


def store_failed(reason: str) -> RemoorError:
    return RemoorError("unavailable", f"the store has failed ({reason}); try again later")
