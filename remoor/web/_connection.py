"""One HTTP connection: a layer between its socket and uvicorn, for the limits that uvicorn lacks.

Like TLS, the layer is an asyncio protocol to the socket and a transport to the protocol above. It
learns what the bytes meant from the other side, as ASGI middleware. Only `is_between_requests` asks
uvicorn's parser. The layer adds these rules:

- A request's head must arrive within `UNAUTHENTICATED_SECONDS`, and an idle connection is closed
  after `http_keep_alive`.
- A WebSocket may send little until it has been answered, so a peer that has not authenticated
  cannot make us buffer a message of full size.
- uvicorn gets the bytes a piece at a time. It parses all that it is given at once, and one read
  from a socket can hold tens of thousands of tiny chunks or frames.
"""

import asyncio
import logging
import math
import socket
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from typing import Any, cast

import h11
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from remoor.web._scheduler import Scheduler
from remoor.web._socket import UNAUTHENTICATED_BYTES, UNAUTHENTICATED_SECONDS

PIECE_BYTES = 4096
PIECES_PER_PASS = 256
UNPARSED_BYTES = 64 * 1024
"""The socket is not read while more than this waits for uvicorn."""
MIN_IDLE_SECONDS = 1
"""A connection that was opened or used more recently is probably about to bring a request."""

_current: ContextVar["Connection"] = ContextVar("remoor's HTTP connection")
"""Set while uvicorn works for one of our connections, and so in the task of each request."""


class Connections:
    """The open connections of one listener, and what they share."""

    def __init__(self, keep_alive: float | None) -> None:
        self.keep_alive = keep_alive
        self.scheduler = Scheduler(PIECES_PER_PASS)
        self.open: set[Connection] = set()
        self.idle: dict[Connection, float] = {}
        """Since when each has had no request under way, with the longest idle first."""
        self.requests: set[asyncio.Task[Any]] = set()
        self.leaving = False
        """While this is set, each response tells the client that its connection will be closed."""

    def close_longest_idle(self) -> bool:
        """Make room for a new connection, and return whether there was one to close."""
        connection, since = next(iter(self.idle.items()), (None, 0))
        if connection is None or time.monotonic() - since < MIN_IDLE_SECONDS:
            return False
        connection.close()
        return True


class Connection(asyncio.Protocol, asyncio.Transport):
    """`make_protocol` returns uvicorn's protocol. The app must be wrapped by `track_requests`."""

    def __init__(self, group: Connections, make_protocol: Callable[[], asyncio.Protocol]) -> None:
        self._group = group
        self._protocol = make_protocol()
        self._context = copy_context()
        self._context.run(_current.set, self)
        self._unparsed = bytearray()
        self._bytes_allowed = math.inf
        self._requests = 0
        self._timer: asyncio.TimerHandle | None = None
        self.is_websocket = False
        self._head_begun = self._at_eof = self._paused = self._scheduled = False

    @property
    def is_between_requests(self) -> bool:
        """Whether all that was read has been answered, so that the next byte begins a request.

        Counting requests cannot tell: one may be refused before its body has arrived.
        """
        if self.is_websocket or self._unparsed or self._at_eof or self.is_closing():
            return False
        parser: h11.Connection = self._protocol.conn  # type: ignore[attr-defined]
        is_idle = parser.their_state is h11.IDLE and not parser.trailing_data[0]
        return is_idle and not self._socket.get_write_buffer_size()

    def detach(self) -> socket.socket:
        """Let go of the connection without the client's noticing, and return its socket."""
        original = self._socket.get_extra_info("socket")
        copy = socket.fromfd(original.fileno(), original.family, socket.SOCK_STREAM)
        self.close()
        return copy

    # As the socket's protocol.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self.write = self._socket.write  # type: ignore[method-assign]  # Output costs no more.
        self._group.open.add(self)
        self._group.idle[self] = time.monotonic()
        self._expect_head()
        self._protocol.connection_made(self)

    def data_received(self, data: bytes) -> None:
        self._unparsed += data
        if len(self._unparsed) > UNPARSED_BYTES:
            self._socket.pause_reading()
        self._parse_soon()

    def eof_received(self) -> bool:
        """Keep the socket open until what the peer sent before its end has been parsed."""
        self._at_eof = True
        return bool(self._unparsed)

    def connection_lost(self, exc: Exception | None) -> None:
        self._group.open.discard(self)
        self._group.idle.pop(self, None)
        self._close_after(None)
        self._unparsed.clear()
        self._protocol.connection_lost(exc)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    # As uvicorn's transport.

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._socket.get_extra_info(name, default)

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        """The connection has been upgraded to a WebSocket."""
        self._protocol = cast(asyncio.Protocol, protocol)
        self.is_websocket = True
        self._bytes_allowed = 2 * UNAUTHENTICATED_BYTES

    def pause_reading(self) -> None:
        self._paused = True

    def resume_reading(self) -> None:
        self._paused = False
        self._parse_soon()

    def is_closing(self) -> bool:
        return self._socket.is_closing()

    def close(self) -> None:
        self._group.idle.pop(self, None)
        self._socket.close()

    def abort(self) -> None:
        self._group.idle.pop(self, None)
        self._socket.abort()

    # As middleware.

    async def serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        def send_to_socket(message: Message) -> Awaitable[None]:
            if self._group.leaving and message["type"] == "http.response.start":
                message = {**message, "headers": [*message["headers"], (b"connection", b"close")]}
            elif message["type"] == "websocket.send":
                self._bytes_allowed = math.inf
            elif message["type"] == "websocket.close":
                self._bytes_allowed = UNAUTHENTICATED_BYTES
            return send(message)

        task = asyncio.current_task()
        assert task is not None
        self._group.requests.add(task)
        self._group.idle.pop(self, None)
        self._requests += 1  # The next one can begin as soon as this has sent its response.
        self._head_begun = False
        self._close_after(None)
        try:
            await app(scope, receive, send_to_socket)
        finally:
            self._group.requests.discard(task)
            self._requests -= 1
            if not self._requests and not self.is_closing():
                self._group.idle[self] = time.monotonic()
                self._close_after(self._group.keep_alive)

    def _parse_soon(self) -> None:
        if self._unparsed and not self._paused and not self._scheduled:
            self._scheduled = True
            self._group.scheduler.add(self, self._parse_piece)

    def _parse_piece(self) -> None:
        self._scheduled = False
        if self._paused or self.is_closing():
            return
        piece = bytes(self._unparsed[:PIECE_BYTES])
        del self._unparsed[:PIECE_BYTES]
        self._bytes_allowed -= len(piece)
        if self._bytes_allowed < 0:
            self.abort()
            return
        if not self._requests and not self._head_begun:
            self._expect_head()
        try:
            self._context.run(self._protocol.data_received, piece)
        except Exception:
            self.abort()  # As asyncio does when a protocol raises.
            raise
        if self._unparsed:
            self._parse_soon()
        elif self._at_eof:
            self.close()
        else:
            self._socket.resume_reading()

    def _expect_head(self) -> None:
        self._head_begun = True
        self._close_after(UNAUTHENTICATED_SECONDS)

    def _close_after(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        loop = asyncio.get_running_loop()
        self._timer = None if seconds is None else loop.call_later(seconds, self.close)


def track_requests(app: ASGIApp) -> ASGIApp:
    """Wrap an app, so that each `Connection` knows when it has a request under way."""

    async def tracked(scope: Scope, receive: Receive, send: Send) -> None:
        await _current.get().serve(app, scope, receive, send)

    return tracked


def filter_uvicorn_logs() -> None:
    """Drop uvicorn's access log, and its debug log, which has a WebSocket's token and payloads.

    uvicorn's own options for that would also silence a server that the host runs in this process.
    """
    logging.getLogger("uvicorn.access").addFilter(_is_from_another_server)
    logging.getLogger("uvicorn.error").addFilter(_has_no_payload)


def _is_from_another_server(record: logging.LogRecord) -> bool:
    return _current.get(None) is None


def _has_no_payload(record: logging.LogRecord) -> bool:
    return record.levelno > logging.DEBUG or _is_from_another_server(record)
