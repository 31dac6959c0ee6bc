"""The MCP SDK with a stdio server. The plain class reaches it through a portal of AnyIO."""

import os
import sys
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from tests.libraries.programs import (
    WAITING,
    AsyncAgent,
    PlainAgent,
    noting_how_it_ends,
    wait_until_cancelled,
)

SERVER = StdioServerParameters(
    command=sys.executable, args=[os.path.join(os.path.dirname(__file__), "mcp_server.py")]
)


class Async(AsyncAgent):
    def connect(self):
        return Client(SERVER)

    async def turn(self, turn):
        yield [tool.name for tool in (await self.client.list_tools()).tools]
        yield (await self.client.call_tool("add", {"a": 1, "b": 2})).structured_content
        if turn.input == "wait":
            with noting_how_it_ends():
                yield WAITING
                await self.client.call_tool("sleep")


class Plain(PlainAgent):
    @contextmanager
    def connect(self):
        with (
            start_blocking_portal() as self.portal,
            self.portal.wrap_async_context_manager(Client(SERVER)) as client,
        ):
            yield client

    def turn(self, turn):
        yield [tool.name for tool in self.portal.call(self.client.list_tools).tools]
        yield self.portal.call(self.client.call_tool, "add", {"a": 1, "b": 2}).structured_content
        if turn.input == "wait":
            call = self.portal.start_task_soon(self.client.call_tool, "sleep")
            try:
                with noting_how_it_ends():
                    yield from wait_until_cancelled()
            finally:
                call.cancel()
