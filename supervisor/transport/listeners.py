"""All the addresses that one supervisor listens on."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Protocol

from remoor.protocol.address import Address, parse
from remoor.protocol.client import FRAME_SLACK
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import Policy
from remoor.supervisor.transport.sockets import Sockets


class Listener(Protocol):
    @property
    def address(self) -> str:
        """Once it is bound, this has the port that was picked."""

    def serve(self, sockets: Sockets) -> None:
        """Accept from an earlier listener's sockets, which this one then owns."""

    def detach(self) -> Sockets:
        """Stop accepting, and give the sockets away. New clients wait in the backlog."""

    async def close(self) -> None: ...


class HttpListener(Listener, Protocol):
    def bind(self) -> None:
        """Accept from a new socket, or raise `unavailable`."""

    async def finish_requests(self, seconds: float | None) -> None:
        """Stop accepting, and wait for up to `seconds` for the requests that are under way."""


MakeHttpListener = Callable[[Address], HttpListener]


class Listeners:
    """Checks the addresses in `listen`, and raises `invalid` for one that is unsafe to serve.

    `load_http` is called only if there is an `http://` address. It returns the function that makes
    a listener for one, or raises if the web app is not installed.
    """

    def __init__(
        self,
        listen: str | Iterable[str],
        has_auth: bool,
        secret_key: str | None,
        policy: Policy,
        load_http: Callable[[], MakeHttpListener],
    ) -> None:
        self.addresses: list[str] = []
        self._wanted = [parse(text) for text in ([listen] if isinstance(listen, str) else listen)]
        self._load_http = load_http
        self._secret_key = secret_key
        self._max_frame = policy.value_bytes + FRAME_SLACK
        self._http: dict[str, HttpListener] = {}
        self._zmq: dict[str, Listener] = {}
        for address in self._wanted:
            if address.scheme not in ("ipc", "tcp", "http"):
                raise RemoorError("invalid", f"cannot listen on {address}: use ipc, tcp or http")
            if address.scheme != "ipc" and not has_auth:
                raise RemoorError("invalid", f"{address} needs auth (on the command line, --token)")
            if address.scheme == "tcp" and not address.loopback and not secret_key:
                raise RemoorError(
                    "invalid", f"{address} is beyond loopback, so it needs a secret_key (keygen)"
                )
            if address.scheme == "http":
                load_http()  # A missing extra is reported now, before any worker is started.

    @property
    def wanted(self) -> list[str]:
        return [str(address) for address in self._wanted]

    def open(
        self,
        accept: Callable[..., None],
        on_displaced: Callable[[], None],
        inherited: Collection[str] = (),
    ) -> None:
        """Bind every address, or raise. After a `close` or `detach`, this binds the same ports.

        `accept` gets a channel for each ZeroMQ peer. `on_displaced` is called if another program
        takes the path of an `ipc` address. The `inherited` addresses wait for `serve` instead.
        """
        bound = []
        for address in self._wanted:
            bind = str(address) not in inherited
            if address.scheme == "http":
                bound.append(self._open_http(address, bind))
                continue
            # Imported here so that a supervisor with no such address never loads libzmq.
            from remoor.supervisor.transport import zmq_listener

            listener = zmq_listener.Listener(
                address,
                partial(accept, same_user=address.scheme == "ipc"),
                secret_key=self._secret_key if address.scheme == "tcp" else None,
                max_frame=self._max_frame,
                on_displaced=on_displaced,
                bind=bind,
            )
            self._zmq[listener.address] = listener
            bound.append(listener.address)
        self.addresses = bound
        self._wanted = [parse(address) for address in bound]

    def serve(self, inherited: Mapping[str, Sockets]) -> None:
        for address, sockets in inherited.items():
            (self._http.get(address) or self._zmq[address]).serve(sockets)

    async def detach(self, addresses: Collection[str]) -> dict[str, Sockets]:
        """Return the sockets of these addresses, and free the other addresses.

        ZeroMQ peers are disconnected. HTTP requests that are under way go on.
        """
        kept = {}
        for address, listener in self._http.items():
            kept[address] = listener.detach()
            if address not in addresses:
                kept.pop(address).close()
        kept |= {at: listener.detach() for at, listener in self._zmq.items() if at in addresses}
        while self._zmq:
            await self._zmq.popitem()[1].close()
        return kept

    async def finish_requests(self, seconds: float | None) -> None:
        """Take no more HTTP connections, and give the requests under way this long to end."""
        await asyncio.gather(*(each.finish_requests(seconds) for each in self._http.values()))

    async def close(self) -> None:
        for listeners in (self._zmq, self._http):
            while listeners:
                await listeners.popitem()[1].close()

    def _open_http(self, address: Address, bind: bool) -> str:
        """A listener that was detached is used again, since it may still have requests."""
        listener = self._http.get(str(address)) or self._load_http()(address)
        if bind:
            listener.bind()
        self._http[listener.address] = listener
        return listener.address
