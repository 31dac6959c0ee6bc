"""The event loop of a worker and of `remoor serve`: uvloop, with asyncio's own subprocesses.

uvloop is much faster than asyncio's loop, but code that was written for asyncio fails on its
subprocesses. Their streams are sockets, so a command cannot open /dev/stdout. Options such as
`user` are refused. And it forks the whole process for each, which runs every library's fork hooks.

So this loop borrows asyncio's subprocesses and pipes. They use a few private methods of their
loop, which it supplies too. tests/worker/test_loop.py compares the two loops.
"""

import asyncio
import os
import threading
from asyncio import unix_events
from contextlib import suppress
from typing import Any

import uvloop

_asyncio: Any = asyncio.SelectorEventLoop


class _Subprocess(unix_events._UnixSubprocessTransport):  # type: ignore[name-defined, misc]
    """A subprocess whose exit is awaited by a thread, as asyncio does it where it has no pidfd."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._exited = asyncio.Event()
        threading.Thread(
            target=self._reap, args=(self._loop, self._proc), name="remoor waitpid", daemon=True
        ).start()

    def _reap(self, loop: asyncio.AbstractEventLoop, process: Any) -> None:
        # `Popen.wait` would hold a lock meanwhile, which a forked child could never take.
        try:
            returncode = os.waitstatus_to_exitcode(os.waitpid(process.pid, 0)[1])
        except ChildProcessError:  # `Popen` polls before it sends a signal, and so got it first.
            returncode = process.wait()
        with suppress(RuntimeError):  # The process may outlive the loop.
            loop.call_soon_threadsafe(self._reaped, returncode)

    def _reaped(self, returncode: int) -> None:
        self._process_exited(returncode)
        self._exited.set()

    async def _wait(self) -> Any:
        # Some versions of asyncio wait for the pipes too, which a background child may hold open.
        await self._exited.wait()
        return self.get_returncode()


class EventLoop(uvloop.Loop):
    connect_read_pipe = _asyncio.connect_read_pipe
    connect_write_pipe = _asyncio.connect_write_pipe
    subprocess_exec = _asyncio.subprocess_exec
    subprocess_shell = _asyncio.subprocess_shell

    # The methods above, and the transports that they make, call these.
    _make_read_pipe_transport = _asyncio._make_read_pipe_transport
    _make_write_pipe_transport = _asyncio._make_write_pipe_transport
    _log_subprocess = _asyncio._log_subprocess
    _add_reader, _remove_reader = uvloop.Loop.add_reader, uvloop.Loop.remove_reader
    _add_writer, _remove_writer = uvloop.Loop.add_writer, uvloop.Loop.remove_writer
    _debug = property(uvloop.Loop.get_debug)

    async def _make_subprocess_transport(self, *args: Any, **options: Any) -> _Subprocess:
        connected = asyncio.get_running_loop().create_future()
        transport = _Subprocess(self, *args, waiter=connected, **options)
        try:
            await connected
        except BaseException:
            transport.close()
            await transport._wait()
            raise
        return transport

    def create_connection(self, *args: Any, **options: Any) -> Any:
        """Try the host's addresses one by one, even if the caller asks for a race between them."""
        options.pop("happy_eyeballs_delay", None)
        options.pop("interleave", None)
        return super().create_connection(*args, **options)
