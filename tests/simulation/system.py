"""One machine: supervisors that replace each other, their workers, their store and clients."""

import asyncio
from contextlib import suppress

from remoor import Client, RemoorError
from remoor._client.connection import Connection
from remoor.protocol.worker import Setup
from remoor.supervisor.clock import RunningClock
from remoor.supervisor.lifecycle.server import Parts, Server
from remoor.supervisor.store.memory import NoStore
from remoor.supervisor.workers.pool import Pool
from tests.checker import History
from tests.checker.agent import WEDGE_SECONDS, RecordingAgent
from tests.checker.plan import grant_of
from tests.simulation import faults, probes
from tests.simulation.disk import Disk, Store
from tests.simulation.keepers import Keeper
from tests.simulation.network import End


class System:
    def __init__(self, loop, timing, policy, *, storage, workers, seed):
        self.loop, self.timing, self.policy, self.workers = loop, timing, policy, workers
        self.storage = storage
        """One of "none", "file" and "shared": as in a cluster that has only this node."""
        self.ids = probes.ids
        self.ids.seed(seed)
        self.history = History(loop.time)
        self.agent = _simulated_agent(self)
        self.disk = Disk(self.new_id()) if storage != "none" else None
        self.calendar = 1_000_000.0
        """The time of day when the loop began."""
        self.supervisor = None
        self.keepers = {}
        self.connections = []
        self.ends = {}
        """Each user's end of its latest connection."""
        self.patched = set()
        """What a fault has replaced for the time being. Two faults cannot replace the same."""

    def new_id(self):
        return probes.token_hex(8)

    def unix(self):
        return self.calendar + self.loop.now

    def start(self):
        process = self.loop.spawn("the supervisor")
        with self.loop.inside(process):
            self.supervisor = Supervisor(self, process)

    def connect(self, user, tenant):
        """All users share one process, which never fails: their connections do."""

        async def dial():
            if not (supervisor := self.supervisor) or supervisor.process.dead:
                raise RemoorError("unavailable", "nobody listens")
            ours, theirs = End.pair(self.timing, self.loop.current, supervisor.process)
            theirs.inbox.name, theirs.user, self.ends[user] = f"user {user}", user, ours
            supervisor.process.later(0, supervisor.accept, theirs, grant_of(user, tenant))
            return ours

        self.connections.append(Connection(dial, tenant=tenant, chance=self.ids))
        return Client(self.connections[-1])


class Supervisor(Server):
    """The real epochs and shutdown, without sockets, files or threads."""

    def __init__(self, system, process):
        super().__init__(Parts(system.policy, _Nothing, _Nothing, None))
        self.system, self.process, self.shared = system, process, system.storage == "shared"
        self.running_clock = RunningClock(system.loop.time)
        self.running_clock.unix = system.unix
        if system.disk:
            self.store = Store(system.disk, system.timing, process, system.unix, system.history)
        else:
            self.store = NoStore(system.new_id())
        setup = Setup(None, None, [], system.policy.value_bytes, self.store.durable)
        self.pool = Pool(system.workers, self._start_worker, setup, self.stats, system.policy)
        self.pool.adopt(list(system.keepers) if system.disk else [], self._reach_worker)
        self.watcher = asyncio.create_task(self._warm_up())
        self.begin_epoch()

    async def do(self, work):
        """Run a coroutine in this supervisor's process, and come back to the harness's."""
        loop, done = self.system.loop, asyncio.Event()
        with loop.inside(self.process):
            task = asyncio.create_task(work)
        task.add_done_callback(lambda _: loop.harness.later(0, done.set))
        await done.wait()
        task.result()

    async def hand_over(self):
        self.watcher.cancel()
        self.running_clock.stop()
        self.end_epoch()
        self.pool.release()
        await self.release_resources()

    async def _warm_up(self):
        with suppress(RemoorError):  # A fault has killed one of the first workers.
            await self.pool.start()

    def _start_worker(self, name, *, on_output, on_exit):
        system = self.system
        system.keepers[name] = Keeper(system, name, embedded=system.workers == 0)
        return system.keepers[name].connect(on_exit)

    def _reach_worker(self, name, *, on_output, on_exit):
        return self.system.keepers[name].connect(on_exit)


class _Nothing:
    """Stands for the listeners and the hosting, which have nothing to release here."""

    @staticmethod
    async def close():
        pass

    stop = close


def _simulated_agent(system):
    class SimulatedAgent(RecordingAgent):
        history = system.history

        def new_name(self):
            return system.new_id()[:8]

        def process(self):
            return system.loop.current.id

        async def block_process(self):
            faults.pause(system, "an agent blocks", system.loop.current, WEDGE_SECONDS)
            await asyncio.sleep(0)

    return SimulatedAgent
