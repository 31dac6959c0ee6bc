"""Work for a connection that is done a little at a time, in its tenant's time slices.

One frame can hold thousands of requests, one lost connection can end 250,000 handles, and one step
can send a value of many megabytes to every reader. Done in one piece, each of these would keep all
other tenants waiting.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any

from remoor._log import log
from remoor.actors.runtime import Dispatcher
from remoor.protocol.policy import KIB, MIB

PASS_BYTES = MIB
"""Once this much has been encoded in a pass of the loop, further messages wait for a slice."""
MESSAGE_COST = KIB
CONNECTION_COST = 8 * KIB
"""What each message, and each connection that gets any, counts beyond the bytes."""


class Backlog:
    """Calls functions in the order in which they were added. It is dispatched like an actor."""

    __slots__ = ("_awake", "_dispatcher", "calls", "size", "tenant")

    def __init__(self, dispatcher: Dispatcher, tenant: str) -> None:
        self.tenant = tenant
        self.calls: deque[tuple[Callable[[Any], object], Any, int]] = deque()
        self.size = 0
        """The sum of the sizes that the waiting calls were added with."""
        self._dispatcher = dispatcher
        self._awake = False

    @property
    def backlog(self) -> int:
        return len(self.calls)

    def add(self, function: Callable[[Any], object], argument: object, size: int = 0) -> None:
        self.calls.append((function, argument, size))
        self.size += size
        if not self._awake:
            self._awake = True
            self._dispatcher.wake(self)

    def add_first(self, function: Callable[[Any], object], argument: object) -> None:
        """For a function that is being called: go on with this next."""
        self.calls.appendleft((function, argument, 0))

    def work(self, budget: int) -> None:
        for _ in range(budget):
            if not self.calls:
                break
            self._call_next()
            if self._dispatcher.slice_is_over():
                break
        self._awake = bool(self.calls)
        if self._awake:
            self._dispatcher.wake(self)

    def finish(self) -> None:
        """Make all the waiting calls now."""
        while self.calls:
            self._call_next()

    def clear(self) -> None:
        self.calls.clear()
        self.size = 0

    def _call_next(self) -> None:
        function, argument, size = self.calls.popleft()
        self.size -= size
        try:
            function(argument)
        except Exception:
            log.exception("connection failed")


class EncodingBudget:
    """Counts what all connections encode in one pass of the loop."""

    def __init__(self) -> None:
        self.spent = False
        self._bytes = 0
        self._connections: set[int] = set()

    def count(self, connection: int, size: int) -> None:
        if not self._bytes:
            asyncio.get_running_loop().call_soon(self._renew)
        self._bytes += size + MESSAGE_COST
        self._connections.add(connection)
        self.spent = self._bytes + len(self._connections) * CONNECTION_COST >= PASS_BYTES

    def _renew(self) -> None:
        self._bytes, self.spent = 0, False
        self._connections.clear()
