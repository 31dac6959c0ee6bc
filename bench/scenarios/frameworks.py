"""What one more turn of a framework's agent costs, late in a conversation against early."""

import importlib
import statistics
import time
from types import ModuleType

import remoor
from bench.frameworks import REPLY
from bench.meter import Usage
from bench.results import Sample, sample
from bench.scenarios.store import written_to_store
from bench.systems.remoor import client_of, serve
from bench.trial import Server, Trial
from bench.verify import require

EARLY, LATE, AROUND = 10, 200, 5
"""The turns that are compared. So many turns on either side of each are measured with it."""


async def conversation(trial: Trial) -> Sample:
    """The framework's own work grows with the conversation too. To leave that out, this process has
    the same conversation without remoor, turn for turn, and keeps it in memory."""
    framework = importlib.import_module(f"bench.frameworks.{trial.order.system.replace('-', '_')}")
    agent, store = f"{framework.__name__}:agent", str(trial.folder / "store.db")
    async with (
        serve(trial, agent=agent, store=store, workers="1") as server,
        client_of(server.address) as client,
    ):
        talk = _Talk(await client.open(), framework)
        early, _ = await _costs(trial, server, talk, EARLY)
        late, usage = await _costs(trial, server, talk, trial.size(LATE, 3 * EARLY))
    return sample(
        usage,
        **{f"early_{name}": cost for name, cost in early.items()},
        **{f"late_{name}": cost for name, cost in late.items()},
        bytes_growth=late["kib"] / early["kib"],
        more_cpu_ms=late["remoor_ms"] - early["remoor_ms"],
        framework_more_cpu_ms=late["framework_ms"] - early["framework_ms"],
    )


class _Talk:
    """One conversation, which is had both with remoor and without."""

    def __init__(self, session: remoor.Session, framework: ModuleType) -> None:
        self.turns = 0
        self._session = session
        self._framework = framework
        self._history: list[object] = []

    async def with_remoor(self) -> None:
        self.turns += 1
        turn = await self._session.submit(f"Question {self.turns}")
        outputs = [output async for output in turn.outputs()]
        require("".join(outputs[2:]) == await turn.result() == REPLY, "the reply was wrong")

    async def without(self) -> None:
        self._history = await self._framework.converse(self._history, f"Question {self.turns}")
        require(len(self._history) == 4 * self.turns, "the conversation was lost")


async def _costs(
    trial: Trial, server: Server, talk: _Talk, number: int
) -> tuple[dict[str, float], Usage]:
    """Go on to the turn with this number, and return the costs of a turn there."""
    while talk.turns < number - AROUND - 1:
        await talk.with_remoor()
        await talk.without()
    served, alone, before = [], [], written_to_store(server)
    for _ in range(2 * AROUND + 1):
        with trial.measure() as usage:
            await talk.with_remoor()
        served.append(usage.cpu_s - usage.of("client").cpu_s)
        began = time.process_time()
        await talk.without()
        alone.append(time.process_time() - began)
    # Medians, because a full collection of garbage falls on few turns and takes longer than any.
    framework_ms = statistics.median(alone) * 1e3
    return {
        "kib": (written_to_store(server) - before) / len(served) / 1024,
        "framework_ms": framework_ms,
        "remoor_ms": statistics.median(served) * 1e3 - framework_ms,
    }, usage
