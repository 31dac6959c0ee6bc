"""A session's state on its way to the store and back."""

import msgspec

from remoor.actors.session.state import Record, Session, Turn
from remoor.actors.storage import Load, Row, Stored
from remoor.actors.world import World
from remoor.protocol.values import EMPTY

STATE = "state"

_FIELDS = Record.__struct_fields__
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Record).decode


def blank(world: World, tenant: str, key: str) -> Session:
    return Session(tenant, key, world=world, phase="loading" if world.durable else "absent")


def input_part(turn: Turn) -> str:
    return f"input:{turn.id}"


def save(s: Session) -> None:
    restless = s.agent or s.has_work or (s.owned and s.on_disconnect == "close")
    s.rested = None if restless else s.world.unix()
    if s.crashes or s.crash_times:
        offset = s.world.unix() - s.now
        s.crash_times, s.bar_time = tuple(at + offset for at in s.crashes), s.barred_until + offset
    record = Record(*msgspec.structs.astuple(s)[: len(_FIELDS)])
    parent = (s.parent, s.lineage[-1]) if s.parent else None
    s.changes().row = Row(_encode(record), s.root, s.rested, parent)


def restore(s: Session, stored: Stored) -> None:
    """Fill a loading session in. No time has passed for it: each of its waits starts again."""
    s.names = stored.names
    if stored.record is None:
        s.move("not stored")
        return
    record = _decode(stored.record)
    for field in _FIELDS:
        setattr(s, field, getattr(record, field))
    if stored.head > s.head:  # Outputs are written without a new record.
        s.head = stored.head
        if s.agent:
            s.agent.heard = stored.heard
    offset = s.world.unix() - s.now
    s.crashes, s.barred_until = [at - offset for at in s.crash_times], s.bar_time - offset
    s.size, s.inherited = stored.size, s.version
    s.state = stored.parts.get(STATE, EMPTY)
    turns = [s.turn, *s.turn.taken, *s.queue] if s.turn else s.queue
    s.inputs = {t.id: stored.parts[input_part(t)] for t in turns if input_part(t) in stored.parts}
    for waiter in (*turns, *s.questions.values(), *s.agent_holds.values()):
        waiter.since = s.now  # type: ignore[attr-defined]
    for child in s.children.values():
        child.since = None if child.since is None else s.now
    s.last_sign = s.idle_since = s.ownerless_since = s.now
    s.owned = s.owners_returning = s.owned and s.on_disconnect == "close"
    s.move("stored at work" if s.rested is None else "stored at rest")


def drop_claims(s: Session) -> None:
    """Its creation has failed, so the names that it claimed are free again."""
    if s.names or s.asking:
        s.changes().erase = True
    if s.asking and s.world.durable:  # A claim on its way may land after the erase.
        s.effects.append(Load(s.tenant, s.key))


def reset(s: Session) -> None:
    """Forget the incarnation, in place. The key's actor lives on, with the mail that waits."""
    s.world.log_size -= s.size - s.sizes[0] if s.sizes else 0
    fresh = Session(s.tenant, s.key, world=s.world, phase="absent")
    for field in set(Session.__struct_fields__) - {"now", "effects", "waiting"}:
        setattr(s, field, getattr(fresh, field))
