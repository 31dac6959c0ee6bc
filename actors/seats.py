"""Capacity: which sessions are awake, and which one makes room when there is none."""

from collections import OrderedDict
from collections.abc import Callable

from remoor.actors.messages import Evict, Seat, Spared, Standing, WantSeat
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import Policy, bound


class Seats:
    """Part of the directory. `tell` reaches a loaded session by tenant and key."""

    def __init__(self, policy: Policy, tell: Callable[[str, str, object], None]) -> None:
        self.total = 0
        self.taken: dict[str, set[str]] = {}
        self.evictable: dict[str, OrderedDict[str, None]] = {}
        self.heirs: dict[tuple[str, str], str] = {}
        """For each session being evicted, the key that waits for its seat."""
        self._policy = policy
        self._tell = tell

    def want(self, m: WantSeat) -> None:
        policy = self._policy
        if len(self.taken.get(m.tenant, ())) >= bound(policy.max_tenant_sessions):
            self._make_room(m, "max_tenant_sessions")
        elif self.total >= bound(policy.max_sessions):
            self._make_room(m, "max_sessions")
        else:
            self._take(m.tenant, m.key)
            self._tell(m.tenant, m.key, Seat(None))

    def standing(self, m: Standing) -> None:
        if m.evictable and (m.tenant, m.key) not in self.heirs:
            self.evictable.setdefault(m.tenant, OrderedDict())[m.key] = None
        elif m.key in self.evictable.get(m.tenant, ()):
            self._protect(m.tenant, m.key)
        if m.seated:
            self._take(m.tenant, m.key)
        elif m.key in self.taken.get(m.tenant, ()):
            self.total -= 1
            self.taken[m.tenant].remove(m.key)
            if not self.taken[m.tenant]:
                del self.taken[m.tenant]
            self.spared(m)

    def spared(self, m: Spared | Standing) -> None:
        if heir := self.heirs.pop((m.tenant, m.key), None):
            self.want(WantSeat(m.tenant, heir))

    def _make_room(self, m: WantSeat, limit: str) -> None:
        """Only the asking tenant's own sessions make room for it."""
        if idle := self.evictable.get(m.tenant):
            victim = next(iter(idle))
            self._protect(m.tenant, victim)
            self.heirs[m.tenant, victim] = m.key
            self._tell(m.tenant, victim, Evict())
        else:
            why = f"{limit} is reached, and no session is idle and ownerless; close one"
            self._tell(m.tenant, m.key, Seat(RemoorError("capacity", why)))

    def _take(self, tenant: str, key: str) -> None:
        keys = self.taken.setdefault(tenant, set())
        self.total += key not in keys
        keys.add(key)

    def _protect(self, tenant: str, key: str) -> None:
        del self.evictable[tenant][key]
        if not self.evictable[tenant]:
            del self.evictable[tenant]
