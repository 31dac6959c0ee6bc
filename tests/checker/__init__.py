"""Judges remoor's ten promises from what clients and agents observed through the public API.

    history = History()
    workload = Workload(history, lambda user, tenant: supervisor.connect(grant_of(user, tenant)))
    await workload.play(plan(random.Random(seed)))
    history.fault("cut", disconnects=[1])  # Record each fault just before causing it.
    await workload.settle()                # Call this once the faults have stopped.
    history.gather(folder)                 # Add what the agents recorded.
    history.record("leftovers", counts={"processes": 0})
    verdict = judge(history, Terms(POLICY, durable=True))
    assert not verdict.violations and not verdict.coverage.shortfall()

The supervisor must run `AGENT` under `POLICY`, with the environment variable `FOLDER` set to a
folder in which the agents can write. One history may hold many plans.

The package has three layers:

- `plan`, `workload`, `user` and `agent` make calls and run turns, and record them in a `history`.
- `harms`, `evidence` and `sessions` work out what the faults allow, and what must have been true of
  each session at each time. `coverage` counts how much the faults excused.
- `calls`, `turns`, `logs`, `fences`, `lifetimes`, `stored` and `people` hold the checks, and
  `promises` says which promise each belongs to. A check takes the evidence
  and yields what is wrong.
"""

from tests.checker.coverage import Coverage
from tests.checker.evidence import Terms
from tests.checker.history import ALL, FOLDER, History
from tests.checker.plan import POLICY, Step, plan
from tests.checker.promises import Verdict, Violation, judge
from tests.checker.workload import Workload

AGENT = "tests.checker.agent:RecordingAgent"

__all__ = [
    "AGENT",
    "ALL",
    "FOLDER",
    "POLICY",
    "Coverage",
    "History",
    "Step",
    "Terms",
    "Verdict",
    "Violation",
    "Workload",
    "judge",
    "plan",
]
