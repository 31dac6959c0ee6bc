"""`SocketFile`: a supervisor's claim on an `ipc` path.

libzmq would replace whatever is at the path, be it another server's socket or a document. So the
socket is bound here, and then handed to libzmq.
"""

import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from remoor._link.socket_path import check_path
from remoor.protocol.errors import RemoorError

BACKLOG = 4096
LOCK_SECONDS = 2.0
"""How long to wait for the folder's lock, which its holder needs for a few system calls."""


class SocketFile:
    """Binds a path, and later tells whether the file there is still the one that it made.

    The file is recognised by its inode. An inode can be reused once its socket is closed, so call
    `release` before closing the socket.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._folder = os.path.dirname(path)
        self._bound: os.stat_result | None = None

    def bind(self) -> socket.socket:
        """Return a socket that listens at the path. Raises `RemoorError` if the path is taken."""
        check_path(self._path)
        _make_private(self._folder)
        with _locked(self._folder):
            if check_path(self._path):
                self._remove_stale()
            listening = socket.socket(socket.AF_UNIX)
            try:
                listening.bind(self._path)
                os.chmod(self._path, 0o600)
                listening.listen(BACKLOG)
                self._bound = os.lstat(self._path)
            except OSError:
                listening.close()
                raise
        return listening

    def inherit(self) -> None:
        """Take the file that is at the path as our own, since we have been given its socket."""
        with suppress(OSError):
            self._bound = os.lstat(self._path)

    def is_ours(self) -> bool:
        try:
            return self._bound is not None and os.path.samestat(os.lstat(self._path), self._bound)
        except OSError:
            return False

    def release(self) -> None:
        """Remove the file, unless another supervisor has replaced it."""
        # A failure only leaves a stale socket behind, which the next supervisor replaces.
        with suppress(OSError), _locked(self._folder):
            if self.is_ours():
                os.unlink(self._path)
        self._bound = None

    def _remove_stale(self) -> None:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(self._path)
            except (ConnectionRefusedError, FileNotFoundError):
                with suppress(FileNotFoundError):
                    os.unlink(self._path)
                return
            except BlockingIOError:
                pass  # The listener's backlog is full, so it is busy but alive.
        raise RemoorError(
            "unavailable",
            f"ipc://{self._path} is in use: another supervisor is already listening on it",
        )


def _make_private(folder: str) -> None:
    """Create missing folders with mode 0700. `os.makedirs` gives only the last its mode."""
    if not os.path.isdir(folder):
        _make_private(os.path.dirname(folder))
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)


@contextmanager
def _locked(folder: str) -> Iterator[None]:
    """Lock the folder, so that no other supervisor changes a path that we have just checked."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        deadline = time.monotonic() + LOCK_SECONDS
        while not _try_lock(descriptor):
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process keeps the folder {folder} locked")
            time.sleep(0.001)
        yield
    finally:
        # Closing is not enough, because a forked child may hold a copy of the descriptor.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
