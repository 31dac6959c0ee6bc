"""Many histories: their digest, what they reached, and the first that failed."""

import hashlib
from collections import Counter
from typing import NamedTuple

from remoor.actors.session.expiry import EXPIRIES
from remoor.actors.session.phases import AGENT, SESSION
from tests.simulation import probes
from tests.simulation.faults import FAULTS
from tests.simulation.run import simulate
from tests.simulation.scenario import draw
from tests.simulation.shrink import shrink

TARGETS = [
    *(("session", probes.transition(key)) for key in SESSION),
    *(("agent", probes.transition(key)) for key in AGENT),
    *(("deadline", cause) for cause in EXPIRIES),
    *(("fault", name) for name in (*FAULTS, "wedged agent")),
]
"""What a long run must reach."""


class Batch(NamedTuple):
    digests: list[bytes]
    hits: Counter
    failed: list[int]


def run_batch(seeds) -> Batch:
    probes.hits.clear()
    digests, failed = [], []
    with probes.installed():
        for seed in seeds:
            run = simulate(draw(seed))
            digests.append(run.digest())
            probes.hits["fault", "wedged agent"] += any(
                f.kind == "wedged" for f in run.history.facts
            )
            if run.violations:
                failed.append(seed)
            del run  # Or the next sweep would find it alive, and never look at it again.
    return Batch(digests, probes.hits.copy(), failed)


def combine(digests) -> str:
    return hashlib.blake2b(b"".join(digests), digest_size=16).hexdigest()


def explain(seed) -> str:
    """The seed's history, shrunk if it fails."""
    with probes.installed():
        run = simulate(draw(seed))
        if run.violations:
            run = shrink(run)
    return "\n\n".join(map(str, (run.scenario, run.history, *run.violations)))
