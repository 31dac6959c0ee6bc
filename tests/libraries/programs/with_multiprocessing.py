"""multiprocessing, with each start method, and a child that is terminated on a cancel."""

import asyncio
import multiprocessing
import signal
from contextlib import ExitStack, asynccontextmanager, contextmanager

from tests.libraries.programs import (
    WAITING,
    AsyncAgent,
    PlainAgent,
    note,
    noting_how_it_ends,
    wait_until_cancelled,
)


def square(number):
    return number * number


@contextmanager
def pools():
    with ExitStack() as stack:
        methods = "fork", "spawn", "forkserver"
        yield {
            name: stack.enter_context(multiprocessing.get_context(name).Pool(1)) for name in methods
        }


def squares(pools):
    return {name: pool.map(square, (1, 2)) for name, pool in pools.items()}


@contextmanager
def child():
    process = multiprocessing.get_context("fork").Process(target=signal.pause)
    process.start()
    try:
        yield
    finally:
        process.terminate()
        process.join()
        note(process.exitcode)


class Async(AsyncAgent):
    @asynccontextmanager
    async def connect(self):
        with pools() as opened:
            yield opened

    async def turn(self, turn):
        yield await asyncio.to_thread(squares, self.client)
        if turn.input == "wait":
            with noting_how_it_ends(), child():
                yield WAITING
                await asyncio.Event().wait()


class Plain(PlainAgent):
    def connect(self):
        return pools()

    def turn(self, turn):
        yield squares(self.client)
        if turn.input == "wait":
            with noting_how_it_ends(), child():
                yield from wait_until_cancelled()
