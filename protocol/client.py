"""The messages between a client and a supervisor. A `bytes` field holds one packed value."""

from typing import Annotated, Any, ClassVar, Literal, TypedDict

import msgspec

from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.link import Codec, Message
from remoor.protocol.policy import Policy
from remoor.protocol.traits import Traits, call_key, question_key, turn_key
from remoor.protocol.values import MAX_KEY_CHARS, MAX_REPORT_BYTES

Text = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_KEY_CHARS)]
Prefix = Annotated[str, msgspec.Meta(max_length=MAX_KEY_CHARS)]
Count = Annotated[int, msgspec.Meta(ge=1, le=2**53)]
Number = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Seconds = Annotated[float, msgspec.Meta(ge=0)]
_FEW = msgspec.Meta(max_length=MAX_REPORT_BYTES // 2)
"""Bounds a dict while it is decoded, because decoding millions of keys would stall the loop."""
_EIGHT = msgspec.Meta(max_length=8)
Role = Literal["owner", "viewer", "caller"]
OnDisconnect = Literal["detach", "close", "keep"]
IfBusy = Literal["queue", "reject", "interrupt", "steer"]
SessionState = Literal["idle", "running", "reloading", "waiting", "closing", "hibernated"]
Order = Literal["key", "recent"]

DEFAULT_AGENT = "default"
"""The name of an agent that is served alone, or by a version that had no names for agents."""

ENTRY_WEIGHT = 128
"""What a log entry costs beyond its data, in windows and in memory limits."""

MAX_NAMES = 256
"""How many names may point to one session."""

REVOKED = "unauthorized"
"""The code of the `Bye` that ends a connection whose grant is gone or has changed. Its client may
be back with another token, so the sessions that it owns wait for one `grace`."""

FRAME_SLACK = 1024 * 1024
"""How far a client's frame may exceed `max_message_bytes`."""

MAX_CONTEXT_BYTES = FRAME_SLACK // 2
"""A request's context must fit in one frame together with a value of the largest size."""


class Part(msgspec.Struct, array_like=True, gc=False):
    """A group of fields inside a message: an array with no tag."""


class Facts(Part):
    """What an owner keeps of its session, to recreate it on a supervisor that has lost it.

    `version` rises with every change, so that the newer of two copies wins.
    """

    version: Number
    config: bytes
    report: Annotated[dict[Text, bytes], _FEW]
    names: Annotated[dict[Text, Text], _FEW]
    on_disconnect: OnDisconnect
    parent: Text | None
    agent: Text | None = None


class Resume(Part):
    """What a returning handle was attached to, as `Welcome` and `Opened` told it.

    `origin` is the session's first incarnation. It stays the same when an owner recreates it.
    """

    store: Text
    incarnation: Text
    origin: Text
    takeover_count: Number
    facts: Facts | None = None


class Source(Part):
    """The session that a fork is a copy of, and the place in its log, as `Located` gave it."""

    key: Text
    cursor: Text


class Entry(Part):
    """`count` events of one kind, numbered from `seq`; `data` is their values, back to back.

    A `gap` has a count of 0 and one value, and its `seq` is that of the event after it.
    """

    seq: int
    count: int
    kind: str
    turn: str | None
    data: bytes
    time: float | None = None
    """A Unix time. A gap has none, and neither has an event that was stored in format 1."""
    user: str | None = None
    """Who submitted, steered, answered or cancelled, if that is known."""


class Timing(Part):
    """When a schedule fires. Exactly one of the first four is given. See `timing.py`."""

    after: Seconds | None = None
    at: float | None = None
    every: Seconds | None = None
    cron: Text | None = None
    tz: Text = "UTC"


class Metadata(Part):
    """What comes with a submit or an answer, and is no part of the comparison of a retry.

    Who acts is not here. That is the `user` of the connection's grant, so no request can claim it.
    """

    trace: Annotated[dict[Text, Annotated[str, msgspec.Meta(max_length=8192)]], _EIGHT] | None = (
        None
    )
    """The sender's span, as the headers of W3C Trace Context. An older supervisor may ignore it."""
    context: bytes | None = None
    """For `turn.context`. It may hold secrets, so it is never stored, logged or shown."""

    def __repr__(self) -> str:
        return f"Metadata(trace={self.trace!r}, context={self.context and '...'})"

    def __rich_repr__(self) -> list[tuple[str, object]]:
        """Rich prints this in place of the repr, as in its tracebacks that show local variables."""
        return [("trace", self.trace), ("context", self.context and "...")]


class ScheduleInfo(TypedDict):
    """A schedule: its id, the Unix time at which it is due next, and who made it."""

    id: str
    next: float
    user: str | None


class Info(Part):
    key: str
    id: str
    state: str
    owners: int
    viewers: int
    turn: str | None
    queued: list[str]
    names: list[str]
    holds: list[str]
    children: list[str]
    questions: list[bytes]
    cursor: str
    last_active: float
    parent: str | None
    config: bytes
    report: dict[str, bytes]
    pid: int | None
    due_in: float | None
    why: str
    agent: str = DEFAULT_AGENT
    schedules: list[ScheduleInfo] = msgspec.field(default_factory=list)
    steps: list[str] = msgspec.field(default_factory=list)


class Summary(Part):
    """A turn in a listing. `outcome` is as the `data` of an `Outcome`. None means not kept."""

    id: str
    number: int
    input: bytes | None
    outcome: bytes | None
    user: str | None
    submitted: float | None
    started: float | None
    ended: float | None
    replaced: bool
    cursor: str


# From the client.


class Hello(Message):
    """The first message. `client` is random, and the same on each of a client's connections."""

    version: int
    client: Text
    token: str | None = None
    tenant: Text | None = None
    user: Text | None = None

    def features_used(self) -> set[str]:
        return {"users"} if self.user else set()


class ActAs(Message):
    """Before `Hello`, and only over `ipc`: the connection has this grant, whatever its token.

    It is not a field of `Hello`, which an older supervisor would ignore and then allow everything.
    """

    grant: Grant


class Probe(Message):
    """In place of `Hello`, and only over `ipc`: asks for a `Status`, which ends the connection."""

    with_stats: bool = False
    """The stats are sent only on request, because counting them visits every session."""


class Request(Message):
    """`id` rises over a client's life. `again` says that it may have been received before.

    A request with a `key` goes to that session, a `HandleRequest` goes to the session of its
    handle, and the directory answers any other.
    """

    traits: ClassVar[Traits]

    id: Number
    again: bool

    def call_id(self, client: str) -> str:
        """What identifies this request among those of all clients. It is the same in a retry."""
        return f"{client}.{self.id}"

    def outcome_key(self, client: str) -> str | None:
        """The recorded outcome that the session must look at before it acts, if there is one."""
        return call_key(self.call_id(client)) if self.traits.once else None

    def brings_work(self) -> bool:
        return self.traits.wakes

    def needs_write_access(self) -> bool:
        return self.traits.writes

    def may_create(self) -> tuple[str, ...]:
        """The fields whose key or name this request creates if it does not exist."""
        return ()

    def nothing_found(self) -> "Reply":
        """The reply to a `listing` of keys that are all outside the grant's prefix."""
        return Done(self.id)

    def features_used(self) -> set[str]:
        """The features that a supervisor must have to understand all of this request."""
        traits = self.traits
        used = {traits.feature} if traits.feature else set()
        if traits.field_features:
            for field in msgspec.structs.fields(self):
                feature = traits.field_features.get(field.name)
                value = getattr(self, field.name)
                if isinstance(value, Metadata):  # Nothing is lost if only a trace is ignored.
                    value = value.context
                if feature and value != field.default:
                    used.add(feature)
        return used

    def check_features(self, missing: frozenset[str], receiver: str = "the supervisor") -> None:
        """Raise `version` if this uses one of the features that its receiver is `missing`."""
        if unknown := missing and missing & self.features_used():
            raise too_old(unknown, receiver)


def too_old(features: frozenset[str], receiver: str = "the supervisor") -> RemoorError:
    names = " and ".join(map(repr, sorted(features)))
    return RemoorError("version", f"{receiver} is too old for {names}; upgrade it")


class Open(Request):
    traits = Traits(
        writes=False,
        once=True,
        keys=("key", "parent", "fork.key"),
        names=("name",),
        config="config",
        field_features={"agent": "agents", "fork": "fork"},
    )

    handle: Number
    key: Text | None
    name: Text | None = None
    role: Role = "owner"
    create: bool = True
    takeover: bool = False
    config: bytes | None = None
    on_disconnect: OnDisconnect | None = None
    parent: Text | None = None
    name_version: Text | None = None
    resume: Resume | None = None
    agent: Text | None = None
    fork: Source | None = None

    def outcome_key(self, client: str) -> str | None:
        return None if self.resume else super().outcome_key(client)

    def needs_write_access(self) -> bool:
        return self.role != "viewer"

    def may_create(self) -> tuple[str, ...]:
        creates = self.create and self.role != "viewer" and not self.resume
        return ("key", "name") if creates else ()

    def features_used(self) -> set[str]:
        used, facts = super().features_used(), self.resume and self.resume.facts
        if facts and facts.agent not in (None, DEFAULT_AGENT):
            used.add("agents")  # An older supervisor would recreate it with its only agent.
        return used


class List(Request):
    """Asks for a page of sessions. It may have fewer than `limit` even if more follow."""

    traits = Traits(
        writes=False,
        listing="prefix",
        field_features=dict.fromkeys(("limit", "prefix", "state", "order"), "paging"),
    )

    after: str = ""
    limit: Count | None = None
    prefix: Prefix = ""
    state: Text | None = None
    order: Order = "key"

    def nothing_found(self) -> "Reply":
        return Infos(self.id, [])


class Inbox(Request):
    """Asks for a page of the open questions that the connection's grant may answer."""

    traits = Traits(writes=False, feature="inbox", listing="prefix")

    after: str = ""
    limit: Count | None = None
    prefix: Prefix = ""

    def nothing_found(self) -> "Reply":
        return Questions(self.id, [], None)


class Inspect(Request):
    traits = Traits(writes=False, keys=("key",))

    key: Text


class Purge(Request):
    """Removes from the store's files what closed sessions have left. It closes none itself."""

    traits = Traits(writes=True, listing="prefix", feature="purge")

    prefix: Prefix


# A name belongs to no one session, so the store itself recognises a retried bind or unbind.


class Bind(Request):
    traits = Traits(writes=True, keys=("key",), names=("name",))

    name: Text
    key: Text
    expect: Text | None = None

    def may_create(self) -> tuple[str, ...]:
        return ("name",)


class Unbind(Request):
    traits = Traits(writes=True, names=("name",))

    name: Text
    expect: Text | None = None


class Unname(Request):
    """Tells a session that a name has left it. `id` is that of the client's bind or unbind."""

    traits = Traits(writes=True, from_node=True)

    key: Text
    name: Text
    name_version: Text
    code: Literal["session_rebound", "not_found"]


class HandleRequest(Request):
    """A request to the session that `handle` is attached to."""

    handle: Number


class Submit(HandleRequest):
    """With a `window`, this also reads the turn, as a `Read` with the same `id` would."""

    traits = Traits(
        writes=True,
        wakes=True,
        once=True,
        values=("input",),
        runs_agent=True,
        field_features={"replaces": "rewind", "meta": "context", "target": "target"},
    )

    turn: Text
    input: bytes
    if_busy: IfBusy = "queue"
    timeout: Seconds | None = None
    window: Number = 0
    replaces: Text | None = None
    meta: Metadata | None = None
    target: Text | None = None

    def outcome_key(self, client: str) -> str | None:
        return turn_key(self.turn)


class Await(HandleRequest):
    """Asks for a turn's `Outcome`: with `wait`, when the turn has ended."""

    traits = Traits(writes=False)

    turn: Text
    wait: bool = True
    digest: bytes | None = None
    """The digest of the input that the turn must have: see `values.digest`."""

    def outcome_key(self, client: str) -> str | None:
        return turn_key(self.turn)


class History(HandleRequest):
    """Asks for the last turns before the turn `before`. The reply may have fewer than `last`."""

    traits = Traits(writes=False, feature="turns")

    last: Count
    before: Text | None = None
    before_number: Count | None = None

    def outcome_key(self, client: str) -> str | None:
        return turn_key(self.before) if self.before else None


class Locate(HandleRequest):
    """Asks for the place at which to fork: after the turn `at`, or after the last that ended.

    It changes nothing, but it counts as a write so that only those who may write can fork.
    """

    traits = Traits(writes=True, feature="fork")

    at: Text | None = None

    def outcome_key(self, client: str) -> str | None:
        return turn_key(self.at) if self.at else None


class Cancel(HandleRequest):
    """Cancels one turn or, with no `turn`, the running turn and all that are queued."""

    traits = Traits(writes=True, once=True)

    turn: Text | None = None

    def outcome_key(self, client: str) -> str | None:
        return None if self.turn else super().outcome_key(client)


class Read(HandleRequest):
    """Starts a reader, named by `id`, on the whole log or on one turn. `after` is a cursor."""

    traits = Traits(writes=False)

    after: Text
    window: Number
    follow: bool = True
    turn: Text | None = None

    def outcome_key(self, client: str) -> str | None:
        return turn_key(self.turn) if self.turn else None


class Credit(HandleRequest):
    """The reader `id` is being iterated, and has consumed `weight` more."""

    traits = Traits(writes=False, replies=False)

    weight: Number


class Unread(HandleRequest):
    """Ends the reader `id`, or the waiting `Await` that has this `id`."""

    traits = Traits(writes=False, replies=False)


class Answer(HandleRequest):
    traits = Traits(
        writes=True, answers=True, values=("value",), field_features={"meta": "context"}
    )

    question: Text
    value: bytes
    meta: Metadata | None = None

    def outcome_key(self, client: str) -> str | None:
        return question_key(self.question)


class Reconfigure(HandleRequest):
    """Replaces the agent with one that has a new config or, with no `config`, the same one."""

    traits = Traits(writes=True, wakes=True, once=True, config="config", runs_agent=True)

    config: bytes | None = None
    merge: bool = False
    if_busy: Literal["reject", "queue"] = "reject"


class Report(HandleRequest):
    traits = Traits(writes=True, once=True, last_wins=True)

    fields: Annotated[dict[Text, bytes], _FEW]


class Hold(HandleRequest):
    """Takes the hold numbered `hold`; with no `reason`, releases it."""

    traits = Traits(writes=True, wakes=True)

    hold: Number
    reason: Text | None = None

    def brings_work(self) -> bool:
        return self.reason is not None


class Schedule(HandleRequest):
    """Adds the schedule whose id is `schedule`, or replaces it."""

    traits = Traits(writes=True, once=True, values=("input",), runs_agent=True, feature="schedules")

    schedule: Text
    input: bytes
    timing: Timing
    if_busy: IfBusy = "queue"


class Unschedule(HandleRequest):
    traits = Traits(writes=True, once=True, feature="schedules")

    schedule: Text


class Detach(HandleRequest):
    traits = Traits(writes=False, keeps_waiting=True)


class Close(HandleRequest):
    traits = Traits(writes=True)


# From the supervisor.


class Welcome(Message):
    """`epoch` changes when a supervisor starts; `store` changes when what it knew is gone."""

    version: int
    epoch: str
    store: str
    tenant: str
    max_message_bytes: int
    client_timeout: float | None
    reader_timeout: float | None
    features: tuple[str, ...] = ()
    user: str | None = None
    prefix: str = ""
    """These two are those of the connection's grant."""
    agents: tuple[str, ...] = ()
    """The agents that are served, and that the grant admits."""

    def missing_features(self) -> frozenset[str]:
        """The features that this version has, and the supervisor that sent this has not."""
        return frozenset(FEATURES).difference(self.features)


class Status(Message):
    """`stats` has the fields of `Supervisor.stats()`, if the `Probe` asked for them."""

    ready: bool
    policy: Policy
    stats: dict[str, Any]


class Reply(Message):
    id: int


class Done(Reply):
    """The reply to a request that has no result."""


class Refused(Reply):
    """With `retry`, another supervisor is about to serve this: ask again after a pause."""

    code: str
    message: str
    retry: bool = False


class Opened(Reply):
    handle: int
    key: str
    incarnation: str
    origin: str
    created: bool
    head: int
    takeover_count: int
    name_version: str | None
    facts: Facts | None
    agent: str = DEFAULT_AGENT


class Infos(Reply):
    """With `more`, ask again with `next` as `after`. In order of key, the last key will do too."""

    infos: list[Info]
    more: bool = False
    next: str | None = None


class Questions(Reply):
    """The oldest comes first. If there is a `next`, ask again with it as `after`."""

    questions: list[bytes]
    next: str | None


class Turns(Reply):
    """The oldest comes first. With `more`, there may be older ones."""

    turns: list[Summary]
    more: bool


class Located(Reply):
    cursor: str


class Outcome(Reply):
    """`data` is that of the turn's `turn_ended`, or has the status `queued` or `running`."""

    data: bytes
    turn: str | None = None


class Events(Reply):
    entries: list[Entry]
    end: bool = False
    withdrawn: bytes | None = None
    """For a reader of a durable turn: the ranges of all its outputs that are withdrawn so far."""


class Changed(Message):
    handle: int
    facts: Facts


class Detached(Message):
    """The handle is no longer attached. Its unanswered requests and its readers are void."""

    handle: int
    code: str
    message: str


class Moved(Message):
    """The session is served elsewhere now: attach the handle again, as after a reconnect."""

    handle: int


REQUESTS: tuple[type[Request], ...] = tuple(
    kind
    for kind in (*Request.__subclasses__(), *HandleRequest.__subclasses__())
    if kind is not HandleRequest
)

HELLO_FEATURES = {"act_as", "users"}

FEATURES: tuple[str, ...] = tuple(
    sorted(
        HELLO_FEATURES
        | {kind.traits.feature for kind in REQUESTS if kind.traits.feature}
        | {feature for kind in REQUESTS for feature in kind.traits.field_features.values()}
    )
)
"""What this version lists in its `Welcome`: every feature that a `Hello` or a request may use."""

FROM_CLIENT = Codec((Hello, ActAs, Probe, *REQUESTS))
TO_CLIENT = Codec(
    (
        Welcome,
        Status,
        Done,
        Refused,
        Opened,
        Infos,
        Questions,
        Turns,
        Located,
        Outcome,
        Events,
        Changed,
        Detached,
        Moved,
    )
)
