"""Users' values as MessagePack. They are packed once, and cross the supervisor as bytes."""

from gc import is_tracked
from hashlib import blake2b
from typing import Annotated, Any

import msgspec

from remoor.protocol.encoding import MAX_NESTING, SCALARS, Encoder, is_plain
from remoor.protocol.errors import RemoorError

MAX_KEY_CHARS = 256
MAX_REPORT_BYTES = 64 * 1024
MAX_CHOICES_BYTES = 64 * 1024
MAX_VALUE_BYTES = 1024**3
"""The size of one value when `max_message_bytes` is None."""
LARGE_VALUE = 64 * 1024
"""A longer value may have so many items that building it would stall an event loop."""
MAX_MERGED_KEYS = 32_768

NONE = b"\xc0"
EMPTY = b"\x80"
"""None and an empty dict, packed."""

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder().decode
_skip = msgspec.msgpack.Decoder(msgspec.Raw).decode
_Members = Annotated[dict[Any, msgspec.Raw], msgspec.Meta(max_length=MAX_MERGED_KEYS)]
_top_level = msgspec.msgpack.Decoder(_Members | None).decode
_UNREADABLE = (msgspec.DecodeError, RecursionError, ValueError, TypeError, OverflowError)


# These tables let `count_items` skip from one MessagePack item to the next. Both are keyed by an
# item's first byte. `_FIXED_BYTES` is the size of its header and of any content of a fixed size.
# `_LENGTH_BYTES` is the width of the field, after the first byte, that gives the size of the rest.
# A container counts as its header alone, because its members follow as items of their own.
_FIXED_BYTES = (
    dict.fromkeys(range(256), 1)
    | {0xA0 + length: 1 + length for length in range(32)}
    | dict(zip(range(0xC4, 0xD0), (2, 3, 5, 3, 4, 6, 5, 9, 2, 3, 5, 9), strict=True))
    | dict(zip(range(0xD0, 0xE0), (2, 3, 5, 9, 3, 4, 6, 10, 18, 2, 3, 5, 3, 5, 3, 5), strict=True))
)
_LENGTH_BYTES = {first + n: 2**n for first in (0xC4, 0xC7, 0xD9) for n in range(3)}


class Packed:
    """A value that is left as MessagePack. `pack` takes it for that value."""

    __slots__ = ("data",)

    def __init__(self, data: bytes) -> None:
        self.data = data


def pack(value: Any, limit: int = MAX_VALUE_BYTES) -> bytes:
    """Encode a value in at most `limit` bytes, converting the objects in it to plain values.

    Raises `invalid` or `too_large`, with the place of the member that is at fault.
    """
    try:
        data = _encode(value)
        # msgspec writes some values that nobody can read, such as a dict with a dataclass as a key.
        # The quickest way to rule that out depends on the size.
        if type(value) in SCALARS:
            readable = True
        elif len(data) > MAX_NESTING:
            readable = is_plain(value) or is_plain(_decode(data))
        else:
            # Each level costs a byte, so a short value cannot be too deep. An object that the
            # garbage collector does not track, such as a dict of scalars, has no such key.
            readable = not is_tracked(value) or _decode(data) is not None
    except Exception:
        readable = False
    if not readable:
        data = value.data if type(value) is Packed else Encoder("value", limit).encode(value)
    if len(data) > limit:
        raise _too_long(len(data), limit)
    return data


def unpack(data: bytes) -> Any:
    """Decode one value, or raise `invalid`."""
    try:
        return _decode(data)
    except _UNREADABLE as exc:
        raise RemoorError("invalid", f"a value cannot be decoded: {exc}") from None


def unpack_run(data: bytes, count: int) -> list[Any]:
    """Decode `count` values that were packed one after another."""
    values: list[Any] = unpack(b"\xdd" + count.to_bytes(4) + data)
    return values


def check(data: bytes, limit: int) -> None:
    """Make sure that a peer's bytes are exactly one value, without building it."""
    if len(data) > limit:
        raise _too_long(len(data), limit)
    try:
        _skip(data)
    except RecursionError:
        raise _too_deep() from None
    except msgspec.DecodeError as exc:
        raise RemoorError("invalid", f"a value is not MessagePack: {exc}") from None


def count_items(data: bytes, at_most: int) -> int:
    """Count the scalars and containers in a packed value, without building it."""
    position = count = 0
    while position < len(data) and count < at_most:
        first = data[position]
        if width := _LENGTH_BYTES.get(first):
            position += int.from_bytes(data[position + 1 : position + 1 + width])
        position += _FIXED_BYTES[first]
        count += 1
    return count


def is_dict(data: bytes) -> bool:
    """Whether a packed value is a dict."""
    return 0x80 <= data[0] <= 0x8F or data[0] in (0xDE, 0xDF)


def members(data: bytes) -> dict[Any, msgspec.Raw]:
    """The members of a packed dict, which stay packed."""
    return _top_level(data) or {}


def splice(**fields: Any) -> bytes:
    """Pack the fields as a dict. Those that are `bytes` are taken to be packed values already."""
    for name, value in fields.items():
        if type(value) is bytes:
            fields[name] = msgspec.Raw(value)
    return _encode(fields)


def merge(base: bytes, changes: bytes) -> bytes:
    """`base | changes` for two packed dicts. Their members stay packed."""
    try:
        return _encode(members(base) | members(changes))
    except _UNREADABLE:
        why = f"merge=True needs both configs to be dicts, of at most {MAX_MERGED_KEYS} keys"
        raise RemoorError("invalid", why) from None


def pack_choices(choices: object) -> bytes:
    """Pack the permitted answers to a question."""
    if not isinstance(choices, list | tuple) or not choices:
        raise RemoorError("invalid", f"choices must be a list of answers, not {choices!r:.80}")
    data = pack(choices)
    if len(data) > MAX_CHOICES_BYTES:
        raise RemoorError("too_large", f"choices are at most {MAX_CHOICES_BYTES} bytes in all")
    return data


def check_answer(answer: bytes, choices: bytes) -> None:
    """Raise `invalid` unless a packed answer is one of the packed choices."""
    permitted = unpack(choices)
    # No encoding of a choice is over nine times the size of its shortest one.
    if len(answer) <= 9 * len(choices):
        given = unpack(answer)
        if any(_same(given, choice) for choice in permitted):
            return
    raise RemoorError("invalid", f"the answer must be one of {permitted!r:.300}")


def _same(one: Any, other: Any) -> bool:
    """Compare as `==` does, except that `True` is not 1. JavaScript cannot tell 1 from 1.0."""
    if one != other:
        return False
    if isinstance(one, list):
        return all(map(_same, one, other))
    if isinstance(one, dict):
        return all(_same(member, other[key]) for key, member in one.items())
    return isinstance(one, bool) == isinstance(other, bool)


def check_report(fields: dict[str, bytes]) -> None:
    if sum(len(name) + len(value) for name, value in fields.items()) > MAX_REPORT_BYTES:
        raise RemoorError("too_large", f"a report is at most {MAX_REPORT_BYTES} bytes in all")


def check_text(what: str, text: object) -> None:
    """Raise `invalid` unless `text` can be a key, name, tenant or id. `what` names it there."""
    if not isinstance(text, str) or not 1 <= len(text) <= MAX_KEY_CHARS:
        shown = f"{len(text)} characters" if isinstance(text, str) else type(text).__name__
        raise RemoorError(
            "invalid", f"{what} must be text of 1 to {MAX_KEY_CHARS} characters, not {shown}"
        )
    try:
        text.encode()
    except UnicodeEncodeError:
        raise RemoorError("invalid", f"{what} has a lone surrogate; use valid Unicode") from None


def _too_deep() -> RemoorError:
    return RemoorError("too_large", f"a value nests deeper than {MAX_NESTING} levels; flatten it")


def _too_long(size: int, limit: int) -> RemoorError:
    return RemoorError(
        "too_large", f"a value of {size} bytes is over max_message_bytes ({limit}); split it"
    )


def digest(data: bytes) -> bytes:
    """Hash an input, so that a retry can be told from another input under the same turn id."""
    return blake2b(data, digest_size=16).digest()
