"""`Slots`: which sessions are awake, and which one makes room when all slots are taken."""

from collections import OrderedDict

from remoor.actors.directory.table import SessionTable
from remoor.actors.messages import Evict, EvictionRefused, RequestSlot, SlotReply, SlotStatus
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import Policy, bound


class Slots:
    def __init__(self, policy: Policy, sessions: SessionTable) -> None:
        self.total = 0
        self.taken: dict[str, set[str]] = {}
        """The keys that have a slot, by tenant."""
        self.evictable: dict[str, OrderedDict[str, None]] = {}
        """Those of them that are idle and ownerless, with the longest idle first."""
        self.kept: OrderedDict[tuple[str, str], None] = OrderedDict()
        """Those evictable sessions, of all tenants, that may hibernate for another tenant."""
        self.evicting: dict[tuple[str, str], RequestSlot] = {}
        """For each session that is being evicted, the request that waits for its slot."""
        self._policy = policy
        self._sessions = sessions
        self._tell = sessions.tell

    def request(self, request: RequestSlot) -> None:
        if len(self.taken.get(request.tenant, ())) >= bound(self._policy.max_tenant_sessions):
            self._make_room(request, "max_tenant_sessions")
        elif self.total >= bound(self._policy.max_sessions):
            self._make_room(request, "max_sessions")
        else:
            self._take(request.tenant, request.key)
            self._tell(request.tenant, request.key, SlotReply(None))

    def update(self, status: SlotStatus) -> None:
        tenant, key = status.tenant, status.key
        if not status.evictable or (tenant, key) in self.evicting:
            self._remove_evictable(tenant, key)
        else:
            self.evictable.setdefault(tenant, OrderedDict())[key] = None
            if status.kept:
                self.kept[tenant, key] = None
            else:
                self.kept.pop((tenant, key), None)
        if status.has_slot:
            self._take(tenant, key)
        elif key in self.taken.get(tenant, ()):
            self.total -= 1
            self.taken[tenant].remove(key)
            if not self.taken[tenant]:
                del self.taken[tenant]
            self.end_eviction(status)

    def end_eviction(self, news: EvictionRefused | SlotStatus) -> None:
        """Whether the session gave its slot up or not, the one that waited for it asks again."""
        if waiting := self.evicting.pop((news.tenant, news.key), None):
            self._sessions.charge_to(news.tenant, news.key, payer=news.tenant)
            self.request(waiting)

    def _make_room(self, request: RequestSlot, limit: str) -> None:
        """The asking tenant's own sessions make room first.

        Then comes another's that was opened with `on_disconnect="keep"`, if there is a store. It
        loses nothing by hibernating, and one tenant could otherwise keep every slot for hours.
        """
        tenant = request.tenant
        if idle := self.evictable.get(tenant):
            self._evict(tenant, next(iter(idle)), request)
        elif self.kept and limit == "max_sessions":
            self._evict(*next(iter(self.kept)), request)
        else:
            why = f"{limit} is reached, and this tenant has no idle, ownerless session to give up"
            refusal = RemoorError("capacity", f"{why}; close one, or try later")
            self._tell(tenant, request.key, SlotReply(refusal))

    def _evict(self, tenant: str, key: str, waiting: RequestSlot) -> None:
        self._remove_evictable(tenant, key)
        self.evicting[tenant, key] = waiting
        # The asking tenant must not wait behind the other's flood, or while that tenant rests.
        self._sessions.charge_to(tenant, key, payer=waiting.tenant)
        self._tell(tenant, key, Evict())

    def _take(self, tenant: str, key: str) -> None:
        keys = self.taken.setdefault(tenant, set())
        self.total += key not in keys
        keys.add(key)

    def _remove_evictable(self, tenant: str, key: str) -> None:
        self.kept.pop((tenant, key), None)
        if idle := self.evictable.get(tenant):
            idle.pop(key, None)
            if not idle:
                del self.evictable[tenant]
