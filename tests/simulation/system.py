"""One machine: a line of supervisors, their workers, their store, and the way in for clients."""

import asyncio
from contextlib import suppress

from remoor import Client, Grant, RemoorError
from remoor._client.connection import Connection
from remoor._embed.tenure import Parts, Tenure
from remoor.protocol.worker import Setup
from remoor.supervisor.clock import RunningClock
from remoor.supervisor.pool import Pool
from remoor.supervisor.store.memory import NoStore
from tests.checker import History
from tests.checker.agent import WEDGE_SECONDS, Witness
from tests.simulation import probes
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
        self.agent = _witness(self)
        self.disk = Disk(self.new_id()) if storage != "none" else None
        self.calendar = 1_000_000.0
        """The time of day when the loop began."""
        self.supervisor = None
        self.keepers = {}
        self.connections = []
        self.ends = {}
        """Each user's end of its latest connection."""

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
            theirs.inbox.name, self.ends[user] = f"user {user}", ours
            supervisor.process.later(0, supervisor.accept, theirs, Grant(tenant))
            return ours

        self.connections.append(Connection(dial, tenant=tenant, chance=self.ids))
        return Client(self.connections[-1])


class Supervisor(Tenure):
    """The real epochs and shutdown, without sockets, files or threads."""

    def __init__(self, system, process):
        super().__init__(Parts(system.policy, _Nothing, _Nothing, None))
        self.system, self.process, self.shared = system, process, system.storage == "shared"
        self.running = RunningClock(system.loop.time)
        self.running.unix = system.unix
        if system.disk:
            self.store = Store(system.disk, system.timing, process, system.unix)
        else:
            self.store = NoStore(system.new_id())
        setup = Setup(None, None, [], system.policy.value_bytes, self.store.durable)
        self.pool = Pool(system.workers, self._start_worker, setup, self.stats)
        self.pool.adopt(list(system.keepers) if system.disk else [], self._reach_worker)
        self.office = asyncio.create_task(self._warm_up())
        self.begin_epoch()

    async def do(self, work):
        """Run a coroutine in this supervisor's process, and come back to the world's."""
        loop, done = self.system.loop, asyncio.Event()
        with loop.inside(self.process):
            task = asyncio.create_task(work)
        task.add_done_callback(lambda _: loop.world.later(0, done.set))
        await done.wait()
        task.result()

    async def hand_over(self):
        self.office.cancel()
        self.running.stop()
        self.end_epoch()
        self.pool.release()
        await self.let_go()

    async def _warm_up(self):
        with suppress(RemoorError):  # A fault has killed one of the first workers.
            await self.pool.start(None)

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


def _witness(system):
    async def block_the_process(agent):
        if system.workers == 0:
            system.history.fault("blocked supervisor", "connection", "time", lasts=WEDGE_SECONDS)
        system.loop.current.freeze(WEDGE_SECONDS)
        await asyncio.sleep(0)

    members = {
        "history": system.history,
        "new_name": lambda agent: system.new_id()[:8],
        "block_the_process": block_the_process,
    }
    return type("Witness", (Witness,), members)
