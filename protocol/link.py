"""The messages that every link carries, and the codec for frames."""

from collections.abc import Iterable
from typing import Any, Union

import msgspec

from remoor.protocol.errors import RemoorError

VERSION = 1
MAX_MESSAGES = 2**18
"""In one frame. Each takes memory to decode, even if it is one byte on the wire."""


class Message(msgspec.Struct, array_like=True, tag=str.lower, gc=False):
    """On the wire: `[tag, field, ...]`. Fields are only ever added at the end, with defaults."""


class Ping(Message):
    """Asks for an `Ack`."""


class Ack(Message):
    """`received` is the total weight of the frames read on this link."""

    received: int


class Bye(Message):
    """The last message on a link, when there is a reason to give."""

    code: str
    message: str


class Unknown(msgspec.Struct):
    """Stands for a message of a newer peer. `id` is its first field, if that is a number."""

    tag: str
    id: int | None


class _Head(msgspec.Struct, array_like=True):
    tag: str
    first: msgspec.Raw = msgspec.Raw()


encode_into = msgspec.msgpack.Encoder().encode_into
_split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_head = msgspec.msgpack.Decoder(_Head).decode


class Codec:
    """Decodes the frames of one direction of one kind of link. A frame is an array of messages."""

    def __init__(self, kinds: Iterable[type[Message]]) -> None:
        kinds = (Ping, Ack, Bye, *kinds)
        one: Any = Union[kinds]  # noqa: UP007
        self._tags = {kind.__struct_config__.tag for kind in kinds}
        self._all = msgspec.msgpack.Decoder(list[one]).decode
        self._one = msgspec.msgpack.Decoder(one).decode

    def decode(self, frame: bytes) -> list[Any]:
        # Only MessagePack's longest array header, 0xDD and four bytes, can count that far.
        size = len(frame)
        if (
            size > MAX_MESSAGES
            and frame[0] == 0xDD
            and MAX_MESSAGES < int.from_bytes(frame[1:5]) < size
        ):
            raise RemoorError("too_large", f"a frame has over {MAX_MESSAGES} messages; split it")
        try:
            try:
                return self._all(frame)
            except msgspec.ValidationError:
                return [self._tolerate(raw) for raw in _split(frame)]
        except RecursionError:
            raise RemoorError("too_large", "a frame nests too deeply") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as exc:
            raise RemoorError("invalid", f"a frame is malformed: {exc!s:.200}") from None

    def _tolerate(self, raw: msgspec.Raw) -> Any:
        head = _head(raw)
        if head.tag in self._tags:
            return self._one(raw)
        try:
            return Unknown(head.tag, msgspec.msgpack.decode(head.first, type=int))
        except msgspec.DecodeError:
            return Unknown(head.tag, None)
