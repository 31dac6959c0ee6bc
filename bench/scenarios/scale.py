"""What many sessions cost, and whether the cost of each depends on how many there are."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator

import remoor
from bench.meter import Usage
from bench.proxy import Proxy
from bench.results import Sample, sample
from bench.scenarios import keys
from bench.systems.remoor import TOKEN, client_of, run, serve
from bench.trial import Trial, each, until
from bench.verify import Check, require

SMALL_ROUNDS = 5
"""The small size is over in moments, so its figure is a median of this many, after a warm-up."""


async def idle(trial: Trial) -> Sample:
    """Measure idle sessions that have run one turn: attached, and after their connection drops."""
    # `threads` has a timer thread for each detached session, so it cannot reach 100,000.
    count = trial.size(5000 if trial.order.system == "threads" else 100_000)
    async with trial.system() as connect:
        async with connect() as connection:

            async def use(key: str) -> None:
                await connection.open(key)
                await connection.run(key, Check(1))

            await each(keys(trial.size(200), "warm"), use)
            with trial.measure() as empty:
                await asyncio.sleep(trial.seconds(0.5))
            await each(keys(count), use)
            await asyncio.sleep(trial.seconds(1))
            with trial.measure() as attached:
                await asyncio.sleep(trial.seconds(5))
        await until(lambda: _is_quiet(trial))
        with trial.measure() as orphaned:
            pass
    before, after, alone = empty.of("server"), attached.of("server"), orphaned.of("server")
    return sample(
        attached,
        sessions=count,
        kib_each=(after.rss_mib - before.rss_mib) * 1024 / count,
        orphan_kib_each=(alone.rss_mib - before.rss_mib) * 1024 / count,
        new_threads=max(after.threads, alone.threads) - before.threads,
        idle_cpu_percent=attached.cpu_s / attached.seconds * 100,
    )


async def _is_quiet(trial: Trial) -> bool:
    with trial.measure() as usage:
        await asyncio.sleep(0.25)
    return usage.of("server").cpu_s < usage.seconds / 20


async def lifecycle(trial: Trial) -> Sample:
    """CPU time per session for each step, over all processes."""
    few, many = trial.size(1000), trial.size(100_000)
    async with serve(trial, grace="0.1") as server:
        _, *small = [await _live(trial, server.address, few) for _ in range(1 + SMALL_ROUNDS)]
        with trial.measure() as usage:
            large = await _live(trial, server.address, many)
    figures: dict[str, float] = {}
    for step, cost in large.items():
        at_few = statistics.median(costs[step].cpu_s for costs in small) / few * 1e6
        at_many = cost.cpu_s / many * 1e6
        figures |= {
            f"{step}_us_few": at_few,
            f"{step}_us_many": at_many,
            f"{step}_growth": at_many / at_few,
        }
    return sample(usage, **figures)


async def _live(trial: Trial, address: str, count: int) -> dict[str, Usage]:
    names = keys(count)
    sessions: dict[str, remoor.Session] = {}
    costs = {}

    async def attach(key: str, on_disconnect: str, *, new: bool) -> None:
        sessions[key] = await client.open(key, on_disconnect=on_disconnect)
        require(sessions[key].created == new, f"{key} was {'still there' if new else 'lost'}")

    async with client_of(address) as observer:
        async with client_of(address) as client:
            with trial.measure() as costs["open"]:
                await each(names, lambda key: attach(key, "keep", new=True))
        await until(lambda: _is_orphan(observer, names[-1]))
        async with client_of(address) as client:
            with trial.measure() as costs["resume"]:
                await each(names, lambda key: attach(key, "keep", new=False))
            with trial.measure() as costs["close"]:
                await each(sessions.values(), lambda session: session.close())
            await each(names, lambda key: attach(key, "detach", new=True))
            # Either end may be reaped last. To poll with listings would cost more than the reaping.
            ends = [await _watch(observer, key) for key in (names[0], names[-1])]
            with trial.measure() as costs["reap"]:
                await client.aclose()
                for events in ends:
                    async for _ in events:
                        pass
                await until(lambda: _is_empty(observer))
    return costs


async def reconnect(trial: Trial) -> Sample:
    """From the connection's return until every handle has answered a call."""
    few, many = trial.size(1000), trial.size(10_000)
    async with serve(trial, listen="tcp://127.0.0.1:0", token=TOKEN) as server:
        _, *small = [await _drop(trial, server.address, few) for _ in range(4)]
        seconds, usage = await _drop(trial, server.address, many)
    each_at_few = statistics.median(seconds for seconds, _ in small) / few
    return sample(usage, resume_ms=seconds * 1e3, growth=seconds / many / each_at_few)


async def _drop(trial: Trial, address: str, count: int) -> tuple[float, Usage]:
    sessions: list[remoor.Session] = []

    async def attach(key: str) -> None:
        sessions.append(await client.open(key))

    async with (
        Proxy(address) as proxy,
        client_of(proxy.address, token=TOKEN) as client,
        client_of(address, token=TOKEN) as observer,
    ):
        await each(keys(count), attach)
        wanted = {session.key: (session.id, 1) for session in sessions}
        proxy.cut()
        await until(lambda: _is_orphan(observer, sessions[-1].key))
        with trial.measure() as usage:
            await proxy.restore()  # The client's backoff is jitter, not work: time from its return.
            start = time.perf_counter()
            await each(sessions, lambda session: session.report(state="back"))
            seconds = time.perf_counter() - start
        found = {info.key: (info.id, info.owners) for info in await observer.sessions()}
        require(found == wanted, "some sessions were lost, made anew, or left without their owner")
        await run(sessions[-1], Check(1))
        await each(sessions, lambda session: session.close())
    return seconds, usage


async def _watch(client: remoor.Client, key: str) -> AsyncIterator[remoor.Event]:
    events = (await client.open(key, role="viewer")).events()
    await client.inspect(key)  # The session has the reader before it can be reaped.
    return events


async def _is_orphan(client: remoor.Client, key: str) -> bool:
    return (await client.inspect(key)).owners == 0


async def _is_empty(client: remoor.Client) -> bool:
    return not await client.sessions()
