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
        self.sluggish = 0
        """For how long an order to kill takes."""
        self.gone = False
        self._name = name
        self._door = Queue("a supervisor", self.process)
        """A listening socket hands its connections over in the order in which they came."""
        self._master = self._on_exit = self._patience = None
        self.process.on_death.append(self._exited)

    def connect(self, on_exit):
        """Called in a supervisor: the one that starts the worker, or a successor."""
        if self.gone:
            raise OSError("the worker is dead")
        system, master = self.system, self.system.loop.current
        self.end, theirs = End.pair(system.timing, master, self.process)
        system.timing.post(self._door, self._serve, theirs)
        if self.embedded:
            return self.end, None
        if self._patience:
            self._patience.cancel()
        self._master, self._on_exit = master, on_exit
        master.on_death.append(lambda: self._master is master and self.release())
        return self.end, self

    def kill(self):
        self.system.loop.world.later(self.sluggish + self.system.timing.delay(), self.process.kill)

    def lease(self, deadline):
        raise NotImplementedError("one machine has no leases")

    def release(self):
        system = self.system
        linger = system.policy.successor_timeout if system.disk else 0
        self._master, self._patience = None, system.loop.world.later(linger, self.process.kill)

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
            self._living = asyncio.create_task(self._live())

    async def _live(self):
        await self.worker.wait()
        if self.embedded:
            self._exited()
        else:
            self.process.kill()

    def _exited(self):
        self.gone = True
        self.system.keepers.pop(self._name, None)
        if self._master:
            self.system.timing.post(Queue("a keeper", self._master), self._on_exit, "killed")
