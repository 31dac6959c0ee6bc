"""The agents that every system runs, so that all do the same work."""

import asyncio
import itertools
import random
import time
from collections.abc import AsyncIterator
from typing import Any, NamedTuple, Protocol, TypedDict

Event = dict[str, Any]
TOKENS_PER_SECOND = 30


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
        # The event carries the time when it was due, so a late server cannot hide its backlog.
        yield {"job": number, "n": n, "text": text, "at": min(due, time.monotonic())}


async def chat(turn: object = None) -> AsyncIterator[str]:
    """Stream text as a model does, without end. Each token has its number and when it was made."""
    await asyncio.sleep(random.random() / TOKENS_PER_SECOND)
    for number in itertools.count():
        yield f" {number}@{time.monotonic():.6f}"
        await asyncio.sleep(1 / TOKENS_PER_SECOND)
