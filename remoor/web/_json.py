"""Values as JSON. Bytes become base64, NaN and the infinities null, and dict keys strings."""

from collections.abc import Callable
from typing import TypeVar

import msgspec
from starlette.responses import Response

from remoor.protocol.errors import CODES, RemoorError
from remoor.protocol.values import Packed
from remoor.web import _convert

T = TypeVar("T")
Headers = dict[str, str]

_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_encoder = msgspec.json.Encoder()


class Problem(msgspec.Struct):
    """The body of every refusal."""

    code: str
    message: str
    retryable: bool


class Reply(Response):
    """A handler's answer. Its value may be large, so `Endpoint` encodes it, a piece at a time."""

    def __init__(self, value: object, status: int = 200, headers: Headers | None = None) -> None:
        super().__init__(None, status, {**_HEADERS, **(headers or {})}, "application/json")
        self.value = value


def encode(value: object) -> bytes:
    return _convert.to_json(value, _encoder)


def encode_with(value: object, replace: Callable[[Packed], object]) -> bytes:
    """Encode a value, with what `replace` gives for each `Packed` member in its place."""

    def hook(member: object) -> object:
        if not isinstance(member, Packed):
            raise TypeError(f"a {type(member).__name__} has no JSON form")
        return replace(member)

    return _convert.to_json(value, msgspec.json.Encoder(enc_hook=hook))


def decode(body: bytes | bytearray | msgspec.Raw, shape: type[T]) -> T:
    try:
        decoded: T = _convert.decode(body, shape)
    except _convert.Refusal as refused:
        raise RemoorError(*refused.args) from None
    return decoded


def reply(value: object, status: int = 200, headers: Headers | None = None) -> Response:
    """A response with a small value of our own. For one that has users' values, see `Reply`."""
    headers = {**_HEADERS, **(headers or {})}
    return Response(encode(value) + b"\n", status, headers, "application/json")


def problem(exc: RemoorError) -> Problem:
    return Problem(exc.code, exc.message, exc.retryable)


def status_of(code: str) -> int:
    """A code with no status of its own says that the agent, our upstream, failed."""
    return (code in CODES and CODES[code].http) or 502


def refusal(exc: RemoorError) -> Response:
    headers = {"retry-after": "1"} if exc.retryable else {}
    if exc.code == "unauthorized":
        headers["www-authenticate"] = "Bearer"
    return reply(problem(exc), status_of(exc.code), headers)
