"""What actors write to the store and ask of it. The store does the I/O, and answers by message."""

from typing import Any, NamedTuple

from msgspec import Struct

from remoor.protocol.client import Entry

ORPHAN = "orphan"
"""The part that tells a stored session that its parent has closed."""


def gone(child: str) -> str:
    """The part that tells a stored session that this incarnation of a child has closed."""
    return f"gone:{child}"


class Row(NamedTuple):
    record: bytes
    root: str
    """The key of the session's first ancestor, or its own."""
    rested: float | None
    """When it was saved with nothing going on. None: the next supervisor must load it."""
    parent: tuple[str, str] | None = None
    """Its key and id. If that has been erased, the session gets `ORPHAN`."""


class Write(Struct):
    """What one step changed. Whatever else the step did waits until this is committed."""

    tenant: str
    key: str
    id: str
    row: Row | None = None
    entries: list[Entry] = []
    size: int = 0
    """The weight of the whole log so far, trimmed or not."""
    heard: int = 0
    """The number of the agent's last signal."""
    trim: int = 0
    """Drop the events within this much weight of the log's beginning."""
    parts: dict[str, bytes | None] = {}
    """Large values, kept apart so that they are not written again with each record."""
    memos: dict[str, tuple[int, bytes]] = {}
    erase: bool = False
    notices: tuple[tuple[str, str, str], ...] = ()
    """With `erase`: the key and id of each relative that has yet to hear of it, and its part."""


class Query(Struct):
    """Runs after every earlier `Write`."""


class Found(Struct):
    query: Query
    value: Any


class Failed(Struct):
    query: Query
    reason: str


class Load(Query):
    """Finds a `Stored`. In a cluster it takes the lease; for a new child, with its `parent`'s."""

    tenant: str
    key: str
    parent: str | None = None


class Release(Query):
    """Gives up the leases of keys that are not loaded; with None, of all that are at rest."""

    addresses: list[tuple[str, str]] | None


class Holder(NamedTuple):
    """Another node, and how to reach it."""

    node: int
    address: str
    public_key: str
    secret: str


class Stored(Struct):
    """`head`, `size` and `heard` are those of the last `Write` that had entries."""

    record: bytes | None
    names: dict[str, str]
    parts: dict[str, bytes] = {}
    head: int = 0
    size: int = 0
    heard: int = 0
    holder: Holder | None = None


class ReadLog(Query):
    """Finds about `weight` of entries, from the one with `seq` or the first that is left."""

    id: str
    seq: int
    weight: int
    reader: tuple[int, int]


class Recall(Query):
    """Finds a memo's bytes, or None."""

    id: str
    memo: str


class Pointer(NamedTuple):
    """Where a name points. `stamp` is `<life>.<moves>`; a life lasts from bind to unbind."""

    key: str
    stamp: str


class Resolve(Query):
    """Finds a `Pointer`, or None."""

    tenant: str
    name: str


class Point(Query):
    """Points `name` at `key`, or unbinds it. Finds a `Pointed`.

    `call` identifies the request: asked again, this finds the first outcome and changes nothing.
    With `claim`, the name must be unbound, and gets that stamp. Without, `key` must be a session.
    """

    tenant: str
    name: str
    key: str | None
    call: str
    expect: str | None = None
    claim: str | None = None


class Pointed(NamedTuple):
    done: bool
    before: Pointer | None
    now: Pointer | None


class Page(Query):
    """Finds the `(key, Stored)` of a tenant's sessions, in order of key, without their parts."""

    tenant: str
    after: str
    limit: int


class Restless(Query):
    """Finds the `(tenant, key)` of the sessions that were saved with something going on."""


class Rested(Query):
    """Finds the `(tenant, key)` of sessions that have rested since before the Unix time."""

    before: float
    limit: int
