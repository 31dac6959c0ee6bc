"""Many histories: their digest, what they reached, and the first that failed."""

import hashlib
from collections import Counter
from typing import NamedTuple

from remoor.actors.session.expiry import EXPIRIES
from tests.checker import Coverage
from tests.simulation import probes
from tests.simulation.faults import FAULTS
from tests.simulation.run import simulate
from tests.simulation.scenario import draw
from tests.simulation.shrink import shrink

_EVERYTHING = [
    *(
        (group, probes.transition(key))
        for group, module in probes.PHASES.items()
        for key in module.TRANSITIONS
    ),
    *(("deadline", cause) for cause in EXPIRIES),
    *(("fault", name) for name in (*FAULTS, "wedged agent")),
]
DURABLE_TARGETS = [
    *(("turn", f"{phase}, attempt ends") for phase in ("starting", "running")),
    ("turn", "waiting, next attempt"),
    *(("deadline", cause) for cause in ("sleep", "suspend_after", "attempt", "records")),
    *(("deadline", cause) for cause in ("schedule", "schedule again", "wake again")),
]
"""What only durable turns and schedules reach, and so a long run of `tests.resumption` must."""
NOT_SIMULATED = [("turn", "waiting, end")]
"""Every simulated durable turn must complete, so only tests/durable cancels one that waits."""
TARGETS = [target for target in _EVERYTHING if target not in DURABLE_TARGETS + NOT_SIMULATED]
"""What a long run of `tests.simulation` must reach."""


class Batch(NamedTuple):
    digests: list[bytes]
    hits: Counter
    failed: list[int]
    coverage: Coverage


def run_batch(seeds) -> Batch:
    probes.hits.clear()
    digests, failed, coverage = [], [], Coverage()
    with probes.installed():
        for seed in seeds:
            run = simulate(draw(seed))
            digests.append(run.digest())
            probes.hits["fault", "wedged agent"] += any(
                f.kind == "wedged" for f in run.history.facts
            )
            coverage.update(run.coverage)
            if run.violations:
                failed.append(seed)
            del run  # Or the next sweep would find it alive, and never look at it again.
    return Batch(digests, probes.hits.copy(), failed, coverage)


def combine(digests) -> str:
    return hashlib.blake2b(b"".join(digests), digest_size=16).hexdigest()


def explain(seed) -> str:
    """The seed's history, shrunk if it fails."""
    with probes.installed():
        run = simulate(draw(seed))
        if run.violations:
            run = shrink(run)
    return "\n\n".join(map(str, (run.scenario, run.history, *run.violations)))
