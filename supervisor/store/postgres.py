"""The PostgreSQL driver, and the creation of the schema.

A pooler such as PgBouncer may give each transaction another connection to the server, and share it
with other programs. So nothing here outlasts a transaction: no setting, lock or prepared statement.
"""

import hashlib
import os
import socket
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import chain
from typing import Any
from urllib.parse import parse_qsl

from remoor._fork import close_in_children
from remoor.actors.context import random_id
from remoor.protocol.errors import RemoorError, missing_extra
from remoor.supervisor.store.schema import FORMAT, POSTGRES_TABLES, TABLES
from remoor.supervisor.store.sql import reason

try:
    import psycopg
except ImportError:
    raise missing_extra("a postgresql:// store", "postgres") from None

SCHEMA = "remoor"
OLDEST_POSTGRES = 12
STATEMENT_SECONDS = 60
NODE_NAME = "remoor node "
"""This and a node's number are the `application_name` of the connection on which it writes."""

_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
# A node that freezes inside a transaction must not keep its locks for long.
_SETTINGS = f"""
    SELECT set_config('search_path', '{SCHEMA}', true),
        set_config('idle_in_transaction_session_timeout', ?, true),
        set_config('statement_timeout', '{STATEMENT_SECONDS}s', true)"""
# A transaction that writes begins with this. It locks the node's row until the commit, so that no
# other node can take its sessions over in the middle of a write. The advisory lock makes a node
# that has reconnected wait for any commit that was still under way on its previous connection.
_FENCE = """
    SELECT pg_advisory_xact_lock(?) FROM nodes
    WHERE id = ? AND expires > clock_timestamp() FOR KEY SHARE"""

Error = psycopg.Error
Statement = tuple[str, Sequence[Any]]


class OlderNodesAreLive(Exception):
    """The store cannot be migrated yet."""


class Postgres:
    """One connection, which is opened again when it is lost.

    `node` is the number of the node that writes through it. A transaction fails once that node's
    lease has expired. The connection's timeouts are derived from `lease`, which is in seconds.
    """

    own_tables = POSTGRES_TABLES

    def __init__(self, url: str, lease: float, node: int = 0) -> None:
        self.node = node
        self._url = url
        self._timeout = min(max(round(lease), 2), STATEMENT_SECONDS)
        self._opening: list[Statement] = [(_BEGIN, ()), (_SETTINGS, (f"{self._timeout}s",))]
        self._connection: psycopg.Connection[Any] | None = None
        self._in_transaction = self._aborted = False

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        """Run a statement. One outside a transaction may be repeated, so that must be harmless."""
        if self._in_transaction:
            assert self._connection is not None
            return _rows(_send(self._connection, sql, values))
        return self._start([(sql, values), ("COMMIT", ())])

    def begin(self) -> None:
        is_allowed = (_FENCE, (_lock_number("node", self.node), self.node))
        allowed = self._start([is_allowed if self.node else ("SELECT 1", ())])
        self._in_transaction = True
        if not allowed:
            raise psycopg.OperationalError("this node's lease has run out")

    def commit(self) -> None:
        self.execute("COMMIT")
        self._in_transaction = False

    def rollback(self) -> None:
        self._in_transaction = False
        if self._connection and not self._connection.closed:
            self._connection.rollback()

    def lock(self, *names: tuple[str | bytes, ...]) -> None:
        """Take advisory locks until the transaction ends. Sorting them prevents deadlocks."""
        numbers = sorted({_lock_number(*name) for name in names})
        self.execute("SELECT pg_advisory_xact_lock(n) FROM unnest(?::bigint[]) n", (numbers,))

    def try_lock(self, name: str) -> bool:
        return bool(
            self.execute("SELECT pg_try_advisory_xact_lock(?)", (_lock_number(name),))[0][0]
        )

    def wipe(self) -> None:
        """PostgreSQL's write-ahead log and its dead rows are the server's to remove."""

    def read_format(self) -> int:
        return int(self.execute("SELECT value FROM meta WHERE name = 'format'")[0][0])

    def raise_format(self, format: int) -> None:
        """Raises `OlderNodesAreLive`, because such a node checks the format only when it joins."""
        live = "SELECT 1 FROM nodes WHERE expires > clock_timestamp() LIMIT 1"
        # The lock keeps a node from joining now. It would also hold up live ones, so look first.
        if self.execute(live) or self.execute("LOCK TABLE nodes") or self.execute(live):
            raise OlderNodesAreLive
        self.execute("UPDATE meta SET value = ? WHERE name = 'format'", (str(format),))

    def local_host(self) -> str:
        """Return our address on this connection, which other nodes can most likely reach."""
        with self._socket() as sock:
            return "127.0.0.1" if sock.family == socket.AF_UNIX else str(sock.getsockname()[0])

    def abort(self) -> None:
        """Fail the running statement and all later ones. Any thread may call this."""
        self._aborted = True
        if self._connection:
            with suppress(OSError, psycopg.Error), self._socket() as sock:
                sock.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _socket(self) -> socket.socket:
        assert self._connection is not None
        return socket.socket(fileno=os.dup(self._connection.fileno()))

    def _start(self, statements: list[Statement]) -> list[Any]:
        """Begin a transaction with these statements, and return the first one's rows."""
        if (connection := self._connection) and not connection.closed:
            try:
                return self._send_at_once(connection, statements)
            except psycopg.Error:
                # An idle connection that has died fails only when it is next used. No transaction
                # was lost with it, so the statements can be repeated on a new one.
                if not connection.closed:
                    raise
        return self._send_at_once(self._connect(), statements)

    def _send_at_once(
        self, connection: psycopg.Connection[Any], statements: list[Statement]
    ) -> list[Any]:
        try:
            with connection.pipeline():
                cursors = [_send(connection, *each) for each in (*self._opening, *statements)]
        except psycopg.Error:
            with suppress(psycopg.Error):
                self.rollback()
            raise
        return _rows(cursors[len(self._opening)])

    def _connect(self) -> psycopg.Connection[Any]:
        self._raise_if_aborted()
        connection = self._connection = psycopg.connect(
            self._url,
            autocommit=True,
            prepare_threshold=None,
            client_encoding="UTF8",  # From a SQL_ASCII database, text would come as bytes.
            application_name=f"{NODE_NAME}{self.node}" if self.node else "remoor",
            connect_timeout=self._timeout,
            # Without these, this connection could hang for hours while the node went on renewing
            # its lease on the other one.
            keepalives_idle=self._timeout,
            keepalives_interval=1,
            tcp_user_timeout=2 * self._timeout * 1000,
        )
        close_in_children(connection.fileno())
        if self._aborted:
            connection.close()
        self._raise_if_aborted()
        return connection

    def _raise_if_aborted(self) -> None:
        if self._aborted:
            raise psycopg.OperationalError("this node has left")


def prepare(url: str, lease: float) -> tuple[str, str]:
    """Create the tables if need be. Returns the store's id, and this machine's address."""
    _check_url(url)
    try:
        with closing(Postgres(url, lease)) as driver:
            meta, host = _read_or_create(driver), driver.local_host()
    except psycopg.ProgrammingError as exc:
        raise _refusal(reason(exc)) from None
    except psycopg.Error as exc:
        raise unreachable(exc) from None
    if int(meta["format"]) > FORMAT:
        raise _refusal(f"it has the newer format {meta['format']}, not {FORMAT}; upgrade remoor")
    return meta["id"], host


def unreachable(exc: Exception) -> RemoorError:
    return RemoorError("unavailable", f"cannot reach the PostgreSQL store: {reason(exc)}")


def _read_or_create(driver: Postgres) -> dict[str, str]:
    execute = driver.execute
    driver.begin()
    ((version,),) = execute("SELECT current_setting('server_version_num')::int / 10000")
    if version < OLDEST_POSTGRES:
        raise _refusal(f"it is PostgreSQL {version}, and {OLDEST_POSTGRES} or later is needed")
    driver.lock(("schema",))  # Two nodes may start at once.
    if not execute("SELECT 1 FROM pg_namespace WHERE nspname = ?", (SCHEMA,)):
        execute(f"CREATE SCHEMA {SCHEMA}")
    tables = execute("SELECT tablename FROM pg_tables WHERE schemaname = ?", (SCHEMA,))
    if not tables:
        for statement in chain(*TABLES.values(), *POSTGRES_TABLES.values()):
            execute(statement)
        rows = "('id', ?), ('format', ?), ('departures', '0')"
        execute(f"INSERT INTO meta VALUES {rows}", (random_id(), str(FORMAT)))
    elif ("meta",) not in tables:
        raise _refusal(f"its schema {SCHEMA} has tables that are not remoor's")
    meta = dict(execute("SELECT name, value FROM meta"))
    driver.commit()
    return meta


def _check_url(url: str) -> None:
    """Refuse a malformed URL without quoting it.

    libpq's own errors would show the password: they quote a URL that cannot be parsed, and a part
    of a password that was mistaken for the host.
    """
    credentials = url.partition("://")[2].partition("?")[0].rpartition("@")[0]
    with suppress(psycopg.Error, UnicodeError):
        psycopg.conninfo.conninfo_to_dict(url)
        if not {"@", "/"} & set(credentials):
            return
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    query = url.partition("?")[2]
    for name, _ in parse_qsl(query) if "@" not in query else ():
        if name not in known:
            raise _refusal(f"its URL has the parameter {name!r:.80}, which libpq does not know")
    raise _refusal("its URL is malformed; in a password, percent-encode @, /, ? and %")


def _refusal(why: str) -> RemoorError:
    return RemoorError("invalid", f"cannot use the PostgreSQL store: {why}")


def _send(
    connection: psycopg.Connection[Any], sql: str, values: Sequence[Any]
) -> psycopg.Cursor[Any]:
    translated = sql.replace("?", "%s").replace(" BLOB", " BYTEA")
    return connection.execute(translated.encode(), values, binary=True)


def _rows(cursor: psycopg.Cursor[Any]) -> list[Any]:
    return cursor.fetchall() if cursor.description else []


def _lock_number(*name: str | bytes | int) -> int:
    return int.from_bytes(hashlib.blake2b(repr(name).encode(), digest_size=8).digest(), signed=True)
