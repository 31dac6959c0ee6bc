"""How promptly remoor acts: on a cancel, on a deadline, for a new session."""

import asyncio
import contextlib
import sys
import time

import remoor
from bench.meter import percentile
from bench.results import Sample, sample
from bench.scenarios import in_ms, keys, timed
from bench.scenarios.endless import Endless
from bench.systems.remoor import client_of, run, serve
from bench.trial import Trial
from bench.verify import ENDLESS, Check, require

WORKER_IMPORTS = "import msgspec, structlog, uvloop, bench.agent; from remoor import Client"


async def cancel(trial: Trial) -> Sample:
    """From `cancel()` until the turn's end is known, on the connection that carries the flood."""
    delays = []

    async def stop(turn: remoor.Turn) -> None:
        await turn.cancel()
        with contextlib.suppress(remoor.TurnError):
            await turn.result()

    async def victim(session: remoor.Session) -> None:
        for _ in range(trial.size(20)):
            stream = await Endless.start(session, Check(ENDLESS))
            delays.append(await timed(stop(stream.turn)))
            await stream.ended("cancelled")

    async with serve(trial) as server, client_of(server.address) as client:
        flooders = [await client.open() for _ in range(trial.size(200))]
        victims = [await client.open() for _ in range(10)]
        flood = await asyncio.gather(*(Endless.start(s, Check(ENDLESS)) for s in flooders))
        with trial.measure() as usage:
            before = sum(stream.check.seen for stream in flood)
            await asyncio.gather(*map(victim, victims))
            flooded = sum(stream.check.seen for stream in flood) - before
        await asyncio.gather(*(stream.cancel() for stream in flood))
    return sample(usage, **in_ms(delays), flood_events_per_s=flooded / usage.seconds)


async def reap(trial: Trial) -> Sample:
    """From one grace after `detach()` was called until a viewer sees `closed`."""
    grace, spread = 0.5, trial.seconds(2)
    names = keys(trial.size(1000))

    async def lateness(index: int, owner: remoor.Session, viewer: remoor.Session) -> float:
        await asyncio.sleep(spread * index / len(names))
        due = time.monotonic() + grace
        await owner.detach()
        *_, last = [event async for event in viewer.events()]
        late = time.monotonic() - due
        require(last.data == {"reason": "grace"}, f"a session ended with {last}")
        require(late > -0.002, f"a session was reaped {-late:.3f} s early")  # Loops count in ms.
        return late

    async with serve(trial, grace=str(grace)) as server, client_of(server.address) as client:
        pairs = []
        for key in names:
            await run(owner := await client.open(key), Check(1))
            pairs.append((owner, await client.open(key, role="viewer")))
        with trial.measure() as usage:
            delays = await asyncio.gather(*(lateness(i, *pair) for i, pair in enumerate(pairs)))
    return sample(usage, **in_ms(delays))


async def first_turn(trial: Trial) -> Sample:
    """Sessions that come with a pause between them, which lets spares be replaced, then without."""
    count = trial.size(8)
    if trial.order.system == "cold-python":
        await _cold_start()
        with trial.measure() as usage:
            times = [await timed(_cold_start()) for _ in range(count)]
        return sample(usage, **in_ms(times))

    async with serve(trial, workers="per-session") as server, client_of(server.address) as client:

        async def first(pause: float) -> float:
            await asyncio.sleep(pause)
            start = time.perf_counter()
            await run(await client.open(), Check(1))
            return time.perf_counter() - start

        await first(0)
        with trial.measure() as usage:
            spaced = [await first(trial.seconds(0.5)) for _ in range(count)]
            burst = [await first(0) for _ in range(count)]
    return sample(usage, **in_ms(spaced), back_to_back_ms=percentile(burst, 50) * 1e3)


async def _cold_start() -> None:
    command = f"{WORKER_IMPORTS}; import os; os._exit(0)"  # Its start counts, not its shutdown.
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", command)
    require(await process.wait() == 0, "the cold interpreter failed")
