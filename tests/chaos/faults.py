"""Faults of real processes and links. Signals go only to the processes of one `Site`.

Each fault tells the checker whom it may harm and how (see `tests.checker.history.HARMS`).
"""

import asyncio
import contextlib
import math
import signal
from collections import Counter

import psutil

from tests.checker import ALL
from tests.support.waiting import PATIENCE, until

DURATIONS = (0.02, 0.1, 0.3, 1, 2.5)
"""For how long a process is stopped or a link stalled. The longest is past `client_timeout`."""
NOTICEABLE = 1
"""A silence of this length may be taken for a lost connection or a blocked worker."""
CALM_SECONDS = 0.7
"""The least time between two kills that are meant to leave bystanders."""
PROXIED = [1, 3, 21]
"""The users whose connections go through the proxy."""


class Faults:
    def __init__(self, site, proxy, history, chance, flags):
        self.site, self.proxy, self.history, self.chance = site, proxy, history, chance
        self.counts = Counter()
        self.server = None
        self._flags = flags
        self._durable = flags.get("store") != "none"
        self._spare_supervisor = True
        self._outages = []
        """The faults that last until the present supervisor is ready."""

    async def start(self):
        self.server = await self.site.serve(**self._flags)

    async def ready(self):
        """Wait until the present supervisor serves, which ends the outage before it."""
        await self.server.ready()
        while self._outages:
            self._outages.pop().until = self.history.clock()

    def agent_processes(self):
        if self._flags["workers"]:
            return [worker.pid for worker in self.site.workers()]
        return [server.pid for server in self.site.servers if server.status is None]

    async def kill_one_of_the_workers(self):
        """Kill a worker of a system that has recovered. All the other processes must go on."""
        self._spare_supervisor = True
        await self._flowing()
        await asyncio.sleep(CALM_SECONDS * (1 + self.chance.random()))
        while not (workers := self.site.workers()):
            await until(self.site.workers)
        worker = self.chance.choice(workers)
        self._record("SIGKILL of a worker", kills=[worker.pid])
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()

    async def kill_something(self, supervisor_only):
        """Kill the supervisor, a worker or both: mostly in mid-stream, and now and then while the
        system is still recovering from the last kill."""
        chance, self._spare_supervisor = self.chance, False
        hasty, delay = chance.random() < 0.15, chance.random()
        victim = chance.choice(("supervisor", "supervisor", "worker", "worker", "both"))
        hand_off = chance.random() < 0.05 and self._durable and not supervisor_only
        if hand_off:
            await self._hand_off()
        if not hasty:
            await self._flowing()
        await asyncio.sleep(delay * (0.4 if hasty else 0.1))
        self.counts["kills during a recovery" if hasty else "kills in mid-stream"] += 1

        workers = [] if supervisor_only or victim == "supervisor" else self.site.workers()
        # A supervisor whose first workers die takes the agent for broken, and rightly exits.
        if workers and (victim == "both" or self.server.addresses):
            worker = workers[int(delay * 1000) % len(workers)]
            name = "SIGKILL of a worker" if victim == "worker" else "SIGKILL of both"
            self._record(name, kills=[worker.pid])
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()
            if victim == "worker":
                return
        else:
            self.counts["SIGKILL of the supervisor"] += 1
        if not self._durable:
            self._begin_outage("no supervisor", kills=self.agent_processes(), erases=ALL)
        else:
            embedded = [] if self._flags["workers"] else [self.server.pid]
            self._begin_outage("no supervisor", kills=embedded)
        assert self.server.status is None or workers, self.server.log
        await self.server.kill()
        self.server = self.site.launch(**self._flags)

    async def harass(self):
        """Cause lesser faults, which overlap the kills, until this is cancelled."""
        chance = type(self.chance)(self.chance.random())
        faults = (self._cut, self._stall, self._lose_replies, self._stop_worker)
        while True:
            await asyncio.sleep(chance.uniform(0.1, 1.5))
            more = () if self._spare_supervisor else (self._stop_supervisor,)
            await chance.choice((*faults, *more))(chance.choice(DURATIONS))

    async def _flowing(self):
        """Wait for an output that comes through the present supervisor."""
        await self.ready()
        facts, seen = self.history.facts, len(self.history.facts)

        def a_stream_moved():
            nonlocal seen
            fresh, seen = facts[seen:], len(facts)
            return any(getattr(f, "what", "") == "output" and "stream" in f.key for f in fresh)

        await until(a_stream_moved, timeout=2 * PATIENCE)

    async def _hand_off(self):
        await self.ready()
        self.counts["handoff"] += 1
        self._begin_outage("handoff")
        self.server = await self.site.serve(**self._flags, handoff=True)
        await self.ready()

    def _begin_outage(self, name, **harms):
        harms |= dict.fromkeys(("disconnects", "suspends", "restarts"), ALL)
        self._outages.append(self.history.fault(name, math.inf, **harms))

    async def _cut(self, _seconds):
        self._record("link cut", disconnects=PROXIED)
        self.proxy.cut()

    async def _stall(self, seconds):
        lost = PROXIED if seconds >= NOTICEABLE else []
        self._record("link stalled", seconds, delays=PROXIED, disconnects=lost)
        await _during(self.proxy.stall, seconds, self.proxy.resume)

    async def _lose_replies(self, seconds):
        self._record("replies lost", seconds, delays=PROXIED, disconnects=PROXIED)
        await _during(self.proxy.swallow_replies, seconds, self.proxy.cut)

    async def _stop_supervisor(self, seconds):
        server = self.server
        harms = {"disconnects": ALL} if seconds >= NOTICEABLE else {}
        if not self._flags["workers"]:
            harms["pauses"] = [server.pid]
        self._record("SIGSTOP of the supervisor", seconds, suspends=ALL, **harms)
        # A supervisor takes a pause of up to a second for ordinary time.
        self.history.fault("SIGSTOP of the supervisor", min(seconds, 1), slows=ALL)
        await _during(
            lambda: server.signal(signal.SIGSTOP), seconds, lambda: server.signal(signal.SIGCONT)
        )

    async def _stop_worker(self, seconds):
        for worker in self.site.workers()[-1:]:
            killed = [worker.pid] if seconds >= NOTICEABLE else []
            self._record("SIGSTOP of a worker", seconds, pauses=[worker.pid], kills=killed)
            await _during(worker.suspend, seconds, worker.resume)

    def _record(self, name, lasts=0, **harms):
        self.counts[name] += 1
        self.history.fault(name, lasts, **harms)


async def _during(begin, seconds, end):
    """The victim may be killed at any point, and that error must not replace a cancellation."""
    with contextlib.suppress(psutil.NoSuchProcess):
        begin()
    try:
        await asyncio.sleep(seconds)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            end()
