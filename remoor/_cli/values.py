"""Users' values, as one line of JSON or of text."""

import base64
import json
import math
from datetime import datetime
from typing import Any

import msgspec

from remoor.parts import ToolCall


def to_json(value: object, *, ascii_only: bool = True) -> str:
    """One line. Bytes become base64, and what else JSON lacks becomes null or text."""
    return json.dumps(_plain(value), ensure_ascii=ascii_only, default=str)


def _plain(value: Any) -> Any:
    match value:
        case msgspec.Struct():
            return _plain(msgspec.structs.asdict(value))
        case dict():
            return {as_text(_plain(key)): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case bytes():
            return base64.b64encode(value).decode()
        case datetime():
            return msgspec.to_builtins(value)  # RFC 3339, as over HTTP.
        case msgspec.msgpack.Ext():
            return _plain(value.data)
        case float() if not math.isfinite(value):
            return None
    return value


def as_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value, ascii_only=False)


def call_text(call: ToolCall) -> str:
    return f"{call.name}({to_json(call.input, ascii_only=False)})"


def abridged(value: object, limit: int = 60) -> str:
    text = as_text(value)
    return text[:limit] + "..." * (len(text) > limit)
