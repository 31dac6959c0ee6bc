"""Pydantic AI with its test model. It runs plain tools on threads, and run_sync keeps a loop."""

import asyncio

from pydantic_ai import Agent

from tests.libraries.programs import (
    WAITING,
    AsyncAgent,
    PlainAgent,
    noting_how_it_ends,
    wait_until_cancelled,
)

agent = Agent("test")


@agent.tool_plain
def price() -> int:
    return 3


class Async(AsyncAgent):
    async def turn(self, turn):
        yield (await agent.run("How much?")).output
        if turn.input == "wait":
            with noting_how_it_ends():
                async with agent.run_stream("How much?"):
                    yield WAITING
                    await asyncio.Event().wait()


class Plain(PlainAgent):
    def turn(self, turn):
        yield agent.run_sync("How much?").output
        if turn.input == "wait":
            with noting_how_it_ends():
                yield from wait_until_cancelled()
