"""Counting work, which gives the same result on a busy machine as on an idle one."""

import asyncio
import gc
import sys
from collections import Counter
from contextlib import asynccontextmanager


def lines_run(function):
    """How many lines of Python `function()` runs, counting each round of a loop."""
    count, earlier = 0, sys.gettrace()

    def trace(frame, event, argument):
        nonlocal count
        count += event == "line"
        return trace

    gc.disable()  # A collection would run finalizers and callbacks, and their lines would count.
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(earlier)
        gc.enable()
    return count


@asynccontextmanager
async def per_pass(monkeypatch, owner, name, size=lambda *arguments: 1):
    """Gives a Counter of the calls of a method, or of their sizes, by pass of the event loop."""
    counts, number, method = Counter(), 0, getattr(owner, name)

    def counted(*arguments):
        counts[number] += size(*arguments)
        return method(*arguments)

    def tick():
        nonlocal number, ticking
        number, ticking = number + 1, asyncio.get_running_loop().call_soon(tick)

    ticking = asyncio.get_running_loop().call_soon(tick)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, counted)
        try:
            yield counts
        finally:
            ticking.cancel()
