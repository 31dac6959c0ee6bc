"""`python -m tests.chaos --kills 1000`: kill real processes, and check the ten promises."""

import asyncio
import contextlib
import shutil
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import click
from rich.progress import MofNCompleteColumn, Progress

from tests.chaos.rounds import Round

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
    began, counts, failed = time.monotonic(), Counter(), []

    async def job(rounds, on_kill):
        for number, size in rounds:
            round = Round(number, size, supervisor_only=supervisor_only)
            if problems := await play(round, counts, on_kill):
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
    done = sum(count for name, count in counts.items() if name.startswith("SIGKILL"))
    minutes = (time.monotonic() - began) / 60
    print(f"{done:,} kills in {minutes:.1f} minutes; {len(failed)} rounds failed")
    raise SystemExit(1 if failed or done < kills else 0)


async def play(round, counts, on_kill):
    """Returns what went wrong. A failed round's folder is kept."""
    folder = Path(tempfile.mkdtemp(prefix="remoor-chaos-", dir="/tmp"))
    try:
        result = await round.play(folder, on_kill)
    except Exception:
        problems = [traceback.format_exc()]
    else:
        counts.update(result.counts)
        problems = result.violations[:10]
    if not problems:
        shutil.rmtree(folder)
        return []
    (folder / "history.txt").write_text(str(round.history))
    return [*problems, f"its history, logs and store are in {folder}"]


if __name__ == "__main__":
    main()
