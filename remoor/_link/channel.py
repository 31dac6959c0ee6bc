"""`Channel`: one connection that carries whole frames, in order. Each transport provides one."""

import asyncio
from abc import ABC, abstractmethod
from contextvars import copy_context
from typing import Protocol


class Receiver(Protocol):
    def frame(self, frame: bytes) -> None:
        """A frame has arrived."""

    def lost(self, reason: str) -> None:
        """The connection has ended. Called at most once, and not after `Channel.close`."""


class Channel(ABC):
    """A channel is used only on the event loop. It calls its receiver from the loop, and never
    from within one of its own methods, so a sender need not be ready for a reply in mid-send."""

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
        """The peer has authenticated: lift the limits on unauthenticated connections."""


class MemoryChannel(Channel):
    """One end of a connection inside a process."""

    _peer: "MemoryChannel"

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._receiver: Receiver | None = None
        self._early: list[bytes | None] = []
        """What arrived before `open`. None stands for the peer's close."""
        self._closed = False
        self._in_flight = 0
        self._context = copy_context()  # The peer must not inherit a writer's context variables.

    @classmethod
    def pair(cls) -> tuple["MemoryChannel", "MemoryChannel"]:
        one, other = cls(), cls()
        one._peer, other._peer = other, one
        return one, other

    def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        if self._early:
            self._loop.call_soon(self._deliver_early)

    def write(self, frame: bytes) -> None:
        if not self._closed:
            self._in_flight += 1
            self._loop.call_soon(self._deliver_written, frame, context=self._context)

    @property
    def idle_receiver(self) -> Receiver | None:
        """The other end's receiver, if it has had all that was written."""
        peer = self._peer
        return None if self._in_flight or self._closed or peer._early else peer._receiver

    def write_now(self, frame: bytes) -> None:
        """Like `write`, but the peer may read the frame before this returns, which saves a pass of
        the loop. Only for a caller that has nothing left to do."""
        if self._in_flight or self._closed:
            self.write(frame)
        else:
            self._peer._receive(frame)

    def close(self) -> None:
        if not self._closed:
            self._closed, self._receiver = True, None
            self._loop.call_soon(self._peer._receive, None, context=self._context)

    def _deliver_written(self, frame: bytes) -> None:
        self._in_flight -= 1
        self._peer._receive(frame)

    def _deliver_early(self) -> None:
        early, self._early = self._early, []
        for frame in early:
            self._receive(frame)

    def _receive(self, frame: bytes | None) -> None:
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
