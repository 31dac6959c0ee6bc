"""The client's end of `ipc` and `tcp`: one ZeroMQ DEALER socket for each connection."""

import asyncio
import atexit
import ipaddress
import os
import secrets
import socket
import weakref
from collections import deque
from contextlib import suppress
from dataclasses import replace

import zmq

from remoor._fork import close_in_children
from remoor._link.channel import Channel, Receiver
from remoor._link.curve import check_key
from remoor._link.pump import LINGER_SECONDS, NOBLOCK, ROUTING_ID_BYTES, Pump, Socket, send
from remoor._link.socket_path import check_path, same_user
from remoor.protocol.address import Address
from remoor.protocol.errors import RemoorError

DIAL_SECONDS = 10.0
"""How long one attempt waits for a server that neither answers nor hangs up."""

# The client reconnects with a new socket, so libzmq must not reconnect by itself. But turning that
# off makes it discard unread messages when the server goes, so it is put off for days instead.
_NEVER_MS = 2**29
_EVENTS = zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL

_contexts: dict[int, zmq.Context[Socket]] = {}
"""The ZeroMQ contexts by process id, because a forked child cannot use its parent's."""
_pumps: weakref.WeakSet[Pump] = weakref.WeakSet()


async def dial(address: Address, server_key: str | None) -> Channel:
    """Make one attempt to connect. `unavailable` means that another may succeed.

    `ipc` ignores `server_key`.
    """
    key = _check(address, server_key)
    try:
        async with asyncio.timeout(DIAL_SECONDS):
            endpoint = await _resolve(address)
            channel = _Dealer(address, key)
            try:
                await channel.handshake(endpoint)
            except BaseException:
                channel.abort()
                raise
    except TimeoutError:
        raise RemoorError("unavailable", f"{address} gave no answer in {DIAL_SECONDS:g}s") from None
    except (OSError, zmq.ZMQError) as exc:
        raise RemoorError("unavailable", f"cannot connect to {address}: {exc.strerror}") from None
    return channel


def _check(address: Address, server_key: str | None) -> bytes | None:
    """Refuse what must not be dialled, and return the key to use."""
    if address.scheme == "ipc":
        if check_path(address.path) is None:
            raise _nobody_listens(address)
        return None
    if address.scheme != "tcp":
        raise RemoorError("invalid", f"{address} is not an ipc:// or tcp:// address")
    if not address.port:
        raise RemoorError("invalid", f"{address} needs the port that the supervisor was given")
    if server_key is not None:
        return check_key(server_key, "server_key")
    if not address.loopback:
        raise RemoorError(
            "invalid", f"{address} is beyond loopback: without server_key, a token goes in clear"
        )
    return None


async def _resolve(address: Address) -> Address:
    """Look the host up here. libzmq would do it on its I/O thread, and stall every connection."""
    if address.scheme == "ipc":
        return address
    if address.host == "localhost":
        return replace(address, host="127.0.0.1")
    with suppress(ValueError):
        ipaddress.ip_address(address.host)
        return address
    loop = asyncio.get_running_loop()
    found = await loop.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    *_, where = min(found, key=lambda each: each[0])  # IPv4 first, as a listener does.
    return replace(address, host=str(where[0]))


def _routing_id() -> bytes:
    """A random routing id. libzmq reserves those that start with a zero byte."""
    return bytes([1 + secrets.randbelow(255)]) + secrets.token_bytes(ROUTING_ID_BYTES - 1)


def _nobody_listens(address: Address) -> RemoorError:
    return RemoorError("unavailable", f"no supervisor is listening on {address}")


class _Dealer(Channel):
    """A ZeroMQ DEALER socket that makes one connection.

    ZeroMQ hides connections from its users, so each end marks them itself: its first empty frame,
    the greeting, says that the connection is open, and its second that it is closed.
    """

    def __init__(self, address: Address, key: bytes | None) -> None:
        self._address, self._key = address, key
        self._handshake_result: asyncio.Future[RemoorError | None] = asyncio.Future()
        self._receiver: Receiver | None = None
        self._early: deque[bytes] = deque()
        self._ended: RemoorError | None = None
        self._pump = Pump(
            _context(),
            zmq.DEALER,
            _EVENTS,
            read=self._read,
            on_event=self._event,
            on_idle=self._idle,
        )
        self._socket = self._pump.socket
        _pumps.add(self._pump)

    async def handshake(self, endpoint: Address) -> None:
        dealer = self._socket
        dealer.routing_id = _routing_id()
        dealer.reconnect_ivl = _NEVER_MS
        dealer.rcvhwm = 0  # With a full queue, libzmq would miss a close or lose the last frames.
        dealer.ipv6 = ":" in endpoint.host
        if self._key:
            dealer.curve_serverkey = self._key
            dealer.curve_publickey, dealer.curve_secretkey = zmq.curve_keypair()
        dealer.connect(str(endpoint))
        self.write(b"")
        if refusal := await self._handshake_result:
            raise refusal

    def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._pump.poke()

    def write(self, frame: bytes) -> None:
        if not self._pump.closed:
            try:
                send(self._socket, frame, NOBLOCK)
            except zmq.Again:  # libzmq has dropped the connection, and the monitor will say so.
                self._pump.read_events()
            self._pump.poke()

    def close(self) -> None:
        self.write(b"")  # A forked child may hold the connection open, so a close can go unseen.
        self._pump.close(0 if self._ended else LINGER_SECONDS)

    def abort(self) -> None:
        self._pump.close()

    def _read(self) -> int:
        receiver = self._receiver
        if receiver is None:
            return self._read_early()
        frame = self._early.popleft() if self._early else self._socket.recv(NOBLOCK)
        self._deliver(receiver, frame)
        return len(frame)

    def _read_early(self) -> int:
        """Read the server's greeting, or keep a frame that comes between it and `open`."""
        frame = self._socket.recv(NOBLOCK, copy=False)
        if self._handshake_result.done():
            self._early.append(frame.bytes)
        elif self._address.scheme == "ipc" and not same_user(frame):
            cause = f"the server on {self._address} is run by another user"
            self._handshake_result.set_result(RemoorError("unsafe_socket", cause))
        elif len(frame):
            cause = f"the server on {self._address} is not a remoor supervisor"
            self._handshake_result.set_result(RemoorError("invalid", cause))
        else:
            with suppress(OSError):  # libzmq closes the descriptor if the server has gone.
                close_in_children(frame.get(zmq.SRCFD))
            self._handshake_result.set_result(None)
        return len(frame)

    def _deliver(self, receiver: Receiver, frame: bytes) -> None:
        if frame:
            receiver.frame(frame)
        else:
            self.abort()
            receiver.lost(f"the supervisor on {self._address} closed the connection")

    def _event(self, event: int, detail: int) -> None:
        self._ended = self._ended or self._explain(event, detail)
        self._pump.poke()

    def _explain(self, event: int, detail: int) -> RemoorError:
        """Why the attempt failed, if this event comes before the server's greeting."""
        if event == zmq.EVENT_CONNECT_RETRIED:
            return _nobody_listens(self._address)
        cause = f"the server on {self._address} hung up during the handshake"
        if self._key:
            cause += ": check that it has a secret_key, and that server_key is its public key"
        elif self._address.scheme == "tcp":
            cause += ": if it has a secret_key, pass its public key as server_key"
        mismatch = (
            event == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
            and detail == zmq.PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH
        )
        return RemoorError("invalid" if mismatch else "unavailable", cause)

    def _idle(self) -> None:
        """Report a loss, now that every message which arrived before it has been read."""
        receiver = self._receiver
        if receiver is None:
            if self._ended and not self._handshake_result.done():
                self._handshake_result.set_result(self._ended)
            return
        while self._early and not self._pump.closed:
            self._deliver(receiver, self._early.popleft())
        if self._ended and not self._pump.closed:
            self._deliver(receiver, b"")


def _context() -> zmq.Context[Socket]:
    """The process's one ZeroMQ context, whose two threads serve any number of connections."""
    if os.getpid() not in _contexts:
        context = zmq.Context()
        context.set(zmq.MAX_SOCKETS, context.get(zmq.SOCKET_LIMIT))
        if _contexts.setdefault(os.getpid(), context) is not context:
            context.term()  # Another thread was first.
    return _contexts[os.getpid()]


@atexit.register
def _deliver_last_frames() -> None:
    """At exit, wait for closed sockets to send their last frames.

    This is skipped if a socket is still open, because libzmq would then wait for ever.
    """
    if os.getpid() in _contexts and all(pump.closed for pump in _pumps):
        _contexts.pop(os.getpid()).term()
