"""`MemoryInbox`: the open questions of a node that has no store.

It has the same two orders as the store's table, by age and by key, for each tenant and user. So a
page costs the same however many questions other users have, or lie outside its prefix.
"""

import heapq
from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass, field

from remoor.actors.storage import ANYONE, Inbox, InboxEntry, InboxPage, Position


@dataclass(slots=True)
class Index:
    """The questions that one user may answer."""

    by_age: list[Position] = field(default_factory=list)
    by_key: list[Position] = field(default_factory=list)

    def add(self, position: Position) -> None:
        insort(self.by_age, position)
        insort(self.by_key, position, key=_key_order)

    def remove(self, position: Position) -> None:
        del self.by_age[bisect_left(self.by_age, position)]
        del self.by_key[bisect_left(self.by_key, _key_order(position), key=_key_order)]

    def oldest(self, prefix: str, after: Position | None, count: int) -> list[Position]:
        """Look in order of age for as long as that is cheaper than sorting all under `prefix`."""

        def start_of_key(position: Position) -> str:
            return position.key[: len(prefix)]

        low = bisect_left(self.by_key, prefix, key=start_of_key)
        high = bisect_right(self.by_key, prefix, key=start_of_key)
        first = bisect_right(self.by_age, after) if after else 0
        found: list[Position] = []
        for number in range(first, len(self.by_age)):
            if len(found) == count:
                break
            if number - first == high - low:
                later = (place for place in self.by_key[low:high] if not after or place > after)
                return heapq.nsmallest(count, later)
            if self.by_age[number].key.startswith(prefix):
                found.append(self.by_age[number])
        return found


class MemoryInbox:
    def __init__(self) -> None:
        self._questions: dict[tuple[str, str], dict[str, tuple[InboxEntry, bytes]]] = {}
        """Each question's entry and data: by its session's tenant and key, and then by its id."""
        self._indexes: dict[tuple[str, str], Index] = {}
        """By tenant and user."""

    def add(self, tenant: str, key: str, id: str, entry: InboxEntry, data: bytes) -> None:
        self._questions.setdefault((tenant, key), {})[id] = entry, data
        for user in entry.users:
            self._indexes.setdefault((tenant, user), Index()).add(Position(entry.asked, key, id))

    def remove(self, tenant: str, key: str, id: str) -> None:
        entry, _ = self._questions[tenant, key].pop(id)
        if not self._questions[tenant, key]:
            del self._questions[tenant, key]
        for user in entry.users:
            index = self._indexes[tenant, user]
            index.remove(Position(entry.asked, key, id))
            if not index.by_age:
                del self._indexes[tenant, user]

    def remove_session(self, tenant: str, key: str) -> None:
        for id in list(self._questions.get((tenant, key), ())):
            self.remove(tenant, key, id)

    def page(self, query: Inbox) -> InboxPage:
        tenant, positions = query.tenant, []
        for user in {ANYONE, query.user or ANYONE}:
            if index := self._indexes.get((tenant, user)):
                positions += index.oldest(query.prefix, query.after, query.limit + 1)
        positions.sort()
        shown = positions[: query.limit]
        questions = [(at, self._questions[tenant, at.key][at.question][1]) for at in shown]
        return InboxPage(questions, more=len(positions) > len(shown))


def _key_order(position: Position) -> tuple[str, str]:
    return position.key, position.question
