"""Real workers in simulated processes, under keepers that do as the real ones do."""

import asyncio

from remoor._worker.worker import Worker
from tests.simulation.network import End, Queue


class Keeper:
    """A worker and its keeper. An `embedded` worker shares its supervisor's process."""

    def __init__(self, system, name, embedded):
        self.system, self.embedded = system, embedded
        self.process = system.loop.current if embedded else system.loop.spawn("a worker")
        self.worker = None
        self.unkillable_until = 0
        self.gone = False
        self._name = name
        self._listener = Queue("a supervisor", self.process)
        """A listening socket hands its connections over in the order in which they came."""
        self._supervisor = self._on_exit = self._orphan_timer = None
        self.process.on_death.append(self._exited)

    def connect(self, on_exit):
        """Called in a supervisor: the one that starts the worker, or a successor."""
        if self.gone:
            raise OSError("the worker is dead")
        system, supervisor = self.system, self.system.loop.current
        self.end, theirs = End.pair(system.timing, supervisor, self.process)
        system.timing.post(self._listener, self._serve, theirs)
        if self.embedded:
            return self.end, None
        if self._orphan_timer:
            self._orphan_timer.cancel()
        self._supervisor, self._on_exit = supervisor, on_exit
        supervisor.on_death.append(lambda: self._supervisor is supervisor and self.release())
        return self.end, self

    def kill(self):
        loop = self.system.loop
        wait = max(self.unkillable_until - loop.now, 0) + self.system.timing.delay()
        loop.harness.later(wait, self.process.kill)

    def lease(self, deadline):
        raise NotImplementedError("one machine has no leases")

    def release(self):
        system = self.system
        linger = system.policy.successor_timeout if system.disk else 0
        self._supervisor, self._orphan_timer = (
            None,
            system.loop.harness.later(linger, self.process.kill),
        )

    def _serve(self, channel):
        system = self.system
        if self.gone:
            channel.close()
        elif self.worker:
            self.worker.connect(channel)
        else:
            linger = system.policy.successor_timeout if self.embedded else None
            options = {"linger": linger, "clock": system.loop.time, "chance": system.ids}
            self.worker = Worker(channel, system.agent, **options)
            self._task = asyncio.create_task(self._live())

    async def _live(self):
        await self.worker.wait()
        if self.embedded:
            self._exited()
        else:
            self.process.kill()

    def _exited(self):
        self.gone = True
        self.system.keepers.pop(self._name, None)
        if self._supervisor:
            self.system.timing.post(Queue("a keeper", self._supervisor), self._on_exit, "killed")
