"""Waiting for a condition, with a bound that only a broken product reaches."""

import asyncio
import inspect
import time

PATIENCE = 30
"""Seconds. Generous, so that a loaded machine fails no test."""


async def until(condition, *, timeout=PATIENCE):
    """Poll `condition()`, plain or async, and return its first true result."""
    for pause in _pauses(condition, timeout):
        result = condition()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        await asyncio.sleep(pause)
    return None


def block_until(condition, *, timeout=PATIENCE):
    """`until`, for code with no event loop."""
    for pause in _pauses(condition, timeout):
        if result := condition():
            return result
        time.sleep(pause)
    return None


def _pauses(condition, timeout):
    deadline, pause = time.monotonic() + timeout, 0.001
    while time.monotonic() < deadline:
        yield pause
        pause = min(pause * 1.5, 0.02)
    name = getattr(condition, "__qualname__", condition)
    raise AssertionError(f"{name} was still false after {timeout}s")
