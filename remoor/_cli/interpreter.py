"""Keeps the interpreter's own pauses short, in a process that is only a supervisor.

The store's thread needs the GIL back after each statement. By default it waits 5 ms for that while
the loop is busy, so a commit of twenty statements can take a tenth of a second.

Python's full collection looks at every object, and a burst of new sessions causes one after
another. With 20,000 sessions each stops the loop for a fifth of a second. So what has survived one
is frozen, which hides it from the next. Frozen objects are still freed when nothing refers to them.
Cycles among them are found by a real full collection, which is made rarely.
"""

import asyncio
import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

SWITCH_SECONDS = 0.0005
MIN_INTERVAL_SECONDS = 60
INTERVAL_PER_PAUSE = 500
"""The time between two real full collections is at least this many times what the last one took."""


@contextmanager
def short_pauses() -> Iterator[None]:
    """This affects the whole process, so it is for one that runs no code but the supervisor's."""
    loop, newly_frozen = asyncio.get_running_loop(), False
    timer: asyncio.TimerHandle

    def freeze_survivors(phase: str, info: dict[str, int]) -> None:
        nonlocal newly_frozen
        if phase == "stop" and info["generation"] == 2:
            gc.freeze()
            newly_frozen = True

    def collect_all() -> None:
        nonlocal newly_frozen, timer
        began = time.monotonic()
        if newly_frozen:
            gc.unfreeze()
            gc.collect()
            newly_frozen = False
        interval = max(MIN_INTERVAL_SECONDS, INTERVAL_PER_PAUSE * (time.monotonic() - began))
        timer = loop.call_later(interval, collect_all)

    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.freeze()
    gc.callbacks.append(freeze_survivors)
    timer = loop.call_later(MIN_INTERVAL_SECONDS, collect_all)
    try:
        yield
    finally:
        sys.setswitchinterval(switch_interval)
        timer.cancel()
        gc.callbacks.remove(freeze_survivors)
        gc.unfreeze()
