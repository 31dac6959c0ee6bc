"""Converts between JSON and MessagePack. Run as a script, it converts one value and exits.

msgspec cannot be interrupted, and takes seconds and hundreds of megabytes for a value of millions
of small items. So `_converter` has a child process do those. This file imports nothing of remoor,
which would make the child several times slower to start.

The script reads the value from its input. It writes one line, which is `ok` or an error's code,
and then the result or the error's message.
"""

import gc
import os
import signal
import sys
from datetime import datetime
from typing import Any

import msgspec

MAX_CONTAINERS = 500_000
"""Lists and objects in a body. Each takes up to 70 times as much memory as its text."""
MAX_FIELDS = 64
TIME_LIMIT_SECONDS = 120


class Refusal(Exception):
    """A value cannot be converted. The arguments are the code and message for a `RemoorError`."""


def to_json(value: object, encoder: msgspec.json.Encoder) -> bytes:
    try:
        return encoder.encode(value)
    except TypeError:
        return encoder.encode(_to_json_types(value))


def packed_to_json(data: bytes) -> bytes:
    """A value that Python cannot hold, such as a map with maps as keys, is given as its bytes."""
    try:
        value = msgspec.msgpack.decode(data)
    except (msgspec.DecodeError, RecursionError, ValueError, TypeError, OverflowError):
        value = data
    return to_json(value, msgspec.json.Encoder())


def decode(body: bytes | bytearray | msgspec.Raw, shape: Any) -> Any:
    try:
        return msgspec.json.decode(body or b"{}", type=shape)
    except RecursionError:
        raise Refusal("too_large", "the body nests too deeply; flatten it") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as exc:
        raise Refusal("invalid", f"the body is not the expected JSON: {exc!s:.200}") from None


def pack_fields(body: bytes, max_nesting: int) -> bytes:
    """Turn a JSON object into a packed dict, each of whose members is a packed value."""
    if _count_containers(body) > MAX_CONTAINERS:
        why = f"the body has over {MAX_CONTAINERS} lists and objects; split it, or send it as text"
        raise Refusal("too_large", why)
    fields = decode(body, dict[str, Any])
    if len(fields) > MAX_FIELDS:
        raise Refusal("invalid", f"the body has over {MAX_FIELDS} fields, so some are unknown")
    level = list(fields.values())
    for _ in range(max_nesting):
        level = gc.get_referents(*level)
    if any(isinstance(item, list | dict) for item in level):
        raise Refusal("too_large", f"a value nests deeper than {max_nesting} levels; flatten it")
    try:
        packed = {name: msgspec.msgpack.encode(value) for name, value in fields.items()}
    except OverflowError:
        raise Refusal("invalid", "the body has an int of more than 64 bits") from None
    return msgspec.msgpack.encode(packed)


def _count_containers(body: bytes) -> int:
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    return sum(part.count(b"[") + part.count(b"{") for part in unescaped.split(b'"')[::2])


def _to_json_types(value: Any) -> Any:
    """The slow path, for what MessagePack has and msgspec will not write as JSON."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {_key(key): _to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_types(item) for item in value]
    return value.data if isinstance(value, msgspec.msgpack.Ext) else value


def _key(key: object) -> str | bytes | datetime:
    if isinstance(key, str | bytes | datetime):
        return key
    return to_json(key, msgspec.json.Encoder()).decode()


def main(source: str, size: str, max_nesting: str) -> None:
    signal.alarm(TIME_LIMIT_SECONDS)
    os.nice(5)
    gc.disable()
    data = sys.stdin.buffer.read(int(size))
    try:
        result = pack_fields(data, int(max_nesting)) if source == "json" else packed_to_json(data)
        code = "ok"
    except Refusal as refusal:
        code, result = refusal.args[0], refusal.args[1].encode()
    sys.stdout.buffer.writelines([code.encode(), b"\n", result])


if __name__ == "__main__":
    main(*sys.argv[1:])
