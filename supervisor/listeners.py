"""All the addresses that one supervisor listens on."""

import importlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol

from remoor.protocol.address import parse
from remoor.protocol.client import FRAME_SLACK
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import Policy


class _Listening(Protocol):
    address: str

    async def close(self) -> None: ...


class Listeners:
    def __init__(
        self,
        supervisor: object,
        listen: str | Iterable[str],
        has_auth: bool,
        secret_key: str | None,
        policy: Policy,
    ) -> None:
        self.addresses: list[str] = []
        self._wanted = [parse(text) for text in ([listen] if isinstance(listen, str) else listen)]
        self._supervisor = supervisor
        self._secret_key = secret_key
        self._max_frame = policy.value_bytes + FRAME_SLACK
        self._open: list[_Listening] = []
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
                importlib.import_module("remoor.web.listening")  # Fail early without the extra.

    async def open(self, accept: Callable[..., None], on_displaced: Callable[[], None]) -> None:
        """Bind all, or raise. Opened again, it takes the ports that it had."""
        bound: dict[int, str] = {}
        # ZeroMQ last: nothing is awaited from there on, so no client arrives before the node.
        for index, address in sorted(enumerate(self._wanted), key=lambda a: a[1].scheme != "http"):
            if address.scheme == "http":
                web = importlib.import_module("remoor.web.listening")
                listener = await web.HttpListener.start(self._supervisor, address)
            else:
                from remoor.supervisor.listening import Listener

                listener = Listener(
                    address,
                    partial(accept, same_user=address.scheme == "ipc"),
                    secret_key=self._secret_key if address.scheme == "tcp" else None,
                    max_frame=self._max_frame,
                    on_displaced=on_displaced,
                )
            self._open.append(listener)
            bound[index] = listener.address
        self.addresses = [bound[index] for index in sorted(bound)]
        self._wanted = [parse(address) for address in self.addresses]

    async def close(self) -> None:
        while self._open:
            await self._open.pop().close()
