"""Connects an MCP server for as long as any turn of this worker uses it.

The SDK leaves that to the program, and an agent's module cannot do it when it is imported.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context

from agents.mcp import MCPServer


class _Connection:
    """It has a task of its own, because the task that connects a server must also clean it up."""

    def __init__(self, server: MCPServer) -> None:
        self.users = 0
        self.ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.unused = asyncio.Event()
        self.task = asyncio.create_task(self._hold(server), context=Context())

    async def _hold(self, server: MCPServer) -> None:
        try:
            await server.connect()  # type: ignore[no-untyped-call]
            self.ready.set_result(None)
            await self.unused.wait()
        except Exception as exc:
            self.ready.set_exception(exc)
        finally:
            self.ready.cancel()
            try:
                await server.cleanup()  # type: ignore[no-untyped-call]
            finally:
                del _connections[id(server)]


_connections: dict[int, _Connection] = {}


@asynccontextmanager
async def connected(server: MCPServer) -> AsyncIterator[None]:
    """A server that the program has connected, as in its lifespan, is left alone."""
    while (connection := _connections.get(id(server))) and connection.unused.is_set():
        await asyncio.wait([connection.task])
    if not connection:
        if getattr(server, "session", True) is not None:
            yield
            return
        connection = _connections[id(server)] = _Connection(server)
    connection.users += 1
    try:
        await asyncio.shield(connection.ready)
        yield
    finally:
        connection.users -= 1
        if not connection.users:
            connection.unused.set()
            if connection.ready.done():
                await asyncio.wait([connection.task])
