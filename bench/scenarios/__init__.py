"""The scenarios. Each takes a `Trial`, warms up, measures, verifies, and returns a `Sample`."""

import time
from collections.abc import Awaitable

from bench.meter import percentile


def keys(count: int, prefix: str = "s") -> list[str]:
    return [f"{prefix}{number}" for number in range(count)]


async def timed(work: Awaitable[object]) -> float:
    start = time.perf_counter()
    await work
    return time.perf_counter() - start


def in_ms(seconds: list[float]) -> dict[str, float]:
    return {"p50_ms": percentile(seconds, 50) * 1e3, "p99_ms": percentile(seconds, 99) * 1e3}
