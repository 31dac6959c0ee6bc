"""A node's lease: one row, on the database's clock, renewed for all its sessions at once."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from remoor.actors.storage import Holder
from remoor.protocol.errors import RemoorError
from remoor.supervisor.store.postgres import NODE_NAME, Postgres, unreachable

RENEWALS = 5
"""Per lease."""
TRUSTED = 0.8
"""The part of a lease for which a node acts on it. In the rest, its keepers kill its agents."""
LEAVE_SECONDS = 2

_EXPIRY = "clock_timestamp() + make_interval(secs => ?)"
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
# A node that stalled inside a transaction still locks its row, and would never be swept.
_DISCONNECT = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND application_name IN (
        SELECT ?::text || id FROM nodes WHERE expires <= clock_timestamp())"""
_SWEEP = f"""
    WITH gone AS (
        DELETE FROM nodes WHERE id IN (
            SELECT id FROM nodes WHERE expires <= clock_timestamp() FOR UPDATE SKIP LOCKED)
        RETURNING id)
    {_COUNT_DEPARTURE} RETURNING value"""
_LEAVE = f"WITH gone AS (DELETE FROM nodes WHERE id = ? RETURNING id) {_COUNT_DEPARTURE}"


class Lease:
    """It has a connection of its own, so that no commit can delay a renewal.

    `on_renewed` gets the `time.monotonic()` until which the node may run agents. `on_departure`
    is called when another node has left or been swept, and its sessions are free.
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

    async def take(self, card: Holder) -> int:
        """Join as a new node, and return its fencing number."""
        asked = time.monotonic()
        insert = (
            f"INSERT INTO nodes (address, public_key, secret, expires) VALUES (?, ?, ?, {_EXPIRY})"
        )
        try:
            async with asyncio.timeout(self._seconds):
                rows = await self._execute(f"{insert} RETURNING id", (*card[1:], self._seconds))
        except TimeoutError:
            raise unreachable(TimeoutError("it did not answer")) from None
        self._number = int(rows[0][0])
        self._extend(asked)
        self._renewing = asyncio.create_task(self._keep(), name="remoor renewal")
        return self._number

    async def give_up(self) -> None:
        if self._renewing:
            self._renewing.cancel()
        try:
            with suppress(RemoorError, TimeoutError):  # Then it runs out by itself.
                async with asyncio.timeout(LEAVE_SECONDS):
                    await self._execute(_LEAVE, (self._number,))
        finally:
            self._driver.abort()
            self._thread.submit(self._driver.close)
            self._thread.shutdown(wait=False)

    async def _keep(self) -> None:
        seen = None
        with suppress(TimeoutError):
            while time.monotonic() < self._until:
                async with asyncio.timeout(self._until - time.monotonic()):
                    try:
                        departures = await self._renew()
                    except RemoorError:
                        await asyncio.sleep(self._seconds / RENEWALS / 4)
                        continue
                if departures is None:
                    break
                if departures != seen:
                    seen = departures
                    self._on_departure()
                await asyncio.sleep(self._seconds / RENEWALS)
        self.lost.set()

    async def _renew(self) -> str | None:
        """Returns the count of departures, or None if the lease is gone."""
        asked = time.monotonic()
        rows = await self._execute(_RENEW, (self._seconds, self.draining, self._number))
        if not rows or time.monotonic() >= self._until:  # Then the keepers have acted already.
            return None
        self._extend(asked)
        departures, any_expired = rows[0]
        if any_expired:
            await self._execute(_DISCONNECT, (NODE_NAME,))
            if swept := await self._execute(_SWEEP):
                ((departures,),) = swept
        return str(departures)

    def _extend(self, asked: float) -> None:
        """Counted from the asking, which is before the database read its own clock."""
        self._until = asked + self._seconds * TRUSTED
        self._on_renewed(self._until)

    async def _execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        try:
            return await asyncio.wrap_future(self._thread.submit(self._driver.execute, sql, values))
        except Exception as exc:
            raise unreachable(exc) from None
