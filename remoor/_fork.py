"""Keeps remoor's descriptors and signal handlers out of forked children.

A child that `os.fork` or `multiprocessing` makes inherits every open descriptor. As long as it
lives, a port that its parent has closed stays bound, a lock stays held, and the peers of a dead
parent see no end of file. So whatever opens such a descriptor names it here, and a new child
replaces each with /dev/null. It does not close them, because the objects that own them still
exist in the child, and would later close whatever had been given the same numbers.

The child also inherits objects whose threads and connections it lacks. They register with
`call_in_children`, so that they can refuse calls there, and leave their parent's work alone.
"""

import os
import signal
import socket
import stat
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

_Identity = tuple[int, int]

# Nothing is ever removed from these two tables, which are bounded by the limit on descriptors.
# An entry counts only while its number still refers to the same file.
_private: dict[int, _Identity] = {}
_listening: dict[int, Any] = {}
_callbacks: WeakKeyDictionary[Any, Callable[[Any], object]] = WeakKeyDictionary()


def call_in_children(owner: T, callback: Callable[[T], object]) -> None:
    """Call `callback(owner)` in each child that is forked while `owner` exists.

    The callback must not refer to its owner, which would then exist for ever.
    """
    _callbacks[owner] = callback


def close_in_children(descriptor: int) -> None:
    """Keep this open descriptor from children that are forked later."""
    _private[descriptor] = _identity(descriptor)
    _listening.pop(descriptor, None)


def close_listener_in_children(listener: socket.socket) -> None:
    """Keep a listening socket from forked children, and every connection that it accepts.

    libzmq and the web server accept connections without telling us their descriptors in time,
    so the child finds them by their local address.
    """
    close_in_children(listener.fileno())
    _listening[listener.fileno()] = listener.getsockname()


def reset_signals_in_children(numbers: Iterable[signal.Signals]) -> None:
    """Give forked children the handlers that these signals have now. Call it before changing them.

    An event loop hears of signals through a socket that a child shares. Without this, the SIGTERM
    of `multiprocessing.Process.terminate` would spare the child and stop its parent.
    """
    handlers = {number: signal.getsignal(number) for number in numbers}
    forking = threading.local()

    def block() -> None:
        # A signal can reach the child before it has run `reset`, so it has to wait until then.
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, handlers)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def reset() -> None:
        signal.set_wakeup_fd(-1)
        while handlers:  # The child's own children inherit whatever it installs.
            signal.signal(*handlers.popitem())
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=reset)


def _identity(descriptor: int) -> _Identity:
    found = os.fstat(descriptor)
    return found.st_dev, found.st_ino


def _is_unchanged(descriptor: int) -> bool:
    try:
        return _identity(descriptor) == _private[descriptor]
    except OSError:
        return False


def _local_address(descriptor: int) -> Any:
    with suppress(OSError):
        if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            borrowed = socket.SocketType(fileno=descriptor)
            try:
                return borrowed.getsockname() if borrowed.type == socket.SOCK_STREAM else None
            finally:
                borrowed.detach()
    return None


def _accepted_on(addresses: list[Any]) -> list[int]:
    """Return the descriptors of the connections that were accepted on any of these addresses."""

    def matches(local: Any, listening: Any) -> bool:
        if isinstance(local, tuple) and isinstance(listening, tuple):
            return local[1] == listening[1] and listening[0] in (local[0], "0.0.0.0", "::")
        return bool(local == listening)

    local = {number: _local_address(number) for number in map(int, os.listdir("/dev/fd"))}
    return [number for number in local if any(matches(local[number], a) for a in addresses)]


def _after_fork() -> None:
    for owner, callback in list(_callbacks.items()):
        callback(owner)
    _callbacks.clear()
    ours = list(filter(_is_unchanged, _private))
    if addresses := [_listening[number] for number in ours if number in _listening]:
        with suppress(OSError):  # There may be no /dev/fd to list.
            ours += _accepted_on(addresses)
    _private.clear()
    _listening.clear()
    if ours:
        null = os.open(os.devnull, os.O_RDWR)
        for number in ours:
            os.dup2(null, number, inheritable=False)
        os.close(null)


os.register_at_fork(after_in_child=_after_fork)
