"""`python -m tests.simulation --seed S --histories N`. The last line is the traces' digest."""

import multiprocessing
import sys
import time
from collections import Counter
from contextlib import ExitStack

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from tests.checker import Coverage
from tests.simulation.batch import TARGETS, combine, explain, run_batch

BATCH = 100
"""Histories in one piece of work. Fewer than this are too few to judge the share of excuses."""
LONG_RUN = 200_000
"""From this many histories on, a transition, deadline or fault that was never hit is a failure."""


@click.command()
@click.option("--seed", default=0, type=click.IntRange(0), help="The first history's seed.")
@click.option("--histories", default=1000, type=click.IntRange(1), help="Each takes the next seed.")
@click.option(
    "--jobs", default=1, type=click.IntRange(1), help="Processes; the digest is the same."
)
@click.option("--keep-going", is_flag=True, help="List every failing seed, and shrink none.")
@click.option("--show", is_flag=True, help="Print the first history, even if it passes.")
def main(seed, histories, jobs, keep_going, show):
    """Run seeded histories of faults against the real actors, and check the ten promises."""
    seeds = range(seed, seed + histories)
    batches = [seeds[start : start + BATCH] for start in range(0, histories, BATCH)]
    digests, hits, failed, began = [], Counter(), [], time.monotonic()
    coverage = Coverage()
    with ExitStack() as stack:
        each = stack.enter_context(multiprocessing.Pool(jobs)).imap if jobs > 1 else map
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        bar = stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True))
        task = bar.add_task("histories", total=histories)
        for batch in each(run_batch, batches):
            digests += batch.digests
            hits += batch.hits
            failed += batch.failed
            coverage.update(batch.coverage)
            if batch.failed and keep_going:
                bar.console.print("failed:", *batch.failed)
            bar.advance(task, len(batch.digests))
            if failed and not keep_going:
                break
    seconds = time.monotonic() - began

    if failed and not keep_going:
        print(explain(failed[0]))
        again = f"python -m tests.simulation --seed {failed[0]} --histories 1"
        sys.exit(f"\nseed {failed[0]} failed; to see it again: {again}")
    if show:
        print(explain(seed), end="\n\n")
    for group, name in TARGETS:
        print(f"{group:9} {name:28} {hits[group, name]:>12,}")
    missed = [" ".join(target) for target in TARGETS if not hits[target]]
    if missed:
        print("never hit:", "; ".join(missed))
    print(coverage)
    if lenient := histories >= BATCH and coverage.shortfall():
        print("the run does not count:", lenient)
    if failed:
        print("failing seeds:", *failed)
    print(f"{histories:,} histories, {len(failed)} failed, {histories / seconds:.0f} a second")
    print(combine(digests))
    sys.exit(bool(failed or lenient or (missed and histories >= LONG_RUN)))


if __name__ == "__main__":
    main()
