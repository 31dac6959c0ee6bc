"""Judges remoor's ten promises from what clients and agents observed, and from nothing else.

    history = History()
    workload = Workload(history, lambda user, tenant: remoor.connect(address, tenant=tenant))
    await workload.play(plan(random.Random(seed)))      # meanwhile: history.fault(...)
    await workload.settle()                             # once the faults have stopped
    history.gather(folder)                              # what the agents wrote
    history.record("leftovers", counts={"processes": 0})
    assert not check(history, Terms(POLICY, durable=True))

The supervisor runs `tests.checker.agent:Witness` under `POLICY`, with `CHECKER_FOLDER` set to a
folder in its environment. Users belong to the `TENANTS`. One history may hold many plans.
"""

from tests.checker.evidence import Terms
from tests.checker.history import FOLDER, History
from tests.checker.plan import POLICY, TENANTS, Step, plan
from tests.checker.promises import Violation, check
from tests.checker.workload import Workload

__all__ = [
    "FOLDER",
    "POLICY",
    "TENANTS",
    "History",
    "Step",
    "Terms",
    "Violation",
    "Workload",
    "check",
    "plan",
]
