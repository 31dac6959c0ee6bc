"""The messages that every link carries, and how messages are encoded and frames decoded."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, Union

import msgspec

from remoor.protocol.errors import RemoorError

T = TypeVar("T")

VERSION = 1
MAX_MESSAGES = 2**18
"""The most messages in one frame. Each takes memory to decode, even if it is only one byte long."""


class Message(msgspec.Struct, array_like=True, tag=str.lower, gc=False):
    """On the wire: `[tag, field, ...]`. Fields are only ever added at the end, with defaults."""


class Ping(Message):
    """Asks for an `Ack`."""


class Ack(Message):
    """`received` counts the frames read so far: their bytes, and `FRAME_WEIGHT` for each."""

    received: int


class Bye(Message):
    """The last message on a link, when there is a reason to give."""

    code: str
    message: str


class Unknown(msgspec.Struct):
    """Stands in for a message whose tag only a newer peer knows.

    `id` is its first field if that is a number, so that a request can be refused by its id.
    """

    tag: str
    id: int | None


class Undecoded(msgspec.Struct):
    """Stands in for the messages of a frame that is too large to decode without a pause.

    Taking a message from `messages` decodes it, which may raise `invalid` or `too_large`.
    """

    messages: Iterator[Any]


class _Head(msgspec.Struct, array_like=True):
    tag: str
    first: msgspec.Raw = msgspec.Raw()


def _as_builtin(value: object) -> object:
    """msgspec refuses subclasses of the scalar types, such as numpy's `float64` in a timeout."""
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"a {type(value).__name__} is not a number or text")


_encode_into = msgspec.msgpack.Encoder(enc_hook=_as_builtin).encode_into
_split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_head = msgspec.msgpack.Decoder(_Head).decode


def append_message(message: Message, frame: bytearray) -> None:
    """Encode a message onto the end of a frame, or raise `invalid` and leave the frame as it was.

    A frame carries the messages of many calls and sessions. Half a message left in it would make
    the peer reject them all, and end the connection.
    """
    start = len(frame)
    try:
        _encode_into(message, frame, start)
    except BaseException as exc:
        del frame[start:]
        if isinstance(exc, TypeError | ValueError | OverflowError | msgspec.EncodeError):
            raise RemoorError("invalid", f"an argument cannot be encoded: {exc!s:.200}") from None
        raise


def check_encodable(message: Message) -> None:
    """Raise `invalid` now, for a message that will be queued and encoded later."""
    append_message(message, bytearray())


class Codec:
    """Decodes the frames of one direction of one kind of link. A frame is an array of messages.

    A frame that is longer than `lazy_above` gives one `Undecoded`.
    """

    def __init__(self, kinds: Iterable[type[Message]], lazy_above: float = math.inf) -> None:
        self._lazy_above = lazy_above
        kinds = (Ping, Ack, Bye, *kinds)
        one: Any = Union[kinds]  # noqa: UP007
        self._tags = {kind.__struct_config__.tag for kind in kinds}
        self._all = msgspec.msgpack.Decoder(list[one]).decode
        self._one = msgspec.msgpack.Decoder(one).decode

    def decode(self, frame: bytes) -> list[Any]:
        """Return a frame's messages, or raise `invalid` or `too_large`."""
        # Only MessagePack's longest array header, 0xDD and four bytes, can count past the limit.
        size = len(frame)
        if (
            size > MAX_MESSAGES
            and frame[0] == 0xDD
            and MAX_MESSAGES < int.from_bytes(frame[1:5]) < size
        ):
            raise RemoorError("too_large", f"a frame has over {MAX_MESSAGES} messages; split it")
        if size > self._lazy_above:
            parts = _checked(_split, frame)
            return [Undecoded(_checked(self._decode_or_unknown, raw) for raw in parts)]
        return _checked(self._decode_all, frame)

    def _decode_all(self, frame: bytes) -> list[Any]:
        try:
            return self._all(frame)
        except msgspec.ValidationError:
            return [self._decode_or_unknown(raw) for raw in _split(frame)]

    def _decode_or_unknown(self, raw: msgspec.Raw) -> Any:
        head = _head(raw)
        if head.tag in self._tags:
            return self._one(raw)
        try:
            return Unknown(head.tag, msgspec.msgpack.decode(head.first, type=int))
        except msgspec.DecodeError:
            return Unknown(head.tag, None)


def acknowledged(frame: bytes) -> int:
    """Return what a frame's last `Ack` counts, or 0, without decoding its other messages."""
    counts = [head.first for head in map(_head, _split(frame)) if head.tag == "ack"]
    return msgspec.msgpack.decode(counts[-1], type=int) if counts else 0


def _checked(decode: Callable[[Any], T], data: bytes | msgspec.Raw) -> T:
    try:
        return decode(data)
    except RecursionError:
        raise RemoorError("too_large", "a frame nests too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as exc:
        raise RemoorError("invalid", f"a frame is malformed: {exc!s:.200}") from None
