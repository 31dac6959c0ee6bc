"""`python -m tests.planted [WORDS]...`"""

import sys
from collections import Counter

import click
from rich.console import Console
from rich.progress import track

from tests.mutants.source_copy import copied
from tests.planted.bugs import BUGS, PEOPLE_BUGS
from tests.planted.durable_bugs import DURABLE_BUGS
from tests.planted.hunt import hunt

MAX_HISTORIES = 2000
MIN_CAUGHT_PERCENT = 95
"""One bug may be missed, or none of a choice of fewer than twenty."""


@click.command()
@click.argument("words", nargs=-1)
@click.option("--durable", is_flag=True, help="Plant the bugs of durable turns instead.")
@click.option("--seed", default=0, type=click.IntRange(0), help="The first history's seed.")
@click.option(
    "--histories",
    default=MAX_HISTORIES,
    type=click.IntRange(1, MAX_HISTORIES),
    help="How many to try on each bug.",
)
def main(words, durable, seed, histories):
    """Plant each bug in a copy of the source, and run the simulator until a history fails.

    With WORDS, only the bugs whose name has one of them.
    """
    bugs = DURABLE_BUGS if durable else BUGS + PEOPLE_BUGS
    chosen = [bug for bug in bugs if not words or any(word in str(bug) for word in words)]
    if not chosen:
        raise click.UsageError("no bug's name has any of these words")
    verdicts = Counter()
    with copied() as copy:
        for bug in track(chosen, "bugs", console=Console(stderr=True), transient=True):
            verdict, detail = hunt(copy, bug, range(seed, seed + histories))
            verdicts[verdict] += 1
            print(f"{verdict:6} {bug}\n       {detail}", flush=True)
    print(f"{verdicts['caught']} of {len(chosen)} bugs caught, {verdicts['ERROR']} errors")
    enough = 100 * verdicts["caught"] >= MIN_CAUGHT_PERCENT * len(chosen)
    sys.exit(bool(verdicts["ERROR"]) or not enough)


if __name__ == "__main__":
    main()
