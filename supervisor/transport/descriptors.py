"""The process's supply of descriptors, and what libzmq cannot do to a single connection.

A connection's descriptor belongs to libzmq, whose thread may close it at any moment. Its number may
then be reused for something else, and each function here must be harmless if that happens.
"""

import fcntl
import os
import resource
import socket
import stat
import struct
import sys
import termios
from collections.abc import Callable
from contextlib import suppress

from remoor.protocol.errors import RemoorError

WANTED_DESCRIPTORS = 65536
SPARE_DESCRIPTORS = 128
"""New connections are refused when only this many descriptors are left, or an eighth of the limit.
The rest are for the store, for new workers and for a handoff."""
RETRY_SECONDS = 0.1
"""How long a listener pauses when it has no descriptor for a connection."""

# This SO_LINGER value resets the connection. A plain close would leave a blocked sender waiting.
_RESET = struct.pack("ii", 1, 0)
_TCP_INFO = struct.Struct("=128xQ")  # Linux's struct tcp_info, as far as tcpi_bytes_received.


def raise_limit() -> None:
    """Raise the limit on open files, which is usually only 1,024.

    libzmq aborts the whole process if it has no descriptor left for an `ipc` peer.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, WANTED_DESCRIPTORS)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def running_out(descriptor: int) -> bool:
    """Whether few descriptors are left, judging by the number of one that was just opened.

    A new descriptor gets the lowest free number, so all the lower ones are in use.
    """
    return _leaves_few(descriptor, 1)


def short_for_http() -> bool:
    """Whether HTTP must stop. It stops first, so that browsers leave room for an operator."""
    return _few_are_left(2)


def check_room_for_stream() -> None:
    """Refuse a lasting connection that a host's own server, which knows no limit, has accepted."""
    if _few_are_left(1.5):
        raise too_many_connections()


def too_many_connections() -> RemoorError:
    return RemoorError("unavailable", "the server has too many open connections; try again later")


def _few_are_left(reserves: float) -> bool:
    try:
        probe = os.open(os.devnull, os.O_RDONLY)
    except OSError:
        return True
    os.close(probe)
    return _leaves_few(probe, reserves)


def _leaves_few(descriptor: int, reserves: float) -> bool:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return soft > 0 and soft - descriptor <= reserves * min(SPARE_DESCRIPTORS, soft // 8)


def bytes_sent_to(descriptor: int, *, tcp: bool) -> int:
    """Return a lower bound on the bytes that the peer has sent.

    Linux keeps the total for a TCP connection. Otherwise only the unread bytes can be counted.
    """
    try:
        if not tcp or sys.platform != "linux":
            unread = fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4))
            return int.from_bytes(unread, sys.byteorder)
        borrowed = socket.socket(socket.AF_INET, socket.SOCK_STREAM, 0, descriptor)
        try:
            info = borrowed.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        finally:
            borrowed.detach()
        return int(_TCP_INFO.unpack(info)[0])
    except (OSError, struct.error):
        return 0


def hang_up(descriptor: int, still_open: Callable[[], bool]) -> None:
    """Shut a connection down. To libzmq it looks as if the peer had done so.

    `still_open` says whether the number still belongs to that connection. It is asked again after
    the descriptor has been duplicated, because nobody else can close or reuse the duplicate.
    """
    with suppress(OSError):
        # Closing the duplicate of a file would drop this process's locks on it.
        if still_open() and stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            with socket.fromfd(descriptor, socket.AF_UNIX, socket.SOCK_STREAM) as duplicate:
                if still_open():
                    duplicate.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
                    duplicate.shutdown(socket.SHUT_RDWR)
