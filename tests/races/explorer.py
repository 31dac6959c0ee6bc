"""Runs a race once for each order in which its messages can reach the supervisor."""

import asyncio
from collections import Counter, deque
from functools import partial

from remoor import RemoorError
from remoor.actors.reaper import Reaper
from remoor.supervisor.transport.backlog import Backlog
from tests.checker import ALL
from tests.checker.plan import tenant_of
from tests.checker.user import User
from tests.simulation import probes
from tests.simulation.network import Timing
from tests.simulation.run import Run
from tests.simulation.scenario import Scenario


class Choosing(Timing):
    """While a race is on, all that is bound for a supervisor waits here to be chosen.

    What a supervisor sends arrives at once: a late reply is the same to it as a late reaction.
    """

    waiting = unchosen = None

    def post(self, queue, callback, *args):
        inbound = queue.process.name == "the supervisor" and queue.name != self.unchosen
        if self.waiting is None or not inbound:
            super().post(queue, callback, *args)
        else:
            self.waiting.setdefault(queue, deque()).append(partial(callback, *args))


class Race:
    """One run. `path` gives its first choices, and it takes the first option after those."""

    def __init__(self, storage, mailboxes=False, path=(), **limits):
        scenario = Scenario(0, storage, 1, limits, 0, False, [], [])
        self.run = Run(scenario, Choosing)
        self.loop, self.system, self.history = self.run.loop, self.run.system, self.run.history
        self.policy = self.system.policy
        self.choices = []
        """For each choice made: which option, out of how many, and its name."""
        self._path, self._mailboxes = path, mailboxes
        self._moves, self._actors = [], []

    def finish(self, case):
        """Run `case(race)`, let everything drain, and have the checker judge it all."""
        outcomes = []

        async def drive(run):
            outcomes.append(await case(self))

        try:
            self.run.finish(drive)
            assert not self.run.violations, "\n".join(map(str, self.run.violations))
        except Exception as failure:
            order = ", ".join(name for _, _, name in self.choices)
            failure.add_note(f"order: {order}\n{self.history}")
            raise
        return outcomes[0]

    async def users(self, count):
        workload = self.run.workload
        for number in range(count):
            workload.users[number] = User(workload, number, tenant_of(number))
            await workload.users[number].connected()
        return list(workload.users.values())

    def skip(self, seconds):
        """Let time pass while the messages that have not been chosen are still on their way."""
        self.history.fault("time passes", seconds, delays=ALL)
        self.loop.now += seconds

    async def in_any_order(self, *calls, moves=(), except_from=None):
        """Each of `moves` is a list of functions, to be called in order. Gives each call's
        result, or its error's code."""
        timing = self.run.timing
        await asyncio.sleep(0.001)  # Until all that came before has arrived.
        timing.unchosen = except_from
        timing.waiting, self._moves = {}, [deque(steps) for steps in moves]
        self.loop.on_idle = self._choose
        self.loop.pick = self._take_actors if self._mailboxes else None
        results = await asyncio.gather(*map(_result_or_code, calls))
        await asyncio.sleep(0.001)
        while self._options():
            await asyncio.sleep(0.001)
        timing.waiting = self.loop.on_idle = self.loop.pick = None
        return results

    def _take_actors(self, dispatcher):
        while dispatcher.ready:
            actor = dispatcher.ready.pop()
            # When the reaper fires is a move, and when a request arrives is a choice already.
            if isinstance(actor, Reaper | Backlog):
                actor.work(1)
            else:
                self._actors.append((actor, self.loop.current))

    def _options(self):
        options = [
            (queue.name, queue.process, partial(_next, posted))
            for queue, posted in self.run.timing.waiting.items()
            if posted and not queue.process.dead
        ]
        options += [
            (type(actor).__name__, process, partial(self._work, actor, process))
            for actor, process in self._actors
            if not process.dead
        ]
        harness = self.loop.harness
        return options + [(m[0].__name__, harness, partial(_next, m)) for m in self._moves if m]

    def _work(self, actor, process):
        self._actors.remove((actor, process))
        actor.work(1)

    def _choose(self):
        if options := self._options():
            depth = len(self.choices)
            choice = self._path[depth] if depth < len(self._path) else 0
            name, process, act = options[choice]
            self.choices.append((choice, len(options), name))
            with self.loop.inside(process):
                self.loop.call_soon(act)
        return bool(options)


def _next(steps):
    steps.popleft()()


async def _result_or_code(call):
    try:
        return await call
    except RemoorError as exc:
        return exc.code


def explore(case, storage, mailboxes=False) -> Counter:
    """Depth first through every choice. Counts the interleavings by their outcome."""
    outcomes, path = Counter(), []
    with probes.installed():
        while True:
            probes.sweep()
            race = Race(storage, mailboxes, path)
            outcomes[race.finish(case)] += 1
            choices = race.choices
            while choices and choices[-1][0] + 1 == choices[-1][1]:
                choices.pop()
            if not choices:
                return outcomes
            path = [choice for choice, _, _ in choices]
            path[-1] += 1
