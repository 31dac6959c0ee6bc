"""A session's state. `Record` is what a store keeps; `Session` adds what dies with the process."""

import math
from typing import Any, Literal

from msgspec import Struct

from remoor.actors.effects import Effect, Note, Send, Tell, refuse
from remoor.actors.messages import From, PassedOn, Peer, Relay
from remoor.actors.session.phases import SESSION, AgentPhase, Phase
from remoor.actors.storage import Query, Write
from remoor.actors.world import World
from remoor.protocol.client import ONE_WAY, Done, Entry, OnDisconnect, Role
from remoor.protocol.errors import RemoorError
from remoor.protocol.link import Message
from remoor.protocol.values import EMPTY

# Every `since` is on this supervisor's clock, and starts again when a record is loaded.


class Turn(Struct):
    id: str
    digest: bytes
    timeout: float | None
    since: float
    first: int = 0
    """The seq of its first event."""
    started: int = 0
    """The seq of its `turn_started`; 0 while the agent has not been given it."""
    steers: str | None = None
    """The turn to which it is on offer."""
    taken: list["Turn"] = []
    """The steers that it took. They end with it."""
    stopping: str | None = None
    """Once it has been asked to stop, the status with which it will end."""
    why: str | None = None


class Agent(Struct, gc=False):
    id: str
    phase: AgentPhase
    since: float
    window: int
    pid: int | None = None
    worker: str = ""
    stop_reason: str = ""
    heard: int = 0
    owed: int = 0
    """The weight of the signals heard since the last `Allow`."""
    retiring: bool = False


class Question(Struct):
    value: bytes
    session: str
    """The key of the session that asked."""
    via: str | None
    """The child through which it came, if it is not this session's own."""
    turn: str | None
    since: float
    timeout: float | None = None


class Hold(Struct):
    reason: str
    since: float


class Child(Struct):
    id: str
    since: float | None
    """When its present work began; None if it has none."""


class Memo(Struct, gc=False, omit_defaults=True):
    """The outcome of a turn, a question or a request, kept so that a retry does not act again."""

    data: bytes = b""
    digest: bytes = b""
    first: int = 0
    started: int = 0
    last: int = 0


class Record(Struct):
    """This is a stored format: fields may be added, with defaults, and nothing else."""

    tenant: str
    key: str
    id: str = ""
    origin: str = ""
    """The first incarnation of a chain that owners recreated across stores; else `id`."""
    creator: str = ""
    config: bytes = EMPTY
    on_disconnect: OnDisconnect = "detach"
    report: dict[str, bytes] = {}
    reporters: dict[str, int] = {}
    version: int = 0
    reign: int = 0
    """The number of takeovers."""
    owned: bool = False
    parent: str | None = None
    root: str = ""
    lineage: tuple[str, ...] = ()
    """The ancestors' incarnations, the parent's last."""
    children: dict[str, Child] = {}
    generation: int = 0
    agent: Agent | None = None
    turn: Turn | None = None
    queue: list[Turn] = []
    questions: dict[str, Question] = {}
    answers: dict[str, bytes | None] = {}
    """Settled questions on which the agent may still be waiting."""
    agent_holds: dict[int, Hold] = {}
    head: int = 0
    remembered: int = 0
    last_active: float = 0
    rested: float | None = None
    crash_times: tuple[float, ...] = ()
    bar_time: float = -math.inf
    """`crashes` and `barred_until` as Unix times, so that hibernating pardons nothing."""


class Binding(Struct, gc=False):
    peer: Peer
    handle: int
    role: Role
    name: str | None
    stamp: str | None
    rank: tuple[int, bool, int]
    """Orders the attaches of one handle."""


class Reader(Struct):
    """A cursor and a window."""

    binding: Binding
    id: int
    next: int
    credit: int
    turn: str | None
    until: float
    since: float
    """When it last showed progress, or ran out of credit."""
    paces: bool
    iterated: bool
    fetching: bool = False


class Switch(Struct):
    """A reload or a reconfigure. It has begun once it has its `config`."""

    asker: From
    call: str
    config: bytes | None = None
    agent: str | None = None


class Session(Record, kw_only=True):
    world: World
    phase: Phase
    now: float = 0
    since: float = 0
    """When the phase began."""
    effects: list[Effect] = []
    write: Write | None = None
    dirty: bool = False

    waiting: list[Any] = []
    """Messages that came while the session could not take them, in order."""
    asking: Query | None = None
    """The store query for which they wait."""
    leased_with: str | None = None
    """In a cluster, while it is absent: the key whose family's lease it has joined."""
    errands: list[Effect] = []
    """What a creation still needs."""
    closers: list[From] = []
    close_reason: str = ""
    farewell: Literal["", "asked", "granted"] = ""
    """How far a closing child has got with its parent."""

    bindings: dict[tuple[str, int], Binding] = {}
    owners: int = 0
    owners_returning: bool = False
    ownerless_since: float = 0
    names: dict[str, str] = {}
    inherited: int = -1
    """The `version` with which it was loaded or recreated."""

    entries: list[Entry] = []
    sizes: list[int] = []
    """For each entry, the weight of the whole log before it."""
    size: int = 0
    readers: dict[tuple[int, int], Reader] = {}
    awaits: list[tuple[Binding, int, str]] = []
    paced: bool = False

    state: bytes = EMPTY
    inputs: dict[str, bytes] = {}
    memos: dict[str, Memo] = {}
    memo_bytes: int = 0
    not_stored: str = ""
    """The memo that the store was just found not to have."""
    client_holds: dict[tuple[str, int, int], Hold] = {}
    switches: list[Switch] = []
    last_sign: float = 0
    crashes: list[float] = []
    suspicion: int = 0
    barred_until: float = -math.inf

    working: bool = False
    idle_since: float = 0
    seated: bool = False
    evictable: bool = False

    def move(self, cause: str) -> None:
        self.phase = SESSION[self.phase, cause]
        self.since = self.now

    def send(self, peer: Peer, message: Message) -> None:
        self.effects.append(Send(peer, message))

    def done(self, asker: From) -> None:
        self.send(asker.peer, Done(asker.request.id))

    def refuse(self, asker: From, error: RemoorError) -> None:
        if not isinstance(asker.request, ONE_WAY):
            self.effects.append(refuse(asker, error))

    def refuse_waiting(self, error: RemoorError) -> None:
        """Clients can try again. Recovery and relatives speak only once, so they wait on."""
        waiting, self.waiting = self.waiting, []
        for message in waiting:
            if isinstance(message, From | PassedOn):
                self.refuse(message if isinstance(message, From) else message.asker, error)
            else:
                self.waiting.append(message)

    def tell(self, message: object) -> None:
        self.effects.append(Tell(message))

    def relay(self, key: str, message: object) -> None:
        self.tell(Relay(self.tenant, key, message))

    def ask(self, query: Query) -> None:
        self.asking = query
        self.effects.append(query)

    def note(self, event: str, **fields: Any) -> None:
        self.effects.append(Note(event, {"key": self.key, "tenant": self.tenant, **fields}))

    def changes(self) -> Write:
        if self.write is None:
            self.write = Write(self.tenant, self.key, self.id)
            self.effects.insert(0, self.write)
        return self.write

    def keep(self, part: str, data: bytes | None) -> None:
        if self.world.durable:
            self.changes().parts[part] = data

    @property
    def exists(self) -> bool:
        return self.phase not in ("loading", "absent", "creating")

    @property
    def switching(self) -> Switch | None:
        return self.switches[0] if self.switches and self.switches[0].config is not None else None

    @property
    def child_working(self) -> bool:
        return bool(self.children) and any(c.since is not None for c in self.children.values())

    @property
    def has_work(self) -> bool:
        return bool(
            self.turn
            or self.queue
            or self.switches
            or self.agent_holds
            or self.client_holds
            or self.child_working
        )

    @property
    def excused(self) -> bool:
        """The agent waits on someone else, so its silence is no stall."""
        return bool(self.paced or self.questions or (self.children and self.child_working))


def call_of(asker: From) -> str:
    """A request's identity, the same in each retry."""
    return f"{asker.peer.client}.{asker.request.id}"
