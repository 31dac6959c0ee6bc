"""The SQLite driver. The caller holds the run folder's lock."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from remoor.actors.world import random_id
from remoor.protocol.errors import RemoorError
from remoor.supervisor.store.database import Database
from remoor.supervisor.store.schema import FORMAT, TABLES

APPLICATION_ID = int.from_bytes(b"rmor")
WAL_BYTES = 16 * 1024 * 1024
"""What the write-ahead log is cut back to after a burst."""
NOT_THE_FILES_FAULT = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
)
"""Even a read needs room and permission. Nobody should restore a backup for want of those."""


class Sqlite:
    """Each writer takes the next fencing number, and commits only while that is the latest."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._fence = self._read_fence() + 1

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        return self._connection.execute(sql, values).fetchall()

    def begin(self) -> None:
        self.execute("BEGIN IMMEDIATE")
        latest = self._read_fence()
        if latest > self._fence:
            raise sqlite3.OperationalError("another supervisor has taken the store over")
        if latest < self._fence:  # Taken with the first write, so that a full disk can be opened.
            self.execute("UPDATE meta SET value = ? WHERE name = 'fence'", (str(self._fence),))

    def close(self) -> None:
        self._connection.close()

    def _read_fence(self) -> int:
        return int(self.execute("SELECT value FROM meta WHERE name = 'fence'")[0][0])


def connect(path: str, fsync: bool) -> tuple[str, Database]:
    try:
        if not os.path.exists(path):
            _create(path)
        id = check(path)
        for file in (path, f"{path}-wal", f"{path}-shm"):
            with suppress(FileNotFoundError):
                os.chmod(file, 0o600)
        connection = sqlite3.connect(path, isolation_level=None, cached_statements=512)
        connection.execute(f"PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'}")
        connection.execute(f"PRAGMA journal_size_limit = {WAL_BYTES}")
        connection.execute("PRAGMA journal_mode = WAL")
        return id, Database(Sqlite(connection))
    except (OSError, sqlite3.Error) as exc:
        raise _cannot_open(path, exc) from None


def check(path: str) -> str:
    """Return the store's id, or refuse the file. This only reads, and not all of it."""
    if not os.path.isfile(path):
        raise _refusal(path, "is not a file")
    if not os.path.getsize(path):
        raise _refusal(path, "is empty; restore a backup, or delete it to start afresh")
    try:
        with closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", uri=True)) as reader:
            ragged = os.path.getsize(path) % reader.execute("PRAGMA page_size").fetchone()[0]
            wal = Path(f"{path}-wal")  # It has what a checkpoint that was cut short did not write.
            if ragged and not (wal.exists() and wal.stat().st_size):
                raise sqlite3.DatabaseError("it ends in the middle of a page")
            if reader.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise _refusal(path, "is a database of another program")
            if (found := reader.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise _refusal(path, f"has the newer format {found}, not {FORMAT}; upgrade remoor")
            for table in ("sessions", "events", "parts", "memos", "names", "calls"):
                reader.execute(f"SELECT rowid FROM {table} ORDER BY rowid DESC LIMIT 1").fetchall()
            ((id,),) = reader.execute("SELECT value FROM meta WHERE name = 'id'").fetchall()
            return str(id)
    except (sqlite3.DatabaseError, ValueError) as exc:
        if getattr(exc, "sqlite_errorcode", 0) & 0xFF in NOT_THE_FILES_FAULT:
            raise _cannot_open(path, exc) from None
        raise _refusal(path, f"is damaged ({exc}); restore a backup") from None


def initialise(connection: sqlite3.Connection, id: str) -> None:
    connection.execute("BEGIN")
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FORMAT}")
    for statement in TABLES:
        connection.execute(statement)
    connection.execute("INSERT INTO meta VALUES ('id', ?), ('fence', '0')", (id,))
    connection.execute("COMMIT")


def _create(path: str) -> None:
    """Whole or not at all: a crash must not leave a file that the next start would refuse."""
    draft = f"{path}-new"
    for stale in (draft, f"{draft}-journal", f"{path}-wal", f"{path}-shm"):
        with suppress(FileNotFoundError):
            os.unlink(stale)
    os.close(os.open(draft, os.O_CREAT | os.O_EXCL, 0o600))
    with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
        initialise(connection, random_id())
    os.rename(draft, path)


def _refusal(path: str, problem: str) -> RemoorError:
    return RemoorError("invalid", f"the store {path} {problem}")


def _cannot_open(path: str, cause: Exception) -> RemoorError:
    why = f"cannot open the store {path} ({cause}); check the disk's free space, and permissions"
    return RemoorError("unavailable", why)
