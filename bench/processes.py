"""The Linux calls that keep our processes accounted for. Only descendants are ever signalled."""

import contextlib
import ctypes
import fcntl
import os
import resource
import signal
import socket
import struct
import time

import psutil

_libc = ctypes.CDLL(None, use_errno=True)

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1

UNSHARE = ("unshare", "--map-root-user", "--net")
"""Runs a command in a new network namespace, which has only a loopback interface."""


def cpu_seconds(pid: int) -> float:
    """Read a process's own CPU clock, because the figures in /proc move in steps of 10 ms."""
    clock = ctypes.c_int()
    if error := _libc.clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def die_with_parent() -> None:
    """Have the kernel end this process if its parent dies, as a killed harness cannot clean up."""
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)


def adopt_orphans() -> None:
    """Keep the children of a dead server among our descendants, where we can find them."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_descendants() -> None:
    """Kill and reap every descendant, by its id. A second Ctrl-C waits until that is done."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        deadline = time.monotonic() + 30
        while family := psutil.Process().children(recursive=True):
            if time.monotonic() > deadline:
                raise TimeoutError(f"these processes did not die: {[p.pid for p in family]}")
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(family, timeout=0.2)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def allow_many_files() -> None:
    """A thousand connections need more descriptors than the usual soft limit."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))


def require_only_loopback() -> None:
    """Refuse to go on if there is any way out; otherwise bring the loopback interface up."""
    if others := [name for _, name in socket.if_nameindex() if name != "lo"]:
        raise RuntimeError(
            f"this runs only in a network namespace with nothing but loopback, not beside {others}"
        )
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
