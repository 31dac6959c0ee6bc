"""What stands in for the store when there is none."""

from collections import OrderedDict
from typing import cast

from remoor.actors.storage import Found, NameChange, NameTarget, Query, Resolve, SetName, Write
from remoor.supervisor.store.journal import Done
from remoor.supervisor.store.names import is_bind, move_name
from remoor.supervisor.store.query_queue import Paused

MAX_CALLS = 10_000
"""How many outcomes of binds and unbinds are kept per tenant, so that retries are recognised."""


class NoStore:
    """Sessions live only in their actors, so this keeps nothing but the table of names."""

    durable = False

    def __init__(self, id: str) -> None:
        self.id = id
        self.names: dict[tuple[str, str], NameTarget] = {}
        self._by_key: dict[tuple[str, str], set[str]] = {}
        self._calls: dict[str, OrderedDict[str, NameChange]] = {}

    def run(
        self, writes: list[Write], queries: list[Query | Paused], probe: bool, done: Done
    ) -> None:
        """Answer at once. Without a store the only write is an erase, which frees the names."""
        for write in writes:
            for name in self._by_key.pop((write.tenant, write.key), ()):
                del self.names[write.tenant, name]
        erased = {(write.tenant, write.key) for write in writes}
        done(
            None, [Found(query, self._find(query, erased)) for query in cast(list[Query], queries)]
        )

    async def close(self) -> None:
        self.names.clear()

    def _find(self, query: Query, erased: set[tuple[str, str]]) -> object:
        if isinstance(query, Resolve):
            return self.names.get((query.tenant, query.name))
        if not isinstance(query, SetName):
            return []
        late = is_bind(query) and (query.tenant, query.key) in erased
        return NameChange(False, None, None) if late else self._set_name(query)

    def _set_name(self, query: SetName) -> NameChange:
        tenant, name = query.tenant, query.name
        before = self.names.get((tenant, name))
        if first := self._calls.get(tenant, OrderedDict()).get(query.call):
            return first._replace(now=before)
        result = move_name(query, before)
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
