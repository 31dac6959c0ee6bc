"""What actors write to the store and ask of it. The store does the I/O, and answers by message.

A stored session is active while it has an agent or work, and a new supervisor loads all active
sessions at once. Any other is loaded when it is next used.

Sessions are named here in two ways: by `tenant` and `key`, as clients name them, or by `id`, which
is the incarnation. Times are Unix times, and a *seq* is the number of an event in a session's log.
"""

from typing import Any, Literal, NamedTuple

from msgspec import Struct, field

from remoor.protocol.client import ENTRY_WEIGHT, Entry

State = Literal["active", "waiting", "hibernated"]
"""A `waiting` session has a suspended turn. It is not loaded at start-up, and never expires."""

LISTED_CHILDREN = 256
"""How many of its children a session's description names."""

# The names of a session's parts, which are the large values that are kept out of its record.
CONFIG, REPORT = "config", "report"
QUESTION, ANSWER = "question:", "answer:"
"""Each of these two is followed by the question's id."""

ANYONE = ""
"""In the inbox, this stands for the user of a question that anyone may answer."""


# Writes.


class Row(Struct, gc=False):
    """A session's record, with the fields that the store must be able to search."""

    record: bytes
    root: str
    """The key of the session's first ancestor, or its own."""
    inactive_since: float | None
    """The time from which `retention` counts, or None if it does not count."""
    state: State = "active"
    last_active: float = 0
    agent_name: str = ""
    parent: str | None = None
    """The parent's incarnation."""
    wake_at: float | None = None
    """When the session must be loaded again, even if nobody asks for it."""
    oldest_open_turn: int | None = None
    """The lowest number of a turn that has not ended."""
    state_changed: bool = True
    """False if the stored row has this `state`, `inactive_since` and `wake_at` already. That saves
    the store from rewriting their indexes."""


class Outcome(Struct, gc=False, omit_defaults=True):
    """How a question or a call ended. It is stored as a MessagePack map."""

    data: bytes = b""
    """For a question, the id of the call that answered it. For a call, why it failed. For a turn,
    the data of its `turn_ended`, which has its status, value and error."""
    first_seq: int = field(default=0, name="first")
    """For a turn, its first event. For an `Open`, the takeover count with which it joined."""
    how: str = ""
    """For a question, how it was settled. Format 1 did not keep this."""


class TurnRow(Outcome, kw_only=True):
    """A turn that has ended. A field is None if it is unknown, or if the turn never got so far."""

    number: int
    """Turns are numbered from 1, in the order in which they were accepted."""
    id: str
    digest: bytes
    """The digest of its input."""
    started_seq: int = 0
    """Its `turn_started` event, or 0."""
    last_seq: int = 0
    """Its `turn_ended` event."""
    replaced_at: int | None = None
    """If a later turn has replaced it: the head of the log when that happened."""
    user: str | None = None
    submitted: float | None = None
    started: float | None = None
    ended: float | None = None
    withdrawn: bytes | None = None
    """If it was durable: the ranges of its outputs that were withdrawn, as a packed list."""
    input: bytes | None = None
    """The store fills this in only for `ReadTurns`."""


class InboxEntry(NamedTuple):
    """An open question that the session itself has asked."""

    asked: float
    users: tuple[str, ...] = (ANYONE,)
    """Who may answer it."""


class Replaced(NamedTuple):
    """Marks the turns that ended between two seqs as replaced, from the number `oldest` on."""

    first_seq: int
    last_seq: int
    oldest: int


class Write(Struct):
    """What one step changed. Whatever else the step did waits until this is committed.

    In each dict, None deletes the item.
    """

    tenant: str
    key: str
    id: str
    row: Row | None = None
    parts: dict[str, bytes | None] = {}
    inbox: dict[str, InboxEntry | None] = {}
    outcomes: dict[str, tuple[int, Outcome]] = {}
    """Each outcome has a rising number, by which the store drops the oldest."""

    entries: list[Entry] = []
    size: int = 0
    """With `entries`: the weight of the whole log so far, including what was trimmed."""
    last_signal_seq: int = 0
    """With `entries`: the number of the agent's last signal."""
    trim: int = 0
    """Drop the events that lie within this much weight of the log's beginning."""

    inputs: dict[int, bytes] = {}
    """The inputs of the turns that were accepted, by their numbers."""
    turns: list[TurnRow] = []
    """The turns that ended."""
    replaced: tuple[Replaced, ...] = ()

    states: dict[int, bytes | None] = {}
    """Versions of the agent's state. A version is named by the seq at which its turn began, or at
    which the turn before it ended."""
    previous_state: bytes | None = None
    """With `states`: the newest version before this write. Only what differs from it is written."""

    steps: list[tuple[int, bytes]] = []
    """Records of a durable turn, with numbers that rise over the session's whole life."""
    drop_steps_before: int = 0
    """Delete the records with lower numbers. If there are many, a later `Tidy` finishes that."""

    outbox: tuple[Entry, ...] = ()
    """Events for `on_event`. They are stored even if the session is erased."""

    calls: tuple[str, ...] = ()
    """Retried `Open` calls to remember for a while, even if the session is erased. See `Load`."""
    erase: bool = False
    may_wait: bool = False
    """This has only outputs from the middle of a turn, so it may wait a moment for company."""

    @property
    def weight(self) -> int:
        """About how many bytes committing this takes."""
        weight = 0
        for entry in self.entries:
            weight += ENTRY_WEIGHT + len(entry.data)
        if not self.may_wait:
            values = (*self.parts.values(), *self.inputs.values(), *self.states.values())
            weight += sum(map(len, filter(None, values)))
            for turn in self.turns:
                weight += len(turn.data)
            for entry in self.outbox:
                weight += len(entry.data)
            for _, data in self.steps:
                weight += len(data)
        return weight


# Queries.


class Query(Struct):
    """A question to the store. It runs after every earlier `Write` of the actor that asks it."""


class BulkQuery(Query):
    """A query that can be large, or that clients can ask in large numbers.

    The store takes these from each tenant in turn, and works on a large one in slices, with commits
    in between. So they may be answered in any order, whereas other queries keep theirs.
    """

    tenant: str


class Found(Struct):
    query: Query
    value: Any


class Failed(Struct):
    query: Query
    reason: str


# Loading sessions.


class Load(Query):
    """Finds a `Stored`. In a cluster it takes the lease, and a new child joins its `parent`'s."""

    tenant: str
    key: str
    parent: str | None = None
    call: str | None = None
    """The `Open` for which the key is loaded."""


class Release(Query):
    """Gives up the leases of keys that are not loaded; with None, of all inactive sessions."""

    addresses: list[tuple[str, str]] | None


class Holder(NamedTuple):
    """The node that holds a session's lease, and how to reach it."""

    node: int
    address: str
    public_key: str
    secret: str


class Stored(Struct):
    """`head`, `size` and `last_signal_seq` are those of the last `Write` that had entries."""

    record: bytes | None
    """None if there is no session."""
    names: dict[str, str]
    parts: dict[str, bytes] = {}
    head: int = 0
    size: int = 0
    last_signal_seq: int = 0
    children: dict[str, str] = {}
    """The incarnations of the first `LISTED_CHILDREN` children, by key."""
    inputs: dict[int, bytes] = {}
    """The inputs of the turns that have not ended, by their numbers."""
    state: bytes | None = None
    """The newest version of the agent's state."""
    orphaned: bool = False
    """The session's parent has been erased."""
    holder: Holder | None = None
    """Set if another node holds the session."""
    call_was_served: bool = False
    """There is no session, but a retry of the load's `call` opened one that has closed since."""


class FindActive(Query):
    """Finds the `(tenant, key)` of the active sessions."""


class FindInactive(Query):
    """Finds the `(tenant, key)` of sessions that have been inactive since before a time."""

    before: float
    limit: int


class Alarm(NamedTuple):
    wake_at: float
    tenant: str
    key: str


class FindAlarms(Query):
    """Finds the `Alarm`s of the next `limit` sessions that have a `wake_at`, the earliest first.

    Like the two above, it leaves out the sessions that another node holds.
    """

    after: Alarm | None
    limit: int


class FindChildren(Query):
    """Finds the incarnations, by key, of the first `limit` children of the incarnation `id`."""

    id: str
    limit: int


# Reading one session.


class ReadLog(BulkQuery):
    """Finds about `weight` of entries, from the one with `seq` or the first that is left."""

    id: str
    seq: int
    weight: int


class LoadOutcome(Query):
    """Finds an `Outcome`, which for a turn is a `TurnRow`, or None."""

    id: str
    key: str


class ReadTurns(BulkQuery):
    """Finds the `TurnRow`s of the last `limit` ended turns with numbers below `before`.

    They come newest first, with their inputs. If they are large, only the first few are found, so
    ask again until you have enough, or until none is found.
    """

    id: str
    before: int
    limit: int


class ReadSteps(BulkQuery):
    """Finds the `(number, data)` of the first few records from `first` on, and below `end`."""

    id: str
    first: int
    end: int = 2**62


class LoadState(BulkQuery):
    """Finds the agent's state as it was before the event `seq`, or None if none had been saved.

    Ask only if `SavedState.reaches(seq)`. Otherwise the answer may be another state.
    """

    id: str
    seq: int


# Names.


class NameTarget(NamedTuple):
    """Where a name points.

    `name_version` is `<id>.<count>`. The id lasts from the name's first bind to its unbind, and
    the count rises each time that the name moves.
    """

    key: str
    name_version: str


class Resolve(Query):
    """Finds a `NameTarget`, or None."""

    tenant: str
    name: str


class SetName(Query):
    """Points `name` at `key`, or unbinds it. Finds a `NameChange`.

    `call` identifies the request: asked again, this finds the first outcome and changes nothing.
    With `claim`, the name must be unbound, and gets that version. Without, `key` must exist.
    A name that points to a key outside `prefix` is left as it is.
    """

    tenant: str
    name: str
    key: str | None
    call: str
    expect: str | None = None
    claim: str | None = None
    prefix: str = ""


class NameChange(NamedTuple):
    done: bool
    before: NameTarget | None
    now: NameTarget | None


# Listings.


class Position(NamedTuple):
    """A place in a listing. What its order does not use is ignored."""

    time: float
    key: str
    question: str = ""


class Page(BulkQuery):
    """Finds `Listed`: the next `limit` sessions whose keys start with `prefix`, or fewer if they
    are large. Their `Stored` has only what a description shows.
    """

    limit: int
    after: Position | None = None
    prefix: str = ""
    recent: bool = False
    """Put the last active first, rather than order them by key."""
    state: Literal["active", "waiting"] | None = None


class Listed(NamedTuple):
    positions: list[Position]
    sessions: dict[str, Stored]
    """By key. One that was erased while the page was being found is missing."""
    more: bool


class Inbox(BulkQuery):
    """Finds an `InboxPage`: the next `limit` open questions, or fewer if they are large.

    They are those that `user` may answer, in the sessions whose keys start with `prefix`.
    """

    limit: int
    after: Position | None = None
    prefix: str = ""
    user: str | None = None


class InboxPage(NamedTuple):
    questions: list[tuple[Position, bytes]]
    """Each question's place and data, the oldest first. With `more`, there is at least one."""
    more: bool


# The outbox.


class Notification(NamedTuple):
    """An event that `on_event` is to get, and the session that it is from."""

    tenant: str
    key: str
    id: str
    entry: Entry


class ClaimNotifications(Query):
    """Deletes those that are `delivered`, by incarnation and seq, and finds up to `limit` more.

    Each session's are found in order, and once, unless the node that claimed them is gone.
    """

    delivered: list[tuple[str, int]]
    limit: int
    afresh: bool
    """Find again those that this node, or on SQLite its predecessor, has claimed before."""


class HasNotifications(Query):
    """Finds whether the outbox has any event of the incarnation `id`."""

    id: str


# Copying and erasing.


class CopyHistory(BulkQuery):
    """Copies the log, the turns and the states of the incarnation `id`, up to the event `seq`.

    Finds `Copied`. It finds None if the tenant has no such session, if `seq` is neither 0 nor the
    end of a turn, or if the session was erased, or dropped that state, in the meantime.
    The copy belongs to the new incarnation `to`. It is erased after an hour unless a session with
    that incarnation has been written by then, or at once by a `Write` that erases it.
    """

    id: str
    seq: int
    to: str
    log_bytes: int
    """At most this much of the log is copied, the newest, with the turns that ended in it."""


class Copied(NamedTuple):
    size: int
    """The weight of the log up to the copy's head, including what was not copied."""
    turn_count: int
    """The highest number of a turn that had ended."""
    state: bytes | None
    state_versions: tuple[int, ...]
    record: bytes
    """The original's record. The copy has every state up to `seq` that is within its reach."""
    config: bytes | None


class Tidy(BulkQuery):
    """Deletes what erased sessions have left. Finds in how many seconds to ask again, or None.

    Erasing a session deletes only what makes it visible, because its log may be very large.
    """

    now: float = 0.0
    """The time on the node's clock, which does not jump as the time of day can."""
    last_chance: bool = False
    """The supervisor is stopping, so nothing is put off until later."""


class Purge(BulkQuery):
    """Removes every trace of the erased sessions whose keys start with `prefix`. Finds None.

    On SQLite it fails if another program's reader keeps the write-ahead log from being emptied.
    """

    prefix: str


QUERIES: tuple[type[Query], ...] = (*Query.__subclasses__(), *BulkQuery.__subclasses__())
