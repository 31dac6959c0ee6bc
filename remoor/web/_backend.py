"""`Backend`: what the app needs of its supervisor, which is in this process or in another."""

from typing import TYPE_CHECKING, Protocol

from remoor._link.channel import Channel
from remoor.protocol.grant import Grant
from remoor.protocol.policy import Policy
from remoor.supervisor.stats import Stats
from remoor.supervisor.transport.access import Auth

if TYPE_CHECKING:
    from remoor import Client, Supervisor


class Health(Protocol):
    """What `/metrics` shows. A `Supervisor` is one."""

    @property
    def ready(self) -> bool: ...
    def stats(self) -> Stats: ...


class Backend(Protocol):
    """Its coroutines raise `unavailable` if the supervisor cannot be reached."""

    tokens: Auth | None
    """What decides on a bearer token, if the app has no `auth` function of its own."""

    async def policy(self) -> Policy: ...
    async def is_ready(self) -> bool: ...
    async def health(self) -> Health: ...

    def client(self, grant: Grant) -> "Client":
        """Return a client for one request. It has not connected yet."""

    async def accept(self, channel: Channel, grant: Grant) -> None:
        """Have the supervisor serve a WebSocket."""


class LocalBackend:
    """A supervisor on the app's own event loop."""

    def __init__(self, supervisor: "Supervisor") -> None:
        self.tokens = supervisor._auth
        self._supervisor = supervisor

    async def policy(self) -> Policy:
        return self._supervisor.policy

    async def is_ready(self) -> bool:
        return self._supervisor.ready

    async def health(self) -> Health:
        return self._supervisor

    def client(self, grant: Grant) -> "Client":
        return self._supervisor._connect_request(grant)

    async def accept(self, channel: Channel, grant: Grant) -> None:
        self._supervisor._accept(channel, grant)
