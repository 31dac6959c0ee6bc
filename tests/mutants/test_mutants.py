"""The mutants still apply, and the command tells a caught one from a survivor."""

import ast
import re
import subprocess
import sys

import pytest

from remoor.actors.session.expiry import EXPIRIES
from tests.mutants import deadlines
from tests.mutants.fences import FENCES, fences
from tests.mutants.mutant import ROOT, Mutant


def test_every_anchor_still_applies_and_every_catcher_exists():
    stale = []
    for mutant in fences():
        file, _, test = mutant.catcher.partition("::")
        if f"def {test}(" not in (ROOT / file).read_text():
            stale.append(f"{mutant}: there is no {mutant.catcher}")
        try:
            ast.parse(mutant.apply((ROOT / mutant.path).read_text()))
        except (LookupError, OSError, SyntaxError) as error:
            stale.append(f"{mutant.path}: {error}")
    assert not stale, "update tests/mutants/fences.py:\n" + "\n".join(stale)


def test_an_anchor_outlasts_a_change_of_indentation_but_not_a_second_match():
    mutant = Mutant("group", "name", "file.py", "if a:\n    b()", "if a:\n    c()\nd()")
    assert mutant.apply("def f():\n  if a:\n   b()\n") == "def f():\n  if a:\n      c()\n  d()\n"
    with pytest.raises(LookupError, match="2 times"):
        mutant.apply("if a:\n    b()\n" * 2)


def test_the_documented_fences_are_those_that_have_mutants():
    page = (ROOT / "docs/architecture.md").read_text()
    table = page.partition("## Fences")[2].partition("\n## ")[0]
    _, *documented = re.findall(r"^\| ([^|]+) \|", table, re.MULTILINE)
    assert set(documented) == set(FENCES)


def test_a_new_branch_of_deadline_gets_its_mutants():
    head = "def deadlines(s) -> Iterator[Deadline]:\n    "
    mutants = deadlines.derive("part.py", head + "if s.a and s.b:\n        yield (1, 'new', None)")
    assert [mutant.new.removeprefix(head) for mutant in mutants] == [
        "if True:\n        yield (1, 'new', None)",
        "if False:\n        yield (1, 'new', None)",
        "if s.b:\n        yield (1, 'new', None)",
        "if s.a:\n        yield (1, 'new', None)",
        "if s.a and s.b:\n        yield from ()",
    ]


def test_every_cause_of_a_deadline_has_a_mutant_that_removes_it():
    removed = {mutant.name.partition(", no ")[2] for mutant in deadlines.deadlines()}
    assert {repr(cause) for cause in EXPIRIES} <= removed


def test_a_slice_is_caught_and_a_harmless_change_fails_the_command():
    script = """if True:
        from tests.mutants.__main__ import main
        from tests.mutants.fences import FENCES

        path, old, _, _, catcher = FENCES["takeover count"][0]
        FENCES["control"] = [(path, old, f"({old})", "no change", catcher)]
        main(["a late disconnect", "no 'grace'", "control"])
    """
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    verdicts = [line.split()[0] for line in run.stdout.splitlines()]
    assert verdicts == ["caught", "SURVIVED", "caught", "2"], run.stdout + run.stderr
    assert run.returncode == 1
