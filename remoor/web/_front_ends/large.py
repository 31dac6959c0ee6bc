"""Unpacks the large values that the web app's clients leave `Packed`, without a stall."""

from typing import Any

import msgspec

from remoor._client.data import unpack_or_bytes
from remoor.protocol.values import Packed, count_items, members
from remoor.web._calls import Call
from remoor.web._converter import MAX_ITEMS_ON_LOOP

_SMALL_DICT = range(0x80, 0x88)
"""The first byte of a packed dict of up to seven members. Parts and events' data are such dicts."""


async def unpacked(call: Call, value: Any, depth: int = 2) -> Any:
    """Return the value, with any member that has very many items as ready-made JSON.

    The outer `depth` levels of small dicts are always unpacked, which is enough to recognise a
    part, also when it is the value of a question.
    """
    if type(value) is not Packed:
        return value
    await call.wait_for_slice()
    if count_items(value.data, MAX_ITEMS_ON_LOOP + 1) <= MAX_ITEMS_ON_LOOP:
        return unpack_or_bytes(value.data)
    if depth and value.data[0] in _SMALL_DICT:
        packed = members(value.data).items()
        return {name: await unpacked(call, Packed(bytes(data)), depth - 1) for name, data in packed}
    return msgspec.Raw(await call.encode(value))
