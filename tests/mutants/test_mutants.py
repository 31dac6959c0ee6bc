"""The mutants still apply, and the command tells a caught one from a survivor."""

import ast
import re
import subprocess
import sys

from tests.mutants import deadlines
from tests.mutants.fences import FENCES, fences
from tests.mutants.mutant import ROOT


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


def test_every_documented_fence_has_mutants():
    page = (ROOT / "docs/architecture.md").read_text()
    table = page.partition("## Fences")[2].partition("\n## ")[0]
    _, *documented = re.findall(r"^\| ([^|]+) \|", table, re.MULTILINE)
    assert documented and set(documented) <= set(FENCES)


def test_a_new_branch_of_deadline_gets_its_mutants():
    source = "def f(s):\n    if s.a and s.b:\n        yield (1, 'new', None)"
    assert [mutant.new.removeprefix("def f(s):\n    ") for mutant in deadlines.derive(source)] == [
        "if True:\n        yield (1, 'new', None)",
        "if False:\n        yield (1, 'new', None)",
        "if s.b:\n        yield (1, 'new', None)",
        "if s.a:\n        yield (1, 'new', None)",
        "if s.a and s.b:\n        yield from ()",
    ]


def test_a_slice_is_caught_and_a_harmless_change_fails_the_command():
    script = """if True:
        from tests.mutants.__main__ import main
        from tests.mutants.fences import FENCES

        path, old, _, _, catcher = FENCES["reign"][0]
        FENCES["control"] = [(path, old, f"({old})", "no change", catcher)]
        main(["a late disconnect", "no 'grace'", "control"])
    """
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    verdicts = [line.split()[0] for line in run.stdout.splitlines()]
    assert verdicts == ["caught", "SURVIVED", "caught", "2"], run.stdout + run.stderr
    assert run.returncode == 1
