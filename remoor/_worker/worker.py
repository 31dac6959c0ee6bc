"""A worker: the agents on one link. With a `door`, it waits there for a successor's link."""

import asyncio
import os
import random
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from remoor._client.connection import Connection
from remoor._link.channel import Channel
from remoor._link.link import Link
from remoor._link.stream import StreamChannel
from remoor._link.tunnel import Tunnels
from remoor._worker import loading
from remoor._worker.host import Host
from remoor._worker.outbox import Uplink
from remoor._worker.threads import Home
from remoor.protocol import worker as w
from remoor.protocol.errors import RemoorError


class Worker:
    """`linger` bounds the wait for a successor, where no keeper does."""

    def __init__(
        self,
        channel: Channel,
        agent: loading.Agent | None = None,
        *,
        door: socket.socket | None = None,
        linger: float | None = None,
        clock: Callable[[], float] = time.monotonic,
        chance: random.Random | None = None,
    ) -> None:
        self.hosts: dict[str, Host] = {}
        self._agent = agent
        self._door = door
        self._linger = linger
        self._chance = chance
        self._limit = 0
        self._home = Home()
        self._uplink = Uplink(self._home, clock)
        self._uplink.own_loop = agent is None
        self._tunnels: Tunnels | None = None
        self._cleaning: set[asyncio.Task[None]] = set()
        self._patience: asyncio.TimerHandle | None = None
        self._ended = asyncio.Event()
        self.connect(channel)
        if door:
            door.setblocking(False)
            self._home.loop.add_reader(door.fileno(), self._knocked, door)

    async def wait(self) -> None:
        """Return when the worker has ended, and its agents' subprocesses are dead."""
        await self._ended.wait()
        if self._cleaning:
            await asyncio.wait(self._cleaning)

    def connect(self, channel: Channel) -> None:
        """Serve this supervisor, in place of any other."""
        self._disconnect()
        link = Link(channel, w.TO_WORKER, self._receive, self._lost)
        self._tunnels = Tunnels(link)
        self._uplink.connect(link)

    def end(self) -> None:
        self._disconnect()
        if door := self._door:
            self._home.loop.remove_reader(door.fileno())
            door.close()
            self._door = None
        for agent in list(self.hosts):
            self._abandon(agent)
        self._ended.set()

    def _receive(self, message: Any) -> None:
        match message:
            case w.Command() if type(message) is not w.Abandon and message.agent in self.hosts:
                self.hosts[message.agent].receive(message)
            case w.Start():
                self._start(message)
            case w.Abandon():
                self._abandon(message.agent)
            case w.Allow(resend=True):
                self._uplink.send(w.Absent(message.agent))
            case w.Tunnel() if self._tunnels:
                self._tunnels.receive(message)
            case w.Keep():
                kept = set(message.agents)
                for agent in [agent for agent in self.hosts if agent not in kept]:
                    self._abandon(agent)
            case w.Setup():
                self._set_up(message)

    def _set_up(self, setup: w.Setup) -> None:
        self._limit, self._uplink.durable, error = setup.max_message_bytes, setup.durable, None
        try:
            self._agent = self._agent or loading.load(setup)
        except RemoorError as exc:
            error = exc.message
        self._uplink.send(w.Ready(os.getpid(), error))

    def _start(self, start: w.Start) -> None:
        if self._agent is None:
            return
        try:
            self.hosts[start.agent] = Host(
                self._agent,
                start,
                self._uplink,
                self._limit,
                os.getpid(),
                connect=lambda: self._own_connection(start),
                on_gone=lambda: self.hosts.pop(start.agent, None),
            )
        except RemoorError as exc:  # Its config cannot be decoded.
            self._uplink.send(w.Stopped(start.agent, 1, exc.message))

    def _own_connection(self, start: w.Start) -> Connection:
        async def dial() -> Channel:
            if self._tunnels is None:
                raise RemoorError("unavailable", "the supervisor is being replaced")
            return self._tunnels.open(start.agent)

        # No timeout: an agent's calls wait for a successor for as long as the agent does.
        connection = Connection(dial, tenant=start.tenant, timeout=None, chance=self._chance)
        connection.start()
        return connection

    def _abandon(self, agent: str) -> None:
        if host := self.hosts.pop(agent, None):
            self._cleaning.add(task := host.abandon())
            task.add_done_callback(self._cleaning.discard)

    def _knocked(self, door: socket.socket) -> None:
        with suppress(BlockingIOError):
            self.connect(StreamChannel(door.accept()[0]))

    def _lost(self, why: RemoorError) -> None:
        self._disconnect()
        if why.code == w.RETIRED or not self._uplink.durable:
            self.end()
        elif self._linger is not None:
            self._patience = self._home.loop.call_later(self._linger, self.end)

    def _disconnect(self) -> None:
        if self._patience:
            self._patience.cancel()
        if self._tunnels:
            self._tunnels.link.close()
            self._tunnels.close_all()
        self._tunnels = self._uplink.link = None
