"""concurrent.futures, with pools that are never shut down, and a thread that outlives the agent."""

import asyncio
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from tests.libraries.programs import (
    WAITING,
    AsyncAgent,
    PlainAgent,
    note,
    noting_how_it_ends,
    wait_until_cancelled,
)

processes, threads = ProcessPoolExecutor(2), ThreadPoolExecutor(2)


def square(number):
    return number * number


def finish_after_the_main_thread():
    def finish():
        threading.main_thread().join()
        time.sleep(0.1)  # The process is gone by then, unless it waits for this thread.
        note("finished")

    # With workers=0, a thread that a plain agent starts would otherwise be a daemon.
    threading.Thread(target=finish, daemon=False).start()


class Async(AsyncAgent):
    async def turn(self, turn):
        loop = asyncio.get_running_loop()
        for pool in (processes, threads):
            yield await asyncio.gather(*(loop.run_in_executor(pool, square, n) for n in (1, 2, 3)))
        try:
            await loop.run_in_executor(processes, divmod, 1, 0)
        except ZeroDivisionError as exc:
            yield type(exc).__name__
        if turn.input == "wait":
            finish_after_the_main_thread()
            with noting_how_it_ends():
                yield WAITING
                await asyncio.Event().wait()


class Plain(PlainAgent):
    def turn(self, turn):
        for pool in (processes, threads):
            yield list(pool.map(square, (1, 2, 3)))
        yield type(processes.submit(divmod, 1, 0).exception()).__name__
        if turn.input == "wait":
            finish_after_the_main_thread()
            with noting_how_it_ends():
                yield from wait_until_cancelled()
