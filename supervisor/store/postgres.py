"""The PostgreSQL driver, and what sharing adds to the store: a key is loaded only by its holder."""

import hashlib
import os
import socket
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

from remoor.actors import storage as q
from remoor.actors.world import random_id
from remoor.protocol.errors import RemoorError, missing_extra
from remoor.supervisor.store.database import Database, addresses, reason
from remoor.supervisor.store.schema import FORMAT, SHARED_TABLES, TABLES

try:
    import psycopg
except ImportError:
    raise missing_extra("a postgresql:// store", "postgres") from None

SCHEMA = "remoor"
STATEMENT_SECONDS = 60

_HOLDER = "SELECT n.id, n.address, n.public_key, n.secret FROM nodes n"
_NOT_HELD_ELSEWHERE = """NOT EXISTS (
    SELECT FROM leases l WHERE l.tenant = s.tenant AND l.root = s.root AND l.node <> ?)"""


class Postgres:
    """One connection, made again when it is lost. `node` is the fencing number."""

    def __init__(self, url: str, lease: float, node: int = 0) -> None:
        self.node = node
        self.draining = False
        self._url = url
        self._lease = lease
        self._connection: psycopg.Connection[Any] | None = None
        self._aborted = False

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        if self._connection is None or self._connection.closed:
            if sql == "ROLLBACK":
                return []
            self._connection = self._connect()
        cursor = self._connection.execute(sql.replace("?", "%s").encode(), values, binary=True)
        return cursor.fetchall() if cursor.description else []

    def begin(self) -> None:
        """Until the commit, this node's row cannot be deleted, so no lease of it can pass on."""
        self.execute("BEGIN")
        alive = "SELECT 1 FROM nodes WHERE id = ? AND expires > clock_timestamp() FOR KEY SHARE"
        if not self.execute(alive, (self.node,)):
            raise psycopg.OperationalError("this node's lease has run out")

    def lock(self, *name: bytes) -> None:
        """Until the end of the transaction."""
        digest = hashlib.blake2b(repr(name).encode(), digest_size=8).digest()
        self.execute("SELECT pg_advisory_xact_lock(?)", (int.from_bytes(digest, signed=True),))

    def abort(self) -> None:
        """From any thread: fail the statement that is running, and all later ones."""
        self._aborted = True
        if connection := self._connection:
            with (
                suppress(OSError, psycopg.Error),
                socket.socket(fileno=os.dup(connection.fileno())) as sock,
            ):
                sock.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _connect(self) -> psycopg.Connection[Any]:
        if self._aborted:
            raise psycopg.OperationalError("this node has left")
        connection = psycopg.connect(
            self._url,
            autocommit=True,
            connect_timeout=max(round(self._lease), 2),
            fallback_application_name="remoor",
        )
        # A node that freezes inside a transaction must not keep its locks beyond its lease.
        connection.execute(
            f"SET search_path = {SCHEMA};"
            " SET default_transaction_isolation = 'read committed';"
            f" SET idle_in_transaction_session_timeout = {round(self._lease * 1000)};"
            f" SET statement_timeout = {STATEMENT_SECONDS * 1000}".encode()
        )
        return connection


def prepare(url: str, lease: float) -> tuple[str, str]:
    """Create the tables if need be. Returns the store's id, and this machine's address."""
    try:
        with closing(Postgres(url, lease)) as driver:
            execute = driver.execute
            execute("BEGIN")
            driver.lock(b"schema")  # Two nodes may start at once.
            if not execute("SELECT 1 FROM pg_namespace WHERE nspname = ?", (SCHEMA,)):
                execute(f"CREATE SCHEMA {SCHEMA}")
            if not execute("SELECT 1 FROM pg_tables WHERE schemaname = ?", (SCHEMA,)):
                for statement in (*TABLES, *SHARED_TABLES):
                    execute(statement.replace("BLOB", "BYTEA"))
                rows = "('id', ?), ('format', ?), ('departures', '0')"
                execute(f"INSERT INTO meta VALUES {rows}", (random_id(), str(FORMAT)))
            meta = dict(execute("SELECT name, value FROM meta"))
            ((host,),) = execute("SELECT host(inet_client_addr())")
            execute("COMMIT")
    except psycopg.ProgrammingError as exc:
        # libpq quotes a URL that it cannot parse, password and all.
        why = reason(exc) if exc.sqlstate else "its URL is malformed"
        raise RemoorError("invalid", f"cannot use the PostgreSQL store: {why}") from None
    except psycopg.Error as exc:
        raise unreachable(exc) from None
    if int(meta["format"]) > FORMAT:
        why = f"has the newer format {meta['format']}, not {FORMAT}; upgrade remoor"
        raise RemoorError("invalid", f"the PostgreSQL store {why}")
    return meta["id"], host or "127.0.0.1"


def unreachable(exc: Exception) -> RemoorError:
    return RemoorError("unavailable", f"cannot reach the PostgreSQL store: {reason(exc)}")


class SharedDatabase(Database):
    """`leases` has a row for each loaded key. All rows with one root name the same node."""

    driver: Postgres

    def __init__(self, driver: Postgres) -> None:
        super().__init__(driver)
        self.finders[q.Release] = self._release

    def load(self, query: q.Load) -> q.Stored:
        tenant, key = query.tenant.encode(), query.key.encode()
        with self.transaction():
            if holder := self._claim(tenant, key, query.parent):
                return q.Stored(None, {}, holder=holder)
            return super().load(query)

    def page(self, query: q.Page) -> list[tuple[str, q.Stored]]:
        rows = super().page(query)
        if rows:
            held = self.execute(
                f"SELECT l.key, h.* FROM leases l JOIN ({_HOLDER}) h ON h.id = l.node"
                " WHERE l.tenant = ? AND l.key BETWEEN ? AND ? AND l.node <> ?",
                (
                    query.tenant.encode(),
                    rows[0][0].encode(),
                    rows[-1][0].encode(),
                    self.driver.node,
                ),
            )
            holders = {key.decode(): q.Holder(*holder) for key, *holder in held}
            for key, stored in rows:
                stored.holder = holders.get(key)
        return rows

    def lock_name(self, tenant: bytes, name: bytes) -> None:
        self.driver.lock(b"name", tenant, name)

    def restless(self, query: q.Restless) -> list[tuple[str, str]]:
        """In a random order, so that the nodes that sweep at once share them."""
        sql = f"SELECT tenant, key FROM sessions s WHERE rested IS NULL AND {_NOT_HELD_ELSEWHERE}"
        return addresses(self.execute(f"{sql} ORDER BY random()", (self.driver.node,)))

    def rested(self, query: q.Rested) -> list[tuple[str, str]]:
        sql = f"SELECT tenant, key FROM sessions s WHERE rested <= ? AND {_NOT_HELD_ELSEWHERE}"
        values = (query.before, self.driver.node, query.limit)
        return addresses(self.execute(f"{sql} ORDER BY rested LIMIT ?", values))

    def _claim(self, tenant: bytes, key: bytes, parent: str | None) -> q.Holder | None:
        """Take the key's lease, or find who has it or its family's."""
        node = self.driver.node
        self.driver.lock(b"key", tenant, key)
        self.execute(
            "DELETE FROM leases WHERE tenant = ? AND key = ? AND node = ?", (tenant, key, node)
        )
        root = self._root(tenant, key)
        if root is None and parent is not None:
            root = self._root(tenant, parent.encode()) or parent.encode()
        root = root or key
        self.driver.lock(b"root", tenant, root)
        holders = self.execute(
            f"{_HOLDER} WHERE n.id IN ((SELECT node FROM leases WHERE tenant = ? AND key = ?) UNION"
            " (SELECT node FROM leases WHERE tenant = ? AND root = ? LIMIT 1)) ORDER BY n.id = ?",
            (tenant, key, tenant, root, node),
        )
        if not holders and self.driver.draining:
            others = f"{_HOLDER} WHERE NOT draining AND id <> ? ORDER BY random() LIMIT 1"
            holders = self.execute(others, (node,))
        if holders and holders[0][0] != node:
            return q.Holder(*holders[0])
        self.execute("INSERT INTO leases VALUES (?, ?, ?, ?)", (tenant, key, root, node))
        return None

    def _root(self, tenant: bytes, key: bytes) -> bytes | None:
        rows = self.execute("SELECT root FROM sessions WHERE tenant = ? AND key = ?", (tenant, key))
        return rows[0][0] if rows else None

    def _release(self, query: q.Release) -> None:
        if query.addresses is None:
            self.execute(
                "DELETE FROM leases l WHERE node = ? AND NOT EXISTS (SELECT FROM sessions s"
                " WHERE s.tenant = l.tenant AND s.key = l.key AND s.rested IS NULL)",
                (self.driver.node,),
            )
            return
        columns = [
            [text.encode() for text in column] for column in zip(*query.addresses, strict=True)
        ]
        self.execute(
            "DELETE FROM leases WHERE node = ? AND (tenant, key) IN"
            " (SELECT * FROM unnest(?::bytea[], ?::bytea[]))",
            (self.driver.node, *columns),
        )
