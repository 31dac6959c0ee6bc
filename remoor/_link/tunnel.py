"""Connections inside a worker's link: how an agent's own client reaches the supervisor."""

from collections.abc import Callable

from remoor._link.channel import Channel, MemoryChannel
from remoor._link.link import Link
from remoor.protocol.worker import Tunnel


class Tunnels:
    """One end of all the tunnels in a link. The worker calls `open`, and the supervisor's
    `on_opened` then gets the other end of that channel.

    In a `Tunnel` message, an empty frame opens the tunnel, and None closes it.
    """

    def __init__(self, link: Link, on_opened: Callable[[str, Channel], None] | None = None) -> None:
        self.link = link
        self.channels: dict[str, dict[int, Channel]] = {}
        self._on_opened = on_opened
        self._count = 0

    def open(self, agent: str) -> Channel:
        self._count += 1
        self.link.send(Tunnel(agent, self._count, b""))
        return self._add_channel(agent, self._count)

    def receive(self, m: Tunnel) -> None:
        if m.frame == b"" and self._on_opened:
            self._on_opened(m.agent, self._add_channel(m.agent, m.number))
        elif channel := self.channels.get(m.agent, {}).get(m.number):
            if m.frame is None:
                self.forget(m.agent, m.number)
            else:
                channel.write(m.frame)

    def close_all(self, agent: str | None = None) -> None:
        for owner in list(self.channels) if agent is None else [agent]:
            for number in list(self.channels.get(owner, ())):
                self.link.send(Tunnel(owner, number, None))
                self.forget(owner, number)

    def forget(self, agent: str, number: int) -> None:
        self.channels[agent].pop(number).close()
        if not self.channels[agent]:
            del self.channels[agent]

    def _add_channel(self, agent: str, number: int) -> Channel:
        ours, theirs = MemoryChannel.pair()
        ours.open(_Forwarder(self, agent, number))
        self.channels.setdefault(agent, {})[number] = ours
        return theirs


class _Forwarder:
    """Passes what is written to a tunnel's channel on to the link."""

    def __init__(self, tunnels: Tunnels, agent: str, number: int) -> None:
        self._tunnels = tunnels
        self._name = (agent, number)

    def frame(self, frame: bytes) -> None:
        self._tunnels.link.send(Tunnel(*self._name, frame))

    def lost(self, reason: str) -> None:
        self._tunnels.link.send(Tunnel(*self._name, None))
        self._tunnels.forget(*self._name)
