"""Running one scenario to its end, and judging it."""

import asyncio
import hashlib
import random
import traceback
from contextlib import suppress

import msgspec

from tests.checker import Terms, Violation, Workload, judge
from tests.checker.agent import WEDGE_SECONDS
from tests.simulation import leftovers, probes
from tests.simulation.faults import FAULTS, Missed, prolong_disk_faults
from tests.simulation.loop import Loop, Stuck
from tests.simulation.network import Timing
from tests.simulation.system import System

MOST_HOPS = 15
"""The most messages and commits in a row that anything should wait for, at the longest delay."""


class Run:
    """One history. Make it inside `probes.installed()`."""

    def __init__(self, scenario, timing=Timing):
        self.scenario = scenario
        self.loop = Loop()
        self.chance = random.Random(scenario.seed)
        self.timing = timing(self.loop, self.chance, scenario.latency)
        setting = {"storage": scenario.storage, "workers": scenario.workers, "seed": scenario.seed}
        self.system = System(self.loop, self.timing, scenario.policy, **setting)
        self.history = self.system.history
        self.workload = Workload(self.history, self.system.connect)
        slack = 0.01 + scenario.latency * MOST_HOPS
        self.terms = Terms(scenario.policy, scenario.durable, slack, patience=slack)
        self.violations, self.coverage = [], None

    def finish(self, drive=None):
        """Run and judge it. `await drive(run)` replaces the scenario's steps and faults."""
        probes.complaints.clear()
        self.loop.pick = self._pick if self.scenario.shuffled else None
        try:
            self.loop.run(self._main(drive or Run._play))
        except Stuck as stuck:
            self.loop.errors.append(stuck)
        prolong_disk_faults(self.history)
        violations, self.coverage = judge(self.history, self.terms)
        self.violations = [*self._errors(), *violations]
        return self

    def digest(self):
        trace = [tuple(vars(fact).values()) for fact in self.history.facts]
        return hashlib.blake2b(
            msgspec.msgpack.encode(trace, enc_hook=repr), digest_size=16
        ).digest()

    async def strike(self, fault):
        act = FAULTS[fault.name]
        await asyncio.sleep(fault.at)
        with suppress(Missed):
            await act(self.system, fault.target, fault.seconds)
            probes.hits["fault", fault.name] += 1

    async def _play(self):
        faults = map(self.strike, self.scenario.faults)
        await asyncio.gather(self.workload.play(self.scenario.steps), *faults)

    async def _main(self, drive):
        self.system.start()
        try:
            await drive(self)
            await self.workload.settle(patience=300, poll=1.5)
            await self._count_leftovers()
        finally:
            self.history.record = lambda *args, **fields: None  # Ignore the final cancellations.
            self._complaints = list(probes.complaints)

    async def _count_leftovers(self):
        """A lost connection, a parked worker or a wedged task may take a while to go."""
        for pause in (self.terms.slack, 2, WEDGE_SECONDS, 30):
            await asyncio.sleep(pause)
            if not any((counts := leftovers.at_rest(self.system)).values()):
                break
        self.history.record("leftovers", counts={k: v for k, v in counts.items() if v})

    def _pick(self, dispatcher):
        ready, draw = dispatcher.ready, self.chance.random
        while ready:
            actors = [ready.pop() for _ in list(ready)]
            chosen = actors.pop(int(draw() * len(actors)))
            for actor in actors:
                ready.add(actor.tenant, actor)
            chosen.work(1 if draw() < 0.6 else 8)
            if draw() < 0.4:
                return

    def _errors(self):
        for error in self.loop.errors:
            text = "".join(traceback.format_exception(error))
            yield Violation("no internal error", type(error).__name__, text)
        for complaint in self._complaints:
            yield Violation("no internal error", complaint.splitlines()[-1][:40], complaint)


def simulate(scenario):
    probes.sweep()
    return Run(scenario).finish()
