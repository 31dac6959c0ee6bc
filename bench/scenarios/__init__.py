"""The scenarios. Each takes a `Trial`, warms up, measures, verifies, and returns a `Sample`.

chat        Many chats that each stream tokens to their own connection.
streaming   Throughput, delay and CPU time for each event.
timing      How soon a cancel, a deadline and a new session's first turn take effect.
scale       The cost of many sessions.
memory      The growth of memory under large events and stopped readers.
fairness    A quiet tenant's delay beside a noisy one.
store       The SQLite store's reads, writes and migration.
inbox       A page of the open questions.
durable     Durable steps, and what waiting turns and schedules cost.
frameworks  One more turn of a framework's agent, late in a conversation.
continuity  The pause at a handoff or a failover.
endless     No scenario, but a turn that streams in the background of others.
"""

import statistics
import time
from collections.abc import Awaitable, Callable

from bench.meter import percentile


def keys(count: int, prefix: str = "s") -> list[str]:
    return [f"{prefix}{number}" for number in range(count)]


async def timed(work: Awaitable[object]) -> float:
    start = time.perf_counter()
    await work
    return time.perf_counter() - start


async def growth(name: str, works: list[Callable[[], Awaitable[None]]]) -> dict[str, float]:
    """Time the same work on a small store and on a large one, in turn, and compare the two."""
    rounds = [[await timed(work()) for work in works] for _ in range(200)]
    small, large = map(statistics.median, zip(*rounds, strict=True))
    return {f"{name}_ms": large * 1e3, f"{name}_growth": large / small}


def in_ms(seconds: list[float]) -> dict[str, float]:
    return {"p50_ms": percentile(seconds, 50) * 1e3, "p99_ms": percentile(seconds, 99) * 1e3}
