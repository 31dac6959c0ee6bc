"""One round of chaos: users work and streams flow while processes die, and then all is judged."""

import asyncio
import contextlib
import dataclasses
import os
import random
import re
import sqlite3
from collections import Counter
from dataclasses import dataclass, field

import remoor
from tests.chaos.faults import Faults
from tests.checker import FOLDER, POLICY, History, Terms, Violation, Workload, check, plan
from tests.checker.user import User
from tests.durability.rig import Launcher, Site
from tests.support.proxy import Proxy
from tests.support.waiting import PATIENCE, until

WITNESS = "tests.checker.agent:Witness"
STREAMERS = (20, 21, 22)
STREAMS = (["emit", 150, 20, 0.003], ["emit", 40, 3000, 0.01], ["emit", 300, 100, 0])
TABLES = ("sessions", "events", "parts", "memos", "names")
ALARMS = re.compile(r"session crashed|directory failed|store failed|Exception in|never retrieved")


@dataclass
class Result:
    counts: Counter = field(default_factory=Counter)
    violations: list = field(default_factory=list)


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
            self.options = {"workers": chance.choice((0, 1, 1, 1, 2, 2, "per-session"))}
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
        return Result(counts + self._census(), self._judge())

    async def _play(self, site, proxy, on_kill):
        def connect(user, tenant):
            address = proxy.address if user > 0 and user % 2 else site.address
            return remoor.connect(address, tenant=tenant, timeout=PATIENCE)

        workload = Workload(self.history, connect)
        faults = Faults(site, proxy, self.history, self._dice(), self._flags())
        await faults.start()
        work = [self._stream(workload, number, self._dice()) for number in STREAMERS]
        tasks = [asyncio.create_task(each) for each in work]
        background = [self._use(workload, self._dice())] if self.plans else []
        if not self.supervisor_only:
            background.append(faults.harass())
        endless = [asyncio.create_task(each) for each in background]
        try:
            for _ in range(self.kills):
                await faults.kill_something(self.supervisor_only)
                on_kill()
            await faults.server.ready()
        finally:
            self._going = False
            for task in endless:
                task.cancel()
            await asyncio.wait([*endless, *tasks], timeout=2 * PATIENCE)
        await workload.settle(poll=0.1)
        for task in (*tasks, *endless):
            if task.done() and not task.cancelled():
                task.result()
        self.history.record("leftovers", counts=await self._leftovers(site, faults.server))
        return faults.counts

    def _dice(self):
        """Each task has its own, so that what it does follows from the seed alone."""
        return random.Random(self.chance.random())

    def _flags(self):
        policy, usual = dataclasses.asdict(self.policy), dataclasses.asdict(remoor.Policy())
        changed = {name: value for name, value in policy.items() if value != usual[name]}
        return {"agent": WITNESS, **changed, **self.options}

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
        """Every session has been closed by now."""
        workers = self.options["workers"]
        wanted = 2 if workers == "per-session" else workers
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

    def _census(self):
        counts = Counter(f"turns {outcome.status}" for outcome in self._facts("outcome"))
        counts["events read"], counts["calls"] = len(self._facts("event")), len(self._facts("call"))
        return counts

    def _judge(self):
        violations = check(self.history, Terms(self.policy, self.durable))
        for event in self._facts("event"):
            if event.what == "gap" and self.durable and event.key.startswith("stream"):
                violations.append(Violation("no silent gap", "a store has no holes", str(event)))
        for outcome in self._facts("outcome") if self.supervisor_only else ():
            if outcome.status == "interrupted":
                violations.append(Violation("no early death", "turns are adopted", str(outcome)))
        return violations
