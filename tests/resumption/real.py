"""One round on real processes: users run durable turns while processes are killed."""

import asyncio
import contextlib
import itertools
import random
from collections import Counter
from typing import NamedTuple

import psutil

import remoor
from tests.chaos.rounds import ALARMS
from tests.checker import FOLDER, History, Violation
from tests.cluster.rig import SHORT_LEASE
from tests.durability.rig import Launcher, Site
from tests.resumption import checks
from tests.resumption.user import User, draw_errand
from tests.support import postgres
from tests.support.processes import descendants
from tests.support.waiting import PATIENCE, until

USERS = 4
WORKER_MODES = (1, 0, 2, "per-session")
POLICY = {"suspend_after": 0.2, "drain": 0.1}


class Setting(NamedTuple):
    store: str
    """One supervisor on "sqlite", or two nodes on "postgres"."""
    workers: int | str
    agent: str
    """Either "async" or "plain"."""


SETTINGS = [
    Setting(store, workers, agent)
    for store in ("sqlite", "postgres", "sqlite")
    for agent in ("async", "plain")
    for workers in WORKER_MODES
]


class Round:
    def __init__(self, seed, kills, setting):
        self.kills, self.setting = kills, setting
        self.chance = random.Random(seed)
        self.history = History()
        self.counts = Counter()
        self._nodes = {}
        """The present supervisor at each address."""
        self._going = True

    async def play(self, folder, on_kill=lambda: None):
        """Return the violations."""
        with contextlib.ExitStack() as stack:
            on_postgres = self.setting.store == "postgres"
            url = stack.enter_context(postgres.shared().database()) if on_postgres else None
            self._site = Site(stack.enter_context(Launcher(**{FOLDER: str(folder)})), folder, url)
            for name in "ab" if on_postgres else "a":
                await self._start(f"ipc://{folder}/{name}.sock")
            try:
                await self._play(on_kill)
            finally:
                self.history.gather(folder)
        self._count()
        return [*checks.judge(self.history), *self._alarms()]

    async def _play(self, on_kill):
        chances = [random.Random(self.chance.random()) for _ in range(USERS)]
        users = asyncio.gather(*itertools.starmap(self._keep_submitting, enumerate(chances)))
        try:
            for _ in range(self.kills):
                await self._until_a_step_begins(users)
                await asyncio.sleep(self.chance.random() ** 2 * 0.1)
                await self._kill_something()
                on_kill()
            self._going = False
            await asyncio.wait([users], timeout=2 * PATIENCE)
        finally:
            users.cancel()  # The checks will say which turn has not ended.
        with contextlib.suppress(asyncio.CancelledError):
            await users

    async def _keep_submitting(self, number, chance):
        addresses = chance.sample(list(self._nodes), len(self._nodes))
        for turn in itertools.takewhile(lambda _: self._going, itertools.count()):
            user = User(
                self.history,
                lambda: remoor.connect(addresses, timeout=PATIENCE),
                self._has_finished,
                f"s{number}.{turn}",
                draw_errand(chance, longest_wait=0.5),
            )
            await user.run()
            await user.close()

    def _has_finished(self, key, place):
        return f'"finished", "key": "{key}", "place": "{place}"' in self._agents_facts()

    def _agents_facts(self):
        return "".join(file.read_text() for file in self._site.folder.glob("*.facts"))

    async def _until_a_step_begins(self, users):
        before = self._agents_facts().count("step began")
        await until(
            lambda: users.done() or self._agents_facts().count("step began") > before,
            timeout=2 * PATIENCE,
        )

    async def _kill_something(self):
        """Kill one thing. Now and then, a handoff or a shutdown comes just before that."""
        chance, address = self.chance, self.chance.choice(list(self._nodes))
        if chance.random() < 0.15:
            await self._replace_in_good_order(address)
        node = self._nodes[address]
        alone = self.setting.store == "sqlite"
        victim = chance.choice(("worker", "worker", "supervisor", "supervisor and its workers"))
        workers = [w for w in self._site.workers() if alone or w.pid in descendants(node.pid)]
        if not workers:
            victim = "supervisor"
        self._record(f"kill of a {victim if alone or victim == 'worker' else 'node'}")
        if victim == "worker":
            _kill([chance.choice(self._with_agents(workers) or workers)])
            return
        await node.kill()
        if victim != "supervisor":
            _kill(workers)
        await self._start(address)

    def _with_agents(self, workers):
        return [w for w in workers if (self._site.folder / f"{w.pid}.facts").exists()]

    async def _replace_in_good_order(self, address):
        if self.setting.store == "sqlite" and self.chance.random() < 0.6:
            self._record("handoff")
            await self._start(address, handoff=True)
        else:
            self._record("shutdown")
            await self._nodes[address].stop()
            await self._start(address)

    async def _start(self, address, **flags):
        store, workers, agent = self.setting
        flags |= POLICY | ({"lease": SHORT_LEASE} if store == "postgres" else {})
        self._nodes[address] = await self._site.serve(
            f"tests.resumption.agent:{agent}_agent", listen=address, workers=workers, **flags
        )

    def _record(self, name):
        self.counts[name] += 1
        self.history.fault(name)

    def _count(self):
        facts = self.history.facts
        events = Counter(event.kind for f in facts if f.kind == "log" for event in f.events)
        runs = Counter((f.key, f.place) for f in facts if f.kind == "step began")
        self.counts.update(
            {
                "turns": events["turn_ended"],
                "suspensions": events["turn_suspended"],
                "attempts after the first": events["turn_resumed"],
                "firings": len({(f.key, f.turn) for f in facts if f.kind == "fired"}),
                "steps": len(runs),
                "steps that were cut short and ran again": sum(n > 1 for n in runs.values()),
                "outputs that a live reader took back": sum(
                    fact.erased for fact in facts if fact.kind == "read"
                ),
            }
        )

    def _alarms(self):
        for server in self._site.servers:
            if alarm := ALARMS.search(server.log):
                yield Violation("no internal error", alarm[0], server.log[alarm.start() :][:2000])


def _kill(workers):
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()
