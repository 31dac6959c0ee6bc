"""The private folder beside a SQLite file, with its lock and the sockets for a successor."""

import fcntl
import os
import socket
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from remoor._fork import close_in_children, close_listener_in_children
from remoor._home import absolute
from remoor.protocol.address import MAX_PATH_BYTES
from remoor.protocol.errors import RemoorError


class RunFolder:
    """Creates the folder for the file `store`. Raises `unsafe_socket` if it is not all ours."""

    def __init__(self, store: str) -> None:
        self.store = os.path.realpath(absolute(store))
        self.path = f"{self.store}-run"
        self._lock: int | None = None
        self._lock_is_shared = False
        """During a handoff both supervisors have the lock, and neither may end the other's."""
        self._pid = os.getpid()
        try:
            os.makedirs(os.path.dirname(self.store), 0o700, exist_ok=True)
            with suppress(FileExistsError):
                os.mkdir(self.path, 0o700)
            is_private = self._make_private()
        except OSError as exc:
            raise RemoorError(
                "invalid", f"cannot use the store {store!r}: {exc.strerror}"
            ) from None
        if not is_private:
            why = f"{self.path} must be your own folder, with only your own files in it"
            raise RemoorError("unsafe_socket", why)

    def lock(self) -> bool:
        """Try to become the store's only writer, without waiting. Return whether that worked."""
        descriptor = os.open(self.file("lock"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        self._lock = descriptor
        close_in_children(descriptor)
        return True

    def lend_lock(self) -> int:
        """Return the lock's descriptor, for a successor's `borrow_lock`."""
        assert self._lock is not None
        self._lock_is_shared = True
        return self._lock

    def borrow_lock(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        close_in_children(descriptor)
        self._lock, self._lock_is_shared = descriptor, True

    def own_lock(self) -> None:
        """The handoff is over, and this supervisor is the one that serves."""
        self._lock_is_shared = False

    def unlock(self) -> None:
        if self._lock is not None:
            if not self._lock_is_shared:
                # Closing is not enough, because a forked child may hold a copy of the descriptor.
                fcntl.flock(self._lock, fcntl.LOCK_UN)
            os.close(self._lock)
            self._lock = None

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def names(self, suffix: str) -> list[str]:
        """Return the names of the files that end in `suffix`, without it."""
        return sorted(n.removesuffix(suffix) for n in os.listdir(self.path) if n.endswith(suffix))

    def listen(self, name: str) -> socket.socket:
        self.remove(name)
        with self._socket(name) as (sock, path):
            sock.bind(path)
            sock.listen()
        close_listener_in_children(sock)
        return sock

    def connect(self, name: str) -> socket.socket:
        with self._socket(name) as (sock, path):
            sock.connect(path)
        close_in_children(sock.fileno())
        return sock

    def remove(self, name: str) -> None:
        if os.getpid() == self._pid:  # A forked child may clean up as its tasks are cancelled.
            with suppress(FileNotFoundError):
                os.unlink(self.file(name))

    def _make_private(self) -> bool:
        """Close the folder to others, and return whether it and all that is in it are ours.

        Kubernetes opens every folder of a volume to the pod's group, each time that it mounts it.
        """
        found = os.lstat(self.path)
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
            return False
        if found.st_mode & 0o077:
            os.chmod(self.path, 0o700)
        for name in os.listdir(self.path):
            with suppress(FileNotFoundError):
                if os.lstat(self.file(name)).st_uid != os.geteuid():
                    return False
        return True

    @contextmanager
    def _socket(self, name: str) -> Iterator[tuple[socket.socket, str]]:
        """Give a new socket and a path to `name`, and close the socket if the block raises."""
        with self._short_path(name) as path:
            sock = socket.socket(socket.AF_UNIX)
            sock.setblocking(False)
            try:
                yield sock, path
            except BaseException:
                sock.close()
                raise

    @contextmanager
    def _short_path(self, name: str) -> Iterator[str]:
        """Give a path to `name` that fits in a socket's address, and lasts for the block.

        If the real one is too long, it goes through a descriptor of the folder. Only Linux's /proc
        allows that, and the alternative is a link in /tmp, which a container may not let us write.
        """
        if len(os.fsencode(self.file(name))) <= MAX_PATH_BYTES:
            yield self.file(name)
        elif os.path.isdir("/proc/self/fd"):
            folder = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
            try:
                yield f"/proc/self/fd/{folder}/{name}"
            finally:
                os.close(folder)
        else:
            with tempfile.TemporaryDirectory(prefix="remoor-", dir="/tmp") as private:
                os.symlink(self.path, f"{private}/run")
                yield f"{private}/run/{name}"
