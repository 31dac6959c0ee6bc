"""`python -m tests.mutants [WORDS]...`"""

import sys

import click
from rich.console import Console
from rich.progress import track

from tests.mutants.deadlines import deadlines
from tests.mutants.fences import fences
from tests.mutants.source_copy import copied
from tests.mutants.trial import run_tests


@click.command()
@click.argument("words", nargs=-1)
def main(words):
    """Remove each guard in a copy of the source, and name the test that fails.

    With WORDS, only the mutants whose name has one of them.
    """
    with copied() as copy:
        mutants = fences() + deadlines()
        chosen = [m for m in mutants if not words or any(word in str(m) for word in words)]
        if not chosen:
            raise click.UsageError("no mutant's name has any of these words")
        unmutated = run_tests(copy, sorted({test for m in chosen for test in m.catcher.split()}))
        if not unmutated.clean:
            sys.exit(f"{unmutated.output}\nA catcher fails with no mutant, so it proves nothing.")
        caught = 0
        for mutant in track(chosen, "mutants", console=Console(stderr=True), transient=True):
            verdict, detail = judge(copy, mutant)
            caught += verdict == "caught"
            print(f"{verdict:8} {mutant} <- {detail}", flush=True)
    print(f"{caught} of {len(chosen)} mutants caught")
    sys.exit(caught < len(chosen))


def judge(copy, mutant):
    try:
        with copy.edited(mutant.path, mutant.apply):
            outcome = run_tests(copy, mutant.catcher.split())
    except (LookupError, FileNotFoundError) as error:
        return "STALE", error
    if outcome.failed:
        return "caught", outcome.failed[0]
    if outcome.clean:
        return ("SURVIVED" if outcome.passed else "SKIPPED"), mutant.catcher
    return "BROKEN", f"no test could run:\n{outcome.output}"


if __name__ == "__main__":
    main()
