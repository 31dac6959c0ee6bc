"""`Context`: what a client has sent for `turn.context`."""

from functools import cached_property
from typing import Any

from remoor.protocol.values import unpack


class Context:
    """It is unpacked when the agent first reads it, so that a fault in it fails only that agent."""

    def __init__(self, packed: bytes) -> None:
        self._packed = packed

    @cached_property
    def value(self) -> dict[str, Any]:
        value: dict[str, Any] = unpack(self._packed)
        return value
