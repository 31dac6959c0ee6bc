"""Connections inside a worker's link: how an agent's own client reaches the supervisor."""

from collections.abc import Callable

from remoor._link.channel import Channel, MemoryChannel
from remoor._link.link import Link
from remoor.protocol.worker import Tunnel


class Tunnels:
    """Either end. The worker calls `open`, and the supervisor gets `on_opened`."""

    def __init__(self, link: Link, on_opened: Callable[[str, Channel], None] | None = None) -> None:
        self.link = link
        self.mouths: dict[str, dict[int, Channel]] = {}
        self._on_opened = on_opened
        self._count = 0

    def open(self, agent: str) -> Channel:
        self._count += 1
        self.link.send(Tunnel(agent, self._count, b""))
        return self._dig(agent, self._count)

    def receive(self, m: Tunnel) -> None:
        if m.frame == b"" and self._on_opened:
            self._on_opened(m.agent, self._dig(m.agent, m.number))
        elif mouth := self.mouths.get(m.agent, {}).get(m.number):
            if m.frame is None:
                self.forget(m.agent, m.number)
            else:
                mouth.write(m.frame)

    def close_all(self, agent: str | None = None) -> None:
        for owner in list(self.mouths) if agent is None else [agent]:
            for number in list(self.mouths.get(owner, ())):
                self.link.send(Tunnel(owner, number, None))
                self.forget(owner, number)

    def forget(self, agent: str, number: int) -> None:
        self.mouths[agent].pop(number).close()
        if not self.mouths[agent]:
            del self.mouths[agent]

    def _dig(self, agent: str, number: int) -> Channel:
        mouth, far = MemoryChannel.pair()
        mouth.open(_Mouth(self, agent, number))
        self.mouths.setdefault(agent, {})[number] = mouth
        return far


class _Mouth:
    def __init__(self, tunnels: Tunnels, agent: str, number: int) -> None:
        self._tunnels = tunnels
        self._name = (agent, number)

    def frame(self, frame: bytes) -> None:
        self._tunnels.link.send(Tunnel(*self._name, frame))

    def lost(self, reason: str) -> None:
        self._tunnels.link.send(Tunnel(*self._name, None))
        self._tunnels.forget(*self._name)
