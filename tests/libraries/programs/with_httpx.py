"""httpx, cancelled in the middle of a streamed response."""

import httpx

from tests.libraries.programs import (
    SERVICE,
    WAITING,
    AsyncAgent,
    PlainAgent,
    noting_how_it_ends,
    wait_until_cancelled,
)


class Async(AsyncAgent):
    def connect(self):
        # With one connection, a stream that was not given back would block the next turn.
        return httpx.AsyncClient(base_url=SERVICE, limits=httpx.Limits(max_connections=1))

    async def turn(self, turn):
        yield (await self.client.get("/page")).text
        if turn.input == "wait":
            with noting_how_it_ends():
                async with self.client.stream("GET", "/endless", timeout=None) as response:
                    async for _ in response.aiter_lines():
                        yield WAITING


class Plain(PlainAgent):
    def connect(self):
        return httpx.Client(base_url=SERVICE, limits=httpx.Limits(max_connections=1))

    def turn(self, turn):
        yield self.client.get("/page").text
        if turn.input == "wait":
            with noting_how_it_ends(), self.client.stream("GET", "/endless") as response:
                for _ in response.iter_lines():
                    yield from wait_until_cancelled()
