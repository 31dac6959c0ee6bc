"""The messages between a client and a supervisor. A `bytes` field holds one packed value."""

from typing import Annotated, Literal

import msgspec

from remoor.protocol.link import Codec, Message
from remoor.protocol.values import MAX_KEY_CHARS

Text = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_KEY_CHARS)]
Number = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Seconds = Annotated[float, msgspec.Meta(ge=0)]
Role = Literal["owner", "viewer", "caller"]
OnDisconnect = Literal["detach", "close", "keep"]
IfBusy = Literal["queue", "reject", "interrupt", "steer"]

ENTRY_WEIGHT = 128
"""What a log entry costs beyond its data, in windows and in memory limits."""

FRAME_SLACK = 1024 * 1024
"""How far a client's frame may exceed `max_message_bytes`."""


class Part(msgspec.Struct, array_like=True, gc=False):
    """A group of fields inside a message: an array with no tag."""


class Facts(Part):
    """What an owner needs to recreate a session. `version` rises with every change."""

    version: Number
    config: bytes
    report: dict[Text, bytes]
    names: dict[Text, Text]
    on_disconnect: OnDisconnect
    parent: Text | None


class Resume(Part):
    """What a handle was attached to, as `Welcome` and `Opened` told it."""

    store: Text
    incarnation: Text
    origin: Text
    reign: Number
    facts: Facts | None = None


class Entry(Part):
    """`count` events of one kind, numbered from `seq`; `data` is their values, back to back.

    A `gap` has a count of 0 and one value, and its `seq` is that of the event after it.
    """

    seq: int
    count: int
    kind: str
    turn: str | None
    data: bytes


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


# From the client.


class Hello(Message):
    """The first message. `client` is random, and the same on each of a client's connections."""

    version: int
    client: Text
    token: str | None = None
    tenant: Text | None = None


class Request(Message):
    """`id` rises over a client's life. `again` says that it may have been received before."""

    id: Number
    again: bool


class Open(Request):
    handle: Number
    key: Text | None
    name: Text | None = None
    role: Role = "owner"
    create: bool = True
    takeover: bool = False
    config: bytes | None = None
    on_disconnect: OnDisconnect | None = None
    parent: Text | None = None
    stamp: Text | None = None
    resume: Resume | None = None


class List(Request):
    after: str = ""


class Inspect(Request):
    key: Text


class Bind(Request):
    name: Text
    key: Text
    expect: Text | None = None


class Unbind(Request):
    name: Text
    expect: Text | None = None


class Unname(Request):
    """Only from node to node: the name has left this session. `id` is that of the client's call."""

    key: Text
    name: Text
    stamp: Text
    code: Literal["session_rebound", "not_found"]


class HandleRequest(Request):
    """A request to the session that `handle` is attached to."""

    handle: Number


class Submit(HandleRequest):
    """With a `window`, this also reads the turn, as a `Read` with the same `id` would."""

    turn: Text
    input: bytes
    if_busy: IfBusy = "queue"
    timeout: Seconds | None = None
    window: Number = 0


class Await(HandleRequest):
    turn: Text
    wait: bool = True
    digest: bytes | None = None
    """Of the input that the turn must have: see `values.digest`."""


class Cancel(HandleRequest):
    turn: Text | None = None


class Read(HandleRequest):
    """Starts a reader, named by `id`, on the whole log or on one turn. `after` is a cursor."""

    after: Text
    window: Number
    follow: bool = True
    turn: Text | None = None


class Credit(HandleRequest):
    """The reader `id` is being iterated, and has consumed `weight` more. There is no reply."""

    weight: Number


class Unread(HandleRequest):
    """Ends the reader `id`. There is no reply."""


ONE_WAY = (Credit, Unread)


class Answer(HandleRequest):
    question: Text
    value: bytes


class Reconfigure(HandleRequest):
    """With no `config`, a reload."""

    config: bytes | None = None
    merge: bool = False
    if_busy: Literal["reject", "queue"] = "reject"


class Report(HandleRequest):
    fields: dict[Text, bytes]


class Hold(HandleRequest):
    """Takes the hold numbered `hold`; with no `reason`, releases it."""

    hold: Number
    reason: Text | None = None


class Detach(HandleRequest):
    pass


class Close(HandleRequest):
    pass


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


class Reply(Message):
    id: int


class Done(Reply):
    pass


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
    reign: int
    stamp: str | None
    facts: Facts | None


class Infos(Reply):
    """With `more`, ask again for the keys after the last one."""

    infos: list[Info]
    more: bool = False


class Outcome(Reply):
    """`data` is that of the turn's `turn_ended`, or has the status `queued` or `running`."""

    data: bytes


class Events(Reply):
    entries: list[Entry]
    end: bool = False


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


FROM_CLIENT = Codec(
    (
        *(Hello, Open, List, Inspect, Bind, Unbind, Submit, Await, Cancel, Read, Credit, Unread),
        *(Answer, Reconfigure, Report, Hold, Detach, Close, Unname),
    )
)
TO_CLIENT = Codec(
    (Welcome, Done, Refused, Opened, Infos, Outcome, Events, Changed, Detached, Moved)
)
