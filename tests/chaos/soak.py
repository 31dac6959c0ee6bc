"""`python -m tests.chaos.soak --minutes 20`: sessions come and go, and nothing may pile up.

Churn runs in bursts. After each, the supervisor comes to rest and every process is measured.
"""

import asyncio
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import click
import psutil
from rich.progress import Progress

from tests.chaos import churn
from tests.durability.rig import Launcher, Site
from tests.support.processes import descendants
from tests.support.waiting import until

BURST_SECONDS = 5
POLICY = {
    "grace": 0.05,
    "retention": 0.5,
    "replay_bytes": "256KiB",
    "log_bytes": "1MiB",
    "log_level": "warning",
}
ALLOWED = {"memory (KiB)": 1024, "descriptors": 0, "threads": 0, "children": 0}
"""Growth from the second quarter of a run to the last. The first is for caches to fill."""


def measure(pid):
    process = psutil.Process(pid)
    return {
        "memory (KiB)": process.memory_info().rss // 1024,
        "descriptors": process.num_fds(),
        "threads": process.num_threads(),
        "children": len(descendants(pid)),
    }


async def soak(site, going, sessions, seconds, workers=2, extra=None):
    """Burst while `going(bursts so far)`. Returns a sample for each burst: by process, by gauge.

    A burst is so many sessions in about so many seconds. `extra` is an input to submit in each.
    """
    server = await site.serve(workers=workers, **POLICY)
    watched = {"supervisor": server.pid, "client": psutil.Process().pid}
    for number, worker in enumerate(site.workers(), 1):
        watched |= {f"worker {number}": worker.pid, f"keeper {number}": worker.ppid()}
    samples, numbers = [], itertools.count()

    async with site.connect() as client:
        resident = await client.open("resident")

        async def at_rest():
            return [info.key for info in await client.sessions()] == ["resident"]

        while going(len(samples)):
            async with asyncio.TaskGroup() as burst:
                for number in itertools.islice(numbers, sessions):
                    burst.create_task(churn.visit(site, client, number))
                    await asyncio.sleep(seconds / sessions)
                await churn.stream(resident)
                if extra:
                    await (await resident.submit(extra)).result()
            await until(at_rest)
            samples.append({name: measure(pid) for name, pid in watched.items()})
    await server.stop()
    assert not site.processes()
    assert "ERROR" not in server.log.replace("ERROR agent raised", ""), server.log[-2000:]
    return samples


def trends(samples):
    """`(process, gauge, early, late)`. Medians, as a socket may still be closing in one sample."""
    quarter = len(samples) // 4
    windows = samples[quarter : 2 * quarter], samples[-quarter:]
    for name, gauge in itertools.product(samples[0], ALLOWED):
        yield name, gauge, *(statistics.median_low(s[name][gauge] for s in w) for w in windows)


def leaks(samples):
    return [
        (name, gauge)
        for name, gauge, early, late in trends(samples)
        if late - early > ALLOWED[gauge]
    ]


@click.command(help=__doc__)
@click.option("--minutes", default=20.0, type=click.FloatRange(1), show_default=True)
@click.option("--rate", default=10, type=click.IntRange(1), help="New sessions a second.")
def main(minutes, rate):
    began, burst = time.monotonic(), rate * BURST_SECONDS
    with (
        tempfile.TemporaryDirectory(prefix="remoor-soak-", dir="/tmp") as folder,
        Launcher() as launcher,
        Progress() as progress,
    ):
        bar = progress.add_task("soak", total=minutes * 60)

        def going(bursts):
            progress.update(bar, completed=time.monotonic() - began)
            return not progress.finished or bursts < 4

        samples = asyncio.run(soak(Site(launcher, Path(folder)), going, burst, BURST_SECONDS))

    found = leaks(samples)
    print(f"{'':28}{'2nd quarter':>12}{'last':>12}")
    for name, gauge, early, late in trends(samples):
        print(f"{name:14}{gauge:14}{early:12,}{late:12,}", "GROWS" * ((name, gauge) in found))
    print(f"{len(samples) * burst:,} sessions in {minutes:g} minutes; {len(found)} gauges grow")
    raise SystemExit(1 if found else 0)


if __name__ == "__main__":
    main()
