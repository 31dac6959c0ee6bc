"""A node's lease: one row that expires on the database's clock, and covers all its sessions."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from remoor.actors.storage import Holder
from remoor.protocol.errors import RemoorError
from remoor.supervisor.store.postgres import NODE_NAME, Postgres, unreachable
from remoor.supervisor.store.schema import FORMAT

RENEWALS_PER_LEASE = 5
USABLE_FRACTION = 0.8
"""A node runs agents only for this part of an unrenewed lease. The rest is a margin, in which its
keepers kill those agents before another node can start them again."""
LEAVE_SECONDS = 2

_EXPIRY = "clock_timestamp() + make_interval(secs => ?)"
_JOIN = f"""
    INSERT INTO nodes (address, public_key, secret, expires, format)
    VALUES (?, ?, ?, {_EXPIRY}, {FORMAT}) RETURNING id"""
_COUNT_DEPARTURE = """
    UPDATE meta SET value = (value::bigint + 1)::text
    WHERE name = 'departures' AND EXISTS (SELECT FROM gone)"""
_RENEW = f"""
    WITH renewed AS (
        UPDATE nodes SET expires = {_EXPIRY}, draining = ?
        WHERE id = ? AND expires > clock_timestamp() RETURNING id)
    SELECT (SELECT value FROM meta WHERE name = 'departures'),
        EXISTS (SELECT FROM nodes WHERE expires <= clock_timestamp())
    FROM renewed"""
# A node that stalled inside a transaction still locks its row, so the row could never be deleted
# unless that node's connection is ended first.
_DISCONNECT = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND xact_start IS NOT NULL
    AND application_name IN (
        SELECT ?::text || id FROM nodes WHERE expires <= clock_timestamp())"""
_DELETE_EXPIRED = f"""
    WITH gone AS (
        DELETE FROM nodes WHERE id IN (
            SELECT id FROM nodes WHERE expires <= clock_timestamp() FOR UPDATE SKIP LOCKED)
        RETURNING id)
    {_COUNT_DEPARTURE} RETURNING value"""
_LEAVE = f"WITH gone AS (DELETE FROM nodes WHERE id = ? RETURNING id) {_COUNT_DEPARTURE}"


class Lease:
    """Takes a lease of `seconds`, keeps renewing it, and sets `lost` if that fails.

    It has a connection and a thread of its own, so that a slow commit cannot delay a renewal.
    `on_renewed` gets the `time.monotonic()` until which the node may run agents. `on_departure` is
    called when another node has left or expired, so that its sessions are free to be loaded.
    """

    def __init__(
        self,
        url: str,
        seconds: float,
        on_renewed: Callable[[float], None],
        on_departure: Callable[[], None],
    ) -> None:
        self.lost = asyncio.Event()
        self.draining = False
        self._seconds = seconds
        self._on_renewed = on_renewed
        self._on_departure = on_departure
        self._driver = Postgres(url, seconds)
        self._thread = ThreadPoolExecutor(1, "remoor-lease")
        self._renewing: asyncio.Task[None] | None = None
        self._number = 0
        self._until = 0.0

    async def take(self, identity: Holder) -> int:
        """Join as a new node, and return its fencing number."""
        sent_at = time.monotonic()
        try:
            async with asyncio.timeout(self._seconds):
                rows = await self._execute(_JOIN, (*identity[1:], self._seconds))
        except TimeoutError:
            raise unreachable(TimeoutError("it did not answer")) from None
        self._number = int(rows[0][0])
        self._extend(sent_at)
        self._renewing = asyncio.create_task(self._keep_renewing(), name="remoor renewal")
        return self._number

    async def give_up(self) -> None:
        """Stop renewing and delete the row, so that other nodes need not wait for it to expire."""
        if self._renewing:
            self._renewing.cancel()
        try:
            with suppress(RemoorError, TimeoutError):  # The lease then expires by itself.
                async with asyncio.timeout(LEAVE_SECONDS):
                    await self._execute(_LEAVE, (self._number,))
        finally:
            self._driver.abort()
            self._thread.submit(self._driver.close)
            self._thread.shutdown(wait=False)

    async def _keep_renewing(self) -> None:
        seen = None
        with suppress(TimeoutError):
            while time.monotonic() < self._until:
                async with asyncio.timeout(self._until - time.monotonic()):
                    try:
                        departures = await self._renew()
                    except RemoorError:
                        await asyncio.sleep(self._seconds / RENEWALS_PER_LEASE / 4)
                        continue
                if departures is None:
                    break
                if departures != seen:
                    seen = departures
                    self._on_departure()
                await asyncio.sleep(self._seconds / RENEWALS_PER_LEASE)
        self.lost.set()

    async def _renew(self) -> str | None:
        """Renew the lease, and delete other nodes' expired ones.

        Returns how many nodes have ever left the cluster, or None if this node's lease is gone.
        """
        sent_at = time.monotonic()
        rows = await self._execute(_RENEW, (self._seconds, self.draining, self._number))
        # A renewal that comes too late is of no use: the keepers have killed the workers by then.
        if not rows or time.monotonic() >= self._until:
            return None
        self._extend(sent_at)
        departures, any_expired = rows[0]
        if any_expired:
            await self._execute(_DISCONNECT, (NODE_NAME,))
            if deleted := await self._execute(_DELETE_EXPIRED):
                ((departures,),) = deleted
        return str(departures)

    def _extend(self, sent_at: float) -> None:
        """Count from when the request was sent, so that our deadline is before the database's."""
        self._until = sent_at + self._seconds * USABLE_FRACTION
        self._on_renewed(self._until)

    async def _execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        try:
            return await asyncio.wrap_future(self._thread.submit(self._driver.execute, sql, values))
        except Exception as exc:
            raise unreachable(exc) from None
