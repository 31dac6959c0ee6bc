"""The supervisor's connection to a worker's keeper. The keeper itself is `remoor/_keeper.py`."""

import asyncio
import signal
import socket
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

from remoor import _keeper
from remoor._fork import close_in_children
from remoor.protocol.policy import bound

# Reads are small because every line that is read is logged before the loop does anything else.
READ_BYTES = 4096


class Keeper:
    """Controls one command and all its descendants, which together are its tree.

    `on_output` gets each line that the tree prints. `on_exit` is called once, when the whole tree
    is dead, and gets the cause in words, such as "exited with status 3".
    """

    def __init__(
        self,
        control: socket.socket,
        on_output: Callable[[str], None],
        on_exit: Callable[[str], None],
        process: subprocess.Popen[bytes] | None = None,
        leftovers: Sequence[str] = (),
    ) -> None:
        self.pid = None if process is None else process.pid
        self._loop = asyncio.get_running_loop()
        self._control: socket.socket | None = control
        self._on_output = on_output
        self._on_exit = on_exit
        self._process = process
        self._leftovers = leftovers
        self._partial = b""
        self._reason: str | None = None
        self._released = False
        close_in_children(control.fileno())
        control.setblocking(False)
        self._loop.add_reader(control.fileno(), self._read, control)

    @classmethod
    def start(
        cls,
        argv: list[str],
        *,
        pass_fds: Sequence[int],
        listener: socket.socket | None,
        successor_timeout: float | None,
        on_output: Callable[[str], None],
        on_exit: Callable[[str], None],
        leftovers: Sequence[str] = (),
    ) -> Self:
        """Run `argv` under a new keeper, which removes the files in `leftovers` when it exits.

        Once this process has gone, the keeper kills the tree, unless a successor connects to the
        Unix socket `listener` within `successor_timeout` seconds. The caller may close `listener`
        and `pass_fds` as soon as this returns.
        """
        ours, theirs = socket.socketpair()
        listeners = [] if listener is None else [listener.fileno()]
        command = _keeper.command_line(
            "worker",
            argv,
            control=[theirs.fileno()],
            door=[*listeners],
            linger=[bound(successor_timeout)],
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
                    pass_fds=[theirs.fileno(), *listeners, *pass_fds],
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
        """Take over a running keeper, given a socket that is connected to its listener."""
        return cls(connected, on_output, on_exit)

    def kill(self) -> None:
        """Have the keeper kill the tree. `on_exit` follows."""
        self._send("kill")
        if self._process is not None and self._control is not None:
            # A keeper that was sent SIGSTOP would not read the command.
            _keeper.send_signal(self._process.pid, signal.SIGCONT)

    def lease(self, deadline: float) -> None:
        """Have the tree killed at this `time.monotonic()`, unless a later lease comes first."""
        self._send(f"lease {deadline}")

    def release(self) -> None:
        """Leave the keeper to a successor. There are no callbacks from now on."""
        self._released = True
        self._hang_up()

    def _send(self, command: str) -> None:
        if self._control is not None:
            with suppress(OSError):  # If the keeper has gone, `_read` is about to find out.
                self._control.send(f"{command}\n".encode())

    def _read(self, control: socket.socket) -> None:
        try:
            data = control.recv(READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            # A keeper that exits with a command unread resets the socket, and uvloop then calls
            # a reader only once more. Adding the reader anew gets us a call for the end as well.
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
            self._loop.call_soon(self._wait_for_exit, 0.001)

    def _wait_for_exit(self, pause: float) -> None:
        """Collect the keeper's status, and report the exit.

        This polls, because SIGCHLD belongs to the host program. A keeper exits right after it hangs
        up, unless it has passed to a successor.
        """
        process = self._process
        if process is not None and process.poll() is None:
            self._loop.call_later(pause, self._wait_for_exit, min(pause * 2, 1))
            return
        if process is not None and self._reason is None:
            self._reason = _keeper.describe(process.returncode)
            if process.returncode < 0:
                # A keeper that was killed could not clean up, so do it here. Its process group is
                # safe to signal, because an id is not reused while a group with that id exists.
                _keeper.send_signal(-process.pid, signal.SIGKILL)
                for path in self._leftovers:
                    _keeper.remove(path)
        if not self._released:
            self._on_exit(self._reason or "lost with its keeper")
