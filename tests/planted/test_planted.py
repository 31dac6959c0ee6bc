"""The planted bugs still apply, and the command tells a caught one from one that is disarmed."""

import subprocess
import sys
from collections import Counter

import pytest

from tests.mutants.mutant import ROOT
from tests.planted.bugs import BUGS, PEOPLE_BUGS
from tests.planted.durable_bugs import DURABLE_BUGS
from tests.planted.marking import MARK, marked


@pytest.mark.parametrize("bug", BUGS + PEOPLE_BUGS + DURABLE_BUGS, ids=str)
def test_the_bug_still_applies(bug):
    """If this fails, make the same mistake in the new code, in tests/planted/bugs.py."""
    source = (ROOT / bug.path).read_text()
    compile(marked(source, bug.apply(source)), bug.path, "exec")


def test_each_promise_has_two_bugs():
    assert Counter(bug.group for bug in BUGS) == {f"promise {n}": 2 for n in range(1, 11)}


@pytest.mark.parametrize(
    ("source", "mutated", "expected"),
    [
        ("x = a and b > 1", "x = a and b >= 1", "x = a and (MARK() or b >= 1)"),
        ("f(a, b)", "f(a, c)", "f(a, MARK() or c)"),
        ("x = 1", "y = 1", "MARK()\ny = 1"),
        ("if a:\n    b()\n    c()", "if a:\n    b()", "if a:\n    b()\n    MARK()"),
    ],
)
def test_the_mark_runs_only_when_the_changed_code_does(source, mutated, expected):
    assert marked(source, mutated) == expected.replace("MARK", MARK)


def test_a_change_to_a_comment_is_no_bug():
    with pytest.raises(LookupError):
        marked("x = 1  # one", "x = 1  # two")


def test_the_command_tells_caught_from_missed_from_disarmed():
    script = """if True:
        from tests.planted.__main__ import BUGS, PEOPLE_BUGS, main

        def bug(old, new):
            return BUGS[0]._replace(path="actors/reaper.py", old=old, new=new)

        BUGS[:] = [
            bug("actor.tell(Due())", "pass"),
            bug("2 * len(self.armed)", "3 * len(self.armed)"),
            bug('"reaper failed"', '"this is never logged"'),
            bug("this is not in the file", "pass"),
            bug("actor.tell(Due())", "actor.was_renamed(Due())"),
        ]
        PEOPLE_BUGS.clear()
        main(["--histories", "3"])
    """
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    lines = run.stdout.splitlines()
    assert [line.split()[0] for line in lines[::2]] == ["caught", "MISSED", *["ERROR"] * 3, "1"]
    assert "never ran" in lines[5] and "no longer applies" in lines[7]
    assert "no longer fits" in lines[9]
    assert run.returncode == 1
