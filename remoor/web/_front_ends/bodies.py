"""Decodes a page's request. It repeats the whole chat, so most of it is skipped and never built."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

import msgspec

from remoor.protocol.client import MAX_CONTEXT_BYTES
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import pack
from remoor.supervisor.transport import descriptors
from remoor.web._calls import Call, read_body
from remoor.web._json import decode, encode

T = TypeVar("T")

Id = Annotated[str, msgspec.Meta(min_length=1, max_length=256)]

MAX_ITEMS = 100_000
"""How many messages a request may have, and how many parts or other items one message."""


def skipped() -> Any:
    """Declare an optional field that is left as JSON, for `read_member` to decode if need be."""
    return msgspec.field(default_factory=lambda: msgspec.Raw(b"null"))


class _Envelope(msgspec.Struct):
    messages: msgspec.Raw = skipped()


async def read_chat_body(call: Call) -> bytearray:
    """Read the body of a request that is answered with a stream."""
    descriptors.check_room_for_stream()
    return await read_body(call.request, call.policy)


async def parse_request(
    call: Call, body: bytearray, shape: type[T], example: str
) -> tuple[T, dict[str, Any]]:
    """Return the request and the turn's context. A refusal shows `example` as what to send."""
    with with_example(example):
        if len(body) > MAX_CONTEXT_BYTES:
            await _check_sizes(call, body)
        request = decode(body, shape)
        fields = decode(body, dict[str, msgspec.Raw])
        fields.pop("messages", None)
        context = {"request": decode(encode(fields), dict[str, Any])}
        pack(context, MAX_CONTEXT_BYTES)  # This refuses it before a session is made for it.
    return request, context


@contextmanager
def with_example(example: str) -> Iterator[None]:
    """Add to the refusal of a malformed body what to send instead."""
    try:
        yield
    except RemoorError as exc:
        advice = f". Send a body like {example}" if exc.code == "invalid" else ""
        raise RemoorError(exc.code, exc.message + advice) from None


def read_member(text: msgspec.Raw, shape: Any, wanted: str, mark: bytes = b'"type"') -> Any:
    """Decode a member that was skipped. Every item that `shape` builds must contain `mark`."""
    if bytes(text).count(mark) > MAX_ITEMS:
        raise RemoorError("too_large", f"a message has over {MAX_ITEMS} items; send it as text")
    try:
        return decode(text, shape)
    except RemoorError as exc:
        raise RemoorError(exc.code, f"{exc.message}. {wanted}") from None


async def _check_sizes(call: Call, body: bytearray) -> None:
    """Refuse a large body that would take too long to decode."""
    if len(body) - len(decode(body, _Envelope).messages) > MAX_CONTEXT_BYTES:
        why = f"apart from its messages, a request has at most {MAX_CONTEXT_BYTES} bytes"
        raise RemoorError("too_large", why)
    await call.wait_for_slice()
    if body.count(b'"role"') > MAX_ITEMS:
        why = f"the request has over {MAX_ITEMS} messages; send only the newest ones"
        raise RemoorError("too_large", why)
    await call.wait_for_slice()
