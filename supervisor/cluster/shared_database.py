"""The SQL that a cluster adds to the store, so that each key is loaded by one node at a time."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any, cast

from remoor.actors import storage as q
from remoor.supervisor.store import outbox
from remoor.supervisor.store.database import Database
from remoor.supervisor.store.postgres import Postgres
from remoor.supervisor.store.query_queue import Answer, Paused
from remoor.supervisor.store.sql import Slices, reason

Key = tuple[bytes, bytes]
"""A tenant and a session's key."""

_HOLDER = "SELECT n.id, n.address, n.public_key, n.secret FROM nodes n"
_NOT_HELD_ELSEWHERE = """NOT EXISTS (
    SELECT FROM leases l WHERE l.tenant = s.tenant AND l.root = s.root AND l.node <> ?)"""
_HELD_ELSEWHERE = f"""
    SELECT l.key, h.* FROM leases l JOIN ({_HOLDER}) h ON h.id = l.node
    WHERE l.node <> ? AND l.tenant = ? AND l.key IN ({{list}})"""
_KEYS = "unnest(?::bytea[], ?::bytea[]) AS k (tenant, key)"
_ROOTED_KEYS = "unnest(?::bytea[], ?::bytea[], ?::bytea[]) AS k (tenant, key, root)"
_ROOTS = f"""
    SELECT tenant, key,
        (SELECT root FROM sessions WHERE tenant = k.tenant AND key = k.key AND id <> ''),
        (SELECT root FROM leases WHERE tenant = k.tenant AND key = k.key)
    FROM {_KEYS}"""
# If a key and the rest of its family have different holders, the other node is returned, so that
# this node never loads a session that may be loaded elsewhere.
_HOLDERS = f"""
    SELECT k.tenant, k.key, h.* FROM {_ROOTED_KEYS}, LATERAL ({_HOLDER} WHERE n.id IN (
        (SELECT node FROM leases WHERE tenant = k.tenant AND key = k.key),
        (SELECT node FROM leases WHERE tenant = k.tenant AND root = k.root LIMIT 1))
    ORDER BY n.id = ? LIMIT 1) h"""
_ANY_OTHER_NODE = f"""
    {_HOLDER} WHERE id <> ? AND NOT draining AND expires > clock_timestamp()
    ORDER BY random() LIMIT 1"""
_TAKE = f"INSERT INTO leases SELECT k.*, ? FROM {_ROOTED_KEYS}"
_RELEASE = f"DELETE FROM leases WHERE node = ? AND (tenant, key) IN (SELECT * FROM {_KEYS})"
_RELEASE_INACTIVE = """
    DELETE FROM leases l WHERE node = ? AND NOT EXISTS (
        SELECT FROM sessions WHERE tenant = l.tenant AND key = l.key AND state = 'active')"""


class SharedDatabase(Database):
    """A `Database` that claims a key before it loads it.

    The table `leases` has a row for each loaded key, which names the node that holds it. A
    session's `root` is the key of its oldest ancestor. All rows with one root name the same node,
    because parents and children talk to each other only within a node.
    """

    driver: Postgres

    def __init__(self, driver: Postgres) -> None:
        super().__init__(driver)
        self.query_handlers[q.Release] = self._release
        self.query_handlers[q.FindActive] = self._find_active
        self.query_handlers[q.ClaimNotifications] = self._claim_notifications
        self.draining = False
        """While set, keys that nobody holds are sent to other nodes, if there are any."""
        self.needs_sweep = False
        """Set when a release has failed. The next search for active sessions repeats it."""
        self._holders: dict[Key, q.Holder] = {}
        """The keys of the last `_claim` that other nodes hold."""
        self._releasing: set[tuple[str, str]] = set()
        """Keys whose release has not been committed yet."""

    def answer(self, queries: list[q.Query | Paused]) -> list[Answer]:
        """Like `Database.answer`, but claim consecutive loads in one transaction.

        After a failover there are many loads at once, and a transaction for each would be slow.
        """
        answers: list[Answer] = []
        for are_loads, group in groupby(queries, lambda query: isinstance(query, q.Load)):
            batch = list(group)
            try:
                if are_loads:
                    self._holders = self._claim(cast(list[q.Load], batch))
            except Exception as exc:
                answers += [q.Failed(cast(q.Load, load), reason(exc)) for load in batch]
                continue
            answered = super().answer(batch)
            answers += answered
            if len(answered) < len(batch):
                break
        return answers

    def load(self, query: q.Load) -> q.Stored:
        if holder := self._holders.get((query.tenant.encode(), query.key.encode())):
            return q.Stored(None, {}, holder=holder)
        return super().load(query)

    def page(self, query: q.Page) -> Slices[q.Listed]:
        listed = yield from super().page(query)
        keys = [(key.encode(),) for key in listed.sessions]
        for key, *holder in self.sql.for_rows(
            _HELD_ELSEWHERE, keys, self.driver.node, query.tenant.encode()
        ):
            listed.sessions[key.decode()].holder = q.Holder(*holder)
        return listed

    def find(self, condition: str, *values: Any, first: str = "") -> list[tuple[Any, ...]]:
        return super().find(
            f"{_NOT_HELD_ELSEWHERE} AND {condition}", self.driver.node, *values, first=first
        )

    def _find_active(self, query: q.FindActive) -> list[tuple[str, str]]:
        """The random order spreads the sessions of a node that has gone over the other nodes."""
        if self._releasing:
            self._release(q.Release([]))
        return self.find("state = 'active' ORDER BY random()")

    def _claim_notifications(self, query: q.ClaimNotifications) -> list[q.Notification]:
        return outbox.claim(self.sql, query, self.driver.node)

    def _claim(self, loads: list[q.Load]) -> dict[Key, q.Holder]:
        """Take the keys' leases. Returns the holders of those that belong on another node."""
        node = self.driver.node
        self._releasing -= {(load.tenant, load.key) for load in loads}
        parents = {
            (load.tenant.encode(), load.key.encode()): (load.parent or load.key).encode()
            for load in loads
        }
        with self.sql.transaction():
            self.driver.lock(*(("key", *key) for key in parents))
            self.driver.execute(_RELEASE, (node, *_columns(parents)))
            rows = self._with_roots(parents)
            self.driver.lock(*(("root", tenant, root) for tenant, _, root in rows))
            found = {
                (tenant, key): q.Holder(*holder)
                for tenant, key, *holder in self.driver.execute(_HOLDERS, (*_columns(rows), node))
            }
            if self.draining and (others := self.driver.execute(_ANY_OTHER_NODE, (node,))):
                found = dict.fromkeys(parents, q.Holder(*others[0])) | found
            elsewhere = {key: holder for key, holder in found.items() if holder.node != node}
            if ours := [row for row in rows if row[:2] not in elsewhere]:
                self.driver.execute(_TAKE, (node, *_columns(ours)))
        return elsewhere

    def _with_roots(self, parents: dict[Key, bytes]) -> list[tuple[bytes, bytes, bytes]]:
        """Return the tenant, key and root of each key. A new key gets the root of its parent.

        A parent that is still being created has no row in `sessions`, so its lease gives its root.
        """
        parent_keys = [(tenant, parent) for (tenant, _), parent in parents.items()]
        stored, leased = {}, {}
        for tenant, key, root, lease in self.driver.execute(
            _ROOTS, _columns([*parents, *parent_keys])
        ):
            stored[tenant, key], leased[tenant, key] = root, lease
        rows = []
        for (key, parent), parent_key in zip(parents.items(), parent_keys, strict=True):
            inherited = None if parent_key == key else stored[parent_key] or leased[parent_key]
            root = leased[key] = stored[key] or inherited or parent
            rows.append((*key, root))
        return rows

    def _release(self, query: q.Release) -> None:
        """Give up keys, or with no addresses, the keys of all inactive sessions.

        This uses a transaction so that a delayed statement cannot release a key that was loaded
        again.
        """
        self._releasing.update(query.addresses or ())
        keys = [(tenant.encode(), key.encode()) for tenant, key in self._releasing]
        try:
            with self.sql.transaction():
                if query.addresses is None:
                    self.driver.execute(_RELEASE_INACTIVE, (self.driver.node,))
                if keys:
                    self.driver.execute(_RELEASE, (self.driver.node, *_columns(keys)))
        except Exception:
            self.needs_sweep = True
            raise
        self._releasing.clear()


def _columns(rows: Iterable[tuple[bytes, ...]]) -> list[list[bytes]]:
    return [list(column) for column in zip(*rows, strict=True)]
