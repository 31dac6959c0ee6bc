"""loguru, with a console, a queued file that it flushes at exit, and a bound context."""

import asyncio
import atexit
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from tests.libraries.programs import (
    WAITING,
    AsyncAgent,
    PlainAgent,
    note,
    noting_how_it_ends,
    wait_until_cancelled,
)

# The first handler to be registered is the last to run, so this follows loguru's own.
atexit.register(lambda: note(Path("agent.log").read_text()))

from loguru import logger  # noqa: E402

logger.remove()
logger.add(sys.stderr, format="{level} {extra[user]} {message}")
logger.add("agent.log", format="{extra[user]} {message}", enqueue=True, buffering=65536)


class Async(AsyncAgent):
    @asynccontextmanager
    async def connect(self):
        with logger.contextualize(user="acme"):
            yield

    async def turn(self, turn):
        logger.info("asked to {}", turn.input)
        await logger.complete()
        yield "logged"
        if turn.input == "wait":
            with noting_how_it_ends():
                yield WAITING
                await asyncio.Event().wait()


class Plain(PlainAgent):
    def connect(self):
        return logger.contextualize(user="acme")

    def turn(self, turn):
        logger.info("asked to {}", turn.input)
        yield "logged"
        if turn.input == "wait":
            with noting_how_it_ends():
                yield from wait_until_cancelled()
