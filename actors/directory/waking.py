"""`Waking`: loads the stored sessions whose time has come.

A session that is loaded has its own deadline. One that is only in the store has a `wake_at` there,
in an index. So however many sessions are waiting, the directory keeps one timer, for the earliest.
"""

import math
from collections.abc import Callable

from remoor.actors import messages as m
from remoor.actors.context import NodeContext
from remoor.actors.directory.describing import Describing
from remoor.actors.directory.queries import Queries
from remoor.actors.directory.table import SessionTable
from remoor.actors.storage import Alarm, FindAlarms

PAGE_SIZE = 16
"""Many sessions that are due together are woken a page at a time. Once a page is loaded, the next
waits for as long as that took. So a busy node slows down, and others keep a share of it."""
MAX_PAGE_SECONDS = 1
"""The next page comes after this long, even if a session of the last one is still loading."""
CHECK_AFTER = 5
"""How soon the index is read again after waking sessions, in case one could not be loaded."""


class Waking:
    """`arm` tells the directory that `due_at` has changed."""

    def __init__(
        self,
        context: NodeContext,
        now: Callable[[], float],
        sessions: SessionTable,
        queries: Queries,
        describing: Describing,
        arm: Callable[[], None],
    ) -> None:
        self._context = context
        self._now = now
        self._sessions = sessions
        self._queries = queries
        self._describing = describing
        self._arm = arm
        self._look_at = math.inf
        """The Unix time at which to read the index from its start."""
        self._after: Alarm | None = None
        self._next_page_at = math.inf
        self._asking = False

    @property
    def due_at(self) -> float:
        if self._asking:
            return math.inf
        return self._next_page_at if self._after else self._context.clock_time(self._look_at)

    def expect(self, wake_at: float) -> None:
        """Make sure that the index is read at this Unix time."""
        if wake_at < self._look_at:
            self._look_at = wake_at
            self._arm()

    def poll(self) -> None:
        """Read the index now, because another node of the cluster may have changed it."""
        if not (self._asking or self._after):
            self.look()

    def look(self) -> None:
        if not self._after:
            self._look_at = math.inf
        self._asking = True
        self._queries.ask(FindAlarms(self._after, PAGE_SIZE), self._found, until_answered=True)

    def _found(self, alarms: list[Alarm]) -> None:
        context, now = self._context, self._now()
        self._asking, self._after = False, None
        if context.store_error or context.draining:
            return
        unix = now + context.unix_offset
        due = [alarm for alarm in alarms if context.clock_time(alarm.wake_at) <= now]
        for alarm in due:
            self._sessions.tell(alarm.tenant, alarm.key, m.Wake())
        if len(due) == PAGE_SIZE:
            self._pace(due, now)
        self._look_at = min(
            self._look_at,
            alarms[len(due)].wake_at if len(due) < len(alarms) else math.inf,
            unix + CHECK_AFTER if due else math.inf,
        )
        self._arm()

    def _pace(self, page: list[Alarm], began: float) -> None:
        def loaded(_: object) -> None:
            if self._after is page[-1]:
                now = self._now()
                self._next_page_at = min(self._next_page_at, now + (now - began))
                self._arm()

        self._after, self._next_page_at = page[-1], began + MAX_PAGE_SECONDS
        self._describing.describe([(alarm.tenant, alarm.key) for alarm in page], loaded)
