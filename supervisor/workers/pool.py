"""The worker pool decides which worker runs each agent, and which workers to start and to retire.

With `workers=N` it keeps N pooled workers, and puts each new agent on the one that has the fewest.
With "per-session" the pooled workers are spares, and each session takes one for itself.

Two things add workers beyond N. Each has its own bound, so that neither can crowd the other out:

- An agent that is suspected of having crashed the workers that it shared is isolated in a dedicated
  one. When `MAX_ISOLATED` exist, further suspects go on sharing.
- A worker in which an agent is stuck retires: it is replaced at once, but lives until its other
  agents have finished their turns. When `MAX_RETIRING` exist, further ones stay in the pool until
  there is room. That leaves a stuck agent running for longer, but interrupts no neighbour.

After a handoff or a change to the source, the outdated workers also finish their turns.

Every worker imports all the agents. If a later worker fails to import one of several, it runs the
others. When no worker has the agent that a session needs, one more is started to try again, and
the pool then lets go of whichever worker adds nothing.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal

from remoor._link.channel import Channel
from remoor._log import log
from remoor.actors.context import random_id
from remoor.actors.effects import Launch, Reclaim
from remoor.actors.messages import Lost
from remoor.actors.runtime import Actor
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import Policy
from remoor.protocol.worker import Command, Keep, Setup
from remoor.supervisor.stats import Stats
from remoor.supervisor.transport.frontend import Admission
from remoor.supervisor.workers.memory import MemoryLimit
from remoor.supervisor.workers.worker import Connect, Placement, Role, Worker

Workers = int | Literal["per-session"]

SPARES = 2
"""With "per-session", this many workers are started ahead of need."""
MAX_ISOLATED = 8
MAX_RETIRING = 8
MAX_OUTDATED = 8
"""When the source changes again, this many workers from before the previous change may live on."""
MIN_IMPORT_SECONDS = 60
"""A worker gets at least this long to import the agent, however short `start_timeout` is."""
MIN_REFILL_SECONDS, MAX_REFILL_SECONDS = 0.05, 30
"""The pause before a lost worker is replaced. It doubles with each failed import in a row."""
RETRY_IMPORT_SECONDS = 2
"""After a worker that was started for a missing agent has failed to import it too, turns of that
agent fail at once for this long. Otherwise they could keep a core busy with imports."""
RESERVE_SECONDS = 5
"""During a session's reload, its dedicated worker is reserved for this long for its next agent."""
STOP_SECONDS = 10
"""How long `stop` waits for the killed workers to be reported dead."""


class Pool:
    """Performs the sessions' effects on agents. `connect` starts a worker, which gets `setup`."""

    def __init__(
        self, size: Workers, connect: Connect, setup: Setup, stats: Stats, policy: Policy
    ) -> None:
        self.workers: dict[str, Worker] = {}
        """Every worker that is not dead, by name, oldest first."""
        self.agents: dict[str, Worker] = {}
        """The worker of each agent, by the agent's id."""
        self.agent_attempts: dict[str, int] = {}
        """The `attempts` of each agent by its name, as the newest worker has loaded it."""
        self.accept: Callable[[Channel, Admission], None] = lambda channel, _: channel.close()
        self._size = size
        self._connect = connect
        self._setup = setup
        self._stats = stats
        self._policy = policy
        self._loop = asyncio.get_running_loop()
        self._pooled: list[Worker] = []
        self._reserved: dict[str, tuple[Worker, asyncio.TimerHandle]] = {}
        self._refill_timer: asyncio.TimerHandle | None = None
        self._failed_starts = 0
        self._retry_import_at = 0.0
        self._lease: float | None = None
        self.recovering = True
        """Some sessions may have yet to reclaim their agents, so `placements` may lack those."""
        self._stopped = False
        self._change = asyncio.Event()
        self._memory_limit = (
            MemoryLimit(self.workers, policy.worker_memory) if policy.worker_memory else None
        )

    async def start(self) -> None:
        """Start the first workers. Raises `invalid` if one of them cannot load an agent."""
        first = [self._spawn("pooled") for _ in range(self._wanted)]
        await self._wait_for_imports(first)

    def start_in_background(self) -> None:
        """Like `start`, but nothing waits for the workers, and one that fails is tried again."""
        self._refill_soon()

    async def replace_workers(self) -> None:
        """Start new workers, which import the agent afresh, and switch to them once they all have.

        Running turns finish on the old workers, and later ones run on the new. If an import fails,
        this raises `invalid`. The old workers then stay as they were, as they do on cancellation.
        """
        if self._stopped:
            raise RemoorError("unavailable", "the supervisor is not running")
        fresh = []
        try:
            for _ in range(self._wanted):
                fresh.append(self._spawn("standby"))
            await self._wait_for_imports(fresh)
        except BaseException:
            for worker in fresh:
                self._end(worker, "its worker was not needed")
            raise
        lingering = [worker for worker in self._in_role("outdated") if worker.alive]
        for worker in lingering[: max(len(lingering) - MAX_OUTDATED, 0)]:
            worker.kill("its worker was killed, because too many were still running old code")
        old = [worker for worker in self.workers.values() if worker.role != "standby"]
        self._pooled, self._failed_starts = fresh, 0
        for worker in fresh:
            worker.role = "pooled"
        for worker in old:
            worker.role = "outdated"
            worker.evacuate()
            self._retire_if_empty(worker)
        if self._refill_timer:  # Failed imports of the old code may have made it long.
            self._refill_timer.cancel()
            self._refill_timer = None

    def adopt(self, names: Iterable[str], reconnect: Connect) -> None:
        """Take over an earlier supervisor's workers. They finish their turns, and get no more."""
        for name in names:
            if name not in self.workers:
                with suppress(OSError):
                    self.workers[name] = Worker(self, name, reconnect, "outdated", "running")
                    log.info("worker adopted", worker=name)

    def serve(self, accept: Callable[[Channel, Admission], None]) -> None:
        """Start working for a new node, whose sessions will reclaim their agents.

        `accept` gets the connections of the agents' own clients.
        """
        self.accept, self.recovering = accept, True
        self.agents.clear()
        for worker in self.workers.values():
            worker.forget_agents()

    def abandon_unclaimed(self) -> None:
        """End the agents that no session has reclaimed, now that the node has recovered."""
        self.recovering = False
        for worker in list(self.workers.values()):
            if worker.imported:
                worker.link.send(Keep(list(worker.placements)))
            self._retire_if_empty(worker)

    def launch(self, actor: Actor, effect: Launch) -> None:
        start = effect.start
        try:
            worker = self._choose_worker(effect)
        except OSError as exc:
            actor.tell(Lost(start.agent, f"no worker could be started ({exc})", "certain"))
            return
        self._assign(worker, start.agent, Placement(actor, start.tenant, effect.lineage))
        worker.send(start)

    def reclaim(self, actor: Actor, effect: Reclaim) -> None:
        if effect.agent in self.agents:  # Its session was loaded again after a failed step.
            return
        if worker := self.workers.get(effect.worker):
            self._assign(
                worker, effect.agent, Placement(actor, effect.tenant, effect.lineage, busy=False)
            )
        else:
            actor.tell(Lost(effect.agent, "its worker did not outlive the supervisor", "unknown"))

    def send(self, actor: Actor, command: Command) -> None:
        if worker := self.agents.get(command.agent):
            worker.send(command)

    def kill(self, actor: Actor, agent: str) -> None:
        if worker := self.agents.get(agent):
            worker.kill_agent(agent)
        else:
            # It stopped just before this order came. Its session no longer listens to it, and
            # would wait for news of its death until that wait timed out.
            actor.tell(Lost(agent, "the agent was killed", "none"))

    def discard(self, agent: str) -> None:
        if worker := self.agents.get(agent):
            worker.abandon(agent, "its session could not go on with it")

    def lease(self, deadline: float) -> None:
        """Have the keepers kill everything at this `time.monotonic()`, unless it is renewed."""
        self._lease = deadline
        for worker in self.workers.values():
            if worker.tree:
                worker.tree.lease(deadline)

    async def stop(self) -> None:
        """End every worker, and wait until they are dead. One that still has agents is killed."""
        self._halt()
        for worker in list(self.workers.values()):
            self._end(worker, "the supervisor shut down")
        kill_after = self._policy.kill_after
        timeout = None if kill_after is None else kill_after + STOP_SECONDS
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while self.workers:
                        await self._next_change()
        finally:
            for worker in self.workers.values():  # There are some left if this was cancelled.
                if worker.tree:
                    worker.tree.kill()

    def release(self) -> None:
        """Leave the workers running, for a successor."""
        self._halt()
        for worker in self.workers.values():
            worker.release()
        self.workers.clear()
        self._change.set()

    def worker_changed(self, worker: Worker) -> None:
        """Called by a worker whose phase has changed, or in which an agent has got stuck."""
        self._change.set()
        if worker.phase == "dead":
            self.workers.pop(worker.name, None)
        if worker in self._pooled:
            if worker.alive:
                self._failed_starts = 0
                self._let_go_of_extra_worker()
            else:
                self._failed_starts += not worker.imported
                self._replace(worker)
        self._retire_workers_with_stuck_agents()

    def agent_left(self, worker: Worker, agent: str, placement: Placement) -> None:
        """Called by a worker for each agent that has stopped or is lost."""
        self.agents.pop(agent, None)
        is_free = worker.role == "dedicated" and worker.alive and not worker.stuck_count
        if is_free and placement.reloading:
            session = placement.lineage[-1]
            timer = self._loop.call_later(RESERVE_SECONDS, self._reservation_expired, session)
            self._reserved[session] = worker, timer
        elif is_free and not worker.imported and self._has_room_for_a_spare:
            # It has run no agent yet. If it were ended, sessions that come and go faster than an
            # import takes would keep any worker from ever finishing one.
            worker.role = "pooled"
            self._pooled.insert(0, worker)
        else:
            self._retire_if_empty(worker)

    @property
    def _wanted(self) -> int:
        return SPARES if self._size == "per-session" else max(self._size, 1)

    @property
    def _has_room_for_a_spare(self) -> bool:
        return self._size == "per-session" and len(self._pooled) < 2 * SPARES

    def _in_role(self, role: Role) -> list[Worker]:
        return [worker for worker in self.workers.values() if worker.role == role]

    def _choose_worker(self, effect: Launch) -> Worker:
        reserved = self._take_reserved(effect.lineage[-1])
        if reserved and reserved.alive and reserved.role == "dedicated":
            return reserved
        able = [w for w in self._pooled if effect.start.agent_name not in w.failed_imports]
        if self._size == "per-session":
            self._refill_soon()
            if not able:
                return self._spawn("dedicated")
            spare = min(able, key=lambda w: not w.imported)
            self._pooled.remove(spare)
            spare.role = "dedicated"
            return spare
        if effect.alone and self._size and len(self._in_role("dedicated")) < MAX_ISOLATED:
            return self._spawn("dedicated")
        if able:
            return min(able, key=lambda w: (w.stuck_count, not w.imported, len(w.placements)))
        if self._pooled and self._loop.time() < self._retry_import_at:
            return self._pooled[-1]  # It will tell the session why the import failed.
        return self._spawn("pooled")

    def _let_go_of_extra_worker(self) -> None:
        """Bring the pool back to its size, once a worker for a missing agent has done its import.

        The one to go lacks some agent, and has none that another lacks. Its agents are in good
        order, so they stay until they stop by themselves, unless too many such workers linger.
        """
        ready = [worker for worker in self._pooled if worker.imported]
        if self._size == "per-session" or len(ready) <= self._wanted:
            return
        for worker in reversed(ready):
            lacks = worker.failed_imports.keys()
            if lacks and any(w.failed_imports.keys() <= lacks for w in ready if w is not worker):
                self._retry_import_at = self._loop.time() + RETRY_IMPORT_SECONDS
                self._pooled.remove(worker)
                worker.role = "outdated"
                if len(self._in_role("outdated")) > MAX_OUTDATED:
                    worker.evacuate()
                self._retire_if_empty(worker)
                return

    def _assign(self, worker: Worker, agent: str, placement: Placement) -> None:
        worker.placements[agent] = placement
        self.agents[agent] = worker

    def _take_reserved(self, session: str) -> Worker | None:
        if session not in self._reserved:
            return None
        worker, timer = self._reserved.pop(session)
        timer.cancel()
        return worker

    def _reservation_expired(self, session: str) -> None:
        if worker := self._take_reserved(session):
            self._retire_if_empty(worker)

    def _retire_workers_with_stuck_agents(self) -> None:
        for worker in list(self._pooled):
            if worker.stuck_count and worker.open and len(self._in_role("retiring")) < MAX_RETIRING:
                worker.role = "retiring"
                self._replace(worker)
                worker.evacuate()
                self._retire_if_empty(worker)

    def _retire_if_empty(self, worker: Worker) -> None:
        if not (worker.role in ("pooled", "standby") or worker.placements or self.recovering):
            self._end(worker, "its worker was retired")

    def _end(self, worker: Worker, why: str) -> None:
        # One that is still importing has nothing to clean up, unless it may be in a lifespan.
        if worker.imported or self._setup.lifespan_name or self._setup.lifespan_pickled:
            worker.ask_to_exit(why, self._policy.kill_after)
        else:
            worker.kill(why)

    def _replace(self, worker: Worker) -> None:
        self._pooled.remove(worker)
        self._stats.worker_restarts += not self._stopped
        self._refill_soon()

    def _spawn(self, role: Role) -> Worker:
        name = random_id()
        worker = self.workers[name] = Worker(self, name, self._connect, role, "importing")
        timeout = self._policy.start_timeout
        worker.set_up(self._setup, None if timeout is None else max(timeout, MIN_IMPORT_SECONDS))
        if worker.tree and self._lease is not None:
            worker.tree.lease(self._lease)
        if role == "pooled":
            self._pooled.append(worker)
        return worker

    def _refill_soon(self) -> None:
        if not self._refill_timer and not self._stopped:
            pause = min(MIN_REFILL_SECONDS * 2 ** min(self._failed_starts, 16), MAX_REFILL_SECONDS)
            self._refill_timer = self._loop.call_later(pause, self._refill)

    def _refill(self) -> None:
        self._refill_timer = None
        try:
            while len(self._pooled) < self._wanted:
                self._spawn("pooled")
        except OSError as exc:
            log.error("worker could not be started", reason=str(exc))
            self._failed_starts += 1
            self._refill_soon()

    def _halt(self) -> None:
        """Start no more workers, and cancel all timers."""
        self._stopped = True
        if self._memory_limit:
            self._memory_limit.stop()
        if self._refill_timer:
            self._refill_timer.cancel()
        for session in list(self._reserved):
            self._take_reserved(session)

    async def _wait_for_imports(self, workers: list[Worker]) -> None:
        while not _all_running(workers):
            await self._next_change()
        if self._memory_limit:
            # If the import alone is over the limit, fail now. Otherwise every worker would be
            # killed soon after it had started, for as long as the supervisor runs.
            await self._memory_limit.check()
            while not _all_running(workers):
                await self._next_change()

    async def _next_change(self) -> None:
        self._change.clear()
        await self._change.wait()


def _all_running(workers: list[Worker]) -> bool:
    """Whether these new workers have imported every agent. Raises `invalid` if one never will."""
    for worker in workers:
        if failed := worker.failed_imports.items():
            whys = (f"the agent {name!r} cannot be loaded: {why}" for name, why in failed)
            raise RemoorError("invalid", "; ".join(whys))
        if worker.exit_reason or worker.phase == "dead":
            why = worker.exit_reason or "its worker was left to a successor"
            raise RemoorError("invalid", f"the agent cannot be loaded: {why}")
    return all(worker.phase == "running" for worker in workers)
