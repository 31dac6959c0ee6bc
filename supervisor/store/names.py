"""Binding and unbinding names: the rules, which every store shares, and then the SQL."""

import msgspec

from remoor.actors.storage import NameChange, NameTarget, SetName
from remoor.protocol.values import digest
from remoor.supervisor.store import calls
from remoor.supervisor.store.sql import Sql

_decode_change = msgspec.msgpack.Decoder(NameChange).decode

_ADD_CLAIMANT = """
    INSERT INTO sessions (tenant, key, id, root, state, record) VALUES (?, ?, '', ?, 'active', ?)
    ON CONFLICT DO NOTHING"""


def is_bind(query: SetName) -> bool:
    """Whether this points a name at an existing session, rather than claim or remove it.

    A store must refuse such a query if the session was erased while the query waited.
    """
    return query.key is not None and query.claim is None


def move_name(query: SetName, before: NameTarget | None) -> NameChange:
    """Decide what `query` does to a name that points at `before`. This changes nothing.

    A name's version is a prefix that is fixed when the name is created, a dot, and the number of
    times that it has moved since. So a name never has the same version twice, even if it is removed
    and created again.
    """
    taken = before is not None and (
        query.claim is not None or not before.key.startswith(query.prefix)
    )
    if taken or (query.expect is not None and (before is None or before.key != query.expect)):
        return NameChange(False, before, before)
    if query.key is None:
        return NameChange(True, before, None)
    if before is None:
        # Viewers see a name's version, so it must not reveal the secret client id in `call`.
        prefix = digest(query.call.encode()).hex()
        return NameChange(True, None, NameTarget(query.key, query.claim or f"{prefix}.0"))
    if before.key == query.key:
        return NameChange(True, before, before)
    prefix, _, moves = before.name_version.rpartition(".")
    count = int(moves) + 1 if moves.isascii() and moves.isdigit() else 1
    return NameChange(True, before, NameTarget(query.key, f"{prefix}.{count}"))


def resolve(sql: Sql, tenant: str, name: str) -> NameTarget | None:
    target = "SELECT key, version FROM names WHERE tenant = ? AND name = ?"
    rows = sql.execute(target, tenant.encode(), name.encode())
    return NameTarget(rows[0][0].decode(), rows[0][1].decode()) if rows else None


def set_name(sql: Sql, query: SetName, now: float) -> NameChange:
    """Bind, unbind or claim a name. A retry gets the outcome of the first attempt."""
    tenant, name = query.tenant.encode(), query.name.encode()
    with sql.transaction():
        sql.driver.lock(("name", tenant, name))
        before = resolve(sql, query.tenant, query.name)
        if first := calls.outcome(sql, query.tenant, query.call):
            return _decode_change(first)._replace(now=before)
        if is_bind(query) and not _has_session(sql, tenant, query.key or ""):
            return NameChange(False, before, before)
        result = move_name(query, before)
        # An unchanged name is not written back, since that could undo another node's erase.
        if result.now != before:
            sql.execute("DELETE FROM names WHERE tenant = ? AND name = ?", tenant, name)
            if target := result.now:
                row = (tenant, name, target.key.encode(), target.name_version.encode())
                sql.execute("INSERT INTO names VALUES (?, ?, ?, ?)", *row)
        if query.claim is None:
            calls.record(sql, query.tenant, query.call, msgspec.msgpack.encode(result), now)
        elif result.done and result.now:
            key = result.now.key.encode()
            sql.execute(_ADD_CLAIMANT, tenant, key, key, b"")
        return result


def keys_in(outcome: bytes) -> list[str]:
    """The keys of the sessions that the stored outcome of a bind or an unbind mentions."""
    change = _decode_change(outcome)
    return [target.key for target in (change.before, change.now) if target]


def _has_session(sql: Sql, tenant: bytes, key: str) -> bool:
    exists = "SELECT 1 FROM sessions WHERE tenant = ? AND key = ? AND id <> ''"
    return bool(sql.execute(exists, tenant, key.encode()))
