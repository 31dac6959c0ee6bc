"""What libzmq does not offer for one connection, asked of the kernel through its descriptor.

The descriptor is libzmq's, whose thread may close it at any moment. The number is then reused.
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

WANTED_DESCRIPTORS = 65536
SPARE_DESCRIPTORS = 128
"""Connections are turned away rather than take the last of these."""

_RESET = struct.pack("ii", 1, 0)  # A plain close would leave a blocked tcp sender waiting.
_TCP_INFO = struct.Struct("=128xQ")  # Linux's struct tcp_info, as far as tcpi_bytes_received.


def raise_limit() -> None:
    """libzmq aborts the process if it has no descriptor for an `ipc` peer, and the usual soft
    limit is only 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, WANTED_DESCRIPTORS)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def running_out(descriptor: int) -> bool:
    """A new descriptor gets the lowest free number, so that tells how many are in use."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return soft > 0 and soft - descriptor <= min(SPARE_DESCRIPTORS, soft // 4)


def bytes_sent_to(descriptor: int, *, tcp: bool) -> int:
    """How much the peer has sent, at least. Linux counts it for tcp; else it is what is unread."""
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


def hang_up(descriptor: int, still_meant: Callable[[], bool]) -> None:
    """End the connection, which libzmq then takes for the peer's doing.

    A duplicate cannot change its meaning. So if `still_meant` holds after it was made, the
    duplicate is the connection that was meant.
    """
    with suppress(OSError):
        # Closing the duplicate of a file would drop this process's locks on it.
        if still_meant() and stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            with socket.fromfd(descriptor, socket.AF_UNIX, socket.SOCK_STREAM) as duplicate:
                if still_meant():
                    duplicate.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
                    duplicate.shutdown(socket.SHUT_RDWR)
