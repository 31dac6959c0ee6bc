"""A history: facts, each with a kind and a time, in the order in which they were observed.

Clients record `call`, `reader`, `event`, `outcome`, `info`, `census`, `audit` and `final`.
Agents record `born`, `ran`, `took`, `answered`, `finished`, `held`, `released`, `wedged` and
`stopped` (see agent.py). Whoever runs the test records `fault` and `leftovers`.
"""

import json
import os
import time
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace as Fact

FOLDER = "CHECKER_FOLDER"
"""The environment variable that names the folder in which agents keep their ledgers."""

HARMS = {
    "connection": "a client may lose its connection",
    "agents": "agents may die, and their turns be interrupted",
    "time": "messages may be late",
    "restart": "the supervisor starts again from its store",
    "memory": "the supervisor is replaced by one with another store, or none",
    "session": "a session's own step raises",
}


class History:
    def __init__(self, clock: Callable[[], float] = time.monotonic):
        self.clock = clock
        self.facts: list[Fact] = []

    def record(self, kind: str, /, **fields) -> Fact:
        fact = Fact(at=self.clock(), kind=kind, **fields)
        self.facts.append(fact)
        return fact

    def fault(self, name: str, *harms: str, lasts: float = 0) -> None:
        """Call this just before causing a fault. Its `HARMS` say what it excuses."""
        assert set(harms) <= set(HARMS)
        self.record("fault", name=name, harms=harms, lasts=lasts)

    def gather(self, folder: str | Path) -> None:
        """Merge the agents' ledgers in. Processes of one machine share the monotonic clock."""
        for ledger in Path(folder).glob("*.ledger"):
            whole_lines = ledger.read_text().split("\n")[:-1]
            self.facts += (Fact(**json.loads(line)) for line in whole_lines)
        self.facts.sort(key=attrgetter("at"))

    def __str__(self) -> str:
        return "\n".join(map(describe, self.facts))


class Ledger:
    """Records for an agent in another process. One write per fact, so a kill loses none."""

    def record(self, kind: str, /, **fields) -> None:
        line = json.dumps({"at": time.monotonic(), "kind": kind, **fields})
        with open(Path(os.environ[FOLDER], f"{os.getpid()}.ledger"), "a") as ledger:
            ledger.write(line + "\n")


def describe(fact: Fact) -> str:
    fields = (
        f"{name}={value:.3f}" if isinstance(value, float) else f"{name}={value!s:.150}"
        for name, value in vars(fact).items()
        if name not in ("at", "kind") and value is not None
    )
    return f"{fact.at:9.3f}  {fact.kind:9} {' '.join(fields)}"
