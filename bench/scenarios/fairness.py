"""How late a quiet tenant's turns are, while a noisy one does what `bench.noisy` describes."""

import asyncio
import itertools
import sys
import time

import remoor
from bench import noisy
from bench.results import Sample, sample
from bench.scenarios import in_ms
from bench.systems.remoor import client_of, serve
from bench.trial import Trial
from bench.verify import require

INTERVAL = 0.01
SESSIONS = {"remoor-sqlite": 19, "remoor-one-session": 1}
"""One session runs its turns in order, so there a turn that is late also delays those after it."""
OPEN_EVERY = 10
"""Every tenth turn is the first of a new session, and is timed with its `open`."""
FULL = {"kept_sessions": 1000, "long_listing": 1000}
"""`max_sessions`, for the loads that are meant to reach it."""


async def quiet(trial: Trial) -> Sample:
    load = trial.order.scenario.removeprefix("quiet-").replace("-", "_")
    address = f"ipc://{trial.folder}/server"
    options = {"store": str(trial.folder / "store.db"), "token": f"noisy:{noisy.TOKEN}"}
    options |= {"max_queue": "1000", "max_sessions": str(FULL.get(load, "never"))}
    async with (
        serve(
            trial,
            f"--listen={address}",
            agent="bench.noisy:agent",
            listen="http://127.0.0.1:0",
            **options,
        ) as server,
        client_of(address, tenant="quiet") as client,
    ):
        sessions = [await client.open() for _ in range(SESSIONS[trial.order.system])]
        await asyncio.gather(*map(noisy.run, sessions))
        arguments = (load, str(trial.order.scale), address, server.address)
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "bench.noisy", *arguments, stdin=pipe, stdout=pipe
        )
        assert process.stdin and process.stdout
        require(await process.stdout.readline() == b"set up\n", "the load could not be set up")
        with trial.measure() as usage:
            process.stdin.write(b"begin\n")
            done = asyncio.create_task(process.stdout.readline())
            delays = await _turns_until(done, client, sessions)
        require(done.result() == b"done\n", "the load failed")
        await process.wait()
    return sample(usage, **in_ms(delays), max_ms=max(delays) * 1e3, turns=len(delays))


async def _turns_until(
    done: asyncio.Future[bytes], client: remoor.Client, sessions: list[remoor.Session]
) -> list[float]:
    """Turns are sent by the clock and timed from when they were due, so no stall can hide."""

    async def lateness(number: int, due: float) -> float:
        target = sessions[number % len(sessions)] if number % OPEN_EVERY else await client.open()
        require(await noisy.run(target, number) == number, "a turn got another's result")
        return time.monotonic() - due

    turns, start = [], time.monotonic()
    for number in itertools.count():
        due = start + number * INTERVAL
        await asyncio.sleep(due - time.monotonic())
        turns.append(asyncio.create_task(lateness(number, due)))
        if done.done():
            break
    return await asyncio.gather(*turns)
