"""What sharing adds to the store: a key is loaded only by the node that holds it."""

from collections.abc import Iterator
from contextlib import contextmanager

from remoor.actors import storage as q
from remoor.supervisor.store.database import Database, addresses
from remoor.supervisor.store.postgres import Postgres

_HOLDER = "SELECT n.id, n.address, n.public_key, n.secret FROM nodes n"
_NOT_HELD_ELSEWHERE = """NOT EXISTS (
    SELECT FROM leases l WHERE l.tenant = s.tenant AND l.root = s.root AND l.node <> ?)"""


class SharedDatabase(Database):
    """`leases` has a row for each loaded key. All rows with one root name the same node."""

    driver: Postgres

    def __init__(self, driver: Postgres) -> None:
        super().__init__(driver)
        self.finders[q.Release] = self._release
        self.draining = False
        """Free keys go to other nodes, if there are any."""
        self.needs_sweep = False
        """Something failed that no client may ever ask for again."""
        self._unwanted: set[tuple[str, str]] = set()
        """Keys whose release has not been committed yet."""

    def load(self, query: q.Load) -> q.Stored:
        tenant, key = query.tenant.encode(), query.key.encode()
        self._unwanted.discard((query.tenant, query.key))
        with self._or_sweep_again(), self.transaction():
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
        self.driver.lock("name", tenant, name)

    def restless(self, query: q.Restless) -> list[tuple[str, str]]:
        """In a random order, so that the nodes that sweep at once share them."""
        if self._unwanted:
            self._release(q.Release([]))
        sql = f"SELECT tenant, key FROM sessions s WHERE rested IS NULL AND {_NOT_HELD_ELSEWHERE}"
        with self._or_sweep_again():
            return addresses(self.execute(f"{sql} ORDER BY random()", (self.driver.node,)))

    def rested(self, query: q.Rested) -> list[tuple[str, str]]:
        sql = f"SELECT tenant, key FROM sessions s WHERE rested <= ? AND {_NOT_HELD_ELSEWHERE}"
        values = (query.before, self.driver.node, query.limit)
        return addresses(self.execute(f"{sql} ORDER BY rested LIMIT ?", values))

    def _claim(self, tenant: bytes, key: bytes, parent: str | None) -> q.Holder | None:
        """Take the key's lease, or find who has it or its family's."""
        node = self.driver.node
        self.driver.lock("key", tenant, key)
        self.execute(
            "DELETE FROM leases WHERE tenant = ? AND key = ? AND node = ?", (tenant, key, node)
        )
        root = self._root("sessions", tenant, key)
        if root is None and parent is not None:
            elder = parent.encode()  # It has only a lease, if it is being created just now.
            root = self._root("sessions", tenant, elder) or self._root("leases", tenant, elder)
            root = root or elder
        root = root or key
        self.driver.lock("root", tenant, root)
        holders = self.execute(
            f"{_HOLDER} WHERE n.id IN ((SELECT node FROM leases WHERE tenant = ? AND key = ?) UNION"
            " (SELECT node FROM leases WHERE tenant = ? AND root = ? LIMIT 1)) ORDER BY n.id = ?",
            (tenant, key, tenant, root, node),
        )
        if not holders and self.draining:
            holders = self.execute(
                f"{_HOLDER} WHERE id <> ? AND NOT draining AND expires > clock_timestamp()"
                " ORDER BY random() LIMIT 1",
                (node,),
            )
        if holders and holders[0][0] != node:
            return q.Holder(*holders[0])
        self.execute("INSERT INTO leases VALUES (?, ?, ?, ?)", (tenant, key, root, node))
        return None

    def _root(self, table: str, tenant: bytes, key: bytes) -> bytes | None:
        rows = self.execute(f"SELECT root FROM {table} WHERE tenant = ? AND key = ?", (tenant, key))
        return rows[0][0] if rows else None

    def _release(self, query: q.Release) -> None:
        """In a transaction, so that it cannot take effect late, after the key was loaded again."""
        self._unwanted.update(query.addresses or ())
        with self._or_sweep_again(), self.transaction():
            if query.addresses is None:
                self.execute(
                    "DELETE FROM leases l WHERE node = ? AND NOT EXISTS (SELECT FROM sessions s"
                    " WHERE s.tenant = l.tenant AND s.key = l.key AND s.rested IS NULL)",
                    (self.driver.node,),
                )
            if self._unwanted:
                tenants = [tenant.encode() for tenant, _ in self._unwanted]
                keys = [key.encode() for _, key in self._unwanted]
                self.execute(
                    "DELETE FROM leases WHERE node = ? AND (tenant, key) IN"
                    " (SELECT * FROM unnest(?::bytea[], ?::bytea[]))",
                    (self.driver.node, tenants, keys),
                )
        self._unwanted.clear()

    @contextmanager
    def _or_sweep_again(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.needs_sweep = True
            raise
