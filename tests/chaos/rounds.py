"""One round of chaos: users work and streams flow while processes die, and then all is judged."""

import asyncio
import contextlib
import dataclasses
import os
import random
import re
import sqlite3
from collections import Counter
from dataclasses import dataclass

import remoor
from remoor.supervisor.store.schema import CONTENTS
from remoor.supervisor.workers.pool import SPARES
from tests.chaos.faults import PROXIED, Faults
from tests.checker import AGENT, FOLDER, POLICY, Coverage, History, Terms, Workload, judge, plan
from tests.checker.machine import record_stalls
from tests.checker.plan import BYSTANDER, name_of
from tests.checker.user import User
from tests.durability.rig import Launcher, Site
from tests.support.proxy import Proxy
from tests.support.waiting import PATIENCE, until

BYSTANDERS = range(BYSTANDER, BYSTANDER + 4)
CALM_SHARE = 0.5
"""This share of a round's kills come first, and each hits one worker of several. Harm that spreads
can be seen only then, because a supervisor's death makes everybody wait."""
WORKERS = (0, 3, "per-session", 2, 1, 3)
"""Consecutive rounds take these in turn."""
STREAMERS = (20, 21, 22)
STREAMS = (["emit", 150, 20, 0.003], ["emit", 40, 3000, 0.01], ["emit", 300, 100, 0])
TABLES = ("sessions", "names", "inbox", "tail", *CONTENTS)
ALARMS = re.compile(r"session crashed|directory failed|store failed|Exception in|never retrieved")


@dataclass
class Result:
    counts: Counter
    violations: list
    coverage: Coverage


class Round:
    """With `supervisor_only` no worker is harmed, so no turn may be interrupted either."""

    def __init__(self, seed, kills, *, supervisor_only=False, plans=True, **options):
        self.kills, self.supervisor_only, self.plans = kills, supervisor_only, plans
        self.chance = chance = random.Random(seed)
        self.history = History()
        # Starting a worker can take seconds on a busy machine, and that is not under test.
        patient = {"start_timeout": PATIENCE, "successor_timeout": PATIENCE}
        if supervisor_only:
            patient["kill_after"] = PATIENCE
            self.options = {"workers": chance.choice((1, 1, 2))}
        else:
            self.options = {"workers": WORKERS[seed % len(WORKERS)]}
            if chance.random() < 0.15:
                self.options["store"] = "none"
        self.options |= options
        self.durable = self.options.get("store") != "none"
        self.policy = dataclasses.replace(POLICY, **patient)
        if "ttl" in options:
            self.policy = dataclasses.replace(self.policy, ttl=options["ttl"])
        self._going = True

    async def play(self, folder, on_kill=lambda: None):
        with Launcher(**{FOLDER: str(folder)}) as launcher:
            site = Site(launcher, folder)
            async with Proxy(site.address, folder) as proxy:
                counts = await self._play(site, proxy, on_kill)
        self.history.gather(folder)
        terms = Terms(self.policy, self.durable, call_timeout=PATIENCE)
        return Result(counts + self._totals(), *judge(self.history, terms))

    async def _play(self, site, proxy, on_kill):
        def connect(user, tenant):
            address = proxy.address if user in PROXIED else site.address
            return remoor.connect(address, tenant=tenant, user=name_of(user), timeout=PATIENCE)

        workload = Workload(self.history, connect)
        faults = Faults(site, proxy, self.history, self._fork_chance(), self._flags())
        await faults.start()
        work = [self._stream(workload, number, self._fork_chance()) for number in STREAMERS]
        work += (workload.user(n).stand_by(lambda: self._going, pause=0.02) for n in BYSTANDERS)
        tasks = [asyncio.create_task(each) for each in work]
        background = [self._use(workload, self._fork_chance())] if self.plans else []
        if not self.supervisor_only:
            background.append(faults.harass())
        endless = [asyncio.create_task(each) for each in background]
        stalls = asyncio.create_task(record_stalls(self.history, faults.agent_processes))
        try:
            for number in range(self.kills):
                if number < self.kills * CALM_SHARE and self._has_other_workers:
                    await faults.kill_one_of_the_workers()
                else:
                    # The draws depend on which processes are alive, so a short round could
                    # otherwise spare the supervisor.
                    last = number == self.kills - 1 and self.durable
                    await faults.kill_something(self.supervisor_only or last)
                on_kill()
            await faults.ready()
        finally:
            self._going = False
            for task in endless:
                task.cancel()
            await asyncio.wait([*endless, *tasks], timeout=2 * PATIENCE)
        await workload.settle(poll=0.1)
        stalls.cancel()
        for task in (*tasks, *endless):
            if task.done() and not task.cancelled():
                task.result()
        self.history.record("leftovers", counts=await self._leftovers(site, faults.server))
        return faults.counts

    @property
    def _has_other_workers(self):
        return not self.supervisor_only and self.options["workers"] not in (0, 1)

    def _fork_chance(self):
        """Each task has its own generator, so that what it does follows from the seed alone."""
        return random.Random(self.chance.random())

    def _flags(self):
        policy, usual = dataclasses.asdict(self.policy), dataclasses.asdict(remoor.Policy())
        changed = {name: value for name, value in policy.items() if value != usual[name]}
        return {"agent": AGENT, **changed, **self.options}

    async def _use(self, workload, chance):
        while True:
            steps = plan(chance, 30, wedges=False)
            await workload.play(step._replace(at=step.at / 3) for step in steps)

    async def _stream(self, workload, number, chance):
        user = workload.users[number] = User(workload, number, "blue")
        session = None
        while self._going:
            try:
                session = session or await user.open(key=f"stream-{number}", watch=True)
                await user.submit([chance.choice(STREAMS)], "events", session)
            except remoor.RemoorError as refusal:
                session = session if refusal.retryable else None
            await asyncio.sleep(0.02)

    async def _leftovers(self, site, server):
        """Stop the supervisor, and count what is left. Every session has been closed by now."""
        workers = self.options["workers"]
        wanted = 2 * SPARES if workers == "per-session" else workers
        with contextlib.suppress(AssertionError):
            await until(lambda: len(site.workers()) <= wanted)
        counts = {"workers beyond the pool": max(len(site.workers()) - wanted, 0)}
        await server.stop()
        with contextlib.suppress(AssertionError):
            await until(lambda: not site.processes())
        counts["processes"] = len(site.processes())
        counts["alarms in the logs"] = sum(len(ALARMS.findall(s.log)) for s in site.servers)
        if self.durable:
            counts["sockets"] = len(set(os.listdir(f"{site.store}-run")) - {"lock"})
            with contextlib.closing(sqlite3.connect(site.store)) as store:
                for table in TABLES:
                    counts[f"rows of {table}"] = len(
                        store.execute(f"SELECT 1 FROM {table}").fetchall()
                    )
                counts["damage"] = store.execute("PRAGMA integrity_check").fetchall() != [("ok",)]
        return counts

    def _facts(self, kind):
        return [fact for fact in self.history.facts if fact.kind == kind]

    def _totals(self):
        counts = Counter(f"turns {outcome.status}" for outcome in self._facts("outcome"))
        counts["events read"], counts["calls"] = len(self._facts("event")), len(self._facts("call"))
        return counts
