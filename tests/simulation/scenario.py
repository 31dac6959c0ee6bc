"""A scenario: all that a seed decides in advance, as data that can be printed and cut down."""

import dataclasses
import random
from typing import NamedTuple

from tests.checker import POLICY, Step, plan
from tests.simulation.faults import FAULTS

TIGHT_LIMITS = {
    "max_sessions": (1, 2, 3),
    "max_tenant_sessions": (1, 2),
    "max_queue": (0, 1, 2),
    "max_children": (1,),
    "max_depth": (1,),
    "max_restarts": (0, 1),
    "replay_bytes": (600, 4000),
    "total_replay_bytes": (2000, 8000),
    "log_bytes": (1000, 4000),
    "retention": (0.5, 4),
    "grace": (0, 0.2),
    "client_timeout": (2,),
    "reader_timeout": (1,),
}
USUAL = dataclasses.replace(POLICY, client_timeout=30, reader_timeout=30)
"""Frequent pings would be most of a history's cost."""


class Fault(NamedTuple):
    at: float
    name: str
    target: int
    seconds: float

    def __str__(self):
        return f"{self.at:9.3f}  FAULT {self.name} target={self.target} seconds={self.seconds}"


class Scenario(NamedTuple):
    seed: int
    """Also decides the delays and the order of actors, as the history unfolds."""
    storage: str
    workers: int | str
    limits: dict
    latency: float
    shuffled: bool
    steps: list[Step]
    faults: list[Fault]

    @property
    def durable(self):
        return self.storage != "none"

    @property
    def policy(self):
        return dataclasses.replace(USUAL, **self.limits)

    def __str__(self):
        setting = " ".join(f"{name}={value}" for name, value in list(self._asdict().items())[:-2])
        happenings = sorted([*self.steps, *self.faults], key=lambda happening: happening.at)
        return "\n".join([setting, *map(str, happenings)])


def draw(seed: int) -> Scenario:
    chance = random.Random(seed)
    one = chance.choice
    storage = one(("none", "none", "file", "file", "shared"))
    latency = one((0, 0.001, 0.001, 0.01))
    steps = plan(chance, one((3, 6, 6, 9, 16)))
    names = [name for name, act in FAULTS.items() if storage != "none" or not act.needs_store]
    names = chance.sample(names, one((1, 2, 3)))
    faults = [
        Fault(
            # Most land just after a step, while its messages are on their way.
            round(
                one(steps).at + one((0, 0, 0, 0.2, 0.5, 1, 2)) + chance.random() * latency * 3, 5
            ),
            one(names),
            chance.randrange(12),
            one((0, 0.01, 0.01, 0.3, 0.3, 1, 2.5, 6)),
        )
        for _ in range(one((0, 1, 1, 2, 3, 5)))
    ]
    limits = {name: one(values) for name, values in TIGHT_LIMITS.items() if chance.random() < 0.15}
    workers = one((0, 1, 1, 2, "per-session"))
    return Scenario(
        seed, storage, workers, limits, latency, one((False, True)), steps, sorted(faults)
    )
