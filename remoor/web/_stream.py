"""A session's events as server-sent events, shaped so that a stock `EventSource` does right.

An `EventSource` reconnects whenever a stream ends, and gives up at any status but 200. So a
refusal that may pass is an empty 200, and a stream that is over leaves a last id that earns a 204.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Literal

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from remoor import Event
from remoor.protocol import cursor
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import bound
from remoor.web._calls import Call
from remoor.web._json import encode, problem

END = "end"
RETRY = b"retry: 1000\n"
HEARTBEAT_SECONDS = 15
BUFFER_BYTES = 64 * 1024
MEDIA_TYPE = "text/event-stream"
HEADERS = {"cache-control": "no-store", "x-accel-buffering": "no"}


class Following(msgspec.Struct):
    after: str | None = None
    role: Literal["owner", "viewer"] | None = None
    create: bool = True
    follow: bool = True
    until: str | None = None


async def stream_events(call: Call, query: Following) -> Response:
    """Stream the events after a cursor, or after `start`, up to the first of the kind `until`."""
    resumed = call.request.headers.get("last-event-id")
    if resumed == END:
        return Response(status_code=204)
    after = resumed or query.after
    if after not in (None, cursor.START):
        cursor.read(after)
    role = query.role or ("viewer" if call.grant.readonly else "owner")
    try:
        session = await call.open(role, create=query.create and role == "owner")
    except RemoorError as exc:
        # After a restart with no store, a viewer waits for an owner to recreate the session.
        if exc.code == "not_found" and role == "viewer" and resumed and listens(call.request):
            return come_back()
        raise
    # The first id fixes where a reconnect goes on from, even if no event came before it.
    after = after or (await call.client.inspect(call.key)).cursor
    events = session.events(after, follow=query.follow and call.request.method != "HEAD")
    return _EventStream(events, after, query.until, call.policy.client_timeout)


def listens(request: Request) -> bool:
    return MEDIA_TYPE in request.headers.get("accept", "")


def come_back() -> Response:
    return Response(RETRY + b"\n", headers=HEADERS, media_type=MEDIA_TYPE)


class _EventStream(Response):
    """One task gathers events while another writes, so what is ready leaves in one chunk."""

    media_type = MEDIA_TYPE

    def __init__(
        self,
        events: AsyncGenerator[Event, None],
        after: str,
        until: str | None,
        client_timeout: float | None,
    ) -> None:
        self.status_code = 200
        self.init_headers(HEADERS)
        self._events = events
        self._until = until
        self._client_timeout = client_timeout
        self._buffer = bytearray(RETRY + f"id: {after}\n\n".encode())
        self._filled = asyncio.Event()
        self._emptied = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        gathering = asyncio.create_task(self._gather())
        gathering.add_done_callback(lambda _: self._filled.set())
        heartbeat = min(HEARTBEAT_SECONDS, bound(self._client_timeout) / 3)
        try:
            while self._buffer or not gathering.done():
                self._filled.clear()
                if not self._buffer:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(heartbeat):
                            await self._filled.wait()
                chunk = bytes(self._buffer) or b":\n\n"
                self._buffer.clear()
                self._emptied.set()
                async with asyncio.timeout(self._client_timeout):
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
            gathering.result()
            await send({"type": "http.response.body", "body": b""})
        except OSError:
            pass  # The reader has gone, or stopped reading. It can resume from its last id.
        finally:
            gathering.cancel()
            await asyncio.wait([gathering])

    async def _gather(self) -> None:
        try:
            async with aclosing(self._events) as events:
                async for event in events:
                    head = f"id: {event.cursor}\nevent: {event.kind}\ndata: ".encode()
                    self._buffer += b"%b%b\n\n" % (head, encode(event))
                    self._filled.set()
                    if event.kind == self._until:
                        break
                    if len(self._buffer) >= BUFFER_BYTES:
                        self._emptied.clear()
                        await self._emptied.wait()
        except RemoorError as exc:
            if exc.retryable:
                return
            self._buffer += b"event: detached\ndata: %b\n\n" % encode(problem(exc))
        self._buffer += f"id: {END}\n\n".encode()
