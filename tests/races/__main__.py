"""`python -m tests.races`: every interleaving of each race, counted."""

import multiprocessing

import click
from rich.console import Console
from rich.progress import track

from tests.races.cases import CASES
from tests.races.explorer import explore

GRAINS = {
    "no store": ("none", False),
    "store": ("file", False),
    "mailboxes": ("none", True),
}


def count(job):
    name, grain = job
    case, ways = CASES[name]
    outcomes = explore(case, *GRAINS[grain])
    assert set(outcomes) == ways, f"{name} ({grain}) went {set(outcomes)}, not {ways}"
    return outcomes.total()


@click.command()
@click.option("--jobs", default=1, type=click.IntRange(1), help="Processes.")
def main(jobs):
    """Interleave what reaches the supervisor: with no store; with a store and its commits; and
    with no store and each message that an actor handles."""
    work = [(name, grain) for name in CASES for grain in GRAINS]
    with multiprocessing.Pool(jobs) as pool:
        bar = {"total": len(work), "console": Console(stderr=True), "transient": True}
        counts = dict(zip(work, list(track(pool.imap(count, work), "races", **bar)), strict=True))
    print(f"{'':46}", *(f"{grain:>10}" for grain in GRAINS))
    for name in CASES:
        print(f"{name:46}", *(f"{counts[name, grain]:>10,}" for grain in GRAINS))
    print(f"{sum(counts.values()):,} interleavings, no violation")


if __name__ == "__main__":
    main()
