"""Whether memory stays bounded while far more than the bound passes through."""

import asyncio

import remoor
from bench.meter import MIB, Usage
from bench.results import Sample, sample
from bench.scenarios import keys
from bench.systems.remoor import client_of, run, serve
from bench.trial import Trial
from bench.verify import Check, require

SESSIONS = 8


async def large(trial: Trial) -> Sample:
    names, events = keys(SESSIONS), trial.size(100)
    async with trial.system() as connect, connect() as connection:
        for key in names:
            await connection.open(key)
            await connection.run(key, Check(10))
        with trial.measure() as usage:
            await asyncio.gather(*(connection.run(key, Check(events, MIB)) for key in names))
    return sample(usage, mib_per_s=SESSIONS * events / usage.seconds, **_growth(usage))


async def stopped(trial: Trial) -> Sample:
    """Each reader takes one event and stops. It paces its agent only until `reader_timeout`."""

    async def read_late(session: remoor.Session) -> None:
        check = Check(trial.size(6400), 16 * 1024)
        turn = await session.submit(check.job)
        after_gap = False
        async for event in turn:
            if event.kind == "gap":
                after_gap = True
            elif event.kind == "output":
                if after_gap:  # Only a gap allows events to be skipped, and only forwards.
                    check.seen, after_gap = max(check.seen, event.data["n"]), False
                check.see(event.data)
                if check.seen == 1:
                    await turn.result()
        require(not after_gap, "a gap swallowed the newest events")
        check.finish()

    async with serve(trial, reader_timeout="1") as server, client_of(server.address) as client:
        sessions = [await client.open() for _ in range(SESSIONS)]
        await asyncio.gather(*(run(session, Check(10)) for session in sessions))
        with trial.measure() as usage:
            await asyncio.gather(*map(read_late, sessions))
    return sample(usage, **_growth(usage))


def _growth(usage: Usage) -> dict[str, float]:
    """The most that any process grew, against what the default policy lets one hold.

    That is each session's replay buffer, as much again in transit, and one largest message.
    """
    policy = remoor.Policy()
    assert policy.replay_bytes and policy.max_message_bytes
    allowance = (2 * SESSIONS * policy.replay_bytes + policy.max_message_bytes) / MIB
    growth = max(process.peak_rss_mib - process.rss_before_mib for process in usage.processes)
    return {"growth_mib": growth, "of_allowance": growth / allowance}
