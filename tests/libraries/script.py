"""Uses a program as a script would: `python -m tests.libraries.script module:Class`.

It prints each turn's outputs, as JSON. Each object is closed after a cancelled turn: the first as
for a reload, and the second as for a shutdown.
"""

import asyncio
import contextlib
import inspect
import json
import pkgutil
import sys
from types import SimpleNamespace

from tests.libraries.programs import WAITING

LIVES = [["work", "wait", "work"], ["work", "wait"]]
"""The inputs of the object before the reload, and of the one after it."""


def run_plain(agent_class):
    def take_turn(agent, input):
        outputs, turn = [], agent.turn(SimpleNamespace(input=input))
        with contextlib.suppress(asyncio.CancelledError):
            for output in turn:
                outputs.append(output)
                if output == WAITING:
                    turn.throw(asyncio.CancelledError())
        return outputs

    turns = []
    for inputs in LIVES:
        agent = agent_class(None)
        agent.start()
        turns += [take_turn(agent, input) for input in inputs]
        agent.close()
    return turns


async def run_async(agent_class):
    async def take_turn(agent, input):
        async def read():
            async for output in agent.turn(SimpleNamespace(input=input)):
                outputs.append(output)
                if output == WAITING:
                    asyncio.get_running_loop().call_soon(reading.cancel)

        outputs, reading = [], asyncio.create_task(read())
        with contextlib.suppress(asyncio.CancelledError):
            await reading
        return outputs

    turns = []
    for inputs in LIVES:
        agent = agent_class(None)
        await agent.start()
        turns += [await take_turn(agent, input) for input in inputs]
        await agent.close()
    return turns


if __name__ == "__main__":
    program = pkgutil.resolve_name(sys.argv[1])
    is_async = inspect.isasyncgenfunction(program.turn)
    print(json.dumps(asyncio.run(run_async(program)) if is_async else run_plain(program)))
