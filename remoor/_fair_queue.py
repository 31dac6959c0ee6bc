"""`FairQueue`: a queue in which one tenant's crowd does not stand ahead of everybody else."""

from collections import deque
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class FairQueue(Generic[T]):
    """Each owner's items leave in the order in which they came, and the owners take turns.

    So an item waits for its owner's earlier ones, and for one of each other owner's per turn.
    """

    def __init__(self) -> None:
        self._items: dict[Hashable, deque[T]] = {}
        self._owners: deque[Hashable] = deque()
        self._paused: set[Hashable] = set()

    def __bool__(self) -> bool:
        """Whether `pop` has an item to give."""
        return bool(self._owners)

    def __iter__(self) -> Iterator[T]:
        for items in self._items.values():
            yield from items

    def add(self, owner: Hashable, item: T) -> None:
        if items := self._items.get(owner):
            items.append(item)
        else:
            self._items[owner] = deque((item,))
            if owner not in self._paused:
                self._owners.append(owner)

    def pop(self) -> T:
        """Remove the next item. Raises `IndexError` if there is none."""
        owner = self._owners.popleft()
        items = self._items[owner]
        item = items.popleft()
        if items:
            self._owners.append(owner)
        else:
            del self._items[owner]
        return item

    def pause(self, owner: Hashable) -> None:
        """Pass over an owner's items, also those that come later, until `resume`."""
        if owner in self._items and owner not in self._paused:
            self._owners.remove(owner)
        self._paused.add(owner)

    def resume(self, owner: Hashable) -> None:
        if owner in self._items and owner in self._paused:
            self._owners.append(owner)
        self._paused.discard(owner)
