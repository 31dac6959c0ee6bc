"""The stored form of an agent's state: MessagePack that keeps more types than a value does.

Plain data is encoded exactly as in a value. Each of the other kept types is a MessagePack extension
that holds `[tag, content]`. The tags are a fixed table, so stored bytes can never name a class or
run code. Two kept types need no tag, because msgspec already reads them back as they were: a
datetime in UTC, and a tuple that is a dict's key.

The bytes depend only on the state, not on the process that encodes it. The supervisor relies on
this to tell what has changed, so the members of a set are sorted.
"""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from msgspec.msgpack import Ext

from remoor.protocol.conversion import type_name
from remoor.protocol.encoding import STANDARD_SCALARS, Encoder, encode_plain
from remoor.protocol.errors import RemoorError

MAX_CHANGES = 32
"""How many changes of type one encoding reports."""

_EXTENSION = 114
_MICROSECOND = timedelta(microseconds=1)

Changes = dict[tuple[Any, type], str]
"""For each top-level key and each type under it that is not kept, a phrase that gives one place."""


def encode(value: Any, name: str, limit: int) -> tuple[bytes, Changes]:
    """Encode a value with its types, and say which of its members will come back as another type.

    Raises `invalid` or `too_large`, with a place that begins with `name`. `limit` only stops the
    conversion of an array that cannot fit: the caller checks the size of the result.
    """
    if data := encode_plain(value):
        return data, {}
    encoder = _TypedEncoder(name, limit)
    return encoder.encode(value), encoder.changes


def decode(data: bytes) -> Any:
    """Decode what `encode` or `values.pack` gave, or raise `invalid`."""
    try:
        return _decode(data)
    except (ValueError, TypeError, ArithmeticError, RecursionError, msgspec.DecodeError) as exc:
        raise RemoorError("invalid", f"a stored state cannot be decoded: {exc}") from None


class _Tagged:
    """A kept value on its way to msgspec, which would write it as a list or as text.

    It compares as `value` does, so it can be a dict's key or a set's member.
    """

    __slots__ = ("content", "tag", "value")

    def __init__(self, value: Any, content: Any) -> None:
        self.tag = _TAGS[type(value)]
        self.value = value
        self.content = content

    def __hash__(self) -> int:
        return hash(self.value)

    def __eq__(self, other: object) -> bool:
        return bool(self.value == (other.value if isinstance(other, _Tagged) else other))


class _TypedEncoder(Encoder):
    def __init__(self, name: str, limit: int) -> None:
        super().__init__(name, limit)
        self.changes: Changes = {}

    def write(self, copied: Any) -> bytes:
        return _write(copied)

    def convert(self, value: Any) -> Any:
        converted = super().convert(value)
        self._note(type(value), type(converted))
        return converted

    def copy_scalar(self, value: Any) -> Any:
        kind = type(value)
        if kind not in STANDARD_SCALARS:
            return super().copy_scalar(value)
        if kind is datetime and value.tzinfo is UTC and not value.fold:
            return value
        if kind is datetime or kind is time:
            if value.tzinfo is None:
                return _Tagged(value, [value.isoformat(), value.fold])
            local = value.replace(tzinfo=None).isoformat()
            return _Tagged(value, [local, value.fold, *self._zone(value)])
        if kind is timedelta:
            return _Tagged(value, [value.days, value.seconds, value.microseconds])
        return _Tagged(value, str(value))

    def copy_tuple(self, value: tuple[Any, ...]) -> Any:
        items = tuple(self.copy_items(value))
        return _Tagged(items, items)

    def copy_set(self, value: set[Any] | frozenset[Any]) -> Any:
        members = self.copy_items(list(value))
        try:
            unique = type(value)(members)
        except TypeError:  # Its members have become dicts or lists, which a set cannot hold.
            self._note(type(value), list)
            return sorted(members, key=_write)
        return _Tagged(unique, sorted(unique, key=_write))

    def copy_key(self, key: Any) -> Any:
        return _without_tuple_tags(self.copy(key))

    def _zone(self, moment: datetime | time) -> list[Any]:
        """The offset in microseconds, the name of a fixed offset, and the key of a `ZoneInfo`."""
        zone = moment.tzinfo
        try:
            offset = moment.utcoffset()
        except Exception as exc:
            raise self.error(f"has a time zone that raised {type(exc).__name__}") from exc
        microseconds = None if offset is None else offset // _MICROSECOND
        if type(zone) is ZoneInfo and zone.key:
            return [microseconds, None, zone.key]
        if type(zone) is not timezone:
            self._note(type(zone), type(None) if offset is None else timezone)
        elif offset is not None and (name := zone.tzname(None)) != timezone(offset).tzname(None):
            return [microseconds, super().copy_scalar(name)]
        return [] if offset is None else [microseconds]

    def _note(self, before: type, after: type) -> None:
        change = (self.path[0] if self.path else None, before)
        if change not in self.changes and len(self.changes) < MAX_CHANGES:
            self.changes[change] = f"{self.place()}: {type_name(before)} becomes {type_name(after)}"


def _without_tuple_tags(key: Any) -> Any:
    if type(key) is _Tagged and type(key.value) is tuple:
        return tuple(map(_without_tuple_tags, key.value))
    return key


def _write_tagged(tagged: _Tagged) -> Ext:
    return Ext(_EXTENSION, _write([tagged.tag, tagged.content]))


def _read_extension(code: int, data: memoryview) -> Any:
    # An agent may keep extensions of its own in its state, even with our code.
    if code != _EXTENSION or not bytes(data[:32]).startswith(_PREFIXES):
        return Ext(code, bytes(data))
    tag, content = _decode(data)
    return _READERS[tag](content)


def _read_moment(kind: type[datetime] | type[time], content: list[Any]) -> datetime | time:
    local, fold, *zone = content
    return kind.fromisoformat(local).replace(fold=fold, tzinfo=_read_zone(*zone))


def _read_zone(
    microseconds: int | None = None, name: str | None = None, key: str | None = None
) -> tzinfo | None:
    if key is not None:
        try:
            return ZoneInfo(key)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            name = key  # This machine lacks the zone. Its offset still gives the right instant.
    if microseconds is None:
        return None
    offset = microseconds * _MICROSECOND
    return timezone(offset) if name is None else timezone(offset, name)


# The tags are stored, so they must never change.
_KEPT: list[tuple[type, str, Callable[[Any], Any]]] = [
    (tuple, "py/tuple", tuple),
    (set, "py/set", set),
    (frozenset, "py/frozenset", frozenset),
    (datetime, "py/datetime", lambda content: _read_moment(datetime, content)),
    (time, "py/time", lambda content: _read_moment(time, content)),
    (date, "py/date", date.fromisoformat),
    (timedelta, "py/timedelta", lambda content: timedelta(*content)),
    (Decimal, "py/decimal", Decimal),
    (UUID, "py/uuid", UUID),
]
_TAGS = {kind: tag for kind, tag, _ in _KEPT}
_READERS = {tag: read for _, tag, read in _KEPT}

_write = msgspec.msgpack.Encoder(enc_hook=_write_tagged).encode
_decode = msgspec.msgpack.Decoder(ext_hook=_read_extension).decode
_PREFIXES = tuple(_write([tag, None])[:-1] for tag in _READERS)
