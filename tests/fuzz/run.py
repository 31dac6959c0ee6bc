"""One batch of inputs for one target, and the caps under which it runs."""

import asyncio
import itertools
import pkgutil
import resource
import signal
import traceback
from typing import NamedTuple

from tests.fuzz.junk import Junk
from tests.fuzz.parsers import PARSERS

BATCH = 500
MEMORY_BYTES = 1024**3
"""Of address space, so that memory which is only reserved counts too."""
CPU_SECONDS = 10
"""For a whole batch. The CPU's time, so that a busy machine fails nothing."""
WALL_SECONDS = 300
"""For a batch that waits for something that never comes."""

LIVE = {
    "requests, no store": (5, "tests.fuzz.requests:with_no_store"),
    "requests, SQLite": (3, "tests.fuzz.requests:with_sqlite"),
    "HTTP": (2, "tests.fuzz.web:http"),
    "ACP lines": (2, "tests.fuzz.acp:lines"),
}
"""Shares, and coroutines that run a whole batch. By name, as some are slow to import."""
SHARES = {name: target[0] for name, target in (PARSERS | LIVE).items()}


class Batch(NamedTuple):
    target: str
    seed: int
    inputs: int


class Result(NamedTuple):
    batch: Batch
    refused: int
    failure: str | None = None


class TookTooLong(KeyboardInterrupt):
    """Of all exceptions, the kind that neither asyncio nor an actor swallows."""


def plan(inputs, seed, targets):
    """Each batch takes the next seed. Every target has one before any has a second."""
    rounds = range(max(SHARES.values()))
    order = [target for round in rounds for target in targets if SHARES[target] > round]
    size = min(BATCH, max(inputs // len(targets), 1))
    return [
        Batch(target, seed + start // size, min(size, inputs - start))
        for start, target in zip(range(0, inputs, size), itertools.cycle(order))
    ]


def cap():
    """Only for a process that does nothing else."""

    def ring(*_):
        raise TookTooLong

    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, ring)


def run_capped(batch):
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        return run(batch)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def run(batch):
    junk, trail, refused = Junk(batch.seed), [], 0
    try:
        if batch.target in LIVE:
            work = pkgutil.resolve_name(LIVE[batch.target][1])(junk, batch.inputs, trail)
            return Result(batch, asyncio.run(asyncio.wait_for(work, WALL_SECONDS)))
        parser = PARSERS[batch.target]
        for _ in range(batch.inputs):
            trail[:] = [parser.make(junk)]
            refused += not parser.check(trail[0])
        return Result(batch, refused)
    except (Exception, TookTooLong):
        last = "\n".join(f"  {given!r:.400}" for given in trail[-10:])
        return Result(batch, refused, f"{traceback.format_exc()}\nthe last inputs:\n{last}")
