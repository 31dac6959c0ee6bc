"""The private folder beside a SQLite file: its lock, and the sockets that a successor needs."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from remoor.protocol.address import MAX_PATH_BYTES
from remoor.protocol.errors import RemoorError


class RunFolder:
    def __init__(self, store: str) -> None:
        self.store = os.path.realpath(store)
        self.path = f"{self.store}-run"
        self._lock: int | None = None
        try:
            os.makedirs(os.path.dirname(self.store), 0o700, exist_ok=True)
            with suppress(FileExistsError):
                os.mkdir(self.path, 0o700)
            found = os.lstat(self.path)
        except OSError as exc:
            raise RemoorError(
                "invalid", f"cannot use the store {store!r}: {exc.strerror}"
            ) from None
        if found.st_uid != os.geteuid() or found.st_mode & 0o077:
            raise RemoorError("unsafe_socket", f"{self.path} must be your own folder, mode 0700")

    def lock(self) -> bool:
        """Become the store's one writer, if nobody is."""
        descriptor = os.open(self.file("lock"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        self._lock = descriptor
        return True

    def unlock(self) -> None:
        if self._lock is not None:
            fcntl.flock(self._lock, fcntl.LOCK_UN)  # A forked child may share the descriptor.
            os.close(self._lock)
            self._lock = None

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def names(self, suffix: str) -> list[str]:
        return sorted(n.removesuffix(suffix) for n in os.listdir(self.path) if n.endswith(suffix))

    def listen(self, name: str) -> socket.socket:
        self.remove(name)
        with self._socket(name) as (sock, path):
            sock.bind(path)
            sock.listen()
        return sock

    def connect(self, name: str) -> socket.socket:
        with self._socket(name) as (sock, path):
            sock.connect(path)
        return sock

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.file(name))

    @contextmanager
    def _socket(self, name: str) -> Iterator[tuple[socket.socket, str]]:
        """A socket's path is short, and a store's need not be: Linux can name a folder briefly."""
        folder = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        sock, path = socket.socket(socket.AF_UNIX), self.file(name)
        sock.setblocking(False)
        try:
            short = len(os.fsencode(path)) <= MAX_PATH_BYTES
            yield sock, path if short else f"/proc/self/fd/{folder}/{name}"
        except BaseException:
            sock.close()
            raise
        finally:
            os.close(folder)
