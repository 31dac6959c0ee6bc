"""The server's end of a WebSocket, as a `Channel` that the supervisor serves like any other."""

import asyncio
from collections import deque
from contextlib import closing, suppress

import msgspec
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

from remoor._link.channel import Channel, Receiver
from remoor.protocol.client import FROM_CLIENT, REVOKED, Hello
from remoor.protocol.errors import RemoorError
from remoor.protocol.link import Bye
from remoor.supervisor.transport.descriptors import check_room_for_stream
from remoor.web._access import Access
from remoor.web._backend import Backend

UNAUTHENTICATED_SECONDS = 10
UNAUTHENTICATED_BYTES = 64 * 1024
"""How long a connection may last, and how much it may send, before it has authenticated."""
LINGER_SECONDS = 1


class SocketRoute:
    """Authenticates after the upgrade, because a browser can neither set a header on a WebSocket
    nor see why one was refused. The token in `Hello` stands for `Authorization: Bearer`."""

    def __init__(self, backend: Backend, access: Access) -> None:
        self._backend = backend
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await receive()
        with suppress(OSError):  # An ASGI server raises this when the peer has gone.
            await send({"type": "websocket.accept"})
            channel = _SocketChannel(receive, send)
            try:
                async with asyncio.timeout(UNAUTHENTICATED_SECONDS):
                    if (hello := await channel.read()) is None:
                        return
                    request = WebSocket(_with_token(scope, hello), receive, send)
                    grant = await self._access.grant(request)
                check_room_for_stream()
                policy = await self._backend.policy()
                await self._backend.accept(channel, grant)
            except TimeoutError:
                await _refuse(send, RemoorError("unavailable", "authentication took too long"))
            except RemoorError as exc:
                await _refuse(send, exc)
            else:
                with closing(self._access.reauth(request, grant, policy, channel.revoke)):
                    await channel.run(hello)


def _with_token(scope: Scope, frame: bytes) -> Scope:
    messages = FROM_CLIENT.decode(frame) if len(frame) <= UNAUTHENTICATED_BYTES else []
    if not messages or not isinstance(messages[0], Hello):
        raise RemoorError("invalid", "the first message must be a hello, in a small binary frame")
    if (token := messages[0].token) is None:
        return scope
    headers = [header for header in scope["headers"] if header[0] != b"authorization"]
    return {**scope, "headers": [*headers, (b"authorization", b"Bearer " + token.encode())]}


async def _refuse(send: Send, exc: RemoorError) -> None:
    frame = msgspec.msgpack.encode([Bye(exc.code, exc.message)])
    await send({"type": "websocket.send", "bytes": frame})
    await send({"type": "websocket.close", "code": 1008})


class _SocketChannel(Channel):
    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._receiver: Receiver | None = None
        self._outgoing: deque[bytes] = deque()
        self._wake_writer = asyncio.Event()
        self._closed = asyncio.Event()

    def open(self, receiver: Receiver) -> None:
        self._receiver = receiver

    def write(self, frame: bytes) -> None:
        if self._receiver:
            self._outgoing.append(frame)
            self._wake_writer.set()

    def close(self) -> None:
        self._receiver = None
        self._closed.set()
        self._wake_writer.set()

    def revoke(self, why: RemoorError) -> None:
        """Say goodbye to both ends, and send the client nothing that was still waiting for it."""
        if receiver := self._receiver:
            goodbye = msgspec.msgpack.encode([Bye(REVOKED, why.message)])
            self._outgoing.clear()
            self.write(goodbye)
            receiver.frame(goodbye)
            self._report_loss()

    async def read(self) -> bytes | None:
        """The next frame, or None at the end. A text message reads as a malformed frame."""
        message = await self._receive()
        return (message.get("bytes") or b"") if message["type"] == "websocket.receive" else None

    async def run(self, first: bytes) -> None:
        reading = asyncio.create_task(self._read_all(first))
        writing = asyncio.create_task(self._write_all())
        try:
            await self._closed.wait()
            await asyncio.wait([writing], timeout=LINGER_SECONDS)
        finally:
            self._report_loss()
            reading.cancel()
            writing.cancel()

    async def _read_all(self, frame: bytes | None) -> None:
        try:
            while frame is not None and self._receiver:
                self._receiver.frame(frame)
                frame = await self.read()
        finally:
            self._report_loss()

    async def _write_all(self) -> None:
        # Some servers raise RuntimeError for a send that crosses the peer's close. Either way
        # the reading side reports the loss.
        with suppress(OSError, RuntimeError):
            while self._outgoing or self._receiver:
                if self._outgoing:
                    await self._send({"type": "websocket.send", "bytes": self._outgoing.popleft()})
                else:
                    self._wake_writer.clear()
                    await self._wake_writer.wait()
            await self._send({"type": "websocket.close", "code": 1000})

    def _report_loss(self) -> None:
        receiver = self._receiver
        self.close()
        if receiver:
            receiver.lost("the peer closed the WebSocket")
