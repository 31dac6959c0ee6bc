"""Users' values as MessagePack. They are packed once, and cross the supervisor as bytes."""

from hashlib import blake2b
from typing import Any

import msgspec

from remoor.protocol.errors import RemoorError

MAX_NESTING = 128
MAX_KEY_CHARS = 256
MAX_REPORT_BYTES = 64 * 1024
MAX_VALUE_BYTES = 1024**3
"""The size of one value when `max_message_bytes` is None."""

NONE = b"\xc0"
EMPTY = b"\x80"

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder().decode
_skip = msgspec.msgpack.Decoder(msgspec.Raw).decode
_top_level = msgspec.msgpack.Decoder(dict[Any, msgspec.Raw] | None).decode
_NOT_A_CONTAINER = bytes(b for b in range(256) if not (0x80 <= b <= 0x9F or 0xDC <= b <= 0xDF))
_SCAN_BYTES = 4096
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_UNREADABLE = (msgspec.DecodeError, RecursionError, ValueError, TypeError, OverflowError)


def pack(value: Any, limit: int = MAX_VALUE_BYTES) -> bytes:
    """Encode a value, or raise `invalid` or `too_large`."""
    try:
        data = _encode(value)
    except RecursionError:
        raise _too_deep() from None
    except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as exc:
        raise RemoorError(
            "invalid",
            f"this {type(value).__name__} cannot be encoded ({exc}); use None, bool, int, float,"
            " str, bytes, and lists and dicts of them",
        ) from None
    size = len(data)
    if size > limit:
        raise _too_long(size, limit)
    # Each level costs a byte, so a short value cannot be too deep.
    if size > MAX_NESTING and not isinstance(value, str | bytes):
        _check_nesting(value, data)
    return data


def unpack(data: bytes) -> Any:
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


def splice(**fields: Any) -> bytes:
    """Pack a dict whose `bytes` members are packed values already."""
    for name, value in fields.items():
        if type(value) is bytes:
            fields[name] = msgspec.Raw(value)
    return _encode(fields)


def merge(base: bytes, changes: bytes) -> bytes:
    """`base | changes` for two packed dicts. Their members stay packed."""
    try:
        return _encode((_top_level(base) or {}) | (_top_level(changes) or {}))
    except _UNREADABLE:
        raise RemoorError("invalid", "merge=True needs both configs to be dicts") from None


def check_report(fields: dict[str, bytes]) -> None:
    if sum(len(name) + len(value) for name, value in fields.items()) > MAX_REPORT_BYTES:
        raise RemoorError("too_large", f"a report is at most {MAX_REPORT_BYTES} bytes in all")


def check_text(what: str, text: object) -> None:
    """Keys, names, tenants and ids are any text of 1 to 256 characters."""
    if not isinstance(text, str) or not 1 <= len(text) <= MAX_KEY_CHARS:
        shown = f"{len(text)} characters" if isinstance(text, str) else type(text).__name__
        raise RemoorError(
            "invalid", f"{what} must be text of 1 to {MAX_KEY_CHARS} characters, not {shown}"
        )
    try:
        text.encode()
    except UnicodeEncodeError:
        raise RemoorError("invalid", f"{what} has a lone surrogate; use valid Unicode") from None


def _check_nesting(value: Any, data: bytes) -> None:
    # Counting the bytes that could open a container is quickest, unless there are many bytes.
    if len(data) <= _SCAN_BYTES and len(data.translate(None, _NOT_A_CONTAINER)) <= MAX_NESTING:
        return
    level = [value]
    for _ in range(MAX_NESTING + 1):
        plain = (_plain(item) for item in level if type(item) not in _SCALARS)
        containers = [item for item in plain if type(item) in (list, dict)]
        if not containers:
            return
        level = [v for c in containers for v in (c.values() if type(c) is dict else c)]
    raise _too_deep()


def _plain(item: Any) -> Any:
    """A dataclass, a tuple or the like, as it will arrive."""
    return item if type(item) in (list, dict) else unpack(_encode(item))


def _too_deep() -> RemoorError:
    return RemoorError("too_large", f"a value nests deeper than {MAX_NESTING} levels; flatten it")


def _too_long(size: int, limit: int) -> RemoorError:
    return RemoorError(
        "too_large", f"a value of {size} bytes is over max_message_bytes ({limit}); split it"
    )


def digest(data: bytes) -> bytes:
    """What tells one turn's input from another's."""
    return blake2b(data, digest_size=16).digest()
