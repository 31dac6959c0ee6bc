"""Serves one route: authenticate, parse, and answer through a client that ends with the request."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from remoor._tracing import trace_headers
from remoor.protocol.errors import RemoorError
from remoor.web._access import Access
from remoor.web._backend import Backend
from remoor.web._calls import Call, Shared, read_body, read_query
from remoor.web._json import Reply
from remoor.web._routes import Route
from remoor.web._socket import LINGER_SECONDS
from remoor.web._stream_writer import StreamWriter

PIECE_BYTES = 64 * 1024


@dataclass(frozen=True)
class Endpoint:
    """The ASGI app of one route.

    A request that writes runs to its end, even if its client disconnects. A GET may last for ever,
    so it runs as a task of its own, which is cancelled when its client leaves or the server stops.
    The same holds for a stream with which a write is answered.
    If a request's credentials are revoked, its client ends, and so every call through it raises.
    """

    backend: Backend
    access: Access
    route: Route
    shared: Shared

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        grant = await self.access.grant(request)
        policy, client = await self.backend.policy(), self.backend.client(grant)
        client._connection.keeps_packed = True
        client._connection.trace = trace_headers(request.headers)
        with closing(self.access.reauth(request, grant, policy, client._connection.revoke)):
            await self._serve(Call(request, grant, client, policy, self.shared), send)

    async def _serve(self, call: Call, send: Send) -> None:
        takes = self.route.takes
        if self.route.method == "GET":
            query = takes and read_query(call.request, takes)
            await self._read(call, partial(self._answer, call, query), send)
            return
        with suppress(ClientDisconnect):
            body: object = None
            if takes and not self.route.reads_body:
                text = await read_body(call.request, call.policy)
                body = await self.shared.converter.parse(call.grant.tenant, text, takes)
            await self._answer(call, body, send)

    async def _answer(self, call: Call, arguments: object, send: Send) -> None:
        await call.wait_for_slice()
        async with call.client:
            response = await self.route.handler(call, arguments) or Response(status_code=204)
            if isinstance(response, Reply):
                await _send_reply(call, response, send)
            elif isinstance(response, StreamWriter) and self.route.method != "GET":
                stream = partial(response, call.request.scope, call.request.receive)
                await self._read(call, stream, send)
            else:
                await response(call.request.scope, call.request.receive, send)

    async def _read(
        self, call: Call, answer: Callable[[Send], Coroutine[None, None, None]], send: Send
    ) -> None:
        started = finished = False

        async def tracked(message: Message) -> None:
            nonlocal started, finished
            await send(message)
            started = True
            finished = message["type"] == "http.response.body" and not message.get("more_body")

        answering = asyncio.create_task(answer(tracked))
        disconnect = asyncio.create_task(_wait_for_disconnect(call.request.receive))
        self.shared.reads.add(answering)
        try:
            await asyncio.wait([answering, disconnect], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.shared.reads.discard(answering)
            disconnect.cancel()
            if not finished:  # A server also reports a disconnect once the response is complete.
                answering.cancel()
            await asyncio.wait([answering, disconnect])
        if not answering.cancelled():
            answering.result()
        elif not started:
            raise RemoorError("unavailable", "the server is stopping; try again")
        elif not finished:
            with suppress(OSError):
                async with asyncio.timeout(LINGER_SECONDS):
                    await send({"type": "http.response.body", "body": b""})


async def _send_reply(call: Call, reply: Reply, send: Send) -> None:
    parts = await _encode_in_parts(call, reply.value)
    reply.headers["content-length"] = str(sum(map(len, parts)))
    status, headers = reply.status_code, reply.raw_headers
    await send({"type": "http.response.start", "status": status, "headers": headers})
    pieces = (p[at : at + PIECE_BYTES] for p in parts for at in range(0, len(p), PIECE_BYTES))
    piece = next(pieces)
    for following in pieces:
        await send({"type": "http.response.body", "body": piece, "more_body": True})
        await call.wait_for_slice()
        piece = following
    await send({"type": "http.response.body", "body": piece})


async def _encode_in_parts(call: Call, value: object) -> list[bytes]:
    """A list can be as long as a tenant likes, so it is encoded a few members at a time."""
    if not isinstance(value, list):
        return [await call.encode(value) + b"\n"]
    parts, part = [], bytearray(b"[")
    for index, member in enumerate(value):
        if len(part) >= PIECE_BYTES:
            parts.append(bytes(part))
            part.clear()
            await call.wait_for_slice()
        part += b"," if index else b""
        part += await call.encode(member)
    return [*parts, bytes(part + b"]\n")]


async def _wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
