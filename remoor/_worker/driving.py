"""Running one turn of any form of agent: async or plain, generator or not."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing, suppress
from typing import Any

from remoor._worker.turn import AgentTurn
from remoor.protocol.values import pack


async def drive(function: Callable[[AgentTurn], Any], turn: AgentTurn) -> Any:
    if turn._plain:
        result = await turn._home.in_thread(_drive_plain, function, turn)
    else:
        result = function(turn)
    # A plain function, such as a lambda, may hand back something async.
    if inspect.isasyncgen(result):
        return await _drain_async(result, turn)
    return await result if inspect.isawaitable(result) else result


async def _drain_async(outputs: AsyncGenerator[Any, Any], turn: AgentTurn) -> None:
    outbox, id, limit = turn._outbox, turn.id, turn._limit
    async with aclosing(outputs):
        async for value in outputs:
            if outbox.add(id, pack(value, limit)):
                try:
                    await outbox.pause()
                except asyncio.CancelledError as cancelled:
                    with suppress(StopAsyncIteration):  # It came here, not inside the agent.
                        await outputs.athrow(cancelled)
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
