"""Calls a turn function of any form: async or plain, generator or not."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import closing, suppress
from contextvars import copy_context
from types import AsyncGeneratorType
from typing import Any

from remoor._worker.threads import AgentThread, run_on_thread
from remoor._worker.turn import AgentTurn
from remoor.protocol.values import pack

TurnFunction = Callable[[AgentTurn], Any]


def drive_async(result: Any, turn: AgentTurn) -> Awaitable[Any]:
    """Given what a turn function returned, return something to await for the turn's result.

    This is not a coroutine itself, because each time that an agent wakes, Python passes through
    every coroutine that awaits it.
    """
    if isinstance(result, AsyncGeneratorType):
        return _emit_all_async(result, turn)
    return result if inspect.isawaitable(result) else _ready(result)


async def drive_plain(function: TurnFunction, turn: AgentTurn, thread: AgentThread | None) -> Any:
    """Run a plain turn on the thread that its agent keeps, or else on a new one."""
    result = await run_on_thread(turn._bridge, thread, copy_context(), _call_plain, function, turn)
    # A plain function, such as a lambda, may return a coroutine or an async generator.
    return await drive_async(result, turn)


async def _ready(value: Any) -> Any:
    return value


async def _emit_all_async(outputs: AsyncGenerator[Any, Any], turn: AgentTurn) -> None:
    outbox, add, limit = turn._outbox, turn._add_output, turn._limit
    try:
        async for value in outputs:
            if add(pack(value, limit)):
                try:
                    await outbox.pause()
                except asyncio.CancelledError as cancelled:
                    # The generator is suspended at a yield, so it has not seen the cancellation.
                    with suppress(StopAsyncIteration):
                        await outputs.athrow(cancelled)
                    raise
    except BaseException:
        await outputs.aclose()
        raise


def _call_plain(function: TurnFunction, turn: AgentTurn) -> Any:
    result = function(turn)
    return _emit_all_plain(result, turn) if inspect.isgenerator(result) else result


def _emit_all_plain(outputs: Generator[Any, Any, Any], turn: AgentTurn) -> Any:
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
