"""An agent's subprocesses, each under a keeper (see `remoor/_keeper.py`).

The process that the caller gets is a proxy for the command: it has the command's streams and
exit status but a pid of its own. The keeper behind it kills the command's whole tree when it is
told to, or when our end of its control socket closes because this process has died.
"""

import asyncio
import concurrent.futures
import grp
import os
import pwd
import signal
import socket
import subprocess
import threading
from asyncio.subprocess import Process, SubprocessStreamProtocol
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from remoor import _fork, _keeper
from remoor.protocol.errors import RemoorError

KILL_SECONDS = 5
STREAM_LIMIT_BYTES = 64 * 1024  # asyncio's default


class Subprocesses:
    """Everything that one agent has spawned. Create it on the worker's loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._trees: dict[_Tree, concurrent.futures.Future[None]] = {}
        self._killed = False
        self._lock = threading.Lock()  # Any thread may call `popen`.

    @property
    def any_alive(self) -> bool:
        return bool(self._trees)

    async def spawn(self, *argv: Any, **options: Any) -> Process:
        """Do as `asyncio.create_subprocess_exec` does, with the same options on every loop."""
        loop = asyncio.get_running_loop()
        limit = options.pop("limit", STREAM_LIMIT_BYTES)
        # uvloop refuses these options, even with values that asyncio's own loop accepts. The size
        # of a pipe is only a hint, and uvloop uses sockets for the streams.
        options.pop("pipesize", None)
        for name in ("text", "encoding", "errors"):
            if options.pop(name, None):
                raise ValueError(f"{name} cannot be set: the streams of async code are bytes")
        streams: dict[str, Any] = {"stdin": None, "stdout": None, "stderr": None}
        with self._starting(argv, options) as tree:
            transport, protocol = await loop.subprocess_exec(
                lambda: SubprocessStreamProtocol(limit, loop),
                *tree.command,
                **streams | tree.options,
            )
            process = _Process(transport, protocol, loop)
            process.tree = tree
            tree.started(lambda: process.returncode)
            try:
                tree.report.setblocking(False)
                tree.check(await loop.sock_recv(tree.report, 16))
            except OSError:
                await process.communicate()
                raise
        return process

    def popen(self, *argv: Any, **options: Any) -> subprocess.Popen[Any]:
        """Do as `subprocess.Popen` does, on any thread."""
        with self._starting(argv, options) as tree:
            process = _Popen(tree.command, **tree.options)
            process.tree = tree
            tree.started(process.poll)
            try:
                tree.check(tree.report.recv(16))
            except OSError:
                process.communicate()
                raise
        return process

    async def kill(self) -> None:
        """Kill every tree, and wait up to `KILL_SECONDS` for them to be dead."""
        with self._lock:
            self._killed = True
            trees = dict(self._trees)
        for tree in trees:
            tree.order("kill")
        if trees:
            await asyncio.wait(map(asyncio.wrap_future, trees.values()), timeout=KILL_SECONDS)

    @contextmanager
    def _starting(self, argv: tuple[Any, ...], options: dict[str, Any]) -> Iterator["_Tree"]:
        with self._lock:
            if self._killed:
                raise RemoorError("unavailable", "this agent has stopped, and can spawn no more")
            tree = _Tree(argv, options)
            self._trees[tree] = asyncio.run_coroutine_threadsafe(self._watch(tree), self._loop)
        try:
            yield tree
        except BaseException:
            tree.order("kill")
            raise
        finally:
            tree.close_keeper_ends()
            tree.report.close()

    async def _watch(self, tree: "_Tree") -> None:
        try:
            await tree.ended()
        finally:
            with self._lock:
                del self._trees[tree]


class _Tree:
    """How to start one command's keeper, and our end of its control socket."""

    def __init__(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        if len(arguments) == 1 and isinstance(arguments[0], list | tuple):
            arguments = tuple(arguments[0])
        argv = [os.fsdecode(argument) for argument in arguments]
        if not argv or not argv[0]:
            raise ValueError("spawn needs a program to run")
        if options.pop("shell", False):
            argv = ["/bin/sh", "-c", *argv]
        self._program = os.fsdecode(options.pop("executable", None) or argv[0])
        if any("\0" in word for word in (self._program, *argv)):
            raise ValueError("embedded null byte")  # uvloop would cut the word there instead.
        shared = list(options.get("pass_fds", ()))
        env = os.environ if options.get("env") is None else options["env"]
        options.pop("process_group", None)  # The keeper gives the command a group of its own.
        identity = _take_identity(options)

        self._control, control = socket.socketpair()
        self._control.setblocking(False)
        self.report, report = socket.socketpair()
        _fork.close_in_children(self._control.fileno())
        self._keeper_ends = (control, report)
        self._lock = threading.Lock()  # One thread may send while another closes the socket.
        self._poll: Callable[[], int | None] = lambda: 0
        passed = [*shared, control.fileno(), report.fileno()]
        self.options: dict[str, Any] = options | {"pass_fds": passed}
        self.command = _keeper.command_line(
            "spawn",
            argv,
            program=[self._program],
            control=[control.fileno()],
            report=[report.fileno()],
            share=shared,
            ctype=[env["LC_CTYPE"]] if "LC_CTYPE" in env else [],
            **identity,
        )

    def started(self, poll: Callable[[], int | None]) -> None:
        self._poll = poll
        self.close_keeper_ends()

    def close_keeper_ends(self) -> None:
        for end in self._keeper_ends:
            end.close()

    def check(self, report: bytes) -> None:
        """Raise the error, if any, that the keeper reports from starting the command."""
        if not report:
            raise ChildProcessError(f"the keeper of {self._program!r} died while starting")
        if errno := int(report):
            raise OSError(errno, os.strerror(errno), self._program)

    def order(self, order: str) -> None:
        with self._lock, suppress(OSError):  # The tree may be gone already.
            self._control.send(f"{order}\n".encode())

    def send_signal(self, number: int) -> None:
        self.order("kill" if number == signal.SIGKILL else f"signal {number:d}")

    async def ended(self) -> None:
        """Return once the keeper has gone and the proxy is reaped."""
        try:
            with suppress(ConnectionError):
                await asyncio.get_running_loop().sock_recv(self._control, 1)
        finally:
            with self._lock:
                self._control.close()
        pause = 0.001
        while self._poll() is None and pause < KILL_SECONDS:
            await asyncio.sleep(pause)
            pause *= 2
        self._poll = lambda: 0  # This breaks a reference cycle with the process.


def _take_identity(options: dict[str, Any]) -> dict[str, list[object]]:
    """Turn the options that say whom a command runs as into arguments for its keeper.

    uvloop does not know them. Also, a keeper that ran as the other user might be unable to read
    its own Python, and the command could kill it.
    """

    def number(given: str | int, look_up: Callable[[str], Any]) -> int:
        if isinstance(given, str):
            return int(look_up(given)[2])
        if not isinstance(given, int):
            raise TypeError(f"a user or a group is a name or a number, not {given!r}")
        if not 0 <= given < 2**32:
            raise ValueError(f"{given} is out of range for the id of a user or a group")
        return given

    identity: dict[str, list[object]] = {}
    if (umask := options.pop("umask", -1)) >= 0:
        identity["umask"] = [umask & 0o777]
    if (groups := options.pop("extra_groups", None)) is not None:
        if isinstance(groups, str):
            raise ValueError("extra_groups must be a list, not a string")
        identity["groups"] = [",".join(str(number(each, grp.getgrnam)) for each in groups)]
    if (group := options.pop("group", None)) is not None:
        identity["group"] = [number(group, grp.getgrnam)]
    if (user := options.pop("user", None)) is not None:
        identity["user"] = [number(user, pwd.getpwnam)]
    return identity


class _Process(Process):
    """A process whose signals go to the command, through its keeper."""

    tree: _Tree

    def send_signal(self, signal: int) -> None:
        self.tree.send_signal(signal)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


class _Popen(subprocess.Popen[Any]):
    tree: _Tree

    def send_signal(self, sig: int) -> None:
        self.tree.send_signal(sig)
