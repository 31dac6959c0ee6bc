"""The client's end of a WebSocket: one binary message is one frame.

It drives the `websockets` sans-I/O layer from the transport's callbacks, so a frame costs no task
switch, and closing leaves no task behind.
"""

import asyncio
import ssl
from contextlib import suppress
from functools import cache
from typing import cast

import msgspec

from remoor._fork import close_in_children
from remoor._link.channel import Channel, Receiver
from remoor.protocol.address import Address, is_loopback
from remoor.protocol.errors import RemoorError, missing_extra
from remoor.protocol.link import Bye

try:
    from websockets.asyncio.client import connect_http_proxy
    from websockets.client import ClientProtocol
    from websockets.exceptions import InvalidProxy, InvalidStatus, ProxyError
    from websockets.frames import DATA_OPCODES, Frame
    from websockets.protocol import State
    from websockets.proxy import Proxy, get_proxy, parse_proxy
    from websockets.uri import WebSocketURI
except ImportError:
    raise missing_extra("a ws:// or wss:// address", "web") from None

ROUTE = "/v1/ws"
DIAL_SECONDS = 10
LINGER_SECONDS = 1

MESSAGE_TOO_BIG = 1009
_TOO_BIG = msgspec.msgpack.encode(
    [Bye("too_large", "a message is over the WebSocket server's size limit; raise that limit")]
)
"""The frame that the link is given for that close code. After a plain loss of the connection, the
client would send the same message again, for ever."""


async def dial(address: Address, token: str | None) -> Channel:
    """Make one attempt to connect. `unavailable` means that another may succeed."""
    secure = address.scheme == "wss"
    path = address.path.rstrip("/").removesuffix(ROUTE) + ROUTE
    uri = WebSocketURI(secure, address.host, address.port, path, query="")
    channel = _WebSocketChannel(uri, token)
    try:
        async with asyncio.timeout(DIAL_SECONDS):
            await _connect(uri, channel)
            failure = await channel.handshake
    except (OSError, ProxyError) as exc:
        failure = exc
    except asyncio.CancelledError:
        channel.close()
        raise
    if failure:
        channel.close()
        raise _explain(address, failure)
    return channel


async def _connect(uri: WebSocketURI, channel: "_WebSocketChannel") -> None:
    loop, tls = asyncio.get_running_loop(), _tls() if uri.secure else None
    proxy = _proxy_for(uri)
    if proxy is None:
        await loop.create_connection(lambda: channel, uri.host, uri.port, ssl=tls)
        return
    tunnel = await connect_http_proxy(proxy, uri, ssl=_tls() if proxy.scheme == "https" else None)
    if tls:
        secured = await loop.start_tls(tunnel, channel, tls, server_hostname=uri.host)
        assert secured is not None
        tunnel = secured
    else:
        tunnel.set_protocol(channel)
    channel.connection_made(tunnel)


def _proxy_for(uri: WebSocketURI) -> Proxy | None:
    """A proxy could not reach this machine's loopback, whatever `NO_PROXY` says."""
    url = None if is_loopback(uri.host) else get_proxy(uri)
    if url is None:
        return None
    with suppress(InvalidProxy, ValueError):  # Their messages have the proxy's password.
        proxy = parse_proxy(url if "://" in url else f"http://{url}")
        if proxy.scheme in ("http", "https"):
            return proxy
    why = f"the proxy variable is not an http(s):// URL; fix it, or put {uri.host} in NO_PROXY"
    raise RemoorError("invalid", why)


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()  # Loading the system's authorities is slow.


def _explain(address: Address, failure: Exception) -> RemoorError:
    if isinstance(failure, ssl.SSLCertVerificationError):
        return RemoorError(
            "unsafe_socket",
            f"the certificate of {address} is not trusted ({failure.verify_message});"
            " for a private authority, set SSL_CERT_FILE",
        )
    if not isinstance(failure, InvalidStatus):
        return RemoorError("unavailable", f"cannot reach {address}: {str(failure) or 'timed out'}")
    status = failure.response.status_code
    answer = f"{address} answered HTTP {status}"
    if status >= 500 or status in (408, 429):
        return RemoorError("unavailable", answer)
    if status == 401:
        return RemoorError("unauthorized", f"{answer}; pass a token that it accepts")
    return RemoorError(
        "forbidden" if status == 403 else "invalid",
        f"{answer}; check the host name, and the prefix under which remoor is mounted",
    )


class _WebSocketChannel(Channel, asyncio.Protocol):
    def __init__(self, uri: WebSocketURI, token: str | None) -> None:
        self._loop = asyncio.get_running_loop()
        self.handshake: asyncio.Future[Exception | None] = self._loop.create_future()
        self._protocol = ClientProtocol(uri, max_size=None)
        self._protocol.debug = False  # Its debug log has the token and the payloads.
        self._request = self._protocol.connect()
        if token and token.isascii() and token.isprintable():
            self._request.headers["Authorization"] = f"Bearer {token}"
        self._transport: asyncio.Transport | None = None
        self._receiver: Receiver | None = None
        self._fragments: list[bytes] = []
        self._linger: asyncio.TimerHandle | None = None

    def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        if self._transport is None:
            self._loop.call_soon(self._report_loss)

    def write(self, frame: bytes) -> None:
        if self._protocol.state is State.OPEN:
            self._protocol.send_binary(frame)
            self._flush()

    def close(self) -> None:
        self._receiver = None
        if self._protocol.state is State.OPEN:
            self._protocol.send_close()
            self._flush()
        self._close_transport()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        close_in_children(transport.get_extra_info("socket").fileno())
        self._protocol.send_request(self._request)
        self._flush()

    def data_received(self, data: bytes) -> None:
        protocol = self._protocol
        protocol.receive_data(data)
        self._flush()
        for event in protocol.events_received():
            if not isinstance(event, Frame):
                self._finish_handshake(protocol.handshake_exc)
            elif event.opcode in DATA_OPCODES:
                self._fragments.append(bytes(event.data))
                if event.fin:
                    frame, self._fragments = b"".join(self._fragments), []
                    if self._receiver:
                        self._receiver.frame(frame)
        if protocol.close_expected():
            self._close_transport()
        if self._receiver and protocol.close_rcvd and protocol.close_rcvd.code == MESSAGE_TOO_BIG:
            self._receiver.frame(_TOO_BIG)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        if self._linger:
            self._linger.cancel()
        self._protocol.receive_eof()
        self._finish_handshake(
            self._protocol.handshake_exc or ConnectionError("it closed the connection")
        )
        self._report_loss()

    def _flush(self) -> None:
        for data in self._protocol.data_to_send():
            if data and self._transport and not self._transport.is_closing():
                self._transport.write(data)

    def _close_transport(self) -> None:
        if self._transport and not self._linger:
            self._transport.close()
            self._linger = self._loop.call_later(LINGER_SECONDS, self._transport.abort)

    def _finish_handshake(self, failure: Exception | None) -> None:
        if not self.handshake.done():
            self.handshake.set_result(failure)

    def _report_loss(self) -> None:
        receiver, self._receiver = self._receiver, None
        if receiver:
            receiver.lost("the server closed the WebSocket")
