"""What clients notice when their supervisor is replaced, or a node dies."""

import asyncio
import time

import remoor
from bench.results import Sample, sample
from bench.scenarios import keys, timed
from bench.scenarios.endless import Endless
from bench.systems.remoor import ForwardedConnection, client_of, cluster, run, serve
from bench.trial import Trial, each
from bench.verify import ENDLESS, Check, PacedCheck, require

INTERVAL = 0.02


async def handoff(trial: Trial) -> Sample:
    """The pause is the longest wait for any event of a running turn, or for any new turn."""
    store = str(trial.folder / "store.db")
    checks = [PacedCheck(ENDLESS, INTERVAL) for _ in range(trial.size(50))]
    waits: list[float] = []
    handed_over = asyncio.Event()

    async def probe(session: remoor.Session) -> None:
        while not handed_over.is_set():
            waits.append(await timed(run(session, Check(1))))
            await asyncio.sleep(INTERVAL)

    async with serve(trial, store=store) as old, client_of(old.address) as client:
        old.may_exit = True
        streams = [await Endless.start(await client.open(), check) for check in checks]
        await run(prober := await client.open(), Check(1))
        for check in checks:
            check.delays.clear()
        probing = asyncio.create_task(probe(prober))
        async with serve(trial, "--handoff", name="new", listen=old.address, store=store):
            with trial.measure() as usage:
                require(await old.process.wait() == 0, "the old supervisor failed")
                await asyncio.gather(*(stream.advance(10) for stream in streams))
                handed_over.set()
                await probing
            await asyncio.gather(*(stream.cancel() for stream in streams))
    event_ms = max(delay for check in checks for delay in check.delays) * 1e3
    turn_ms = max(waits) * 1e3
    return sample(usage, pause_ms=max(event_ms, turn_ms), event_ms=event_ms, turn_ms=turn_ms)


async def failover(trial: Trial) -> Sample:
    """From SIGKILL of the holder until each of its sessions has completed a turn elsewhere."""
    names = keys(trial.size(50))
    async with cluster(trial, 3) as [(holder, at_holder), (_, client), _]:
        connection = ForwardedConnection(client, at_holder)
        await each(names, connection.open)
        sessions = list(connection.sessions.values())
        ids = [session.id for session in sessions]
        streams = [await Endless.start(s, PacedCheck(ENDLESS, INTERVAL)) for s in sessions]
        await at_holder.aclose()
        with trial.measure() as usage:
            holder.may_exit = True
            holder.process.kill()
            killed = time.perf_counter()
            await asyncio.gather(*map(_run_when_possible, sessions))
            seconds = time.perf_counter() - killed
        for stream in streams:
            await stream.ended("interrupted")
        require([session.id for session in sessions] == ids, "a session was made anew")
    return sample(usage, failover_s=seconds)


async def _run_when_possible(session: remoor.Session) -> None:
    while True:
        try:
            return await run(session, Check(1))
        except remoor.RemoorError as error:
            if not error.retryable:
                raise
        await asyncio.sleep(0.05)
