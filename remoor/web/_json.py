"""Values as JSON. Bytes become base64, NaN and the infinities null, and dict keys strings."""

from typing import Any, TypeVar

import msgspec
from starlette.responses import Response

from remoor.protocol.errors import CODES, RemoorError

T = TypeVar("T")

_encode = msgspec.json.Encoder().encode


class Problem(msgspec.Struct):
    """The body of every refusal."""

    code: str
    message: str
    retryable: bool


def encode(value: object) -> bytes:
    try:
        return _encode(value)
    except TypeError:
        return _encode(_tame(value))


def decode(body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body or b"{}", type=shape)
    except RecursionError:
        raise RemoorError("too_large", "the body nests too deeply; flatten it") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as exc:
        raise RemoorError("invalid", f"the body is not the expected JSON: {exc!s:.200}") from None


def reply(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    headers = {"cache-control": "no-store", "x-content-type-options": "nosniff", **(headers or {})}
    return Response(encode(value) + b"\n", status, headers, "application/json")


def problem(exc: RemoorError) -> Problem:
    return Problem(exc.code, exc.message, exc.retryable)


def refusal(exc: RemoorError) -> Response:
    # A code with no status of its own says that the agent, our upstream, failed.
    status = (exc.code in CODES and CODES[exc.code].http) or 502
    headers = {"retry-after": "1"} if exc.retryable else {}
    if exc.code == "unauthorized":
        headers["www-authenticate"] = "Bearer"
    return reply(problem(exc), status, headers)


def _tame(value: Any) -> Any:
    """The slow path, for what MessagePack has and msgspec will not write as JSON."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {_key(key): _tame(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_tame(item) for item in value]
    return value.data if isinstance(value, msgspec.msgpack.Ext) else value


def _key(key: object) -> str | bytes:
    return key if isinstance(key, str | bytes) else encode(key).decode()
