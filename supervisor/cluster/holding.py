"""What sharing adds to the store: a key is loaded only by the node that holds it."""

from collections.abc import Iterable
from itertools import groupby
from typing import cast

from remoor.actors import storage as q
from remoor.supervisor.store.database import Database, addresses, reason
from remoor.supervisor.store.postgres import Postgres

Key = tuple[bytes, bytes]
"""With its tenant first."""

_HOLDER = "SELECT n.id, n.address, n.public_key, n.secret FROM nodes n"
_NOT_HELD_ELSEWHERE = """NOT EXISTS (
    SELECT FROM leases l WHERE l.tenant = s.tenant AND l.root = s.root AND l.node <> ?)"""
_KEYS = "unnest(?::bytea[], ?::bytea[]) AS k (tenant, key)"
_ROOTED_KEYS = "unnest(?::bytea[], ?::bytea[], ?::bytea[]) AS k (tenant, key, root)"
_ROOTS = f"""
    SELECT tenant, key,
        (SELECT root FROM sessions WHERE tenant = k.tenant AND key = k.key AND id <> ''),
        (SELECT root FROM leases WHERE tenant = k.tenant AND key = k.key)
    FROM {_KEYS}"""
# If the key and its family have different holders, the one that is not this node counts.
_HOLDERS = f"""
    SELECT k.tenant, k.key, h.* FROM {_ROOTED_KEYS}, LATERAL ({_HOLDER} WHERE n.id IN (
        (SELECT node FROM leases WHERE tenant = k.tenant AND key = k.key),
        (SELECT node FROM leases WHERE tenant = k.tenant AND root = k.root LIMIT 1))
    ORDER BY n.id = ? LIMIT 1) h"""
_SUCCESSOR = f"""
    {_HOLDER} WHERE id <> ? AND NOT draining AND expires > clock_timestamp()
    ORDER BY random() LIMIT 1"""
_TAKE = f"INSERT INTO leases SELECT k.*, ? FROM {_ROOTED_KEYS}"
_LET_GO = f"DELETE FROM leases WHERE node = ? AND (tenant, key) IN (SELECT * FROM {_KEYS})"
_LET_GO_OF_RESTING = """
    DELETE FROM leases l WHERE node = ? AND NOT EXISTS (
        SELECT FROM sessions WHERE tenant = l.tenant AND key = l.key AND rested IS NULL)"""


class SharedDatabase(Database):
    """`leases` has a row for each loaded key. All rows with one root name the same node."""

    driver: Postgres

    def __init__(self, driver: Postgres) -> None:
        super().__init__(driver)
        self.finders[q.Release] = self._release
        self.draining = False
        """Free keys go to other nodes, if there are any."""
        self.needs_sweep = False
        """A release failed. The next sweep makes it again."""
        self._holders: dict[Key, q.Holder] = {}
        """What the last claim found."""
        self._unwanted: set[tuple[str, str]] = set()
        """Keys whose release has not been committed yet."""

    def run(
        self, writes: list[q.Write], queries: list[q.Query], probe: bool
    ) -> tuple[str | None, list[q.Found | q.Failed]]:
        """Loads that come together, as after a failover, are claimed together."""
        error, answers = super().run(writes, [], probe)
        for kind, alike in groupby(queries, type):
            some = list(alike)
            try:
                if kind is q.Load:
                    self._holders = self._claim(cast(list[q.Load], some))
            except Exception as exc:
                answers += [q.Failed(query, reason(exc)) for query in some]
            else:
                answers += super().run([], some, False)[1]
        return error, answers

    def load(self, query: q.Load) -> q.Stored:
        if holder := self._holders.get((query.tenant.encode(), query.key.encode())):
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
        self.driver.lock(("name", tenant, name))

    def restless(self, query: q.Restless) -> list[tuple[str, str]]:
        """In a random order, so that the nodes that sweep at once share them."""
        if self._unwanted:
            self._release(q.Release([]))
        sql = f"SELECT tenant, key FROM sessions s WHERE rested IS NULL AND {_NOT_HELD_ELSEWHERE}"
        return addresses(self.execute(f"{sql} ORDER BY random()", (self.driver.node,)))

    def rested(self, query: q.Rested) -> list[tuple[str, str]]:
        sql = f"SELECT tenant, key FROM sessions s WHERE rested <= ? AND {_NOT_HELD_ELSEWHERE}"
        values = (query.before, self.driver.node, query.limit)
        return addresses(self.execute(f"{sql} ORDER BY rested LIMIT ?", values))

    def _claim(self, loads: list[q.Load]) -> dict[Key, q.Holder]:
        """Take the keys' leases. Returns the holders of those that belong on another node."""
        node = self.driver.node
        self._unwanted -= {(load.tenant, load.key) for load in loads}
        parents = {
            (load.tenant.encode(), load.key.encode()): (load.parent or load.key).encode()
            for load in loads
        }
        with self.transaction():
            self.driver.lock(*(("key", *key) for key in parents))
            self.execute(_LET_GO, (node, *_columns(parents)))
            rows = self._with_roots(parents)
            self.driver.lock(*(("root", tenant, root) for tenant, _, root in rows))
            found = {
                (tenant, key): q.Holder(*holder)
                for tenant, key, *holder in self.execute(_HOLDERS, (*_columns(rows), node))
            }
            if self.draining and (others := self.execute(_SUCCESSOR, (node,))):
                found = dict.fromkeys(parents, q.Holder(*others[0])) | found
            elsewhere = {key: holder for key, holder in found.items() if holder.node != node}
            if ours := [row for row in rows if row[:2] not in elsewhere]:
                self.execute(_TAKE, (node, *_columns(ours)))
        return elsewhere

    def _with_roots(self, parents: dict[Key, bytes]) -> list[tuple[bytes, bytes, bytes]]:
        """A new key joins its parent's family. A parent that is being created has only a lease."""
        elders = [(tenant, parent) for (tenant, _), parent in parents.items()]
        stored, leased = {}, {}
        for tenant, key, root, lease in self.execute(_ROOTS, _columns([*parents, *elders])):
            stored[tenant, key], leased[tenant, key] = root, lease
        rows = []
        for (key, parent), elder in zip(parents.items(), elders, strict=True):
            inherited = None if elder == key else stored[elder] or leased[elder]
            root = leased[key] = stored[key] or inherited or parent
            rows.append((*key, root))
        return rows

    def _release(self, query: q.Release) -> None:
        """In a transaction, so that it cannot take effect late, after the key was loaded again."""
        self._unwanted.update(query.addresses or ())
        keys = [(tenant.encode(), key.encode()) for tenant, key in self._unwanted]
        try:
            with self.transaction():
                if query.addresses is None:
                    self.execute(_LET_GO_OF_RESTING, (self.driver.node,))
                if keys:
                    self.execute(_LET_GO, (self.driver.node, *_columns(keys)))
        except Exception:
            self.needs_sweep = True
            raise
        self._unwanted.clear()


def _columns(rows: Iterable[tuple[bytes, ...]]) -> list[list[bytes]]:
    return [list(column) for column in zip(*rows, strict=True)]
