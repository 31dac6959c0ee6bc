"""`Step`: the time at which a message is handled, and the effects that come of it."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from remoor.actors.context import NodeContext
from remoor.actors.effects import Effect, Note, Send, Tell, refuse
from remoor.actors.messages import Call, FinishRecovery, FromChild, Peer, Relay
from remoor.actors.storage import Found, Write
from remoor.protocol.client import DEFAULT_AGENT, Done, Request
from remoor.protocol.errors import RemoorError
from remoor.protocol.link import Message


class Identity(Struct, frozen=True, gc=False):
    """Which session this is. It is replaced while the session is created, and is then fixed."""

    tenant: str
    key: str
    id: str = ""
    """The incarnation. A key that is used again after a close gets a new one."""
    origin: str = ""
    """The first incarnation, if owners have recreated the session in a new store. Else `id`."""
    creator: str = ""
    """The id of the call that created the session."""
    parent: str | None = None
    """The parent's key."""
    root: str = ""
    """The key of the first ancestor, or the session's own."""
    lineage: tuple[str, ...] = ()
    """The incarnations of the ancestors, with the parent's last."""
    agent_name: str = DEFAULT_AGENT
    """The agent that the session was created for. `Step.agent_name` is the one that it has now."""

    @property
    def recreated(self) -> bool:
        return self.origin != self.id


class Step:
    """What a part may use besides its own fields: the time, the policy, and a list of effects.

    A step is a transaction. Its writes are committed before any of its other effects is performed,
    and with a store, nothing of a step that raises is performed at all.
    """

    __slots__ = (
        "context",
        "effects",
        "ended_handles",
        "found",
        "handling",
        "identity",
        "messages",
        "now",
        "outputs_have_waited",
        "policy",
        "undone_creation",
        "was_closing",
        "writes",
    )

    def __init__(self, context: NodeContext, identity: Identity, now: float) -> None:
        self.context = context
        self.policy = context.policy
        self.identity = identity
        self.now = now
        self.effects: list[Effect] = []
        self.writes: list[Write] = []
        self.found: Found | None = None
        """The store's answer to a handler's own query, for that handler's second run."""
        self.outputs_have_waited = False
        """The worker has kept one of the step's outputs waiting, so the commit must not wait."""

        # The rest is for `recovery`, which cannot trust the state that a failed step leaves.
        self.messages: tuple[object, ...] = ()
        """The messages that the step may consume, other than an agent's outputs."""
        self.handling: object = None
        """The message that it began to handle last."""
        self.was_closing: FinishRecovery | None = None
        """Set if the session was closing when the step began."""
        self.undone_creation: Identity | None = None
        """Set if the step has given up creating a session, which has reset `identity`."""
        self.ended_handles: list[tuple[Peer, int]] = []

    @property
    def agent_name(self) -> str:
        return self.context.agent_for(self.identity.agent_name)

    @property
    def unix(self) -> float:
        """`now` as a Unix time, for what must go on counting while no supervisor runs."""
        return self.now + self.context.unix_offset

    def send(self, peer: Peer, message: Message) -> None:
        self.effects.append(Send(peer, message))

    def done(self, peer: Peer, request: Request) -> None:
        self.effects.append(Send(peer, Done(request.id)))

    def refuse(self, call: Call, error: RemoorError) -> None:
        if call.request.traits.replies:
            self.effects.append(refuse(call, error))

    def tell_directory(self, message: object) -> None:
        self.effects.append(Tell(message))

    def tell_session(self, key: str, message: object) -> None:
        self.effects.append(Tell(Relay(self.identity.tenant, key, message)))

    def tell_parent(self, kind: Callable[..., FromChild], *fields: object) -> None:
        """Send a message to the parent, if the session has been adopted by one."""
        me = self.identity
        if me.parent and me.lineage:
            self.tell_session(me.parent, kind(me.lineage[-1], me.key, me.id, *fields))

    def note(self, event: str, *, routine: bool = False, **fields: Any) -> None:
        """Add a line to the supervisor's log."""
        me = self.identity
        self.effects.append(Note(event, {"key": me.key, "tenant": me.tenant, **fields}, routine))

    def write(self) -> Write:
        """The step's write for the present incarnation."""
        me = self.identity
        if not self.writes or self.writes[-1].id != me.id:
            self.writes.append(Write(me.tenant, me.key, me.id))
        return self.writes[-1]
