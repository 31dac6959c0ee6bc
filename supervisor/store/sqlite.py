"""The SQLite driver, and the creation and checking of a store's file."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from remoor.actors.context import random_id
from remoor.protocol.errors import RemoorError
from remoor.supervisor.store.database import Database
from remoor.supervisor.store.schema import FORMAT, SQLITE_TABLES, TABLES
from remoor.supervisor.store.sql import MAX_VALUES
from remoor.supervisor.store.tail import TailedEvents

OLDEST_SQLITE = (3, 25)
APPLICATION_ID = int.from_bytes(b"rmor")
WAL_BYTES = 16 * 1024 * 1024
"""The size to which the write-ahead log is cut back after a burst of writes."""
BUSY_SECONDS = 5
MAX_REBUILT_BYTES = 16 * 1024 * 1024
"""A purge does not rebuild a larger store, because that cannot be done in slices."""
ENVIRONMENT_ERRORS = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
)
"""These errors mean a lack of space or permission, which even a read needs. They must not be
reported as damage, or the operator would restore a backup for nothing."""


class Sqlite:
    """A connection whose transactions fail once another supervisor has written to the file.

    Each writer takes the next fencing number, and may commit only while that number is the latest.
    """

    own_tables = SQLITE_TABLES

    def __init__(self, connection: sqlite3.Connection, files: Sequence[str] = ()) -> None:
        self._connection = connection
        self._fence = self._read_fence() + 1
        self._inodes = {path: os.stat(path).st_ino for path in files}

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        return self._connection.execute(sql, values).fetchall()

    def begin(self) -> None:
        self.execute("BEGIN IMMEDIATE")
        latest = self._read_fence()
        if latest > self._fence:
            raise sqlite3.OperationalError("another supervisor has taken the store over")
        # The number is stored with the first write, so that a store on a full disk can be opened.
        if latest < self._fence:
            self.execute("UPDATE meta SET value = ? WHERE name = 'fence'", (str(self._fence),))

    def commit(self) -> None:
        """SQLite goes on writing to a deleted file, so a commit counts only if the files remain."""
        self.execute("COMMIT")
        if problem := self.missing_file():
            raise sqlite3.OperationalError(problem)

    def rollback(self) -> None:
        self.execute("ROLLBACK")

    def missing_file(self) -> str | None:
        """Say which file has been deleted or replaced, if one has. Any thread may call this."""
        for path, inode in self._inodes.items():
            with suppress(FileNotFoundError, NotADirectoryError):
                if os.stat(path).st_ino == inode:
                    continue
            return f"{path} has been deleted, moved or replaced; restart the supervisor"
        return None

    def lock(self, *names: tuple[str | bytes, ...]) -> None:
        """There are no other writers."""

    def try_lock(self, name: str) -> bool:
        return True

    def wipe(self) -> None:
        """Empty the write-ahead log, and rebuild the file if it is small.

        Deleted rows are zeroed already. But when SQLite moves a row to another page, it sometimes
        leaves a copy in the old page's unused space, and only rebuilding the file removes that.
        """
        pages, free, size = (
            self.execute(f"PRAGMA {name}")[0][0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        if (pages - free) * size <= MAX_REBUILT_BYTES:
            self.execute("VACUUM")
        # Waiting for a reader would keep every commit waiting too.
        self.execute("PRAGMA busy_timeout = 0")
        try:
            ((blocked, _, _),) = self.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")
        if blocked:
            raise sqlite3.OperationalError("another program is reading it, so its log is kept")

    def read_format(self) -> int:
        return int(self.execute("PRAGMA user_version")[0][0])

    def raise_format(self, format: int) -> None:
        self.execute(f"PRAGMA user_version = {format}")

    def close(self) -> None:
        self._connection.close()

    def _read_fence(self) -> int:
        return int(self.execute("SELECT value FROM meta WHERE name = 'fence'")[0][0])


def connect(path: str, fsync: bool, *other_files: str) -> tuple[str, Database]:
    """Open the store at `path`, creating it if need be, and return its id and its database.

    The caller must hold the run folder's lock, and must migrate the store before using it. Commits
    fail once the store or one of `other_files` is gone. Raises `invalid` if the file is not a
    usable store, and `unavailable` if it cannot be opened.
    """
    check_library()
    try:
        if not os.path.exists(path):
            _create(path)
        id = check(path)
        for file in (path, f"{path}-wal", f"{path}-shm"):
            with suppress(FileNotFoundError):
                os.chmod(file, 0o600)
        connection = sqlite3.connect(
            path, BUSY_SECONDS, isolation_level=None, cached_statements=512
        )
        connection.execute(f"PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'}")
        # On macOS a plain sync leaves the data in the drive's cache. Elsewhere this does nothing.
        connection.execute("PRAGMA fullfsync = ON")
        connection.execute(f"PRAGMA journal_size_limit = {WAL_BYTES}")
        connection.execute("PRAGMA journal_mode = WAL")
        # This is always on, because a purge could not find what had been freed before it.
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA temp_store = MEMORY")  # No other folder need be writable.
        driver = Sqlite(connection, (path, f"{path}-wal", *other_files))
        return id, Database(driver, events=TailedEvents)
    except (OSError, sqlite3.Error) as exc:
        raise _cannot_open(path, exc) from None


def check_library() -> None:
    """Raise `unavailable` if Python's SQLite is too old, or was built with too tight a limit."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        oldest = ".".join(map(str, OLDEST_SQLITE))
        why = f"the store needs SQLite {oldest} or later, and Python has {sqlite3.sqlite_version}"
        raise RemoorError("unavailable", why)
    with closing(sqlite3.connect(":memory:")) as connection:
        allowed = connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)
    if allowed < MAX_VALUES:
        why = (
            f"the store needs {MAX_VALUES} values in a statement, and this SQLite allows {allowed}"
        )
        raise RemoorError("unavailable", why)


def check(path: str) -> str:
    """Return the store's id, or raise as `connect` does. The file is not changed.

    Only the header and the end of each table are read, so that a large store starts quickly.
    """
    if not os.path.isfile(path):
        raise _refusal(path, "is not a file")
    if not os.path.getsize(path):
        raise _refusal(path, "is empty; restore a backup, or delete it to start afresh")
    try:
        with closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", uri=True)) as reader:
            partial_page = os.path.getsize(path) % reader.execute("PRAGMA page_size").fetchone()[0]
            # An interrupted checkpoint can leave a partial page, which SQLite repairs from the log.
            wal = Path(f"{path}-wal")
            if partial_page and not (wal.exists() and wal.stat().st_size):
                raise sqlite3.DatabaseError("it ends in the middle of a page")
            if reader.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise _refusal(path, "is a database of another program")
            if (found := reader.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise _refusal(path, f"has the newer format {found}, not {FORMAT}; upgrade remoor")
            migrating = reader.execute("SELECT 1 FROM meta WHERE name = 'migration'").fetchall()
            is_current = found == FORMAT and not migrating
            for table in TABLES | SQLITE_TABLES if is_current else ("sessions", "events"):
                reader.execute(f"SELECT rowid FROM {table} ORDER BY rowid DESC LIMIT 1").fetchall()
            ((id,),) = reader.execute("SELECT value FROM meta WHERE name = 'id'").fetchall()
            return str(id)
    except (sqlite3.DatabaseError, ValueError) as exc:
        if getattr(exc, "sqlite_errorcode", 0) & 0xFF in ENVIRONMENT_ERRORS:
            raise _cannot_open(path, exc) from None
        raise _refusal(path, f"is damaged ({exc}); restore a backup") from None


def initialise(connection: sqlite3.Connection, id: str) -> None:
    """Create the tables of a new store with this id."""
    connection.execute("BEGIN")
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FORMAT}")
    for statement in chain(*TABLES.values(), *SQLITE_TABLES.values()):
        connection.execute(statement)
    connection.execute("INSERT INTO meta VALUES ('id', ?), ('fence', '0')", (id,))
    connection.execute("COMMIT")


def _create(path: str) -> None:
    """Build the file under another name, so that a crash cannot leave half a store at `path`."""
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
