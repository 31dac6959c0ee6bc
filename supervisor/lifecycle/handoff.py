"""The exchange in which a new supervisor, the successor, takes over from a running one.

They talk over a Unix socket in the run folder. Each message begins with one byte:

1. `?` The successor asks, once its workers have imported the agent.
2. `@` The predecessor asks which addresses it wants, and the successor sends their list.
3. `S` and `C` The predecessor stops serving. For each address in the list it passes the listening
   socket, if it has one, and then the connections that are between two requests.
4. `>` The predecessor has closed the store. It passes the lock's descriptor.
5. `!` The successor confirms that it is ready, and only then begins to use the sockets.

The predecessor keeps its own copy of every descriptor until the confirmation. So no client finds
the port closed, and if the successor fails or hangs, the predecessor needs nothing from it in
order to serve again. It then sends `x` and the reason, which it may also do in place of step 2.

After a handoff, the predecessor's HTTP requests that are still under way need a supervisor. It
connects to the same socket for each, and sends `+` and the request's grant.

The two may be different versions of remoor, so the socket's name and the messages must not change.
The first release answers `?` with a bare `>`, once it has closed its sockets and freed the lock.
"""

import asyncio
import os
import socket
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Self, TypeVar

import msgspec

from remoor._link.channel import Channel
from remoor._link.stream import StreamChannel
from remoor._log import log
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.supervisor.transport.descriptors import RETRY_SECONDS, raise_limit
from remoor.supervisor.transport.sockets import Sockets
from remoor.supervisor.workers.run_folder import RunFolder

T = TypeVar("T")

SOCKET_NAME = "handoff"
STEP_TIMEOUT = 30
"""The seconds for which each side waits for the other, up to step 4."""
CONFIRM_TIMEOUT = 8
"""The seconds for which the predecessor waits for step 5. Nobody serves in that time, so it is less
than the default `timeout` of clients and the default `successor_timeout` of workers."""
DESCRIPTORS_PER_MESSAGE = 200

_REQUEST, _WHICH_ADDRESSES, _LISTENING, _CONNECTIONS = b"?", b"@", b"S", b"C"
_RELEASED, _CONFIRMED, _REFUSED, _CLIENT = b">", b"!", b"x", b"+"
_BROKEN = (OSError, msgspec.DecodeError, RemoorError)
"""The peer has gone, is too slow (`TimeoutError` is an `OSError`), or has sent nonsense."""


class Successor:
    """The predecessor's connection to a supervisor that has asked to take over."""

    def __init__(self, sock: socket.socket, addresses: list[str]) -> None:
        self.addresses = addresses
        self._socket = sock

    async def takes_over(self, lock: int, sockets: Mapping[str, Sockets]) -> bool:
        """Pass the lock and the sockets on. Return whether the successor confirms in time."""
        with self._socket as sock:
            with suppress(OSError):
                for address in self.addresses:
                    _send_sockets(sock, sockets.get(address))
                socket.send_fds(sock, [_RELEASED], [lock])
                await asyncio.wait_for(_readable(sock), CONFIRM_TIMEOUT)
                return sock.recv(1) == _CONFIRMED
            # After the shutdown, a confirmation is either here already or fails to be sent. So the
            # two sides cannot come to different conclusions.
            with suppress(OSError):
                sock.sendall(_REFUSED + _sized(f"this one was not ready in {CONFIRM_TIMEOUT}s"))
                sock.shutdown(socket.SHUT_RD)
            with suppress(OSError):
                return sock.recv(1) == _CONFIRMED
            return False


async def next_successor(
    folder: RunFolder, accept: Callable[[Channel, Grant], None], refusal: str | None
) -> Successor:
    """Wait until a successor asks to take over. The caller must hold the folder's lock.

    `accept` gets the predecessor's clients. Given a `refusal`, every successor is told that.
    """
    try:
        with folder.listen(SOCKET_NAME) as listener:
            while True:
                try:
                    sock, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:  # There is no descriptor for it at the moment.
                    await asyncio.sleep(RETRY_SECONDS)
                    continue
                with sock, suppress(*_BROKEN):
                    async with asyncio.timeout(STEP_TIMEOUT):
                        if successor := await _greet(sock, accept, refusal):
                            return successor
    finally:
        folder.remove(SOCKET_NAME)


async def _greet(
    sock: socket.socket, accept: Callable[[Channel, Grant], None], refusal: str | None
) -> Successor | None:
    kind = await _read(sock, 1)
    if kind == _CLIENT:
        grant = await _read_sized(sock, Grant)
        accept(StreamChannel(_take(sock.detach())), grant)
    elif kind == _REQUEST and refusal:
        log.warning("handoff refused", reason=refusal)
        sock.sendall(_REFUSED + _sized(refusal))
    elif kind == _REQUEST:
        sock.sendall(_WHICH_ADDRESSES)
        addresses = await _read_sized(sock, list[str])
        return Successor(_take(sock.detach()), addresses)
    return None


def connect_to_successor(folder: RunFolder, grant: Grant) -> Channel:
    """Return a client's channel to the supervisor that has taken over, or raise `unavailable`."""
    try:
        with folder.connect(SOCKET_NAME) as sock:
            sock.sendall(_CLIENT + _sized(grant))
            return StreamChannel(_take(sock.detach()))
    except OSError as exc:
        why = f"the supervisor that took over cannot be reached ({exc.strerror})"
        raise RemoorError("unavailable", why) from None


class Predecessor:
    """The successor's end. Leaving the block without `confirm` gives everything back.

    If no supervisor is running, `ask` is left out, and the other methods then do nothing.
    """

    def __init__(self, folder: RunFolder) -> None:
        self.sockets: dict[str, Sockets] = {}
        """What the predecessor has passed on, by address."""
        self._folder = folder
        self._socket: socket.socket | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for sockets in self.sockets.values():
            sockets.close()
        if self._socket:
            self._socket.close()

    @property
    def was_asked(self) -> bool:
        return self._socket is not None

    async def ask(self, addresses: list[str]) -> None:
        """Have the running supervisor stop, and pass on its lock and these addresses' sockets.

        Raises `unavailable` if it does not, and `conflict` if another takes the lock first.
        """
        folder = self._folder
        if addresses:
            raise_limit()  # The connections arrive before this process has made any listener.
        try:
            sock = self._socket = folder.connect(SOCKET_NAME)
            async with asyncio.timeout(STEP_TIMEOUT):
                sock.sendall(_REQUEST)
                lock = await self._receive(sock, addresses)
        except (OSError, msgspec.DecodeError):
            raise self._refusal() from None
        if lock:
            folder.borrow_lock(lock[0])
        elif not folder.lock():
            raise RemoorError("conflict", f"another supervisor took {folder.store}")

    def check_is_waiting(self) -> None:
        """Raise `unavailable` if the predecessor has given up on us, and serves again."""
        message = b""
        if self._socket:
            with suppress(OSError):
                message = self._socket.recv(4096)
        if message.startswith(_REFUSED):
            raise self._refusal(msgspec.msgpack.decode(message[5:]))

    def confirm(self) -> dict[str, Sockets]:
        """Make the handoff final, and return the sockets. Raises as `check_is_waiting` does."""
        if self._socket:
            try:
                self._socket.sendall(_CONFIRMED)
            except OSError:
                self.check_is_waiting()  # If it has died instead, we take over all the same.
        self._folder.own_lock()
        sockets, self.sockets = self.sockets, {}
        return sockets

    async def _receive(self, sock: socket.socket, addresses: list[str]) -> list[int]:
        """Take the predecessor's messages up to step 4, and return that one's descriptors."""
        remaining, address = iter(addresses), ""
        while True:
            await _readable(sock)
            kind, descriptors, flags, _ = socket.recv_fds(sock, 1, DESCRIPTORS_PER_MESSAGE)
            if flags & socket.MSG_CTRUNC:
                for descriptor in descriptors:
                    os.close(descriptor)
                raise self._refusal("its connections exceed this process's limit on open files")
            if kind == _RELEASED:
                return descriptors
            if kind == _WHICH_ADDRESSES:
                sock.sendall(_sized(addresses))
            elif kind == _LISTENING:
                address = next(remaining)
                if descriptors:
                    self.sockets[address] = Sockets(_take(descriptors[0]))
            elif kind == _CONNECTIONS:
                self.sockets[address].connections += map(_take, descriptors)
            else:
                raise self._refusal(await _read_sized(sock, str) if kind == _REFUSED else None)

    def _refusal(self, reason: str | None = None) -> RemoorError:
        what = f"the supervisor on {self._folder.store} did not hand over"
        return RemoorError("unavailable", f"{what}: {reason}" if reason else what)


def _send_sockets(sock: socket.socket, sockets: Sockets | None) -> None:
    def send(kind: bytes, passed: Iterable[socket.socket]) -> None:
        socket.send_fds(sock, [kind], [each.fileno() for each in passed])

    if sockets is None:
        sock.sendall(_LISTENING)
        return
    send(_LISTENING, [sockets.listening])
    for start in range(0, len(sockets.connections), DESCRIPTORS_PER_MESSAGE):
        send(_CONNECTIONS, sockets.connections[start : start + DESCRIPTORS_PER_MESSAGE])


def _take(descriptor: int) -> socket.socket:
    os.set_inheritable(descriptor, False)
    sock = socket.socket(fileno=descriptor)
    sock.setblocking(False)
    return sock


def _sized(value: object) -> bytes:
    data = msgspec.msgpack.encode(value)
    return len(data).to_bytes(4) + data


async def _read_sized(sock: socket.socket, shape: type[T]) -> T:
    size = int.from_bytes(await _read(sock, 4))
    return msgspec.msgpack.decode(await _read(sock, size), type=shape)


async def _read(sock: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        await _readable(sock)
        if not (part := sock.recv(size - len(data))):
            raise ConnectionError
        data += part
    return data


async def _readable(sock: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sock.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(sock.fileno())
