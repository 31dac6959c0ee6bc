"""The PostgreSQL driver: one connection whose transactions are fenced, and the schema's making."""

import hashlib
import os
import socket
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

from remoor.actors.world import random_id
from remoor.protocol.errors import RemoorError, missing_extra
from remoor.supervisor.store.database import reason
from remoor.supervisor.store.schema import FORMAT, SHARED_TABLES, TABLES

try:
    import psycopg
except ImportError:
    raise missing_extra("a postgresql:// store", "postgres") from None

SCHEMA = "remoor"
STATEMENT_SECONDS = 60
NODE_NAME = "remoor node "
"""With its number, the `application_name` of the connection on which a node writes."""

# Until the commit, the node's row cannot be deleted, so no lease of it can pass on. The advisory
# lock makes a new connection wait for a commit that the node's last one left in doubt.
_FENCE = """
    SELECT pg_advisory_xact_lock(?) FROM nodes
    WHERE id = ? AND expires > clock_timestamp() FOR KEY SHARE"""


class Postgres:
    """One connection, made again when it is lost. `node` is the fencing number."""

    def __init__(self, url: str, lease: float, node: int = 0) -> None:
        self.node = node
        self._url = url
        self._lease = lease
        self._connection: psycopg.Connection[Any] | None = None
        self._aborted = False

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        """Outside a transaction, a statement must be safe to run twice."""
        if (connection := self._connection) and not connection.closed:
            idle = connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
            try:
                return _run(connection, sql, values)
            except psycopg.Error:
                # Only its next use shows that an idle connection has died.
                if not (idle and connection.closed):
                    raise
        return [] if sql == "ROLLBACK" else _run(self._connect(), sql, values)

    def begin(self) -> None:
        self.execute("BEGIN")
        if not self.execute(_FENCE, (_lock_number("node", self.node), self.node)):
            raise psycopg.OperationalError("this node's lease has run out")

    def lock(self, *names: tuple[str | bytes, ...]) -> None:
        """Until the end of the transaction. All nodes take them in one order, so none deadlock."""
        numbers = sorted({_lock_number(*name) for name in names})
        self.execute("SELECT pg_advisory_xact_lock(n) FROM unnest(?::bigint[]) n", (numbers,))

    def local_host(self) -> str:
        """This end of the connection: the address that other nodes most likely can reach."""
        with self._socket() as sock:
            return "127.0.0.1" if sock.family == socket.AF_UNIX else str(sock.getsockname()[0])

    def abort(self) -> None:
        """From any thread: fail the statement that is running, and all later ones."""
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

    def _connect(self) -> psycopg.Connection[Any]:
        self._check_wanted()
        patience = min(max(round(self._lease), 2), STATEMENT_SECONDS)
        connection = self._connection = psycopg.connect(
            self._url,
            autocommit=True,
            application_name=f"{NODE_NAME}{self.node}" if self.node else "remoor",
            connect_timeout=patience,
            # Or a node could keep its lease on one connection while the other hangs for hours.
            keepalives_idle=patience,
            keepalives_interval=1,
            tcp_user_timeout=2 * patience * 1000,
        )
        try:
            self._check_wanted()
            # A node that freezes inside a transaction must not keep its locks for long.
            connection.execute(
                f"SET search_path = {SCHEMA};"
                " SET default_transaction_isolation = 'read committed';"
                f" SET idle_in_transaction_session_timeout = '{patience}s';"
                f" SET statement_timeout = '{STATEMENT_SECONDS}s'".encode()
            )
        except BaseException:
            connection.close()
            raise
        return connection

    def _check_wanted(self) -> None:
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
    execute("BEGIN")
    driver.lock(("schema",))  # Two nodes may start at once.
    if not execute("SELECT 1 FROM pg_namespace WHERE nspname = ?", (SCHEMA,)):
        execute(f"CREATE SCHEMA {SCHEMA}")
    tables = execute("SELECT tablename FROM pg_tables WHERE schemaname = ?", (SCHEMA,))
    if not tables:
        for statement in (*TABLES, *SHARED_TABLES):
            execute(statement.replace("BLOB", "BYTEA"))
        rows = "('id', ?), ('format', ?), ('departures', '0')"
        execute(f"INSERT INTO meta VALUES {rows}", (random_id(), str(FORMAT)))
    elif ("meta",) not in tables:
        raise _refusal(f"its schema {SCHEMA} has tables that are not remoor's")
    meta = dict(execute("SELECT name, value FROM meta"))
    execute("COMMIT")
    return meta


def _check_url(url: str) -> None:
    """libpq's errors quote a URL that it cannot parse, and a password that it took for a host."""
    credentials = url.partition("://")[2].partition("?")[0].rpartition("@")[0]
    with suppress(psycopg.Error, UnicodeError):
        psycopg.conninfo.conninfo_to_dict(url)
        if not {"@", "/"} & set(credentials):
            return
    raise _refusal("its URL is malformed; in a password, percent-encode @, /, ? and %")


def _refusal(why: str) -> RemoorError:
    return RemoorError("invalid", f"cannot use the PostgreSQL store: {why}")


def _run(connection: psycopg.Connection[Any], sql: str, values: Sequence[Any]) -> list[Any]:
    cursor = connection.execute(sql.replace("?", "%s").encode(), values, binary=True)
    return cursor.fetchall() if cursor.description else []


def _lock_number(*name: str | bytes | int) -> int:
    return int.from_bytes(hashlib.blake2b(repr(name).encode(), digest_size=8).digest(), signed=True)
