"""Does what script.py does, with a supervisor: `python -m tests.libraries.host module:Class`.

The variable WORKERS says how many workers it has.
"""

import asyncio
import contextlib
import json
import os
import sys

import remoor
from tests.libraries.programs import WAITING
from tests.libraries.script import LIVES


async def take_turn(session, input, *, cancel=True):
    outputs, turn = [], await session.submit(input)
    async with contextlib.aclosing(turn.outputs()) as reading:
        async for output in reading:
            outputs.append(output)
            if output == WAITING:
                break
    if input == "work":
        await turn.result()
    elif cancel:
        await turn.cancel()
        try:
            await turn.result()
        except remoor.RemoorError as exc:
            assert exc.code == "cancelled", exc
        else:
            raise AssertionError("the turn ignored its cancellation")
    return outputs


async def main(agent, workers):
    before, (*after, last) = LIVES
    supervisor = remoor.Supervisor(agent, workers=workers, policy=remoor.Policy(drain=0))
    async with contextlib.AsyncExitStack() as later, supervisor:
        # The client outlasts the supervisor, so that the shutdown is what ends the last turn.
        client = await later.enter_async_context(supervisor.connect())
        session = await client.open()
        turns = [await take_turn(session, input) for input in before]
        await session.reload()
        turns += [await take_turn(session, input) for input in after]
        return [*turns, await take_turn(session, last, cancel=False)]


if __name__ == "__main__":
    print(json.dumps(asyncio.run(main(sys.argv[1], int(os.environ["WORKERS"])))))
