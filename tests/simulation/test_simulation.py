import os
import subprocess
import sys
from pathlib import Path

import pytest

from remoor.actors.session import machine
from remoor.actors.session.expiry import EXPIRIES
from tests.simulation import probes
from tests.simulation.batch import TARGETS, combine, explain, run_batch
from tests.simulation.run import simulate
from tests.simulation.scenario import draw
from tests.simulation.shrink import shrink


def test_seeded_histories_keep_the_promises():
    batch = run_batch(range(100))
    assert not batch.failed, explain(batch.failed[0])


@pytest.mark.long
def test_seeded_histories_keep_the_promises_and_meet_every_fault():
    batch = run_batch(range(400))
    assert not batch.failed, explain(batch.failed[0])
    assert not batch.coverage.shortfall(), batch.coverage
    assert [
        name for group, name in TARGETS if group == "fault" and not batch.hits[group, name]
    ] == []


def test_a_seed_gives_the_same_digest_in_another_process_and_after_other_histories():
    digests = run_batch(range(990, 1030)).digests
    assert len(set(digests)) == len(digests)
    printed = subprocess.run(
        [sys.executable, "-m", "tests.simulation", "--seed", "1000", "--histories", "30"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert printed.stdout.splitlines()[-1] == combine(digests[10:])


def test_a_planted_bug_is_found_and_shrunk_to_its_cause(monkeypatch):
    monkeypatch.setitem(machine.HANDLERS, machine.m.Disconnected, lambda *_: None)
    with probes.installed():
        runs = (simulate(draw(seed)) for seed in range(100))
        found = next(run for run in runs if run.violations and len(run.scenario.steps) > 5)
        shrunk = shrink(found)
    assert found.violations[0].check in [violation.check for violation in shrunk.violations]
    assert len(shrunk.scenario.steps) + len(shrunk.scenario.faults) <= 3


def test_the_probes_leave_the_product_as_it_was():
    before = dict(EXPIRIES)
    run_batch(range(1))
    assert before == EXPIRIES
