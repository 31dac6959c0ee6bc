"""`Database`: commits the actors' writes, and answers their queries.

Everything here blocks, and runs on the store's own thread.
"""

import math
import time
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

from remoor.actors import storage as q
from remoor.protocol.policy import KIB, MIB
from remoor.supervisor.store import (
    calls,
    copying,
    listing,
    names,
    outbox,
    sessions,
    states,
    steps,
    turns,
)
from remoor.supervisor.store.erasing import Eraser
from remoor.supervisor.store.events import Events
from remoor.supervisor.store.merging import merged
from remoor.supervisor.store.query_queue import Answer, Paused
from remoor.supervisor.store.sql import SLICE_BYTES, Driver, Slices, Sql, reason

MIN_PROBE_BYTES, MAX_PROBE_BYTES = 256 * KIB, 64 * MIB
"""After a failed commit, a test write called a probe finds out when the store has room again. The
probe is as large as that commit. A smaller one could succeed, only for the commit to fail again."""

# Children close with their parent, so one that is active or has a schedule spares its ancestors.
_NO_DESCENDANT_IS_SPARED = """NOT EXISTS (
    WITH RECURSIVE descendants AS (
        SELECT id, inactive_since FROM sessions WHERE parent = s.id
        UNION ALL
        SELECT c.id, c.inactive_since FROM sessions c JOIN descendants d ON c.parent = d.id)
    SELECT 1 FROM descendants WHERE inactive_since IS NULL)"""


class Database:
    """`events` makes the keeper of the logs, which depends on the kind of database."""

    def __init__(
        self,
        driver: Driver,
        unix: Callable[[], float] = time.time,
        events: Callable[[Sql], Events] = Events,
    ) -> None:
        self.driver = driver
        self.sql = sql = Sql(driver)
        self.events = events(sql)
        self._unix = unix
        self._probe_bytes = MIN_PROBE_BYTES
        eraser = Eraser(sql, self.events, unix)
        self.query_handlers: dict[type, Callable[[Any], Any]] = {
            q.Load: self.load,
            q.FindActive: lambda _: self.find("state = 'active' AND state <> 'hibernated'"),
            q.FindInactive: self._find_inactive,
            q.FindAlarms: self._find_alarms,
            q.FindChildren: partial(sessions.children, sql),
            q.ReadLog: self.events.read,
            q.LoadOutcome: partial(turns.load_outcome, sql),
            q.ReadTurns: partial(turns.read, sql),
            q.ReadSteps: partial(steps.read, sql),
            q.LoadState: lambda query: states.read(sql, query.id, query.seq),
            q.Resolve: lambda query: names.resolve(sql, query.tenant, query.name),
            q.SetName: lambda query: names.set_name(sql, query, unix()),
            q.Page: self.page,
            q.Inbox: partial(listing.inbox, sql),
            q.CopyHistory: lambda query: copying.copy_history(sql, self.events, query, unix()),
            q.ClaimNotifications: partial(outbox.claim, sql),
            q.HasNotifications: partial(outbox.has, sql),
            q.Tidy: eraser.tidy,
            q.Purge: eraser.purge,
        }
        """Each returns the answer, or is a generator that returns it after several slices."""

    def run(
        self, writes: list[q.Write], queries: list[q.Query | Paused], probe: bool
    ) -> tuple[str | None, list[Answer]]:
        """Commit `writes` in one transaction, and then work on `queries`. This does not raise.

        With `probe`, a test write comes first. Returns why the commit failed, or None, and the
        answers to as many of the queries as fit in one slice.
        """
        error = None
        try:
            if probe:
                self._probe()
            if writes:
                self.commit(writes)
        except Exception as exc:
            error = reason(exc)
            if not probe:
                size = MIN_PROBE_BYTES + sum(write.weight for write in writes)
                self._probe_bytes = min(size, MAX_PROBE_BYTES)
        return error, self.answer(queries)

    def commit(self, writes: list[q.Write]) -> None:
        sql, writes = self.sql, merged(writes)
        kept, erased = [w for w in writes if not w.erase], [w for w in writes if w.erase]
        beyond_outputs = [w for w in kept if not w.may_wait]
        with sql.transaction():
            if erased:  # This comes first, because a new session may have the key of one of them.
                sessions.erase(sql, erased)
                self.events.forget(w.id for w in erased)
            if beyond_outputs:
                for module in (sessions, turns, states, steps):
                    module.write(sql, beyond_outputs)
            self.events.write(kept)
            outbox.write(sql, writes)
            for w in writes:
                for call in w.calls:
                    calls.record(sql, w.tenant, call, b"", self._unix())

    def answer(self, queries: list[q.Query | Paused]) -> list[Answer]:
        answers: list[Answer] = []
        self.sql.work = 0
        for query in queries:
            answers.append(self._work_on(query))
            if self.sql.work >= SLICE_BYTES or isinstance(answers[-1], Paused):
                break
        return answers

    # A cluster extends these.

    def load(self, query: q.Load) -> q.Stored:
        if stored := sessions.load(self.sql, self.events, query.tenant, query.key):
            return stored
        served = query.call and calls.outcome(self.sql, query.tenant, query.call) is not None
        return q.Stored(None, {}, call_was_served=bool(served))

    def page(self, query: q.Page) -> Slices[q.Listed]:
        return listing.page(self.sql, self.events, query)

    def find(self, condition: str, *values: Any, first: str = "") -> list[tuple[Any, ...]]:
        """The tenant and key of the sessions that meet a condition, and that this node may load.

        `first` names any columns to give before those two, each followed by a comma.
        """
        select = f"SELECT {first} tenant, key FROM sessions s WHERE {condition}"
        rows = self.sql.execute(select, *values)
        return [(*rest, tenant.decode(), key.decode()) for *rest, tenant, key in rows]

    def _find_inactive(self, query: q.FindInactive) -> list[tuple[str, str]]:
        condition = f"inactive_since <= ? AND {_NO_DESCENDANT_IS_SPARED} ORDER BY inactive_since"
        condition += " LIMIT ?"
        return self.find(condition, query.before, query.limit)

    def _find_alarms(self, query: q.FindAlarms) -> list[q.Alarm]:
        wake_at, tenant, key = query.after or (-math.inf, "", "")
        order = "wake_at, tenant, key"
        condition = f"wake_at IS NOT NULL AND ({order}) > (?, ?, ?) ORDER BY {order} LIMIT ?"
        values = (wake_at, tenant.encode(), key.encode(), query.limit)
        return [q.Alarm(*row) for row in self.find(condition, *values, first="wake_at,")]

    def _work_on(self, asked: q.Query | Paused) -> Answer:
        query = asked.query if isinstance(asked, Paused) else asked
        try:
            if isinstance(asked, Paused):
                work = asked.rest
            elif not isinstance(work := self.query_handlers[type(query)](query), Generator):
                return q.Found(query, work)
            next(work)
        except StopIteration as finished:
            return q.Found(query, finished.value)
        except Exception as exc:
            return q.Failed(query, reason(exc))
        return Paused(query, work)

    def _probe(self) -> None:
        with self.sql.transaction():
            self.sql.execute("DELETE FROM parts WHERE session = ''")
            self.sql.insert("parts", [("", b"probe", bytes(self._probe_bytes))])
        with self.sql.transaction():
            self.sql.execute("DELETE FROM parts WHERE session = ''")
