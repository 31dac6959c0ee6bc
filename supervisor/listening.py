"""`Listener`: the supervisor's end of an `ipc` or `tcp` address."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace

import zmq

from remoor._link.channel import Channel
from remoor._link.curve import check_key
from remoor._log import log
from remoor.protocol.address import Address
from remoor.protocol.errors import RemoorError
from remoor.supervisor.descriptors import raise_limit
from remoor.supervisor.router import Router
from remoor.supervisor.socket_file import BACKLOG, SocketFile

CLOSE_SECONDS = 0.5
"""How long `close` waits for peers to read their last frames."""
WATCH_SECONDS = 0.25
"""How often an `ipc` path is checked for still being ours."""

_CURVE_OVERHEAD = 33


class Listener:
    """Calls `accept` with a channel for each peer. `secret_key` encrypts `tcp`; `ipc` ignores it.

    An `ipc` path that is unlinked is bound again. If it has become another's, `on_displaced` is
    called, once: the peers are then connected to a supervisor that nobody else can reach.
    """

    def __init__(
        self,
        address: Address,
        accept: Callable[[Channel], None],
        *,
        secret_key: str | None,
        max_frame: int,
        on_displaced: Callable[[], None],
    ) -> None:
        key = _check(address, secret_key)
        raise_limit()
        self.address = str(address)
        self._loop = asyncio.get_running_loop()
        self._on_displaced = on_displaced
        self._file = SocketFile(address.path) if address.scheme == "ipc" else None
        self._watcher: asyncio.TimerHandle | None = None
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
                if self._file:
                    self._serve(self._file.bind())
                    self._watch(self._file)
                else:
                    listening = _bind_tcp(address)
                    self.address = str(replace(address, port=listening.getsockname()[1]))
                    self._serve(listening)
                self._resources = resources.pop_all()
        except (OSError, zmq.ZMQError) as exc:
            cause = exc.strerror or exc
            raise RemoorError("unavailable", f"cannot listen on {address}: {cause}") from None

    async def close(self) -> None:
        """Channels that are still open report `lost`. The address is free when this returns."""
        if self._watcher:
            self._watcher.cancel()
        if self._file:
            self._file.release()
        with self._resources, suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS):
                await self._router.dismiss_all()

    def _serve(self, listening: socket.socket) -> None:
        """Hand the socket to libzmq. Earlier ones stay: an unbind would end their connections."""
        with listening:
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
    """Refuse what must not be served, and return the key to use."""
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
