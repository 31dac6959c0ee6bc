"""Built-in agents. They use nothing that your own agent could not."""

import asyncio
import codecs
import fcntl
import os
import shutil
import subprocess
import sys
import termios
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from remoor import AgentSession, AgentTurn

__all__ = ["Shell"]

CHUNK_BYTES = 16 * 1024
HEARTBEAT_SECONDS = 0.2

# The shell tells us where it ended up: from the trap if the command calls `exit`, and from the
# line after it if the command sets a trap of its own. All on one line, so that the line numbers
# in error messages are the command's.
_SCRIPT = (
    "_remoor_exit() {{ {{ printf '%s\\0' \"$PWD\" >/dev/fd/{fd}; }} 2>/dev/null; return $1; }}; "
    "trap '_remoor_exit $?' EXIT; eval \"shift; $1\"; _remoor_exit $?"
)


class Shell:
    """Runs each input as a command line, in bash if there is one, and else in sh.

    Outputs are `{"stream": "stdout" | "stderr", "text": str}`. The result is the exit status, or
    128 plus the number of the signal that ended it. The working directory carries over between
    turns. A background job lives until the agent stops; its later output belongs to no turn.
    """

    def __init__(self, session: "AgentSession") -> None:
        self._session = session
        self._relays: set[asyncio.Task[None]] = set()
        self._introduced = False

    async def turn(self, turn: "AgentTurn") -> int:
        if not isinstance(turn.input, str):
            raise TypeError(f"the shell takes a command line, not {type(turn.input).__name__}")
        if "\0" in turn.input:  # uvloop would cut the command there, and run what is left.
            raise ValueError("a command line cannot hold a NUL character")
        if not self._introduced:
            # This is how `remoor send` knows that a result is an exit status.
            await self._session.report(agent="shell")
            self._introduced = True
        heartbeat = asyncio.create_task(_keep_alive(turn))
        try:
            status = await self._run(turn, self._directory())
        finally:
            heartbeat.cancel()
        return status if status >= 0 else 128 - status

    async def close(self) -> None:
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    def _directory(self) -> str:
        remembered = self._session.state.get("cwd")
        if remembered is None:
            return os.getcwd()
        if not os.path.isdir(remembered):
            # Running it somewhere else, unasked, could do harm.
            del self._session.state["cwd"]
            raise FileNotFoundError(
                f"the working directory {remembered!r} is gone, so the command was not run;"
                f" the next one starts in {os.getcwd()!r}"
            )
        return os.fsdecode(remembered)

    async def _run(self, turn: "AgentTurn", directory: str) -> int:
        with ExitStack() as cleanup:
            # Pipes of our own: asyncio's `wait` would wait for a background job to close its.
            stdout, stderr, where = (cleanup.enter_context(_Pipe()) for _ in range(3))
            shell = shutil.which("bash") or "/bin/sh"
            process = await self._session.spawn(
                *(shell, "-c", _SCRIPT.format(fd=where.inlet), os.path.basename(shell), turn.input),
                stdin=subprocess.DEVNULL,
                stdout=stdout.inlet,
                stderr=stderr.inlet,
                pass_fds=[where.inlet],
                cwd=directory,
                env=os.environ | {"PWD": directory},
            )
            for pipe in (stdout, stderr, where):
                pipe.close_inlet()
            streams = [_Stream("stdout", stdout), _Stream("stderr", stderr)]
            exited = asyncio.ensure_future(process.wait())
            relays = [asyncio.create_task(stream.relay(turn.emit, exited)) for stream in streams]
            try:
                await asyncio.gather(*relays)
                status: int = await asyncio.shield(exited)
            except BaseException:
                for relay in relays:
                    relay.cancel()
                process.kill()
                await asyncio.wait([exited, *relays])
                raise
            self._remember(where.read(where.waiting()) or b"")
            where.close()
            cleanup.pop_all()
        for stream in streams:
            self._relay_in_background(stream)
        return status

    def _remember(self, directories: bytes) -> None:
        if last := directories.rstrip(b"\0").rpartition(b"\0")[2]:
            try:
                self._session.state["cwd"] = last.decode()
            except UnicodeDecodeError:
                self._session.state["cwd"] = last

    def _relay_in_background(self, stream: "_Stream") -> None:
        """Keep reading for a background job, which a closed pipe would kill."""
        if stream.ended:
            stream.pipe.close()
            return
        never = asyncio.get_running_loop().create_future()
        relay = asyncio.create_task(stream.relay(self._session.emit, never))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)
        relay.add_done_callback(lambda _: stream.pipe.close())


async def _keep_alive(turn: "AgentTurn") -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        turn.heartbeat()


class _Pipe:
    def __init__(self) -> None:
        outlet, inlet = os.pipe()
        os.set_blocking(outlet, False)
        self._outlet, self._inlet = os.fdopen(outlet, "rb", 0), os.fdopen(inlet, "wb", 0)
        self.inlet = inlet

    def __enter__(self) -> "_Pipe":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close_inlet(self) -> None:
        self._inlet.close()

    def close(self) -> None:
        self._inlet.close()
        self._outlet.close()

    def read(self, size: int) -> bytes | None:
        """None if there is nothing yet; empty at the end."""
        with suppress(BlockingIOError):
            return os.read(self._outlet.fileno(), size)
        return None

    def waiting(self) -> int:
        count = fcntl.ioctl(self._outlet, termios.FIONREAD, bytes(4))
        return int.from_bytes(count, sys.byteorder)

    async def readable(self, unless: asyncio.Future[Any]) -> None:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()

        def wake(*_: object) -> None:
            ready.set()

        loop.add_reader(self._outlet.fileno(), wake)
        unless.add_done_callback(wake)
        try:
            await ready.wait()
        finally:
            unless.remove_done_callback(wake)
            loop.remove_reader(self._outlet.fileno())


class _Stream:
    """A command's stdout or stderr, as outputs: in chunks, so that no line is too long."""

    def __init__(self, name: str, pipe: _Pipe) -> None:
        self.name = name
        self.pipe = pipe
        self.ended = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    async def relay(
        self, emit: Callable[[Any], Awaitable[None]], exited: asyncio.Future[Any]
    ) -> None:
        while not self.ended and not exited.done():
            await self.pipe.readable(unless=exited)
            await self._pass_on(emit)
        # What the command wrote is in the pipe by now. A background job may write for ever.
        for _ in range(self.pipe.waiting() // CHUNK_BYTES + 2):
            await self._pass_on(emit)

    async def _pass_on(self, emit: Callable[[Any], Awaitable[None]]) -> None:
        chunk = self.pipe.read(CHUNK_BYTES)
        self.ended = chunk == b""
        if text := self._decoder.decode(chunk or b"", final=self.ended):
            await emit({"stream": self.name, "text": text})
