"""A graph's values as bytes, with each message stored once.

LangGraph hands a checkpointer the whole conversation again and again: in each checkpoint, and in
the input and the output of each subgraph. So the messages go into a table, and a packed value only
says which rows it holds.
"""

import copy
import itertools
from collections.abc import Callable
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Send
from msgspec import Struct

from remoor.adapters._messages import MessageCache, common_length

Rows = list[tuple[int, int]]
"""Runs of rows of a `MessageTable`, each as its start and its end."""

_PLACEHOLDER = "__remoor_messages__"


class Packed(Struct, array_like=True):
    """A value in LangGraph's own encoding, without its lists of messages. This is stored."""

    type: str
    data: bytes
    message_lists: list[Rows]


class MessageTable:
    def __init__(self, messages: list[bytes]) -> None:
        self.messages = list(messages)
        self._rows = dict(zip(messages, itertools.count()))

    def add(self, messages: list[bytes]) -> Rows:
        """Append those messages that are new, and return the rows of all."""
        known = common_length(messages, self.messages)
        runs: Rows = [(0, known)] if known else []
        for message in messages[known:]:
            row = self._rows.setdefault(message, len(self.messages))
            if row == len(self.messages):
                self.messages.append(message)
            start = runs.pop()[0] if runs and runs[-1][1] == row else row
            runs.append((start, row + 1))
        return runs

    def get(self, rows: Rows) -> list[bytes]:
        return list(itertools.chain.from_iterable(self.messages[start:end] for start, end in rows))

    def take_from(self, other: "MessageTable", value: Packed) -> Packed:
        """Add the messages of a value that refers to another table, and make it refer to this."""
        lists = [self.add(other.get(rows)) for rows in value.message_lists]
        return Packed(value.type, value.data, lists)


def message_cache(serde: SerializerProtocol) -> MessageCache[BaseMessage]:
    def encode(message: BaseMessage) -> bytes:
        type, data = serde.dumps_typed(message)
        return type.encode() + b":" + data

    def decode(stored: bytes) -> Any:
        type, _, data = stored.partition(b":")
        return serde.loads_typed((type.decode(), data))

    # Nodes change messages in place, so a message is known by its content.
    return MessageCache(encode, decode, fingerprint=vars, copy_fingerprint=copy.deepcopy)


class Packer:
    def __init__(self, cache: MessageCache[BaseMessage], stored: list[bytes]) -> None:
        cache.load(stored)
        self._cache = cache
        self.table = MessageTable(stored)

    def pack(self, value: Any, serde: SerializerProtocol) -> Packed:
        lists: list[Rows] = []

        def set_aside(member: Any) -> Any:
            if type(member) is list and _are_messages(member):
                lists.append(self.table.add(self._cache.encode(member)))
                return {_PLACEHOLDER: len(lists) - 1}
            return _map_members(set_aside, member)

        return Packed(*serde.dumps_typed(set_aside(value)), lists)

    def unpack(self, value: Packed, serde: SerializerProtocol) -> Any:
        def put_back(member: Any) -> Any:
            if type(member) is dict and member.keys() == {_PLACEHOLDER}:
                return self._cache.decode(self.table.get(value.message_lists[member[_PLACEHOLDER]]))
            return _map_members(put_back, member)

        loaded = serde.loads_typed((value.type, value.data))
        return put_back(loaded) if value.message_lists else loaded


def _are_messages(items: list[Any]) -> bool:
    return bool(items) and all(issubclass(kind, BaseMessage) for kind in set(map(type, items)))


def _map_members(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:
        return {key: function(member) for key, member in value.items()}
    if type(value) is list:
        return [function(member) for member in value]
    if type(value) is Send:
        value = copy.copy(value)
        value.arg = function(value.arg)
    return value
