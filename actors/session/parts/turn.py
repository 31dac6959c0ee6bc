"""`Turn`: one submitted input, from when it is accepted until it has ended."""

import math
from typing import Literal

from msgspec import Struct

from remoor.actors.session.record import StoredTurn
from remoor.actors.storage import TurnRow
from remoor.protocol.client import Metadata
from remoor.protocol.errors import RemoorError

Phase = Literal["queued", "offered", "taken", "starting", "running", "waiting", "stopping", "ended"]
"""A steer is `offered` to the current turn, and is `taken` if the agent reads it. A turn is
`starting` while it is the current one and waits for its agent to be ready. A durable turn is
`waiting` between two attempts."""

TRANSITIONS: dict[tuple[Phase, str], Phase] = {
    ("queued", "steer"): "offered",
    ("queued", "next in line"): "starting",
    ("queued", "end"): "ended",
    ("offered", "agent takes it"): "taken",
    ("offered", "current turn ends"): "queued",
    ("offered", "end"): "ended",
    ("taken", "end"): "ended",
    ("starting", "agent is ready"): "running",
    ("starting", "shutdown"): "queued",
    ("starting", "attempt ends"): "waiting",
    ("starting", "end"): "ended",
    ("running", "attempt ends"): "waiting",
    ("waiting", "next attempt"): "starting",
    ("waiting", "end"): "ended",
    ("running", "stop"): "stopping",
    ("running", "end"): "ended",
    ("stopping", "end"): "ended",
}


class Turn(Struct, eq=False, gc=False):
    id: str
    number: int
    digest: bytes
    """The digest of the input, by which a retry is told from another turn with the same id."""
    input: bytes = b""
    timeout: float | None = None
    interrupts: bool = False
    """It was submitted with `if_busy="interrupt"`, so it goes ahead of the turns that were not."""
    from_agent: bool = False
    """The agent of another session submitted it, and may need its result to finish a turn."""
    phase: Phase = "queued"
    since: float = 0
    """When it was accepted. Once it runs or stops: when that began."""
    ran: float = 0
    """How many seconds have counted toward `max_turn`, before those that are counting now."""
    withdrawn: bytes | None = None
    """The ranges of its outputs that later attempts have withdrawn, as a packed list."""
    user: str | None = None
    """Who submitted it."""
    meta: Metadata | None = None
    """What came with its submit. Only its trace is stored, so a loaded turn has no context."""
    had_context: bool = False
    """A client has given it a context. If `meta` has none, that has been dropped."""
    submitted: float | None = None
    started_at: float | None = None
    """These two are Unix times."""
    first_seq: int = 0
    """Its first event, or 0 if it has none yet."""
    started_seq: int = 0
    """Its `turn_started` event, or 0."""
    last_seq: float = math.inf
    """Its `turn_ended` event."""
    stop_status: str | None = None
    """Once it has been asked to stop: the status that it will get, whatever the agent does."""
    stop_reason: str | None = None
    """With `stop_status`: its error."""
    cancel_reason: str | None = None
    """With `stop_status`: what its agent is told."""
    stopped_by: str | None = None
    """The user who cancelled or interrupted it, or closed its session."""
    replaces: str | None = None
    """The id of the turn to before which the session was rewound for this one."""
    stored: StoredTurn | None = None
    """Its stored form while it waits in the queue, where nothing but its phase can change."""

    @property
    def unfinished_status(self) -> str:
        """What clients are told of a turn that has not ended."""
        return "queued" if self.phase in ("queued", "offered") else "running"

    def move(self, cause: str) -> None:
        self.stored = None
        self.phase = TRANSITIONS[self.phase, cause]

    def set_context(self, context: bytes | None) -> None:
        self.meta = Metadata(self.meta.trace if self.meta else None, context)
        self.had_context |= context is not None

    def row(self) -> TurnRow:
        """What is known of the turn so far. Its `data` is empty, as it has no outcome yet."""
        return TurnRow(
            first_seq=self.first_seq,
            number=self.number,
            id=self.id,
            digest=self.digest,
            started_seq=self.started_seq,
            user=self.user,
            submitted=self.submitted,
            started=self.started_at,
            withdrawn=self.withdrawn,
            input=self.input,
        )

    def check_input(self, digest: bytes) -> None:
        if digest != self.digest:
            raise RemoorError(
                "conflict", f"turn {self.id!r} exists with another input; use a new id"
            )
