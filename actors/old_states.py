"""`OldStates`: where a node without a store keeps the earlier versions of its agents' states."""

from collections import OrderedDict

from remoor.protocol.client import ENTRY_WEIGHT


class OldStates:
    """They get the memory that the logs leave over, and the oldest of any session goes first."""

    def __init__(self) -> None:
        self.size = 0
        self._states: OrderedDict[tuple[str, int], bytes] = OrderedDict()

    def add(self, session: str, version: int, data: bytes) -> None:
        self._states[session, version] = data
        self.size += ENTRY_WEIGHT + len(data)

    def get(self, session: str, version: int) -> bytes | None:
        return self._states.get((session, version))

    def drop(self, session: str, version: int) -> None:
        if (data := self._states.pop((session, version), None)) is not None:
            self.size -= ENTRY_WEIGHT + len(data)

    def shrink_to(self, size: float) -> None:
        while self.size > size and self._states:
            self.drop(*next(iter(self._states)))
