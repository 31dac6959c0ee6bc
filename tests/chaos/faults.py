"""The faults. Signals go only to the processes of one `Site`."""

import asyncio
import contextlib
import signal
from collections import Counter

import psutil

from tests.support.waiting import PATIENCE, until

SPELLS = (0.02, 0.1, 0.3, 1, 2.5)
"""For how long a process is stopped or a link stalled: the longest is past `client_timeout`."""


class Faults:
    def __init__(self, site, proxy, history, chance, flags):
        self.site, self.proxy, self.history, self.chance = site, proxy, history, chance
        self.counts = Counter()
        self.server = None
        self._flags = flags
        self._durable = flags.get("store") != "none"

    async def start(self):
        self.server = await self.site.serve(**self._flags)

    async def kill_something(self, supervisor_only):
        """Mostly in mid-stream; now and then at once, while the last kill is being made good."""
        chance = self.chance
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
            self._note("SIGKILL of a worker" if victim == "worker" else "SIGKILL of both", "agents")
            with contextlib.suppress(psutil.NoSuchProcess):
                workers[int(delay * 1000) % len(workers)].kill()
            if victim == "worker":
                return
        else:
            self._note("SIGKILL of the supervisor")
        self.history.fault("a successor", *self._harms_of_succession())
        assert self.server.status is None or workers, self.server.log
        await self.server.kill()
        self.server = self.site.launch(**self._flags)

    async def harass(self):
        """Lesser faults, overlapping the kills, until this is cancelled."""
        chance = type(self.chance)(self.chance.random())
        faults = (self._cut, self._stall, self._lose_replies, self._stop_supervisor)
        while True:
            await asyncio.sleep(chance.uniform(0.1, 1.5))
            await chance.choice((*faults, self._stop_worker))(chance.choice(SPELLS))

    async def _flowing(self):
        """Wait for an output that comes through the present supervisor."""
        await self.server.ready()
        facts, seen = self.history.facts, len(self.history.facts)

        def a_stream_moved():
            nonlocal seen
            fresh, seen = facts[seen:], len(facts)
            return any(getattr(f, "what", "") == "output" and "stream" in f.key for f in fresh)

        await until(a_stream_moved, timeout=2 * PATIENCE)

    async def _hand_off(self):
        await self.server.ready()
        self._note("handoff", *self._harms_of_succession())
        self.server = await self.site.serve(**self._flags, handoff=True)

    def _harms_of_succession(self):
        harms = ["connection", "time"]
        if not self._durable:
            harms += ["memory", "agents"]
        return harms if self._flags["workers"] else [*harms, "agents"]

    async def _cut(self, _seconds):
        self._note("link cut", "connection")
        self.proxy.cut()

    async def _stall(self, seconds):
        self._note("link stalled", "connection", "time", lasts=seconds)
        await _during(self.proxy.stall, seconds, self.proxy.resume)

    async def _lose_replies(self, seconds):
        self._note("replies lost", "connection", "time", lasts=seconds)
        await _during(self.proxy.swallow_replies, seconds, self.proxy.cut)

    async def _stop_supervisor(self, seconds):
        server = self.server
        self._note("SIGSTOP of the supervisor", "connection", "time", lasts=seconds)
        await _during(
            lambda: server.signal(signal.SIGSTOP), seconds, lambda: server.signal(signal.SIGCONT)
        )

    async def _stop_worker(self, seconds):
        for worker in self.site.workers()[-1:]:
            self._note("SIGSTOP of a worker", "agents", "time", lasts=seconds)
            await _during(worker.suspend, seconds, worker.resume)

    def _note(self, name, *harms, lasts=0):
        self.counts[name] += 1
        self.history.fault(name, *harms, lasts=lasts)


async def _during(begin, seconds, end):
    """The victim may be killed at any point. That must not hide a cancellation."""
    with contextlib.suppress(psutil.NoSuchProcess):
        begin()
    try:
        await asyncio.sleep(seconds)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            end()
