"""What the actors of one supervisor know in common."""

import math
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from remoor.actors.inbox import MemoryInbox
from remoor.actors.messages import Peer
from remoor.actors.old_states import OldStates
from remoor.protocol.client import DEFAULT_AGENT
from remoor.protocol.errors import RemoorError, TryAgain
from remoor.protocol.policy import Policy, bound

MAX_CLOSED_ORIGINS = 10_000
MAX_FAILED_SESSIONS = 10_000
SUSPENSION_SECONDS = 2
"""How long after the end of a drain a durable turn may not yet have heard of its suspension."""


def random_id() -> str:
    return secrets.token_hex(8)


@dataclass(slots=True)
class Failures:
    """What is remembered of one session's failed steps (see `session/recovery.py`)."""

    last_at: float = -math.inf
    reloads: int = 0
    pause_until: float = -math.inf
    """Until then, each load of the session begins with a pause."""
    was_loaded: bool = False
    """A failure has unloaded the session, which may have had work, and no timer has been set."""
    missed_news: bool = False
    """The session has given up, and so has dropped what its children were telling it."""
    retry_at: float = -math.inf
    """Until then, a timer is set that will load the session again."""
    retry_closes: bool = False
    """That load goes on with a close."""
    agent: str | None = None
    """The session's agent, which a session that fails while it is loading does not know."""


@dataclass(slots=True)
class NodeContext:
    policy: Policy
    store: str
    """The store's id."""
    durable: bool
    """There is a store that outlives this process."""
    unix: Callable[[], float]
    new_id: Callable[[], str] = random_id
    agent_names: tuple[str, ...] = (DEFAULT_AGENT,)
    """The agents that are served. A new session gets the first, unless it asks for another."""
    agent_attempts: Mapping[str, int] = field(default_factory=dict)
    """By an agent's name: its `attempts` if it is durable, once some worker has loaded it."""
    unix_offset: float = 0
    """What turns the actors' clock into Unix time. It changes if the host is suspended, or if its
    clock is set."""
    shared: bool = False
    """Other nodes use the same store."""
    notifies: bool = False
    """The supervisor has an `on_event`."""
    drain_until: float | None = None
    """When running turns will be interrupted. It is set once the supervisor is shutting down."""
    store_error: str | None = None
    """Why the store takes no writes. While this is set, sessions can only be read."""
    log_size: int = 0
    """The memory that the logs of all sessions take."""
    log_share: float = field(init=False)
    """The memory that each log may take: `replay_bytes`, or less while the total is too large."""
    limiting_logs: bool = False
    """The directory knows that the total is too large, and is adjusting `log_share`."""
    old_states: OldStates = field(default_factory=OldStates)
    inbox: MemoryInbox = field(default_factory=MemoryInbox)
    last_asked: float = 0
    closed_origins: dict[str, None] = field(default_factory=dict)
    """The origins of sessions that were recreated from another store and have closed since.

    Without this, a second owner that reconnects late would recreate the session again.
    """
    failures: dict[tuple[str, str], Failures] = field(default_factory=dict)
    """By tenant and key, with the latest last.

    An idle session's actor is dropped after a failure. If its failures went with it, each repeat
    would look like the first, and its client would retry the request for ever.
    """

    def __post_init__(self) -> None:
        self.log_share = self.full_log_share

    @property
    def full_log_share(self) -> float:
        return min(bound(self.policy.replay_bytes), bound(self.policy.total_replay_bytes))

    @property
    def draining(self) -> bool:
        return self.drain_until is not None

    @property
    def handing_over(self) -> bool:
        """This node is shutting down, and other nodes will serve its sessions."""
        return self.shared and self.drain_until is not None

    def clock_time(self, unix: float) -> float:
        """The time on the actors' clock at which a Unix time is reached."""
        # Unix times are rounded to a fraction of a microsecond. On a manual clock, a wait of
        # exactly a day would otherwise not always be over after exactly a day.
        return unix - self.unix_offset - 1e-6

    def time_in_inbox(self) -> float:
        """The Unix time of a new question. It rises even if the clock stands still or is set back,
        because a client that is paging through the inbox would miss one that came earlier."""
        self.last_asked = max(self.unix(), math.nextafter(self.last_asked, math.inf))
        return self.last_asked

    def agent_for(self, stored_name: str) -> str:
        """The agent of a session that was created for `stored_name`. It may not be served."""
        if stored_name == DEFAULT_AGENT and DEFAULT_AGENT not in self.agent_names:
            return self.agent_names[0]
        return stored_name

    def serves(self, stored_name: str) -> bool:
        return self.agent_for(stored_name) in self.agent_names

    def within_drain(self, now: float) -> bool:
        """This node is shutting down, and its running turns still have time."""
        return self.drain_until is not None and now < self.drain_until

    def check_takes_work(self, peer: Peer, now: float) -> None:
        """During a shutdown, raise unless the work may be needed for a running turn to finish."""
        if self.drain_until is None:
            return
        if not peer.is_local_agent:
            raise self.shutting_down()
        if now >= self.drain_until:  # This agent will not live to see another supervisor.
            why = "the supervisor is shutting down, and its drain is over"
            # A durable turn is about to be suspended. If the refusal got there first, a step would
            # record it, and the turn would still fail with it under the next supervisor.
            suspending = self.durable and now < self.drain_until + SUSPENSION_SECONDS
            kind = TryAgain if suspending and any(self.agent_attempts.values()) else RemoorError
            raise kind("unavailable", why)

    def shutting_down(self) -> RemoorError:
        kind = TryAgain if self.shared else RemoorError
        return kind("unavailable", "the supervisor is shutting down; try again later")

    def failures_of(self, tenant: str, key: str) -> Failures:
        failures = self.failures[tenant, key] = self.failures.pop((tenant, key), Failures())
        if len(self.failures) > MAX_FAILED_SESSIONS:
            del self.failures[next(iter(self.failures))]
        return failures

    def remember_closed(self, origin: str) -> None:
        self.closed_origins[origin] = None
        if len(self.closed_origins) > MAX_CLOSED_ORIGINS:
            del self.closed_origins[next(iter(self.closed_origins))]
