"""tenacity, which must retry an error and must not retry a cancellation."""

import asyncio

from tenacity import AsyncRetrying, Retrying, wait_fixed

from tests.libraries.programs import (
    WAITING,
    AsyncAgent,
    PlainAgent,
    noting_how_it_ends,
    wait_until_cancelled,
)


def flaky(attempt):
    if (number := attempt.retry_state.attempt_number) < 3:
        raise ConnectionError
    return number


class Async(AsyncAgent):
    async def turn(self, turn):
        with noting_how_it_ends():
            async for attempt in AsyncRetrying(wait=wait_fixed(0.001)):
                with attempt:
                    yield flaky(attempt)
                    if turn.input == "wait":
                        yield WAITING
                        await asyncio.Event().wait()


class Plain(PlainAgent):
    def turn(self, turn):
        with noting_how_it_ends():
            for attempt in Retrying(wait=wait_fixed(0.001)):
                with attempt:
                    yield flaky(attempt)
                    if turn.input == "wait":
                        yield from wait_until_cancelled()
