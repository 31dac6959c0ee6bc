"""The one agent that every system runs, so that all do the same work."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any, NamedTuple, Protocol, TypedDict

Event = dict[str, Any]


class Job(TypedDict):
    """`events` events with `size` characters of text, `interval` seconds apart (0: at once)."""

    id: int
    events: int
    size: int
    interval: float


class HasInput(Protocol):
    @property
    def input(self) -> Job: ...


class Turn(NamedTuple):
    """What a peer passes to the agent in place of remoor's turn."""

    input: Job


def text_of(job: Job) -> str:
    return "x" * job["size"]


async def agent(turn: HasInput) -> AsyncIterator[Event]:
    job = turn.input
    number, text, interval = job["id"], text_of(job), job["interval"]
    if not interval:
        for n in range(job["events"]):
            yield {"job": number, "n": n, "text": text}
            await asyncio.sleep(0)
        return
    start = time.monotonic()
    for n in range(job["events"]):
        due = start + n * interval
        await asyncio.sleep(due - time.monotonic())
        # Stamped with when it was due, so that a server that runs late cannot hide its backlog.
        yield {"job": number, "n": n, "text": text, "at": min(due, time.monotonic())}
