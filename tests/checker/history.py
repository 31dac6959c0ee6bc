"""A history is a list of facts, each with a kind and a time, in the order of their observation.

Users record `call`, `reader`, `event`, `pause`, `outcome`, `info`, `trespass` and `peek` (see
user.py). The workload records `census`, `audit` and `final`. Agents record the steps of their lives
and of their turns (see agent.py). Whoever runs the test records `fault` and `leftovers` and, if it
can see into the store, `committed`.
"""

import json
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace as Fact

FOLDER = "CHECKER_FOLDER"
"""The environment variable that names the folder in which agents record their facts."""

ALL = "all"
"""In place of a list of victims, this names every user or every session."""

HARMS = {
    # The victims of these are users, by number.
    "disconnects": "The user may lose its connection, and with it its ownerships and its holds.",
    "delays": "The user's messages may be late, and so may the news that it has gone.",
    "rejects": "The user's calls may raise `unavailable`.",
    # The victims of these are processes that run agents, by id.
    "pauses": "The process stands still, so its turns may be late or time out.",
    "kills": "The process may die, so its turns may be interrupted.",
    # The victims of these are sessions, as (tenant, key).
    "suspends": "The session is not served, and no time passes for its deadlines.",
    "slows": "The session is served late while its deadlines run, so its turns may time out.",
    "refuses": "Calls to the session may raise `unavailable`.",
    "hides": "A listing may leave the session out.",
    "restarts": "The session is loaded again: handles attach again and deadlines start again.",
    "interrupts": "The session's turns may be interrupted, and its agent may be cut off.",
    "ages": "The time of day jumps ahead, so `retention` may delete the session early.",
    "truncates": "The session's readers may miss its last events, and get no `gap` for them.",
    "erases": "The session may be lost, with its turns and its log.",
}
"""All that a fault can be allowed to do. It may do nothing else, and nothing to anybody else."""


class History:
    def __init__(self, clock: Callable[[], float] = time.monotonic):
        self.clock = clock
        self.facts: list[Fact] = []

    def record(self, kind: str, /, **fields) -> Fact:
        fact = Fact(at=self.clock(), kind=kind, **fields)
        self.facts.append(fact)
        return fact

    def fault(self, name: str, lasts: float = 0, **harms) -> Fact:
        """Record a fault before causing it. Each keyword is one of `HARMS`, with its victims."""
        assert harms.keys() <= HARMS.keys()
        fault = self.record("fault", name=name, until=None, harms=harms)
        fault.until = fault.at + lasts
        return fault

    @contextmanager
    def during(self, name: str, **harms) -> Iterator[dict]:
        """Record a fault that lasts as long as the block. The block may add to its harms."""
        fault = self.fault(name, math.inf, **harms)
        try:
            yield fault.harms
        finally:
            fault.until = self.clock()

    def gather(self, folder: str | Path) -> None:
        """Merge in the agents' facts. The processes of one machine share the monotonic clock."""
        for file in Path(folder).glob("*.facts"):
            whole_lines = file.read_text().split("\n")[:-1]
            self.facts += (Fact(**json.loads(line)) for line in whole_lines)
        self.facts.sort(key=attrgetter("at"))

    def __str__(self) -> str:
        return "\n".join(map(describe, self.facts))


class FileRecorder:
    """Records for an agent in another process. Each fact is one write, so a kill loses none."""

    clock = staticmethod(time.monotonic)

    def record(self, kind: str, /, **fields) -> None:
        line = json.dumps({"at": self.clock(), "kind": kind, **fields})
        with open(Path(os.environ[FOLDER], f"{os.getpid()}.facts"), "a") as file:
            file.write(line + "\n")


def describe(fact: Fact) -> str:
    fields = (
        f"{name}={value:.3f}" if isinstance(value, float) else f"{name}={value!s:.200}"
        for name, value in vars(fact).items()
        if name not in ("at", "kind") and value is not None
    )
    return f"{fact.at:9.3f}  {fact.kind:9} {' '.join(fields)}"
