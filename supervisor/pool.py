"""The worker pool: where an agent runs, and keeping enough workers alive."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal

from remoor._link.channel import Channel
from remoor._log import log
from remoor.actors.effects import Launch, Reclaim
from remoor.actors.messages import Lost
from remoor.actors.runtime import Actor
from remoor.actors.world import random_id
from remoor.protocol.errors import RemoorError
from remoor.protocol.worker import Command, Keep, Setup
from remoor.supervisor.frontend import Admission
from remoor.supervisor.stats import Stats
from remoor.supervisor.workers import Connect, Seat, Worker

Workers = int | Literal["per-session"]

SPARES = 2
"""With `per-session`: workers that are started and have imported the agent, ahead of need."""
MAX_EXTRA = 8
"""Workers beyond the pool's size, for agents suspected of crashing the ones they shared."""
REFILL_AFTER = 0.05
MAX_REFILL_AFTER = 30
PARK_SECONDS = 5
"""For how long a session's own worker waits, during a reload, for the session's next agent."""
STOP_TIMEOUT = 10


class Pool:
    def __init__(
        self,
        size: Workers,
        start: Connect,
        setup: Setup,
        stats: Stats,
        new_id: Callable[[], str] = random_id,
    ) -> None:
        self.workers: dict[str, Worker] = {}
        self.agents: dict[str, Worker] = {}
        self.accept: Callable[[Channel, Admission], None] = lambda channel, _: channel.close()
        self._size = size
        self._start = start
        self._setup = setup
        self._stats = stats
        self._new_id = new_id
        self._loop = asyncio.get_running_loop()
        self._open: list[Worker] = []
        self._parked: dict[str, tuple[Worker, asyncio.TimerHandle]] = {}
        self._refill: asyncio.TimerHandle | None = None
        self._failures = 0
        self._lease: float | None = None
        self._claiming = True
        self._stopped = False
        self._change = asyncio.Event()

    async def start(self, timeout: float | None) -> None:
        """Return when the first workers have loaded the agent, or raise why one could not."""
        first = [self._spawn() for _ in range(self._wanted)]
        self._open += first
        try:
            async with asyncio.timeout(timeout):
                while not all(worker.ready for worker in first):
                    if broken := next((worker for worker in first if worker.death), None):
                        raise RemoorError("invalid", f"the agent cannot be loaded: {broken.death}")
                    await self._changed()
        except TimeoutError:
            raise RemoorError("invalid", "the agent was not loaded within start_timeout") from None

    def adopt(self, names: Iterable[str], reach: Connect) -> None:
        """Take over an earlier supervisor's workers. They finish their turns, and get no more."""
        for name in names:
            if name not in self.workers:
                with suppress(OSError):
                    worker = self.workers[name] = Worker(self, name, reach)
                    worker.ready, worker.open, worker.spoiled = True, False, True
                    log.info("worker adopted", worker=name)

    def serve(self, accept: Callable[[Channel, Admission], None]) -> None:
        """Work for a new node, whose sessions will reclaim their agents."""
        self.accept, self._claiming = accept, True
        self.agents.clear()
        for worker in self.workers.values():
            worker.forget_agents()

    def abandon_unclaimed(self) -> None:
        self._claiming = False
        for worker in list(self.workers.values()):
            worker.link.send(Keep(list(worker.seats)))
            self._retire_if_empty(worker)

    def launch(self, actor: Actor, effect: Launch) -> None:
        start = effect.start
        try:
            worker = self._place(effect)
        except OSError as exc:
            actor.tell(Lost(start.agent, f"no worker could be started ({exc})", "certain"))
            return
        self._seat(worker, start.agent, Seat(actor, start.tenant, effect.lineage))
        worker.send(start)

    def reclaim(self, actor: Actor, effect: Reclaim) -> None:
        if worker := self.workers.get(effect.worker):
            self._seat(worker, effect.agent, Seat(actor, effect.tenant, effect.lineage, busy=False))
        else:
            actor.tell(Lost(effect.agent, "its worker did not outlive the supervisor", "none"))

    def send(self, actor: Actor, command: Command) -> None:
        if worker := self.agents.get(command.agent):
            worker.send(command)

    def kill(self, agent: str) -> None:
        if worker := self.agents.get(agent):
            worker.kill_agent(agent)

    def lease(self, deadline: float) -> None:
        """Have the keepers kill everything at this `time.monotonic()`, unless it is renewed."""
        self._lease = deadline
        for worker in self.workers.values():
            if worker.tree:
                worker.tree.lease(deadline)

    async def stop(self) -> None:
        """Kill every worker, and wait until they are dead."""
        self._halt()
        for worker in list(self.workers.values()):
            worker.kill("the supervisor shut down")
        with suppress(TimeoutError):
            async with asyncio.timeout(STOP_TIMEOUT):
                while self.workers:
                    await self._changed()

    def release(self) -> None:
        """Leave the workers running, for a successor."""
        self._halt()
        for worker in self.workers.values():
            worker.release()
        self.workers.clear()

    def worker_changed(self, worker: Worker) -> None:
        self._change.set()
        if worker.dead:
            self.workers.pop(worker.name, None)
        if worker.open:
            self._failures = 0
        elif worker in self._open:
            self._open.remove(worker)
            self._failures += not worker.ready
            self._stats.worker_restarts += not self._stopped
            self._refill_soon()

    def agent_left(self, worker: Worker, agent: str, seat: Seat) -> None:
        self.agents.pop(agent, None)
        if seat.reloading and not (worker.open or worker.spoiled or worker.death):
            session = seat.lineage[-1]
            timer = self._loop.call_later(PARK_SECONDS, self._unpark, session, True)
            self._parked[session] = worker, timer
        else:
            self._retire_if_empty(worker)

    @property
    def _wanted(self) -> int:
        return SPARES if self._size == "per-session" else max(self._size, 1)

    def _place(self, effect: Launch) -> Worker:
        if (parked := self._unpark(effect.lineage[-1])) and not parked.death:
            return parked
        if self._size == "per-session":
            ready = [worker for worker in self._open if worker.open]
            worker = ready[0] if ready else self._spawn()
            if ready:
                self._open.remove(worker)
            self._refill_soon()
        elif effect.alone and self._size and len(self.workers) < self._size + MAX_EXTRA:
            worker = self._spawn()
        else:
            if not any(worker.open for worker in self._open):
                self._open.append(self._spawn())
            return min(self._open, key=lambda w: (not w.open, not w.ready, len(w.seats)))
        worker.open = False
        return worker

    def _seat(self, worker: Worker, agent: str, seat: Seat) -> None:
        worker.seats[agent] = seat
        self.agents[agent] = worker

    def _unpark(self, session: str, retire: bool = False) -> Worker | None:
        if session not in self._parked:
            return None
        worker, timer = self._parked.pop(session)
        timer.cancel()
        if retire:
            self._retire_if_empty(worker)
        return worker

    def _retire_if_empty(self, worker: Worker) -> None:
        if not (worker.open or worker.seats or self._claiming):
            worker.kill("its worker was retired")

    def _spawn(self) -> Worker:
        name = self._new_id()
        worker = self.workers[name] = Worker(self, name, self._start)
        worker.link.send(self._setup)
        if worker.tree and self._lease is not None:
            worker.tree.lease(self._lease)
        return worker

    def _refill_soon(self) -> None:
        if not self._refill and not self._stopped:
            pause = min(REFILL_AFTER * 2 ** min(self._failures, 16), MAX_REFILL_AFTER)
            self._refill = self._loop.call_later(pause, self._fill)

    def _fill(self) -> None:
        self._refill = None
        try:
            while len(self._open) < self._wanted:
                self._open.append(self._spawn())
        except OSError as exc:
            log.error("worker could not be started", reason=str(exc))
            self._failures += 1
            self._refill_soon()

    def _halt(self) -> None:
        self._stopped = True
        if self._refill:
            self._refill.cancel()
        for session in list(self._parked):
            self._unpark(session)

    async def _changed(self) -> None:
        self._change.clear()
        await self._change.wait()
