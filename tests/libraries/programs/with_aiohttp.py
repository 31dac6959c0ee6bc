"""aiohttp, whose sessions belong to a loop. The plain class keeps a loop of its own."""

import asyncio
from contextlib import contextmanager

import aiohttp

from tests.libraries.programs import (
    SERVICE,
    WAITING,
    AsyncAgent,
    PlainAgent,
    noting_how_it_ends,
    wait_until_cancelled,
)


async def new_session():
    return aiohttp.ClientSession(SERVICE, connector=aiohttp.TCPConnector(limit=1))


async def fetch(session, path):
    async with session.get(path) as response:
        return await response.text()


class Async(AsyncAgent):
    def connect(self):
        return aiohttp.ClientSession(SERVICE, connector=aiohttp.TCPConnector(limit=1))

    async def turn(self, turn):
        yield await fetch(self.client, "/page")
        if turn.input == "wait":
            with noting_how_it_ends():
                async with self.client.get("/endless") as response:
                    async for _ in response.content:
                        yield WAITING


class Plain(PlainAgent):
    @contextmanager
    def connect(self):
        with asyncio.Runner() as self.runner:
            session = self.runner.run(new_session())
            yield session
            self.runner.run(session.close())

    def turn(self, turn):
        yield self.runner.run(fetch(self.client, "/page"))
        if turn.input == "wait":
            with noting_how_it_ends():
                yield from wait_until_cancelled()
