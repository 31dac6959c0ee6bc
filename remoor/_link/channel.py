"""`Channel`: one connection that carries whole frames, in order. Each transport provides one."""

import asyncio
from abc import ABC, abstractmethod
from typing import Protocol


class Receiver(Protocol):
    def frame(self, frame: bytes) -> None:
        """A frame has arrived."""

    def lost(self, reason: str) -> None:
        """The connection has ended. Called at most once, and not after `Channel.close`."""


class Channel(ABC):
    """All of it runs on the event loop. It calls its receiver from the loop, never from within
    one of its own methods."""

    @abstractmethod
    def open(self, receiver: Receiver) -> None:
        """Begin to deliver. Called once, before anything else."""

    @abstractmethod
    def write(self, frame: bytes) -> None:
        """Queue a frame. Never blocks or raises: the link above bounds what is queued."""

    @abstractmethod
    def close(self) -> None:
        """End the connection, after a bounded effort to deliver what was written. Idempotent."""

    def admit(self) -> None:  # noqa: B027
        """The peer has authenticated: lift the limits that the transport puts on strangers."""


class MemoryChannel(Channel):
    """One end of a connection inside a process."""

    _peer: "MemoryChannel"

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._receiver: Receiver | None = None
        self._early: list[bytes | None] = []
        self._closed = False
        self._on_the_way = 0

    @classmethod
    def pair(cls) -> tuple["MemoryChannel", "MemoryChannel"]:
        one, other = cls(), cls()
        one._peer, other._peer = other, one
        return one, other

    def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        if self._early:
            self._loop.call_soon(self._catch_up)

    def write(self, frame: bytes) -> None:
        if not self._closed:
            self._on_the_way += 1
            self._loop.call_soon(self._carry, frame)

    def hand_over(self, frame: bytes) -> None:
        """`write`, for a caller that then returns to the loop: the peer may read it at once."""
        if self._on_the_way or self._closed:
            self.write(frame)
        else:
            self._peer._arrive(frame)

    def close(self) -> None:
        if not self._closed:
            self._closed, self._receiver = True, None
            self._loop.call_soon(self._peer._arrive, None)

    def _carry(self, frame: bytes) -> None:
        self._on_the_way -= 1
        self._peer._arrive(frame)

    def _catch_up(self) -> None:
        early, self._early = self._early, []
        for frame in early:
            self._arrive(frame)

    def _arrive(self, frame: bytes | None) -> None:
        receiver = self._receiver
        if self._closed:
            return
        if receiver is None or self._early:
            self._early.append(frame)
        elif frame is None:
            self._closed, self._receiver = True, None
            receiver.lost("the peer closed the connection")
        else:
            receiver.frame(frame)
