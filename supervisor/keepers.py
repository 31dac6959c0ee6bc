"""The supervisor's end of a worker's keeper (see `remoor/_keeper.py`)."""

import asyncio
import signal
import socket
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

from remoor import _keeper
from remoor.protocol.policy import bound

# Small, because each line in it is logged before anything else gets the loop.
READ_BYTES = 4096


class Keeper:
    """One command's tree. `on_exit` is called once, when all of it is dead."""

    def __init__(
        self,
        control: socket.socket,
        on_output: Callable[[str], None],
        on_exit: Callable[[str], None],
        process: subprocess.Popen[bytes] | None = None,
        leftovers: Sequence[str] = (),
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._control: socket.socket | None = control
        self._on_output = on_output
        self._on_exit = on_exit
        self._process = process
        self._leftovers = leftovers
        self._partial = b""
        self._reason: str | None = None
        self._released = False
        control.setblocking(False)
        self._loop.add_reader(control.fileno(), self._read, control)

    @classmethod
    def start(
        cls,
        argv: list[str],
        *,
        pass_fds: Sequence[int],
        door: socket.socket | None,
        linger: float | None,
        on_output: Callable[[str], None],
        on_exit: Callable[[str], None],
        leftovers: Sequence[str] = (),
    ) -> Self:
        """Run `argv` under a new keeper, which removes the files `leftovers` when it goes.

        Once we are gone it kills the tree, unless a successor connects to `door`, a listening
        Unix socket, within `linger` seconds. The caller may close `door` and `pass_fds` afterwards.
        """
        ours, theirs = socket.socketpair()
        doors = [] if door is None else [door.fileno()]
        command = _keeper.command_line(
            "worker",
            argv,
            control=[theirs.fileno()],
            door=[*doors],
            linger=[bound(linger)],
            share=[*set(pass_fds)],
            leftover=[*leftovers],
        )
        with theirs:
            try:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno(), *doors, *pass_fds],
                    start_new_session=True,
                )
            except BaseException:
                ours.close()
                raise
        return cls(ours, on_output, on_exit, process, leftovers)

    @classmethod
    def adopt(
        cls,
        connected: socket.socket,
        *,
        on_output: Callable[[str], None],
        on_exit: Callable[[str], None],
    ) -> Self:
        """Take over the keeper whose door `connected` has reached."""
        return cls(connected, on_output, on_exit)

    def kill(self) -> None:
        self._order("kill")
        if self._process is not None and self._control is not None:
            # A stopped keeper would not read the order.
            _keeper.send_signal(self._process.pid, signal.SIGCONT)

    def lease(self, deadline: float) -> None:
        """Have the tree killed at this `time.monotonic()`, unless a later lease comes first."""
        self._order(f"lease {deadline}")

    def release(self) -> None:
        """Leave the keeper to a successor. There are no callbacks from now on."""
        self._released = True
        self._hang_up()

    def _order(self, order: str) -> None:
        if self._control is not None:
            with suppress(OSError):  # If the keeper has gone, `_read` is about to find out.
                self._control.send(f"{order}\n".encode())

    def _read(self, control: socket.socket) -> None:
        try:
            data = control.recv(READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            # A keeper that exits with an order unread resets the socket. uvloop then calls
            # a reader only once, which is too few for both the last lines and the end.
            self._loop.remove_reader(control.fileno())
            self._loop.add_reader(control.fileno(), self._read, control)
        else:
            self._hang_up()
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            text = line[1:].decode(errors="replace")
            if line.startswith(b"x"):
                self._reason = text
            elif not self._released:
                self._on_output(text)

    def _hang_up(self) -> None:
        if self._control is not None:
            self._loop.remove_reader(self._control.fileno())
            self._control.close()
            self._control = None
            self._loop.call_soon(self._reap, 0.001)

    def _reap(self, pause: float) -> None:
        """Poll, since SIGCHLD belongs to the host. Only a keeper that has left us takes long."""
        process = self._process
        if process is not None and process.poll() is None:
            self._loop.call_later(pause, self._reap, min(pause * 2, 1))
            return
        if process is not None and self._reason is None:
            self._reason = _keeper.describe(process.returncode)
            if process.returncode < 0:
                # Do what a killed keeper could not. No id is reused while its group has members.
                _keeper.send_signal(-process.pid, signal.SIGKILL)
                for path in self._leftovers:
                    _keeper.remove(path)
        if not self._released:
            self._on_exit(self._reason or "lost with its keeper")
