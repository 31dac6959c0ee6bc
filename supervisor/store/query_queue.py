"""`QueryQueue`: the queries that wait for the store, and the order in which they get to it.

Most queries are small, and many go to the store at once. Tenants take turns to join that common
line. A `BulkQuery` waits in a line for its tenant. The store serves the common line and one
tenant's line by turns, so no crowd of opens, listings or readers can keep another tenant's query
waiting for more than a few slices.
"""

from collections import deque
from typing import Any, NamedTuple

from remoor._fair_queue import FairQueue
from remoor.actors.runtime import Actor
from remoor.actors.storage import BulkQuery, Failed, Found, Query, Release
from remoor.supervisor.store.sql import Slices

MAX_QUERIES = 64
"""How many queries the store is given at once."""


class Paused(NamedTuple):
    """A query on which the store has worked for a slice, and that it must be given again."""

    query: Query
    rest: Slices[Any]


Answer = Found | Failed | Paused
Asked = tuple[Actor, Query | Paused]


class QueryQueue:
    def __init__(self) -> None:
        self._common: deque[Asked] = deque()
        self._not_yet_common: FairQueue[Asked] = FairQueue()
        self._by_tenant: dict[str, deque[Asked]] = {}
        """The tenant whose turn is next comes first."""
        self._common_is_next = True
        self.bulk_is_paused = False

    def __bool__(self) -> bool:
        """Whether `take` has something to give."""
        return bool(self._common or self._not_yet_common or self._has_bulk)

    @property
    def _has_bulk(self) -> bool:
        return bool(self._by_tenant) and not self.bulk_is_paused

    def add(self, actor: Actor, query: Query | Paused) -> None:
        # A release joins at once, because a later load of its key must not overtake it.
        if isinstance(query, BulkQuery | Paused | Release):
            self._line_for(query).append((actor, query))
        else:
            self._not_yet_common.add(actor.tenant or getattr(query, "tenant", None), (actor, query))

    def take(self) -> list[Asked]:
        """Remove and return the queries that the store should work on next."""
        while self._not_yet_common and len(self._common) < MAX_QUERIES:
            self._common.append(self._not_yet_common.pop())
        if self._common and (self._common_is_next or not self._has_bulk):
            self._common_is_next = False
            return _first_of(self._common)
        if not self._has_bulk:
            return []
        self._common_is_next = True
        tenant = next(iter(self._by_tenant))
        taken = _first_of(line := self._by_tenant.pop(tenant))
        if line:
            self._by_tenant[tenant] = line
        return taken

    def settle(self, taken: list[Asked], answers: list[Answer]) -> None:
        """Deliver the store's answers, and put back the queries that it did not get to."""
        for asked in reversed(taken[len(answers) :]):
            self._line_for(asked[1]).appendleft(asked)
        for (actor, _), answer in zip(taken, answers, strict=False):
            if isinstance(answer, Paused):
                self.add(actor, answer)
            else:
                actor.tell(answer)

    def _line_for(self, asked: Query | Paused) -> deque[Asked]:
        tenant = bulk_tenant(asked)
        return self._common if tenant is None else self._by_tenant.setdefault(tenant, deque())


def bulk_tenant(asked: Query | Paused) -> str | None:
    """The tenant of a `BulkQuery`, or None for any other."""
    query = asked.query if isinstance(asked, Paused) else asked
    return query.tenant if isinstance(query, BulkQuery) else None


def _first_of(line: deque[Asked]) -> list[Asked]:
    return [line.popleft() for _ in range(min(len(line), MAX_QUERIES))]
