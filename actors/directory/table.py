"""`SessionTable`: the session actors of a node, by tenant and key."""

from collections.abc import Iterator, Mapping

from remoor.actors.effects import NodeServices
from remoor.actors.messages import CanUnload
from remoor.actors.session.actor import SessionActor


class SessionTable:
    def __init__(self, node: NodeServices) -> None:
        self.by_tenant: dict[str, dict[str, SessionActor]] = {}
        self.unloaded_at: dict[tuple[str, str], float] = {}
        """In a cluster: the keys that have no actor any more, but whose leases this node has."""
        self._node = node

    def __iter__(self) -> Iterator[SessionActor]:
        for actors in self.by_tenant.values():
            yield from actors.values()

    def of(self, tenant: str) -> Mapping[str, SessionActor]:
        return self.by_tenant.get(tenant, {})

    def tell(self, tenant: str, key: str, message: object) -> None:
        """Send a message to the actor of a key, which is made if there is none."""
        actors = self.by_tenant.setdefault(tenant, {})
        if key not in actors:
            actors[key] = SessionActor(self._node, tenant, key)
            self.unloaded_at.pop((tenant, key), None)
        actors[key].tell(message)

    def charge_to(self, tenant: str, key: str, payer: str) -> None:
        """Have a loaded session run in the time slices of the tenant `payer`."""
        if actor := self.of(tenant).get(key):
            actor.tenant = payer

    def tell_all(self, message: object) -> None:
        for actor in self:
            actor.tell(message)

    def unload(self, request: CanUnload) -> None:
        """Drop an actor, unless it has had more mail. It will ask again after that."""
        tenant, key = request.tenant, request.key
        actor = self.of(tenant).get(key)
        if actor is None or actor.mailbox.total != request.handled:
            return
        del self.by_tenant[tenant][key]
        if not self.by_tenant[tenant]:
            del self.by_tenant[tenant]
        actor.retire()
        if self._node.context.shared:
            self.unloaded_at[tenant, key] = self._node.clock.now()

    def is_stalled(self, tenant: str, key: str) -> bool:
        """Whether a session waits for a failing store, and could not reply until that recovers."""
        actor = self.of(tenant).get(key)
        return bool(self._node.context.store_error and actor and self._node.is_held(actor))
