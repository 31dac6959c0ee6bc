"""Deletes, in slices, what erased sessions have left in the store."""

import math
from collections.abc import Callable
from functools import partial

from remoor.actors.storage import Purge, Tidy
from remoor.supervisor.store import names, steps
from remoor.supervisor.store.events import Events
from remoor.supervisor.store.schema import CONTENTS
from remoor.supervisor.store.sql import (
    SLICE_BYTES,
    SLICE_ROWS,
    Slices,
    Sql,
    one_slice,
    starting_with,
)

SESSIONS_AT_ONCE = 64
SCRUB_EVERY = 30
"""The least number of seconds between two scrubs of the tail. Each rewrites all of it, so scrubbing
after every close would undo what the tail saves."""

# A copy is listed in `erasures` from its start. If it has become a session, its rows must stay.
_DUE = f"""
    SELECT session, due, steps_before, EXISTS (SELECT 1 FROM sessions WHERE id = session)
    FROM erasures
    WHERE session > ? AND due <= ? ORDER BY session LIMIT {SESSIONS_AT_ONCE}"""
_OUTBOX = f"""
    SELECT session, seq, length(entry) FROM outbox
    WHERE tenant = ? AND key BETWEEN ? AND ? LIMIT {SLICE_ROWS}"""
_CALLS = f"""
    SELECT call, outcome FROM calls WHERE tenant = ? AND call > ?
    ORDER BY call LIMIT {SLICE_ROWS}"""


class Eraser:
    def __init__(self, sql: Sql, events: Events, unix: Callable[[], float]) -> None:
        self._sql = sql
        self._events = events
        self._unix = unix
        self._scrubbed_at = -math.inf

    def tidy(self, query: Tidy) -> Slices[float | None]:
        yield from self._delete_contents()
        may_scrub = query.now - self._scrubbed_at >= SCRUB_EVERY
        if query.last_chance or (may_scrub and self._events.needs_scrub):
            yield from self._events.scrub()
            self._scrubbed_at = query.now
        return SCRUB_EVERY if self._events.needs_scrub else None

    def purge(self, query: Purge) -> Slices[None]:
        tenant = query.tenant.encode()
        yield from self._delete_contents()
        yield from self._events.scrub()
        while rows := self._sql.execute(_OUTBOX, tenant, *starting_with(query.prefix)):
            with self._sql.transaction():
                self._sql.delete("outbox", "session, seq", [row[:2] for row in one_slice(rows)])
            yield
        yield from self._delete_calls(tenant, query.prefix)
        self._sql.driver.wipe()

    def _delete_contents(self) -> Slices[None]:
        """Go through the erasures once, so that this ends even while more sessions are closing."""
        after = ""
        while due := self._sql.execute(_DUE, after, self._unix()):
            erased = [(session,) for session, _, _, is_in_use in due if not is_in_use]
            # Each job deletes one slice, and returns whether it must be called again.
            jobs = [partial(self._delete_slice, table, erased) for table in CONTENTS]
            jobs += [partial(steps.drop_slice, self._sql, row[0], row[2]) for row in due if row[2]]
            while jobs:
                with self._sql.transaction():
                    if self._sql.driver.try_lock("erasing"):  # Two nodes at once could deadlock.
                        self._work_for_a_slice(jobs)
                    if not jobs:  # A row that has changed in the meantime stays, for next time.
                        done = [row[:3] for row in due]
                        self._sql.delete("erasures", "session, due, steps_before", done)
                yield
            after = due[-1][0]

    def _work_for_a_slice(self, jobs: list[partial[bool]]) -> None:
        self._sql.work = 0
        while jobs and self._sql.work < SLICE_BYTES:
            if jobs[-1]():
                return
            jobs.pop()

    def _delete_slice(self, table: str, sessions: list[tuple[str]]) -> bool:
        key, large = CONTENTS[table]
        rows = self._sql.for_rows(
            f"SELECT session, {key}, length({large}) FROM {table}"
            f" WHERE session IN ({{list}}) ORDER BY session, {key} LIMIT {SLICE_ROWS}",
            sessions,
        )
        self._sql.delete(table, f"session, {key}", [row[:2] for row in one_slice(rows)])
        return bool(rows)

    def _delete_calls(self, tenant: bytes, prefix: str) -> Slices[None]:
        """The outcomes of binds and unbinds have the keys of sessions in them."""
        after = b""
        while rows := self._sql.execute(_CALLS, tenant, after):
            purged = [
                (tenant, call)
                for call, outcome in rows
                if outcome and any(key.startswith(prefix) for key in names.keys_in(outcome))
            ]
            with self._sql.transaction():
                self._sql.delete("calls", "tenant, call", purged)
            after = rows[-1][0]
            yield
