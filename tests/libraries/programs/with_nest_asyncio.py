"""nest_asyncio, which patches the loop so that a library may call asyncio.run inside a turn."""

import asyncio

import nest_asyncio

from tests.libraries.programs import (
    WAITING,
    AsyncAgent,
    noting_how_it_ends,
)

nest_asyncio.apply()


class Async(AsyncAgent):
    async def turn(self, turn):
        yield asyncio.run(asyncio.sleep(0.001, "nested"))
        if turn.input == "wait":
            with noting_how_it_ends():
                yield WAITING
                await asyncio.Event().wait()
