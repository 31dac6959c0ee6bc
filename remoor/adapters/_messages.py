"""`MessageCache`: converts a conversation's messages to bytes and back, once each.

A conversation is kept in `state` as a list with the bytes of each message. A turn appends to that
list, so the store writes only its end. Converting all the messages in every turn would still take
time in proportion to the conversation, so the agent keeps the objects between turns.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Message = TypeVar("Message")


class MessageCache(Generic[Message]):
    """Knows the stored messages, and converts only what comes after them in a list.

    `fingerprint` gives a value that differs for a message that has been changed.
    """

    def __init__(
        self,
        encode: Callable[[Message], bytes],
        decode: Callable[[bytes], Message],
        fingerprint: Callable[[Message], Any],
        copy_fingerprint: Callable[[Any], Any] = lambda fingerprint: fingerprint,
    ) -> None:
        self._encode = encode
        self._decode = decode
        self._fingerprint = fingerprint
        self._copy_fingerprint = copy_fingerprint
        self._stored: list[bytes] = []
        self._messages: list[Message] = []
        self._fingerprints: list[Any] = []

    def load(self, stored: list[bytes]) -> list[Message]:
        """Decode the stored conversation, and know it from now on in place of the last one."""
        known = self._count_known(stored)
        new = [self._decode(data) for data in stored[known:]]
        self._stored = list(stored)
        self._messages[known:] = new
        self._fingerprints[known:] = [self._copy_fingerprint(self._fingerprint(m)) for m in new]
        return list(self._messages)

    def decode(self, stored: list[bytes]) -> list[Message]:
        known = self._count_known(stored)
        return self._messages[:known] + [self._decode(data) for data in stored[known:]]

    def encode(self, messages: list[Message]) -> list[bytes]:
        known = self._count_unchanged(messages)
        return self._stored[:known] + [self._encode(message) for message in messages[known:]]

    def _count_known(self, stored: list[bytes]) -> int:
        return self._count_unchanged(self._messages[: common_length(stored, self._stored)])

    def _count_unchanged(self, messages: list[Message]) -> int:
        return common_length(list(map(self._fingerprint, messages)), self._fingerprints)


def common_length(one: list[Any], other: list[Any]) -> int:
    """The length of the common start of two lists. Usually that is the whole of the shorter."""
    shorter = min(len(one), len(other))
    try:
        if one[:shorter] == other[:shorter]:
            return shorter
        return next(place for place in range(shorter) if one[place] != other[place])
    except ValueError:  # A message holds something that cannot be compared, such as an array.
        return 0
