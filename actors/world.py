"""What the actors of one supervisor know in common."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field

from remoor.protocol.errors import RemoorError, TryAgain
from remoor.protocol.policy import Policy, bound

MAX_ENDED = 10_000


def random_id() -> str:
    return secrets.token_hex(8)


@dataclass(slots=True)
class World:
    policy: Policy
    store: str
    """The store's id."""
    durable: bool
    unix: Callable[[], float]
    new_id: Callable[[], str] = random_id
    shared: bool = False
    """Other nodes use the same store."""
    drain_until: float | None = None
    """Set once the supervisor is shutting down."""
    store_error: str | None = None
    """Why the store takes no writes. If set, sessions stand still and can only be read."""
    log_size: int = 0
    """The memory that all sessions' logs take."""
    log_share: float = field(init=False)
    """What each log may take: `replay_bytes`, or less while the total is under pressure."""
    squeezing: bool = False
    ended: dict[str, None] = field(default_factory=dict)
    """Origins of recreated sessions that have closed since, so that no late owner revives one."""

    def __post_init__(self) -> None:
        self.log_share = self.full_share

    @property
    def full_share(self) -> float:
        return min(bound(self.policy.replay_bytes), bound(self.policy.total_replay_bytes))

    def shutting_down(self) -> RemoorError:
        kind = TryAgain if self.shared else RemoorError
        return kind("unavailable", "the supervisor is shutting down; try again later")

    def bury(self, origin: str) -> None:
        self.ended[origin] = None
        if len(self.ended) > MAX_ENDED:
            del self.ended[next(iter(self.ended))]
