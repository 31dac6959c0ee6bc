"""No store. Sessions live in their actors alone, and only the names need a table."""

from collections import OrderedDict

from remoor.actors.storage import Found, Point, Pointed, Pointer, Query, Resolve, Write
from remoor.supervisor.store.journal import Done
from remoor.supervisor.store.pointing import is_bind, point

MAX_CALLS = 10_000
"""Binds and unbinds whose outcome is remembered for a retry, per tenant."""


class NoStore:
    durable = False

    def __init__(self, id: str) -> None:
        self.id = id
        self.names: dict[tuple[str, str], Pointer] = {}
        self._by_key: dict[tuple[str, str], set[str]] = {}
        self._calls: dict[str, OrderedDict[str, Pointed]] = {}

    def run(self, writes: list[Write], queries: list[Query], probe: bool, done: Done) -> None:
        for write in writes:
            for name in self._by_key.pop((write.tenant, write.key), ()):
                del self.names[write.tenant, name]
        erased = {(write.tenant, write.key) for write in writes}
        done(None, [Found(query, self._find(query, erased)) for query in queries])

    async def close(self) -> None:
        self.names.clear()

    def _find(self, query: Query, erased: set[tuple[str, str]]) -> object:
        if isinstance(query, Resolve):
            return self.names.get((query.tenant, query.name))
        if not isinstance(query, Point):
            return []
        late = is_bind(query) and (query.tenant, query.key) in erased
        return Pointed(False, None, None) if late else self._point(query)

    def _point(self, query: Point) -> Pointed:
        tenant, name = query.tenant, query.name
        before = self.names.get((tenant, name))
        if first := self._calls.get(tenant, OrderedDict()).get(query.call):
            return first._replace(now=before)
        result = point(query, before)
        if before:
            del self.names[tenant, name]
            self._by_key[tenant, before.key].remove(name)
        if result.now:
            self.names[tenant, name] = result.now
            self._by_key.setdefault((tenant, result.now.key), set()).add(name)
        if before and not self._by_key[tenant, before.key]:
            del self._by_key[tenant, before.key]
        if query.claim is None:
            calls = self._calls.setdefault(tenant, OrderedDict())
            calls[query.call] = result
            if len(calls) > MAX_CALLS:
                calls.popitem(last=False)
        return result
