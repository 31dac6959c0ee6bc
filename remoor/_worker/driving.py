"""Running one turn of any form of agent: async or plain, generator or not."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import closing, suppress
from types import AsyncGeneratorType
from typing import Any

from remoor._worker.turn import AgentTurn
from remoor.protocol.values import pack


def drive(function: Callable[[AgentTurn], Any], turn: AgentTurn) -> Awaitable[Any]:
    """No coroutine of its own: each time an agent wakes, it passes through all that await it."""
    return _drive_on_thread(function, turn) if turn._plain else _rest_of(function(turn), turn)


async def _drive_on_thread(function: Callable[[AgentTurn], Any], turn: AgentTurn) -> Any:
    # A plain function, such as a lambda, may hand back something async.
    return await _rest_of(await turn._home.in_thread(_drive_plain, function, turn), turn)


def _rest_of(result: Any, turn: AgentTurn) -> Awaitable[Any]:
    if isinstance(result, AsyncGeneratorType):
        return _drain_async(result, turn)
    return result if inspect.isawaitable(result) else _just(result)


async def _just(value: Any) -> Any:
    return value


async def _drain_async(outputs: AsyncGenerator[Any, Any], turn: AgentTurn) -> None:
    outbox, id, limit = turn._outbox, turn.id, turn._limit
    try:
        async for value in outputs:
            if outbox.add(id, pack(value, limit)):
                try:
                    await outbox.pause()
                except asyncio.CancelledError as cancelled:
                    with suppress(StopAsyncIteration):  # It came here, not inside the agent.
                        await outputs.athrow(cancelled)
                    raise
    except BaseException:
        await outputs.aclose()
        raise


def _drive_plain(function: Callable[[AgentTurn], Any], turn: AgentTurn) -> Any:
    result = function(turn)
    return _drain_plain(result, turn) if inspect.isgenerator(result) else result


def _drain_plain(outputs: Generator[Any, Any, Any], turn: AgentTurn) -> Any:
    with closing(outputs):
        while True:
            try:
                value = next(outputs)
                try:
                    turn.emit(value)
                except asyncio.CancelledError as cancelled:
                    outputs.throw(cancelled)
                    raise
            except StopIteration as finished:
                return finished.value
