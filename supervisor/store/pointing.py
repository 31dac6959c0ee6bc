"""The rule by which a name moves, the same for every store."""

from remoor.actors.storage import Point, Pointed, Pointer
from remoor.protocol.values import digest


def is_bind(query: Point) -> bool:
    """A bind fails if its session has been erased while it waited for the store."""
    return query.key is not None and query.claim is None


def point(query: Point, before: Pointer | None) -> Pointed:
    taken = query.claim is not None and before is not None
    if taken or (query.expect is not None and (before is None or before.key != query.expect)):
        return Pointed(False, before, before)
    if query.key is None:
        return Pointed(True, before, None)
    if before is None:
        life = digest(query.call.encode()).hex()  # Viewers see stamps, and a client's id is secret.
        return Pointed(True, None, Pointer(query.key, query.claim or f"{life}.0"))
    if before.key == query.key:
        return Pointed(True, before, before)
    life, _, moves = before.stamp.rpartition(".")
    count = int(moves) + 1 if moves.isascii() and moves.isdigit() else 1
    return Pointed(True, before, Pointer(query.key, f"{life}.{count}"))
