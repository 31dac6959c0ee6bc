"""Planned handoff: the successor asks, the incumbent lets go, and the successor confirms.

Without the confirmation the incumbent takes everything back.
"""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from remoor.protocol.errors import RemoorError
from remoor.supervisor.run_folder import RunFolder

DOOR = "handoff"
STEP_TIMEOUT = 30

_ASK, _YIELD, _CONFIRM = b"?", b">", b"!"


class Successor:
    """The incumbent's view of one that has asked."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock

    async def takes_over(self) -> bool:
        """Say that the store and the addresses are free, and wait to hear that it serves."""
        with self._socket:
            return await _exchange(self._socket, _YIELD) == _CONFIRM


async def next_successor(folder: RunFolder) -> Successor:
    """The caller holds the lock, so the door is its own."""
    try:
        with folder.listen(DOOR) as door:
            while True:
                sock, _ = await asyncio.get_running_loop().sock_accept(door)
                if await _exchange(sock, b"") == _ASK:
                    return Successor(sock)
                sock.close()
    finally:
        folder.remove(DOOR)


@asynccontextmanager
async def taking_over(folder: RunFolder) -> AsyncIterator[None]:
    """Inside, the incumbent has let go. An exception gives everything back to it."""
    refusal = RemoorError("unavailable", f"the supervisor on {folder.store} did not hand over")
    try:
        sock = folder.connect(DOOR)
    except OSError:
        raise refusal from None
    with sock:
        if await _exchange(sock, _ASK) != _YIELD:
            raise refusal
        yield
        with suppress(OSError):
            sock.send(_CONFIRM)


async def _exchange(sock: socket.socket, word: bytes) -> bytes:
    loop = asyncio.get_running_loop()
    with suppress(OSError):  # TimeoutError is one.
        async with asyncio.timeout(STEP_TIMEOUT):
            if word:
                sock.send(word)
            return await loop.sock_recv(sock, 1)
    return b""
