"""What the programs share. They do not import remoor.

A program's `connect` is a context manager, which is entered by `start` and left by `close`. Its
`turn` yields some results. If the input is "wait", it then yields `WAITING` in the middle of using
the library, and stays there until it is cancelled.
"""

import json
import os
import time
from contextlib import AsyncExitStack, ExitStack, contextmanager, nullcontext

WAITING = "waiting"
SERVICE = os.environ.get("SERVICE_URL", "")


def note(event):
    """Record something that no output shows. Every process of a run adds to one file."""
    with open("notes", "a") as file:
        file.write(json.dumps(event) + "\n")


@contextmanager
def noting_how_it_ends():
    try:
        yield
    except BaseException as exc:
        note(type(exc).__name__)
        raise


def wait_until_cancelled():
    """A plain turn learns at a yield that it is cancelled."""
    while True:
        yield WAITING
        time.sleep(0.01)


class AsyncAgent:
    connect = nullcontext

    def __init__(self, session):
        self._stack = AsyncExitStack()

    async def start(self):
        self.client = await self._stack.enter_async_context(self.connect())

    async def close(self):
        await self._stack.aclose()
        note("closed")


class PlainAgent:
    connect = nullcontext

    def __init__(self, session):
        self._stack = ExitStack()

    def start(self):
        self.client = self._stack.enter_context(self.connect())

    def close(self):
        self._stack.close()
        note("closed")
