"""A proxy that misbehaves on request, between a client and an `ipc`, `tcp` or `ws` address."""

import asyncio
import uuid
from urllib.parse import urlsplit


class Proxy:
    """`async with Proxy(target, folder) as proxy`, then connect to `proxy.address`.

    `folder` is a private folder for the proxy's own socket; only an `ipc` target needs it.
    """

    def __init__(self, target, folder=None):
        self.address = None
        self.accepted = 0
        """Connections so far, refused ones included."""
        self.sent = 0
        """Bytes that clients have sent, delivered or not."""
        self.refusing = False
        """While true, each new connection is accepted and closed at once."""
        self._target = urlsplit(target)
        self._folder = folder
        self._pairs = set()
        self._tasks = set()

    async def __aenter__(self):
        if self._target.scheme == "ipc":
            path = f"{self._folder}/{uuid.uuid4().hex[:8]}.sock"
            self._server = await asyncio.start_unix_server(self._serve, path)
            self.address = f"ipc://{path}"
        else:
            self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
            port = self._server.sockets[0].getsockname()[1]
            self.address = self._target._replace(netloc=f"127.0.0.1:{port}").geturl()
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.refusing = True
        self.cut()
        await asyncio.gather(*self._tasks)

    @property
    def connections(self):
        """How many are open now."""
        return len(self._pairs)

    def cut(self):
        """Close every connection, on both sides. What was held back is lost."""
        for pair in self._pairs:
            pair.cut()

    def stall(self):
        """Hold back all that the present connections carry, even the news that one end closed."""
        for pair in self._pairs:
            pair.up.held, pair.down.held = [], []

    def swallow_replies(self):
        """Deliver what the present connections' clients send, and hold back all that comes back."""
        for pair in self._pairs:
            pair.down.held = []

    def resume(self):
        """Deliver what was held back, and go on."""
        for pair in self._pairs:
            pair.up.release()
            pair.down.release()

    async def _serve(self, from_client, to_client):
        self.accepted += 1
        task = asyncio.current_task()
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        try:
            from_server, to_server = await self._dial()
        except OSError:
            to_client.close()
            return
        pair = _Pair(_Direction(to_server), _Direction(to_client))
        self._pairs.add(pair)
        if self.refusing:
            pair.cut()
        await asyncio.gather(
            self._pump(from_client, pair.up, 1), self._pump(from_server, pair.down)
        )
        self._pairs.discard(pair)
        pair.cut()

    async def _dial(self):
        if self.refusing:
            raise ConnectionRefusedError
        if self._target.scheme == "ipc":
            return await asyncio.open_unix_connection(self._target.path)
        return await asyncio.open_connection(self._target.hostname, self._target.port)

    async def _pump(self, reader, direction, counted=0):
        try:
            while chunk := await reader.read(256 * 1024):
                self.sent += counted * len(chunk)
                direction.carry(chunk)
                await direction.writer.drain()
        except OSError:
            pass
        direction.carry(b"")


class _Direction:
    """One direction of one connection. An empty chunk stands for the end."""

    def __init__(self, writer):
        self.writer = writer
        self.held = None

    def carry(self, chunk):
        if self.held is not None:
            self.held.append(chunk)
        elif not chunk:
            self.writer.close()
        elif not self.writer.is_closing():
            self.writer.write(chunk)

    def release(self):
        held, self.held = self.held, None
        for chunk in held or ():
            self.carry(chunk)


class _Pair:
    def __init__(self, up, down):
        self.up, self.down = up, down

    def cut(self):
        self.up.writer.transport.abort()
        self.down.writer.transport.abort()
