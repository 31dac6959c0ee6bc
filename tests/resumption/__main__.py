"""`python -m tests.resumption COMMAND`: check what durable turns promise, under faults."""

import asyncio
import multiprocessing
import sys
import time
from collections import Counter

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, track

from tests.resumption.real import SETTINGS, Round
from tests.resumption.simulated import CRASHES, crash_everywhere, run_batch
from tests.simulation import probes
from tests.simulation.batch import DURABLE_TARGETS
from tests.support.rounds import play_in_a_folder

ROUND_KILLS = 21
"""With this many, 500 kills reach every setting."""
BATCH = 50
LONG_RUN = 10_000
"""From this many histories on, a transition or deadline that was never hit is a failure."""
ERRORS = Console(stderr=True)


@click.group(help=__doc__)
def main():
    pass


@main.command()
def boundaries():
    """Crash at every message of one turn, in the simulator."""
    with probes.installed():
        for crash in CRASHES:
            for workers in (1, "per-session"):
                count = 0
                for run in crash_everywhere(crash, workers=workers):
                    if run.violations:
                        sys.exit(str(run))
                    count += 1
                print(f"{count - 1:5} points, workers={workers}: {crash}", flush=True)


@main.command()
@click.option("--seed", default=0, type=click.IntRange(0), help="The first history's seed.")
@click.option("--histories", default=1000, type=click.IntRange(1), help="Each takes the next seed.")
@click.option("--jobs", default=1, type=click.IntRange(1), help="Processes.")
def histories(seed, histories, jobs):
    """Run random turns under random faults, in the simulator."""
    seeds, hits = range(seed, seed + histories), Counter()
    batches = [seeds[start : start + BATCH] for start in range(0, histories, BATCH)]
    with multiprocessing.Pool(jobs) as pool:
        results = pool.imap(run_batch, batches)
        for batch_hits, failure in track(
            results, "histories", len(batches), console=ERRORS, transient=True
        ):
            if failure:
                sys.exit(failure)
            hits += batch_hits
    for group, name in DURABLE_TARGETS:
        print(f"{group:9} {name:28} {hits[group, name]:>12,}")
    print(f"{histories:,} histories, 0 failed")
    if histories >= LONG_RUN and not all(hits[target] for target in DURABLE_TARGETS):
        sys.exit("the run does not count: a transition or a deadline was never hit")


@main.command()
@click.option("--kills", default=500, type=click.IntRange(1), show_default=True)
@click.option("--seed", default=0, show_default=True, help="Of the first round; then it counts up.")
@click.option("--jobs", default=2, type=click.IntRange(1), help="Rounds at once.")
def kills(kills, seed, jobs):
    """Kill real workers, supervisors and nodes. The nodes need PostgreSQL installed."""
    sizes = [min(ROUND_KILLS, kills - done) for done in range(0, kills, ROUND_KILLS)]
    rounds = enumerate(sizes, seed)
    began, counts, failed = time.monotonic(), Counter(), []

    async def job(on_kill):
        for number, size in rounds:
            round = Round(number, size, SETTINGS[number % len(SETTINGS)])
            if problems := await play(round, on_kill):
                failed.append(number)
                print(f"round {number} {round.setting} failed:", *problems, sep="\n  ", flush=True)
            counts.update(round.counts)

    async def run(on_kill):
        await asyncio.gather(*(job(on_kill) for _ in range(jobs)))

    with Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as progress:
        bar = progress.add_task("kills", total=kills)
        asyncio.run(run(lambda: progress.advance(bar)))
    for name, count in sorted(counts.items()):
        print(f"{count:9,}  {name}")
    print(f"{(time.monotonic() - began) / 60:.1f} minutes; {len(failed)} rounds failed")
    sys.exit(bool(failed))


async def play(round, on_kill):
    return await play_in_a_folder(
        "remoor-kills-", round.history, lambda folder: round.play(folder, on_kill)
    )


if __name__ == "__main__":
    main()
