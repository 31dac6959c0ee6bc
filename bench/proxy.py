"""A local proxy whose connections can be cut, so that clients meet a real loss and reconnect."""

import asyncio
import contextlib
import tempfile
from typing import Self
from urllib.parse import urlsplit

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Proxy:
    """Stands in front of an `ipc://`, `tcp://` or `ws://` address. Connect to `.address`."""

    def __init__(self, target: str) -> None:
        self.address = ""
        self._target = target
        self._stack = contextlib.AsyncExitStack()
        self._writers: set[asyncio.StreamWriter] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._passing = asyncio.Event()
        self._passing.set()
        self._joined = asyncio.Event()

    async def __aenter__(self) -> Self:
        if self._target.startswith("ipc://"):
            folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-"))
            server = await asyncio.start_unix_server(self._accept, f"{folder}/proxy", backlog=4096)
            self.address = f"ipc://{folder}/proxy"
        else:
            server = await asyncio.start_server(self._accept, "127.0.0.1", 0, backlog=4096)
            here = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
            self.address = urlsplit(self._target)._replace(netloc=here).geturl()
        self._stack.callback(server.close)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def drop(self) -> None:
        """Reset every connection."""
        for writer in list(self._writers):
            writer.transport.abort()

    def cut(self) -> None:
        """Reset every connection, and hold new ones until `restore`."""
        self._passing.clear()
        self._joined.clear()
        self.drop()

    async def restore(self) -> None:
        """Returns once a connection has got through."""
        self._passing.set()
        await self._joined.wait()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.add(task := asyncio.create_task(self._join(reader, writer)))
        task.add_done_callback(self._tasks.discard)

    async def _join(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            await self._passing.wait()
            far_reader, far_writer = await self._dial()
            self._joined.set()
            await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))

    async def _dial(self) -> Streams:
        if self._target.startswith("ipc://"):
            return await asyncio.open_unix_connection(self._target.removeprefix("ipc://"))
        target = urlsplit(self._target)
        return await asyncio.open_connection(target.hostname, target.port or 80)

    async def _pump(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers.add(writer)
        try:
            while (data := await reader.read(1024 * 1024)) and not writer.is_closing():
                writer.write(data)
                await writer.drain()
        finally:
            self._writers.discard(writer)
            writer.close()
