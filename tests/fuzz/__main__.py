"""`python -m tests.fuzz --inputs N --seed S`."""

import multiprocessing
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from tests.fuzz.run import SHARES, cap, plan, run_capped


@click.command()
@click.option("--inputs", default=100_000, type=click.IntRange(1), help="In all.")
@click.option("--seed", default=0, type=click.IntRange(0), help="Each batch takes the next.")
@click.option("--jobs", default=1, type=click.IntRange(1), help="Processes.")
@click.option("--only", multiple=True, type=click.Choice(list(SHARES)), help="May be repeated.")
def main(inputs, seed, jobs, only):
    """Feed spoilt input to every parser. Each must take it, or give its documented error."""
    given, refused, failed = Counter(), Counter(), Counter()
    os.environ["MALLOC_ARENA_MAX"] = "1"  # Else each thread reserves 64 MiB of the cap.
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with (
        ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), cap) as pool,
        Progress(*columns, console=Console(stderr=True), transient=True) as bar,
    ):
        task = bar.add_task("inputs", total=inputs)
        for batch, refusals, failure in pool.map(run_capped, plan(inputs, seed, only or SHARES)):
            given[batch.target] += batch.inputs
            refused[batch.target] += refusals
            failed[batch.target] += bool(failure)
            bar.advance(task, batch.inputs)
            if failure:
                again = f"--only '{batch.target}' --seed {batch.seed} --inputs {batch.inputs}"
                print(f"{failure}\nFAILED: python -m tests.fuzz {again}\n", flush=True)

    print(f"{'':24}{'inputs':>10}{'refused':>10}{'failed batches':>16}")
    for target in given:
        print(f"{target:24}{given[target]:>10,}{refused[target]:>10,}{failed[target]:>16}")
    print(f"{given.total():,} inputs, {refused.total():,} refused, {failed.total()} failed")
    sys.exit(bool(failed.total()))


if __name__ == "__main__":
    main()
