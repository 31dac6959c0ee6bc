"""One machine: a line of supervisors, their workers, their store, and the way in for clients."""

import asyncio
import random
from contextlib import suppress
from functools import partial

from remoor import Client, Grant, RemoorError
from remoor._client.connection import Connection
from remoor.actors.world import World
from remoor.protocol.worker import Setup
from remoor.supervisor.clock import RunningClock
from remoor.supervisor.frontend import Admission
from remoor.supervisor.node import Node
from remoor.supervisor.pool import Pool
from remoor.supervisor.stats import Stats
from remoor.supervisor.store.memory import NoStore
from tests.checker import History
from tests.checker.agent import WEDGE_SECONDS, Witness
from tests.simulation.disk import Disk, Store
from tests.simulation.keepers import Keeper
from tests.simulation.network import End

DRAIN_PATIENCE = 25


class System:
    def __init__(self, loop, timing, policy, *, durable, workers, seed=0):
        self.loop, self.timing, self.policy, self.workers = loop, timing, policy, workers
        self.ids = random.Random(seed)
        self.history = History(loop.time)
        self.agent = _witness(self)
        self.disk = Disk(self.new_id()) if durable else None
        self.calendar = 1_000_000.0
        """The time of day when the loop began."""
        self.supervisor = None
        self.keepers = {}
        self.connections = []
        self.ends = {}
        """Each user's end of its latest connection."""

    def new_id(self):
        return f"{self.ids.getrandbits(64):016x}"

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
            supervisor.process.later(0, supervisor.accept, theirs, tenant)
            return ours

        self.connections.append(Connection(dial, tenant=tenant, chance=self.ids))
        return Client(self.connections[-1])


class Supervisor:
    """Wires a node as `remoor.Supervisor` does, without sockets, files or threads."""

    def __init__(self, system, process):
        self.system, self.process = system, process
        self.clock = RunningClock(system.loop.time)
        self.clock.unix = system.unix
        self.stats = Stats()
        self.serving = True
        if system.disk:
            self.store = Store(system.disk, system.timing, process, system.unix)
        else:
            self.store = NoStore(system.new_id())
        survivors = list(system.keepers) if system.disk else []
        setup = Setup(None, None, [], system.policy.value_bytes, self.store.durable)
        self.pool = Pool(system.workers, self._start_worker, setup, self.stats, system.new_id)
        self.pool.adopt(survivors, self._reach_worker)
        self._warming = asyncio.create_task(self._warm_up())
        self._begin_epoch(None)

    def accept(self, channel, tenant):
        if self.serving:
            self.node.frontend.accept(channel, Admission(Grant(tenant)))
        else:
            channel.close()

    async def do(self, work):
        """Run a coroutine in this supervisor's process, and come back to the world's."""
        loop, done = self.system.loop, asyncio.Event()
        with loop.inside(self.process):
            task = asyncio.create_task(work)
        task.add_done_callback(lambda _: loop.world.later(0, done.set))
        await done.wait()
        task.result()

    async def shut_down(self):
        with suppress(TimeoutError):
            patience = 0 if self.node.world.store_error else DRAIN_PATIENCE
            await asyncio.wait_for(self.node.drain(), patience)
        self._stop_serving()
        await self.pool.stop()
        await self.store.close()

    async def hand_over(self):
        self._stop_serving()
        self.pool.release()
        await self.store.close()

    def _stop_serving(self):
        self.serving = False
        self._warming.cancel()
        self.clock.stop()
        self.node.stop()

    async def _warm_up(self):
        with suppress(RemoorError):  # A fault has killed one of the first workers.
            await self.pool.start(None)

    def _begin_epoch(self, store_error):
        system, store = self.system, self.store
        world = World(system.policy, store.id, store.durable, system.unix, system.new_id)
        world.store_error = store_error
        self.node = Node(world, self.clock, store, self.pool, self.stats, None, self._store_failed)

    def _store_failed(self, reason):
        self.node.stop()
        if self.node.world.drain_until is None:
            self._begin_epoch(reason)

    def _start_worker(self, name, *, on_output, on_exit):
        system = self.system
        system.keepers[name] = Keeper(system, name, embedded=system.workers == 0)
        return system.keepers[name].connect(on_exit)

    def _reach_worker(self, name, *, on_output, on_exit):
        return self.system.keepers[name].connect(on_exit)


def _witness(system):
    async def block_the_process(agent):
        if system.workers == 0:
            system.history.fault("blocked supervisor", "connection", "time", lasts=WEDGE_SECONDS)
        system.loop.current.freeze(WEDGE_SECONDS)
        await asyncio.sleep(0)

    members = {
        "history": system.history,
        "new_name": staticmethod(partial(lambda ids: f"{ids.getrandbits(32):08x}", system.ids)),
        "block_the_process": block_the_process,
    }
    return type("Witness", (Witness,), members)
