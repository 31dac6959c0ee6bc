"""The stored form of a session. Each part fills in its own fields, and reads them back.

These structs are encoded as MessagePack maps. A field may be added, with a default. Any other
change needs a migration (`supervisor/store/migrations`), and so does a change to a default, because
a field that has its default value is left out.

The record is written again whenever any of it changes, so it must stay small. The only times in it
are Unix times. Every other wait starts again when a session is loaded.
"""

import math
from typing import Any, Literal

from msgspec import Struct

from remoor.protocol.client import DEFAULT_AGENT, IfBusy, OnDisconnect, Timing


class StoredTurn(Struct, omit_defaults=True):
    id: str
    number: int
    digest: bytes
    timeout: float | None = None
    user: str | None = None
    submitted: float | None = None
    started_at: float | None = None
    first_seq: int = 0
    started_seq: int = 0
    offered_to: str | None = None
    taken: list["StoredTurn"] = []
    stop_status: str | None = None
    stop_reason: str | None = None
    interrupts: bool = False
    cancel_reason: str | None = None
    from_agent: bool = False
    replaces: str | None = None
    ran: float = 0
    phase: Literal["starting", "waiting"] | None = None
    """Set if the turn has been started, and has no agent at present."""
    stopped_by: str | None = None
    trace: dict[str, str] | None = None
    had_context: bool = False


class StoredAgent(Struct, kw_only=True, omit_defaults=True):
    id: str
    phase: Literal["starting", "ready", "stopping", "killed"]
    window: int
    pid: int | None = None
    worker: str = ""
    stop_reason: str = ""
    last_signal_seq: int = 0
    outdated: bool = False
    attempts: int = 0


class StateHistory(Struct, frozen=True, omit_defaults=True, gc=False):
    """Which versions of the agent's state are kept. `parts/saved_state.py` explains them."""

    versions: tuple[int, ...] = ()
    next_version: int = 0
    """The version that a save would now make, or overwrite."""
    reach: int = 0
    """The state can be rebuilt as it was before this seq, and before any later one."""
    turns: tuple[tuple[int, int], ...] = ()
    """For each of the last `rewind` turns that ran: the seq at which it started, and the lowest
    number of a turn that had not ended then."""


class StoredQuestion(Struct, omit_defaults=True):
    session: str
    via: str | None
    turn: str | None
    asked: float
    timeout: float | None = None
    key: str | None = None


class StoredChild(Struct, omit_defaults=True):
    id: str
    working: bool
    waiting: bool = False


class StoredAttempts(Struct, omit_defaults=True):
    number: int
    limit: int
    failures: int = 0
    failures_at_start: int = 0
    expires_at: float | None = None
    waiting: bool = False
    suspended: bool = False
    next_at: float | None = None
    due: bool = False


class StoredSteps(Struct, omit_defaults=True):
    first: int = 0
    end: int = 0
    span_count: int = 0
    scope: str | None = None
    span_first: int = 0
    listed: tuple[str, ...] = ()


class StoredSchedule(Struct, frozen=True, omit_defaults=True, gc=False):
    timing: Timing
    next: float
    """When it is due."""
    if_busy: IfBusy = "queue"
    user: str | None = None
    last_turn: str | None = None
    """The turn of its latest firing."""
    retry_at: float | None = None
    """Set if the firing that is due has been refused."""
    refusals: int = 0


class Record(Struct, omit_defaults=True):
    # Identity.
    tenant: str
    key: str
    id: str = ""
    origin: str = ""
    creator: str = ""
    parent: str | None = None
    root: str = ""
    lineage: tuple[str, ...] = ()
    agent_name: str = DEFAULT_AGENT
    # Lifecycle.
    last_active: float = 0
    inactive_since: float | None = None
    dormant: bool = False
    wake_at: float | None = None
    # Settings.
    on_disconnect: OnDisconnect = "detach"
    version: int = 0
    # Attachments.
    takeover_count: int = 0
    owned: bool = False
    # Family: only the children that have work. The store finds all of them by their own rows.
    children: dict[str, StoredChild] = {}
    # AgentSlot. The times are Unix times.
    generation: int = 0
    agent: StoredAgent | None = None
    crash_times: tuple[float, ...] = ()
    restarts_blocked_until: float = -math.inf
    # SavedState.
    states: StateHistory = StateHistory()
    rewound_to: tuple[int, ...] = ()
    last_turn_end: int = 0
    # TurnQueue.
    turn_count: int = 0
    turn: StoredTurn | None = None
    queue: list[StoredTurn] = []
    # Questions.
    questions: dict[str, StoredQuestion] = {}
    answered: dict[str, tuple[str | None, float]] = {}
    """Who gave each answer that the agent has yet to confirm, and when. It is in `large`."""
    # Attempts, Steps and Sleeps.
    attempts: StoredAttempts | None = None
    steps: StoredSteps | None = None
    sleeps: dict[str, float | None] = {}
    # Schedules: whether there are any. They are in `large`.
    scheduled: bool = False
    # Holds: the reason for each of the agent's.
    agent_holds: dict[int, str] = {}
    # EventLog.
    head: int = 0
    # Outcomes.
    outcome_count: int = 0
    newest_requests: dict[str, int] = {}

    large: dict[str, Any] = {}
    """Values that can be large, by name. Each is stored apart from the rest, and is written only
    when it has changed. One that is not bytes is encoded, and `load` gets its bytes."""
