"""`listen="http://..."`: uvicorn's protocols on the running loop.

`uvicorn.Server` is left out: it takes over signals, polls, and exits the process on a busy port.
"""

import asyncio
import socket
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from starlette.routing import Mount, Router
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from uvicorn.server import ServerState

from remoor.protocol.address import Address
from remoor.protocol.errors import RemoorError
from remoor.web._app import WebApp, app
from remoor.web._calls import max_body
from remoor.web._socket import LINGER_SECONDS, STRANGER_BYTES, STRANGER_SECONDS

if TYPE_CHECKING:
    from remoor import Supervisor

BACKLOG = 2048
KEEP_ALIVE_SECONDS = 5


class HttpListener:
    def __init__(
        self, web: WebApp, server: asyncio.Server, state: ServerState, address: Address
    ) -> None:
        self._web = web
        self._server = server
        self._state = state
        self.address = str(replace(address, port=server.sockets[0].getsockname()[1]))

    @classmethod
    async def start(cls, supervisor: "Supervisor", address: Address) -> "HttpListener":
        # A server meant for the network has names that it cannot know, and only tokens open it.
        web, state = app(supervisor, hosts=None if address.loopback else ["*"]), ServerState()
        config = Config(
            Router([Mount(address.path, web)]) if address.path else web,
            log_config=None,
            lifespan="off",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            ws=_WebSocket,
            ws_max_size=max_body(supervisor.policy),
            ws_per_message_deflate=False,
            ws_ping_interval=None,  # The link has pings of its own.
        )
        config.load()
        server = await asyncio.get_running_loop().create_server(
            lambda: _Http(config, state, {}),
            sock=_bind(address, supervisor.policy.client_timeout),
            backlog=BACKLOG,
        )
        return cls(web, server, state, address)

    async def close(self) -> None:
        """Free the port, end the streams, and give requests under way a moment to finish."""
        self._server.close()
        self._web.end_streams()
        for connection in list(self._state.connections):
            connection.shutdown()
        if self._state.tasks:
            await asyncio.wait(self._state.tasks, timeout=LINGER_SECONDS)
        for connection in list(self._state.connections):
            connection.transport.abort()
        if self._state.tasks:
            await asyncio.wait(self._state.tasks, timeout=LINGER_SECONDS)
        for task in self._state.tasks:
            task.cancel()
        await asyncio.sleep(0)  # An aborted transport closes its socket in the next pass.


def _bind(address: Address, client_timeout: float | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        sock = socket.create_server((address.host, address.port), family=family)
    except OSError as exc:
        raise RemoorError("unavailable", f"cannot listen on {address}: {exc.strerror}") from None
    # Connections inherit both. asyncio sets the first only on sockets that it made itself.
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if client_timeout is not None and hasattr(socket, "TCP_USER_TIMEOUT"):
        # An event stream cannot answer pings: unacknowledged heartbeats tell that it has gone.
        milliseconds = min(int(max(client_timeout, 1) * 1000), 2**31 - 1)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return sock


class _Http(H11Protocol):
    """Logs no requests, and does not wait for ever for the head of one."""

    _patience: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.access_log = False  # Config(access_log=False) would also silence the host's server.
        self._patience = self.loop.call_later(STRANGER_SECONDS, self._drop_if_idle)

    def on_response_complete(self) -> None:
        self._patience.cancel()
        self._patience = self.loop.call_later(STRANGER_SECONDS, self._drop_if_idle)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._patience.cancel()
        super().connection_lost(exc)

    def _drop_if_idle(self) -> None:
        if self in self.connections and (self.cycle is None or self.cycle.response_complete):
            self.transport.close()


class _WebSocket(WebSocketsSansIOProtocol):
    """Buffers little for a stranger, who must wait for the answer to its hello."""

    _allowance: float = 2 * STRANGER_BYTES

    def data_received(self, data: bytes) -> None:
        self.conn.debug = False  # Its debug log has the token and the payloads.
        self._allowance -= len(data)
        if self._allowance < 0:
            self.transport.abort()
        else:
            super().data_received(data)

    async def send(self, message: Any) -> None:
        if message["type"] == "websocket.send":
            self._allowance = float("inf")
        elif message["type"] == "websocket.close":
            self._allowance = STRANGER_BYTES
        await super().send(message)
