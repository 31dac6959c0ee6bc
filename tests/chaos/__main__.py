"""`python -m tests.chaos --kills 1000`: kill real processes, and check the ten promises."""

import asyncio
import contextlib
import time
from collections import Counter

import click
from rich.progress import MofNCompleteColumn, Progress

from tests.chaos.rounds import Round
from tests.checker import Coverage
from tests.support.rounds import play_in_a_folder

ROUND_KILLS = 25


@click.command(help=__doc__)
@click.option("--kills", default=1000, type=click.IntRange(1), show_default=True)
@click.option("--seed", default=1, show_default=True, help="Of the first round; then it counts up.")
@click.option("--supervisor-only", is_flag=True, help="Harm no worker, and let no turn be cut off.")
@click.option(
    "--jobs", default=2, type=click.IntRange(1), show_default=True, help="Rounds at once."
)
def main(kills, seed, supervisor_only, jobs):
    sizes = [min(ROUND_KILLS, kills - done) for done in range(0, kills, ROUND_KILLS)]
    began, counts, coverage, failed = time.monotonic(), Counter(), Coverage(), []

    async def job(rounds, on_kill):
        for number, size in rounds:
            round = Round(number, size, supervisor_only=supervisor_only)
            if problems := await play(round, counts, coverage, on_kill):
                failed.append(number)
                print(f"round {number} {round.options} failed:", *problems, sep="\n  ", flush=True)

    async def run(on_kill):
        rounds = enumerate(sizes, seed)
        await asyncio.gather(*(job(rounds, on_kill) for _ in range(jobs)))

    progress = Progress(*Progress.get_default_columns(), MofNCompleteColumn())
    with progress, contextlib.suppress(KeyboardInterrupt):  # Report the rounds that were judged.
        bar = progress.add_task("kills", total=kills)
        asyncio.run(run(lambda: progress.advance(bar)))

    for name, count in sorted(counts.items()):
        print(f"{count:12,}  {name}")
    print(coverage)
    if lenient := coverage.shortfall(all_must_wait=supervisor_only):
        print("the run does not count:", lenient)
    done = sum(count for name, count in counts.items() if name.startswith("SIGKILL"))
    minutes = (time.monotonic() - began) / 60
    print(f"{done:,} kills in {minutes:.1f} minutes; {len(failed)} rounds failed")
    raise SystemExit(1 if failed or lenient or done < kills else 0)


async def play(round, counts, coverage, on_kill):
    async def violations(folder):
        result = await round.play(folder, on_kill)
        counts.update(result.counts)
        coverage.update(result.coverage)
        return result.violations

    return await play_in_a_folder("remoor-chaos-", round.history, violations)


if __name__ == "__main__":
    main()
