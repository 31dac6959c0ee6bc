"""`Listener`: the supervisor's end of an `ipc` or `tcp` address."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace

import zmq

from remoor._fork import close_in_children, close_listener_in_children
from remoor._link.channel import Channel
from remoor._link.curve import check_key
from remoor._log import log
from remoor.protocol.address import Address
from remoor.protocol.errors import RemoorError
from remoor.supervisor.transport.descriptors import raise_limit
from remoor.supervisor.transport.socket_file import BACKLOG, SocketFile
from remoor.supervisor.transport.sockets import Sockets
from remoor.supervisor.transport.zmq_router import Router

CLOSE_SECONDS = 0.5
"""How long `close` waits for peers to read their last frames."""
WATCH_SECONDS = 0.25
"""How often we check that the file at an `ipc` path is still our socket."""

_CURVE_OVERHEAD = 33


class Listener:
    """Binds `address`, and calls `accept` with a channel for each peer.

    `secret_key` encrypts `tcp`, and is ignored for `ipc`. If the file at an `ipc` path is removed,
    the path is bound again. If another program has taken the path, `on_displaced` is called once,
    because no new client can reach this supervisor. Raises `RemoorError` if the address cannot be
    bound. With `bind=False`, it waits for `serve`.
    """

    def __init__(
        self,
        address: Address,
        accept: Callable[[Channel], None],
        *,
        secret_key: str | None,
        max_frame: int,
        on_displaced: Callable[[], None],
        bind: bool = True,
    ) -> None:
        key = _check(address, secret_key)
        raise_limit()
        self.address = str(address)
        self._loop = asyncio.get_running_loop()
        self._on_displaced = on_displaced
        self._file = SocketFile(address.path) if address.scheme == "ipc" else None
        self._watcher: asyncio.TimerHandle | None = None
        self._listening: socket.socket | None = None
        """A copy of the socket that libzmq has, for a successor."""
        try:
            with ExitStack() as resources:
                context = zmq.Context()
                resources.callback(context.term)
                self._router = Router(context, accept, tcp=not self._file)
                resources.callback(self._router.close)
                router = self._router.socket
                router.maxmsgsize = max_frame + (_CURVE_OVERHEAD if key else 0)
                if key:
                    router.curve_server, router.curve_secretkey = True, key
                if bind and self._file:
                    self._serve(self._file.bind())
                    self._watch(self._file)
                elif bind:
                    listening = _bind_tcp(address)
                    self.address = str(replace(address, port=listening.getsockname()[1]))
                    self._serve(listening)
                self._resources = resources.pop_all()
        except (OSError, zmq.ZMQError) as exc:
            cause = exc.strerror or exc
            raise RemoorError("unavailable", f"cannot listen on {address}: {cause}") from None

    def serve(self, sockets: Sockets) -> None:
        """Accept from the socket that an earlier listener has detached."""
        self._serve(sockets.listening)
        if self._file:
            self._file.inherit()
            self._watch(self._file)

    def detach(self) -> Sockets:
        """Give the socket away, so that `close` leaves the address bound."""
        listening, self._listening, self._file = self._listening, None, None
        assert listening is not None
        return Sockets(listening)

    async def close(self) -> None:
        """Disconnect every peer and free the address. Open channels report `lost`."""
        if self._watcher:
            self._watcher.cancel()
        if self._file:
            self._file.release()
        if self._listening:
            self._listening.close()
        with self._resources, suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS):
                await self._router.disconnect_all()

    def _serve(self, listening: socket.socket) -> None:
        """Hand a listening socket to libzmq.

        An earlier socket for the same path is left bound, since unbinding would end its
        connections.
        """
        if self._listening:
            self._listening.close()
        with listening:
            self._listening = listening.dup()
            close_listener_in_children(listening)
            close_in_children(self._listening.fileno())
            listening.setblocking(False)
            # Given a socket, libzmq only checks the form of the address.
            endpoint = self.address if self._file else "tcp://127.0.0.1:0"
            self._router.bind(endpoint, listening.fileno())
            listening.detach()

    def _watch(self, file: SocketFile) -> None:
        try:
            if not file.is_ours():
                self._serve(file.bind())
                log.warning("socket was removed, and is bound again", address=self.address)
        except RemoorError as exc:
            log.error("socket was replaced", address=self.address, reason=exc.message)
            self._on_displaced()
            return
        except OSError as exc:
            log.warning("socket cannot be bound again yet", address=self.address, reason=str(exc))
        self._watcher = self._loop.call_later(WATCH_SECONDS, self._watch, file)


def _check(address: Address, secret_key: str | None) -> bytes | None:
    """Refuse an address that is unsafe to serve, and return the key to encrypt it with, if any."""
    if address.scheme not in ("ipc", "tcp"):
        raise RemoorError("invalid", f"{address} is not an ipc:// or tcp:// address")
    key = None if secret_key is None else check_key(secret_key, "secret_key")
    if not key and not address.loopback:
        raise RemoorError(
            "invalid", f"{address} is beyond loopback, and needs a secret_key from `remoor keygen`"
        )
    return key if address.scheme == "tcp" else None


def _bind_tcp(address: Address) -> socket.socket:
    host = "127.0.0.1" if address.host == "localhost" else address.host
    found = socket.getaddrinfo(host, address.port, type=socket.SOCK_STREAM)
    family, *_, where = min(found, key=lambda each: each[0])  # IPv4 first, as a client does.
    return socket.create_server(where, family=family, backlog=BACKLOG)
