"""`Sockets`: what one address's listener leaves to the next, in a handoff."""

import socket
from dataclasses import dataclass, field


@dataclass
class Sockets:
    listening: socket.socket
    connections: list[socket.socket] = field(default_factory=list)
    """HTTP connections that are between two requests."""

    def close(self) -> None:
        for sock in (self.listening, *self.connections):
            sock.close()
