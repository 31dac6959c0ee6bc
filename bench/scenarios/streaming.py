"""How many events a system moves, how soon, and what each costs."""

import asyncio
import contextlib
import time

from bench.meter import Usage, percentile
from bench.results import Sample, sample
from bench.scenarios import in_ms, keys, timed
from bench.systems import Connection
from bench.trial import Trial, each
from bench.verify import Check, PacedCheck


async def stream(trial: Trial) -> Sample:
    # Ray gets shorter turns: at its rate, full ones would take most of the suite's time.
    return await _flood(trial, 200, trial.size(100 if trial.order.system == "ray" else 500))


async def single(trial: Trial) -> Sample:
    return await _flood(trial, 1, trial.size(20_000))


async def _flood(trial: Trial, sessions: int, events: int) -> Sample:
    names = keys(sessions)
    async with trial.system() as connect, connect() as connection:

        async def one_round(length: int) -> None:
            await asyncio.gather(*(connection.run(key, Check(length)) for key in names))

        await each(names, connection.open)
        await one_round(events // 10 + 1)
        rounds = 0
        with trial.measure() as usage:
            # A fast system ends a round too soon for one to be a steady measurement.
            enough = time.monotonic() + trial.seconds(1)
            while not rounds or time.monotonic() < enough:
                await one_round(events)
                rounds += 1
    return sample(usage, **_rates(usage, rounds * sessions * events))


async def turn(trial: Trial) -> Sample:
    turns = trial.size(300 if trial.order.system == "ray" else 2000)
    async with trial.system() as connect, connect() as connection:
        await connection.open("s")
        for _ in range(turns // 10 + 1):
            await connection.run("s", Check(1))
        with trial.measure() as usage:
            times = [await timed(connection.run("s", Check(1))) * 1e6 for _ in range(turns)]
    return sample(usage, p50_us=percentile(times, 50), p99_us=percentile(times, 99))


async def paced(trial: Trial) -> Sample:
    interval, events = 1 / 20, trial.size(100)
    names = keys(trial.size(1000))
    checks = [PacedCheck(events, interval) for _ in names]
    async with trial.system() as connect, contextlib.AsyncExitStack() as stack:
        connections: list[Connection] = []
        for key in names:
            connections.append(connection := await stack.enter_async_context(connect()))
            await connection.open(key)
            await connection.run(key, Check(5))

        async def talk(index: int) -> None:
            # Stagger the sessions. Outputs that all came at once would be too easy to batch.
            await asyncio.sleep(10 * interval * index / len(names))
            await connections[index].run(names[index], checks[index])

        with trial.measure() as usage:
            await asyncio.gather(*map(talk, range(len(names))))
    delays = [delay for check in checks for delay in check.delays]
    return sample(usage, **_rates(usage, len(delays)), **in_ms(delays))


def _rates(usage: Usage, events: int) -> dict[str, float]:
    return {
        "events": events,
        "events_per_s": events / usage.seconds,
        "cpu_us_per_event": usage.cpu_s / events * 1e6,
    }
