"""A worker: its link to the supervisor, and the agents that it runs."""

import asyncio
import os
import random
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import Any

from remoor._client.connection import Connection
from remoor._link.channel import Channel
from remoor._link.link import Link
from remoor._link.stream import StreamChannel
from remoor._link.tunnel import Tunnels
from remoor._worker.host import Host
from remoor._worker.lifespan import Environment, Lifespan
from remoor._worker.loading import Agent, Program
from remoor._worker.marking import attempts_of
from remoor._worker.outbox import Uplink
from remoor._worker.threads import LoopBridge
from remoor.protocol import worker as w
from remoor.protocol.client import DEFAULT_AGENT
from remoor.protocol.errors import RemoorError


class Worker:
    """Runs agents for the supervisor at the other end of `channel`, and then for its successors.

    Args:
        program: An agent that is ready to run, or a `Lifespan` that loads the agents.
        listener: The socket to which a successor connects.
        linger: How long to wait for a successor. Leave it out if a keeper bounds that wait.
        own_loop: Whether the supervisor runs elsewhere, and so can read while this loop is blocked.
        clock, chance: The sources of time and randomness, which the simulator replaces.
    """

    def __init__(
        self,
        channel: Channel,
        program: Agent | Lifespan,
        *,
        listener: socket.socket | None = None,
        linger: float | None = None,
        own_loop: bool = False,
        clock: Callable[[], float] = time.monotonic,
        chance: random.Random | None = None,
    ) -> None:
        self.hosts: dict[str, Host] = {}
        self.uplink = Uplink(LoopBridge(own_process=own_loop), clock, own_loop)
        self._program = program
        self._listener = listener
        self._linger = linger
        self._chance = chance
        self._loop = asyncio.get_running_loop()
        self._setup: w.Setup | None = None
        self._environment: Environment | None = None
        self._postponed: list[Any] = []
        """The commands that came before the lifespan was entered."""
        self._tunnels: Tunnels | None = None
        self._cleaning: set[asyncio.Task[None]] = set()
        self._linger_timer: asyncio.TimerHandle | None = None
        self._finishing: asyncio.Task[None] | None = None
        self._finished = asyncio.Event()
        self.connect(channel)
        if listener:
            listener.setblocking(False)
            self._loop.add_reader(listener.fileno(), self._accept_successor, listener)

    async def wait(self) -> None:
        """Wait until it has ended: its agents' subprocesses are dead, and its lifespan is left."""
        await self._finished.wait()

    def connect(self, channel: Channel) -> None:
        """Serve this supervisor, in place of any other."""
        self._disconnect()
        link = Link(channel, w.TO_WORKER, self._receive, self._lost)
        self._tunnels = Tunnels(link)
        self.uplink.connect(link)

    def receive_frame(self, frame: bytes) -> None:
        """Take a frame that was read from the channel before this worker existed."""
        assert self.uplink.link is not None
        self.uplink.link.frame(frame)

    def end(self) -> None:
        """Hang up, abandon any agents that are left, and leave the lifespan."""
        self._disconnect()
        self._begin_exit()

    def _begin_exit(self) -> None:
        if self._finishing:
            return
        if listener := self._listener:
            self._loop.remove_reader(listener.fileno())
            listener.close()
        for agent in list(self.hosts):
            self._abandon(agent)
        self._finishing = self._loop.create_task(self._finish())

    async def _finish(self) -> None:
        try:
            if self._cleaning:
                await asyncio.wait(self._cleaning)
            if isinstance(self._program, Lifespan) and self._setup:
                await self._program.leave(self._setup.kill_after)
        finally:
            self._disconnect()
            self._finished.set()

    def _receive(self, message: Any) -> None:
        match message:
            case w.Command() if type(message) is not w.Abandon and message.agent in self.hosts:
                self.hosts[message.agent].receive(message)
            case _ if self._finishing:
                pass
            case w.Setup():
                self._set_up(message)
            case w.Exit():
                self._begin_exit()  # The link stays open, for the lifespan's log records.
            case _ if self._environment is None:
                self._postponed.append(message)
            case w.Start():
                self._start(message)
            case w.Abandon():
                self._abandon(message.agent)
            case w.Allow(resend=True):
                self.uplink.send(w.Absent(message.agent))
            case w.Tunnel() if self._tunnels:
                self._tunnels.receive(message)
            case w.Keep():
                kept = set(message.agents)
                for agent in [agent for agent in self.hosts if agent not in kept]:
                    self._abandon(agent)

    def _set_up(self, setup: w.Setup) -> None:
        self._setup, self.uplink.durable = setup, setup.durable
        if isinstance(self._program, Lifespan):
            self._program.enter(self._ready, self._failed)
        else:
            self._ready(Environment(Program({DEFAULT_AGENT: self._program}, {}), None, Context()))

    def _ready(self, environment: Environment) -> None:
        self._environment = environment
        program = environment.program
        attempts = {name: attempts_of(agent) for name, agent in program.agents.items()}
        self.uplink.send(w.Ready(os.getpid(), None, program.failed_imports, attempts))
        postponed, self._postponed = self._postponed, []
        for message in postponed:
            self._receive(message)

    def _failed(self, why: str) -> None:
        """Say why no agent can run here. The supervisor then ends this worker."""
        if not self.uplink.bridge.forked:
            self.uplink.send(w.Ready(os.getpid(), why))

    def _start(self, start: w.Start) -> None:
        assert self._environment and self._setup
        if why := self._environment.program.failed_imports.get(start.agent_name):
            self.uplink.send(w.Stopped(start.agent, 1, why))
            return
        try:
            self.hosts[start.agent] = Host(
                self._environment,
                start,
                self.uplink,
                self._setup.max_message_bytes,
                os.getpid(),
                connect=lambda: self._agent_connection(start),
                on_gone=lambda: self.hosts.pop(start.agent, None),
            )
        except RemoorError as exc:  # Its config or its state cannot be decoded.
            self.uplink.send(w.Stopped(start.agent, 1, exc.message))

    def _agent_connection(self, start: w.Start) -> Connection:
        """Connect an agent's own client, through a tunnel in our link."""

        async def dial() -> Channel:
            if self._tunnels is None:
                raise RemoorError("unavailable", "the supervisor is being replaced")
            return self._tunnels.open(start.agent)

        # There is no timeout, so an agent's calls wait for a successor as long as the agent does.
        connection = Connection(dial, tenant=start.tenant, timeout=None, chance=self._chance)
        connection.start()
        return connection

    def _abandon(self, agent: str) -> None:
        if host := self.hosts.pop(agent, None):
            self._cleaning.add(task := host.abandon())
            task.add_done_callback(self._cleaning.discard)

    def _accept_successor(self, listener: socket.socket) -> None:
        with suppress(BlockingIOError):
            self.connect(StreamChannel(listener.accept()[0]))

    def _lost(self, why: RemoorError) -> None:
        self._disconnect()
        if why.code == w.RETIRED or not self.uplink.durable:
            self.end()
        elif self._linger is not None and not self._finishing:
            self._linger_timer = self._loop.call_later(self._linger, self.end)

    def _disconnect(self) -> None:
        if self._linger_timer:
            self._linger_timer.cancel()
        if self._tunnels:
            self._tunnels.link.close()
            self._tunnels.close_all()
        self._tunnels = self.uplink.link = None
