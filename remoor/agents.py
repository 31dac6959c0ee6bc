"""The built-in agents. They use only the public interface, so they also serve as examples."""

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

from remoor._home import current_folder

if TYPE_CHECKING:
    from remoor import AgentSession, AgentTurn

__all__ = ["Shell"]

CHUNK_BYTES = 16 * 1024
HEARTBEAT_SECONDS = 0.2

# This wraps the command so that the shell writes its last working directory to a pipe. The trap
# does that if the command calls `exit`, and the final call does if the command replaces the trap.
# It is all on one line, so that the line numbers in error messages are those of the command.
_SCRIPT = (
    "_remoor_exit() {{ {{ printf '%s\\0' \"$PWD\" >/dev/fd/{fd}; }} 2>/dev/null; return $1; }}; "
    "trap '_remoor_exit $?' EXIT; eval \"shift; $1\"; _remoor_exit $?"
)


class Shell:
    """Runs each input as a command line, in bash if it is installed, and otherwise in sh.

    Outputs are `{"stream": "stdout" | "stderr", "text": str}`. The result is the exit status, or
    128 plus the number of the signal that ended it. The working directory carries over between
    turns. A background job lives until the agent stops; its later output belongs to no turn.
    """

    def __init__(self, session: "AgentSession") -> None:
        self._session = session
        self._relays: set[asyncio.Task[None]] = set()
        self._reported = False

    async def turn(self, turn: "AgentTurn") -> int:
        """Run `turn.input` as a command line, and return its exit status."""
        if not isinstance(turn.input, str):
            raise TypeError(f"the shell takes a command line, not {type(turn.input).__name__}")
        if "\0" in turn.input:
            raise ValueError("a command line cannot hold a NUL character")
        if not self._reported:
            # This is how `remoor send` knows that a result is an exit status.
            await self._session.report(agent="shell")
            self._reported = True
        heartbeat = asyncio.create_task(_send_heartbeats(turn))
        try:
            status = await self._run(turn, self._directory())
        finally:
            heartbeat.cancel()
        return status if status >= 0 else 128 - status

    async def close(self) -> None:
        """Stop passing on the output of background jobs."""
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    def _directory(self) -> str:
        remembered = self._session.state.get("cwd")
        if remembered is None:
            return current_folder()
        if not os.path.isdir(remembered):
            # A command such as `rm *` must not run in a directory that its user did not choose.
            del self._session.state["cwd"]
            raise FileNotFoundError(
                f"the working directory {remembered!r} is gone, so the command was not run;"
                f" the next one starts in {current_folder()!r}"
            )
        return os.fsdecode(remembered)

    async def _run(self, turn: "AgentTurn", directory: str) -> int:
        with ExitStack() as cleanup:
            # With asyncio's pipes, `wait` would not return while a background job held them open.
            stdout, stderr, cwd_pipe = (cleanup.enter_context(_Pipe()) for _ in range(3))
            shell = shutil.which("bash") or "/bin/sh"
            process = await self._session.spawn(
                *(
                    shell,
                    "-c",
                    _SCRIPT.format(fd=cwd_pipe.write_end),
                    os.path.basename(shell),
                    turn.input,
                ),
                stdin=subprocess.DEVNULL,
                stdout=stdout.write_end,
                stderr=stderr.write_end,
                pass_fds=[cwd_pipe.write_end],
                cwd=directory,
                env=os.environ | {"PWD": directory},
            )
            for pipe in (stdout, stderr, cwd_pipe):
                pipe.close_write_end()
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
            self._remember_directory(cwd_pipe.read(cwd_pipe.unread_bytes()) or b"")
            cwd_pipe.close()
            cleanup.pop_all()
        for stream in streams:
            self._relay_in_background(stream)
        return status

    def _remember_directory(self, directories: bytes) -> None:
        if last := directories.rstrip(b"\0").rpartition(b"\0")[2]:
            try:
                self._session.state["cwd"] = last.decode()
            except UnicodeDecodeError:
                self._session.state["cwd"] = last

    def _relay_in_background(self, stream: "_Stream") -> None:
        """Go on reading, because a background job would die of SIGPIPE if we closed the pipe."""
        if stream.ended:
            stream.pipe.close()
            return
        never = asyncio.get_running_loop().create_future()
        relay = asyncio.create_task(stream.relay(self._session.emit, never))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)
        relay.add_done_callback(lambda _: stream.pipe.close())


async def _send_heartbeats(turn: "AgentTurn") -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        turn.heartbeat()


class _Pipe:
    """A pipe whose read end never blocks."""

    def __init__(self) -> None:
        read_end, write_end = os.pipe()
        os.set_blocking(read_end, False)
        self._reader, self._writer = os.fdopen(read_end, "rb", 0), os.fdopen(write_end, "wb", 0)
        self.write_end = write_end

    def __enter__(self) -> "_Pipe":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close_write_end(self) -> None:
        self._writer.close()

    def close(self) -> None:
        self._writer.close()
        self._reader.close()

    def read(self, size: int) -> bytes | None:
        """Return what is there: None if nothing is yet, and empty bytes at the end."""
        with suppress(BlockingIOError):
            return os.read(self._reader.fileno(), size)
        return None

    def unread_bytes(self) -> int:
        count = fcntl.ioctl(self._reader, termios.FIONREAD, bytes(4))
        return int.from_bytes(count, sys.byteorder)

    async def readable(self, unless: asyncio.Future[Any]) -> None:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()

        def wake(*_: object) -> None:
            ready.set()

        loop.add_reader(self._reader.fileno(), wake)
        unless.add_done_callback(wake)
        try:
            await ready.wait()
        finally:
            unless.remove_done_callback(wake)
            loop.remove_reader(self._reader.fileno())


class _Stream:
    """Emits a command's stdout or stderr. It reads chunks, because a line may have any length."""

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
            await self._emit_chunk(emit)
        # All that the command wrote is in the pipe by now. Read only that much, because a
        # background job may go on writing for ever.
        for _ in range(self.pipe.unread_bytes() // CHUNK_BYTES + 2):
            await self._emit_chunk(emit)

    async def _emit_chunk(self, emit: Callable[[Any], Awaitable[None]]) -> None:
        chunk = self.pipe.read(CHUNK_BYTES)
        self.ended = chunk == b""
        if text := self._decoder.decode(chunk or b"", final=self.ended):
            await emit({"stream": self.name, "text": text})
