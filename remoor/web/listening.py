"""`listen="http://..."`: accepts connections, and has uvicorn speak HTTP on each.

`uvicorn.Server.serve` is not used. It takes over the signals, it accepts until the process has no
descriptor left, and it closes its socket when it stops, which a successor may want to go on with.
"""

import asyncio
import socket
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import uvicorn
from starlette.routing import Mount, Router
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from remoor._fork import close_listener_in_children
from remoor.protocol.address import Address
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import Policy, bound
from remoor.supervisor.transport import descriptors
from remoor.supervisor.transport.sockets import Sockets
from remoor.web._app import app
from remoor.web._calls import max_body
from remoor.web._connection import Connection, Connections, filter_uvicorn_logs, track_requests
from remoor.web._json import encode, problem
from remoor.web._socket import LINGER_SECONDS

if TYPE_CHECKING:
    from remoor import Supervisor

BACKLOG = 2048
ACCEPTS_PER_PASS = 16
MAX_PASSED_CONNECTIONS = 10_000
"""How many idle connections go to a successor. The messages for these fit in a socket's buffer."""
LAST_REQUEST_SECONDS = 2
"""A listener that is leaving keeps an idle connection for this long, since a client that has just
used or opened one is likely to send on it. Requests also get at least this long to end."""

_REFUSAL = b"\r\n".join(
    [
        b"HTTP/1.1 503 Service Unavailable",
        b"content-type: application/json",
        b"retry-after: 1",
        b"connection: close",
        b"",
        encode(problem(descriptors.too_many_connections())),
    ]
)


class HttpListener:
    """Serves `address`, once `bind` or `serve` has given it a socket."""

    def __init__(self, supervisor: "Supervisor", address: Address) -> None:
        self._address = address
        self._policy = policy = supervisor.policy
        # Beyond loopback, the server's host names are unknown, so any is accepted with a token.
        hosts = None if address.loopback else ["*"]
        self._web = web = app(supervisor, hosts=hosts, origins=supervisor._origins)
        self._uvicorn = _configure(
            Router([Mount(address.path, web)]) if address.path else web, policy
        )
        self._connections = Connections(policy.http_keep_alive)
        self._socket: socket.socket | None = None
        self._loop = asyncio.get_running_loop()
        self._setting_up: set[asyncio.Task[Any]] = set()
        descriptors.raise_limit()

    @property
    def address(self) -> str:
        return str(self._address)

    def bind(self) -> None:
        """Bind the address and serve it. Raises `unavailable` if it cannot be bound."""
        address = self._address
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        where = address.host, address.port
        try:
            sock = socket.create_server(where, family=family, backlog=BACKLOG)
        except OSError as exc:
            why = f"cannot listen on {address}: {exc.strerror}"
            raise RemoorError("unavailable", why) from None
        self._address = replace(address, port=sock.getsockname()[1])
        self.serve(Sockets(sock))

    def serve(self, sockets: Sockets) -> None:
        """Serve these sockets, which this listener then owns."""
        self._socket = sockets.listening
        self._connections.leaving = self._web.shared.leaving = False
        close_listener_in_children(self._socket)
        _set_options(self._socket, self._policy.client_timeout)
        self._accept_when_ready()
        for sock in sockets.connections:
            self._serve(sock)

    def detach(self) -> Sockets:
        """Stop accepting, and give away the socket and the connections that have no request.

        Closing such a connection could cross with its client's next request. Requests under way
        go on here, except for the event streams that have no end, which their clients resume.
        """
        sockets = Sockets(self._stop_accepting())
        self._web.shared.leave()
        idle = [each for each in self._connections.open if each.is_between_requests]
        with suppress(OSError):  # There is no descriptor for another copy.
            for connection in idle[:MAX_PASSED_CONNECTIONS]:
                sockets.connections.append(connection.detach())
        return sockets

    async def finish_requests(self, seconds: float | None) -> None:
        """Free the port, and wait for up to `seconds` for the requests that are under way.

        Requests that only wait for a turn's end are then answered with its present status.
        """
        if self._socket:
            while self._accept(self._socket):  # Closing would reset those in the backlog.
                pass
            self._stop_accepting().close()
        await self._wait_for_requests(max(bound(seconds), LAST_REQUEST_SECONDS))
        self._web.shared.end_waits()
        await self._wait_for_requests(LINGER_SECONDS)

    async def close(self) -> None:
        """Free the port, end the streams, and give requests under way a moment to finish."""
        if self._socket:
            self._stop_accepting().close()
        if self._setting_up:
            await asyncio.wait(self._setting_up)
        connections = self._connections
        self._web.end_streams()
        for protocol in list(self._uvicorn.server_state.connections):
            protocol.shutdown()  # It closes the connection after the response that is under way.
        if connections.requests:
            await asyncio.wait(connections.requests, timeout=LINGER_SECONDS)
        for connection in list(connections.open):
            connection.abort()
        if connections.requests:
            await asyncio.wait(connections.requests, timeout=LINGER_SECONDS)
        for task in connections.requests:
            task.cancel()
        await asyncio.sleep(0)  # An aborted transport closes its socket in the next pass.

    def _stop_accepting(self) -> socket.socket:
        sock, self._socket = self._socket, None
        assert sock is not None
        self._loop.remove_reader(sock.fileno())
        self._connections.leaving = True
        return sock

    async def _wait_for_requests(self, seconds: float) -> None:
        """WebSockets and endless streams are not waited for. They end with the supervisor."""
        connections, deadline = self._connections, time.monotonic() + seconds
        while (now := time.monotonic()) < deadline:
            for connection, since in list(connections.idle.items()):
                if now - since > LAST_REQUEST_SECONDS and connection.is_between_requests:
                    connection.close()
            remaining = sum(not connection.is_websocket for connection in connections.open)
            if not self._setting_up and remaining <= len(self._web.shared.endless_streams):
                return
            await asyncio.sleep(0.02)

    def _accept_when_ready(self) -> None:
        if self._socket:
            self._loop.add_reader(self._socket.fileno(), self._accept, self._socket)

    def _accept(self, listening: socket.socket) -> bool:
        """Accept a few connections, and return whether more could be accepted at once."""
        short = descriptors.short_for_http()
        if short and self._connections.close_longest_idle():
            return False  # The closed connection frees its descriptor in the loop's next pass.
        for _ in range(ACCEPTS_PER_PASS):
            try:
                sock = listening.accept()[0]
            except (BlockingIOError, ConnectionAbortedError):
                return False
            except OSError:
                # No descriptor is left. The socket stays readable, so the loop would spin.
                self._loop.remove_reader(listening.fileno())
                self._loop.call_later(descriptors.RETRY_SECONDS, self._accept_when_ready)
                return False
            if short:
                _refuse(sock)
            else:
                self._serve(sock)
                if descriptors.short_for_http():
                    return False
        return not short

    def _serve(self, sock: socket.socket) -> None:
        config, state = self._uvicorn.config, self._uvicorn.server_state
        protocol: Any = config.http_protocol_class
        make_protocol = partial(protocol, config=config, server_state=state, app_state={})
        make_connection = partial(Connection, self._connections, make_protocol)
        task = self._loop.create_task(self._loop.connect_accepted_socket(make_connection, sock))
        self._setting_up.add(task)
        task.add_done_callback(self._setting_up.discard)


def _configure(web: ASGIApp, policy: Policy) -> uvicorn.Server:
    filter_uvicorn_logs()
    config = uvicorn.Config(
        track_requests(web),
        http=H11Protocol,
        ws=WebSocketsSansIOProtocol,
        log_config=None,
        lifespan="off",
        timeout_keep_alive=10**8,  # `Connection` closes idle connections.
        ws_max_size=max_body(policy),
        ws_per_message_deflate=False,
        ws_ping_interval=None,  # The link has pings of its own.
    )
    config.load()
    return uvicorn.Server(config)


def _set_options(sock: socket.socket, client_timeout: float | None) -> None:
    sock.setblocking(False)
    # Connections inherit these options. asyncio sets TCP_NODELAY only on sockets that it made.
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if client_timeout is not None and hasattr(socket, "TCP_USER_TIMEOUT"):
        # An event stream's reader cannot answer pings. This ends its connection when TCP has not
        # acknowledged our heartbeats for that long.
        milliseconds = min(int(max(client_timeout, 1) * 1000), 2**31 - 1)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)


def _refuse(sock: socket.socket) -> None:
    with sock, suppress(OSError):
        sock.setblocking(False)
        sock.send(_REFUSAL)
        sock.shutdown(socket.SHUT_WR)
        sock.recv(65536)  # Closing with a request unread would reset the connection.
