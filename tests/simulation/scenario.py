"""A scenario: all that a seed decides in advance, as data that can be printed and cut down."""

import dataclasses
import random
from typing import NamedTuple

from tests.checker import POLICY, Step, plan
from tests.checker.plan import BYSTANDER, bystander, confined, crowd, rival
from tests.simulation import exceptions  # noqa: F401 (It registers its faults.)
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
    "question_timeout": (2.5,),
}
USUAL = dataclasses.replace(POLICY, client_timeout=30, reader_timeout=30)
"""These timeouts are long in most histories, because frequent pings would be most of the cost."""

ABSENCES = ("half_open", "lost_replies")
"""The faults during which a user hears nothing."""

FLOOD = [
    Step(0, 0, "submit", {"script": [["sleep", 0.5]]}),
    Step(0, BYSTANDER, "submit", {"script": [["sleep", 0.5]]}),
    Step(0.1, 0, "flood", {"count": 2500, "neighbour": BYSTANDER}),
]
"""Time stands still while actors work, so starvation shows only in the order of the answers."""
FLOODS = 0.003
"""The share of histories that are a flood. One costs as much as twenty others."""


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
    if chance.random() < FLOODS:
        return Scenario(seed, one(("none", "file")), 1, {}, 0, False, FLOOD, [])
    storage = one(("none", "none", "file", "file", "shared"))
    latency = one((0, 0.001, 0.001, 0.01))
    steps = plan(chance, one((3, 6, 6, 9, 16)))
    names = [name for name, act in FAULTS.items() if storage != "none" or not act.needs_store]
    weights = [2 if FAULTS[name].has_bystanders else 1 for name in names]
    names = chance.choices(names, weights, k=one((1, 2, 3)))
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
    if aimed := [fault for fault in faults if FAULTS[fault.name].has_bystanders]:
        steps = [*steps, Step(0, BYSTANDER, "open", {"key": "a"})]
        for fault in aimed[:3]:
            steps += bystander(chance, fault.at, fault.seconds)
            if fault.name in ABSENCES:
                steps += rival(chance, fault.at)
        steps.sort(key=lambda step: step.at)
    limits = {name: one(values) for name, values in TIGHT_LIMITS.items() if chance.random() < 0.15}
    if limits.keys() & {"max_sessions", "max_tenant_sessions"}:
        steps = sorted([*steps, *crowd(chance, one(steps).at)], key=lambda step: step.at)
    workers = one((0, 1, 1, 2, 2, "per-session"))
    if any("worker" in fault.name for fault in faults):  # Mostly, some worker is to be spared.
        workers = one((1, 2, 3, "per-session"))
    shuffled = one((False, True))
    if chance.random() < 0.15:
        steps = sorted([*steps, *confined(chance, one(steps).at)], key=lambda step: step.at)
    return Scenario(seed, storage, workers, limits, latency, shuffled, steps, sorted(faults))
