"""What the modules that write SQL share: a connection, and ways to keep their work bounded.

After each statement, and after each row that it reads, the store's thread must win the GIL back
from a busy event loop. So the number of statements and rows matters more than their size.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol, TypeVar

from remoor.protocol.policy import KIB, MIB

Result = TypeVar("Result")
Slices = Generator[None, None, Result]
"""Long work. It yields after each slice, outside any transaction, so that commits can go ahead."""

SLICE_ROWS = 256
SLICE_BYTES = MIB
"""A slice handles about this much, or one row if that is larger."""
ROW_COST = 8 * KIB
"""In `Sql.work`, reading a row counts as much as reading this many bytes."""

MAX_VALUES = 999
"""How many values a statement may have. This is what older builds of SQLite allow."""
MAX_STATEMENT_BYTES = 16 * MIB
"""A statement has no further rows once it is this large. PostgreSQL refuses one of 1 GB."""


class Driver(Protocol):
    """What differs between SQLite and PostgreSQL."""

    own_tables: dict[str, tuple[str, ...]]
    """The tables that only this kind of database has."""

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        """Run one statement, with `?` for each value, and return its rows."""

    def begin(self) -> None:
        """Start a transaction that may write. Raises if this writer has been fenced off."""

    def commit(self) -> None: ...

    def rollback(self) -> None: ...

    def lock(self, *names: tuple[str | bytes, ...]) -> None:
        """Keep other writers that ask for one of these names waiting until the commit."""

    def try_lock(self, name: str) -> bool:
        """Like `lock`, but return False rather than wait."""

    def wipe(self) -> None:
        """Remove the copies of deleted rows that the database's files still hold, if we can."""

    def close(self) -> None: ...


class Sql:
    """A driver, with transactions and statements for many rows."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.work = 0
        """How much has been read, in bytes. Whoever wants to measure something resets it."""
        self.on_rollback: Callable[[], None] = lambda: None

    def execute(self, sql: str, *values: Any) -> list[Any]:
        rows = self.driver.execute(sql, values)
        for row in rows:
            self.work += ROW_COST + sum([len(value) for value in row if type(value) is bytes])
        return rows

    def for_rows(self, sql: str, rows: Sequence[tuple[Any, ...]], *first: Any) -> list[Any]:
        """Run `sql` for all of `rows`, in as few statements as possible, and return all results.

        `{rows}` in it stands for `(?, ?), (?, ?)...`, or `{list}` for `?, ?...` if each row has
        one value. `first` are the values of the placeholders that come before that.
        """
        results = []
        for batch in _batches(rows, MAX_VALUES - len(first)):
            one = ",".join("?" * len(batch[0]))
            places = ",".join([f"({one})" if "{rows}" in sql else one] * len(batch))
            values = [value for row in batch for value in row]
            results += self.execute(sql.format(rows=places, list=places), *first, *values)
        return results

    def insert(self, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
        """Add whole rows. A row that exists is left alone, since a write may be repeated."""
        if rows:
            self.for_rows(f"INSERT INTO {table} VALUES {{rows}} ON CONFLICT DO NOTHING", rows)

    def delete(self, table: str, columns: str, keys: Sequence[tuple[Any, ...]]) -> None:
        """Delete the rows whose `columns` have the values of one of `keys`."""
        if keys:
            listed = "SELECT * FROM (VALUES {rows}) AS gone"
            self.for_rows(f"DELETE FROM {table} WHERE ({columns}) IN ({listed})", keys)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self.driver.begin()
            yield
            self.driver.commit()
        except BaseException:
            self.on_rollback()
            with suppress(Exception):  # The failure may have ended the transaction already.
                self.driver.rollback()
            raise


def one_slice(rows: list[Any]) -> list[Any]:
    """The first of `rows` that fit in a slice, and at least one. Each ends with its size."""
    total = 0
    for count, row in enumerate(rows):
        total += row[-1] or 0
        if count and total > SLICE_BYTES:
            return rows[:count]
    return rows


def starting_with(prefix: str) -> tuple[bytes, bytes]:
    """The bounds, for `BETWEEN`, of the texts with this prefix. UTF-8 never has the byte 0xff."""
    return prefix.encode(), prefix.encode() + b"\xff"


def reason(exc: Exception) -> str:
    """Describe a database's error in one short line."""
    return (str(exc) or type(exc).__name__).splitlines()[0][:200]


def _batches(rows: Sequence[tuple[Any, ...]], values: int) -> Iterator[Sequence[tuple[Any, ...]]]:
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += len(row[-1]) if type(row[-1]) is bytes else 0
        is_full = size > MAX_STATEMENT_BYTES or (end - start + 1) * len(row) > values
        if is_full or end == len(rows):
            yield rows[start:end]
            start, size = end, 0
