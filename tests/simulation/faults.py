"""What goes wrong. Each fault says, to the checker, what harm it is allowed to do."""

import asyncio

from tests.simulation.probes import Poison

FAULTS = {}


class Missed(Exception):
    """The fault found nothing to hit."""


def fault(*harms, needs_store=False):
    """A fault is `act(system, target, seconds)`."""

    def register(act):
        act.harms, act.needs_store = harms, needs_store
        FAULTS[act.__name__] = act
        return act

    return register


def _pick(candidates, target):
    if not (candidates := list(candidates)):
        raise Missed
    return candidates[target % len(candidates)]


def _supervisor(system):
    if not system.supervisor:
        raise Missed
    return system.supervisor


def _connection(system, target):
    return _pick((end for end in system.ends.values() if not end.closed), target)


def _keeper(system, target):
    keepers = [keeper for keeper in system.keepers.values() if not keeper.embedded]
    return _pick([k for k in keepers if k.worker and k.worker.hosts] or keepers, target)


@fault("connection")
async def disconnect(system, target, seconds):
    end = _connection(system, target)
    end.reset()
    end.peer.reset()


@fault("connection")
async def late_disconnect(system, target, seconds):
    """The client knows at once. The supervisor gets its last requests, and the news, later."""
    end = _connection(system, target)
    end.reset()
    end.peer.stall(seconds)
    end.write(None)
    await asyncio.sleep(seconds)


@fault("connection", "time")
async def half_open(system, target, seconds):
    end = _connection(system, target)
    system.history.fault("nobody is told", *half_open.harms, lasts=system.policy.client_timeout)
    end.deaf = end.peer.deaf = True
    await asyncio.sleep(system.policy.client_timeout)


@fault("connection", "time")
async def lost_replies(system, target, seconds):
    end = _connection(system, target)
    end.deaf = True
    await asyncio.sleep(seconds)
    end.reset()
    end.peer.reset()


@fault("connection", "time")
async def delay(system, target, seconds):
    end = _connection(system, target)
    (end if target % 2 else end.peer).stall(seconds)
    await asyncio.sleep(seconds)


@fault("agents")
async def worker_death(system, target, seconds):
    keeper = _keeper(system, target)
    keeper.process.kill()


@fault("agents", "time")
async def worker_pause(system, target, seconds):
    keeper = _keeper(system, target)
    keeper.process.freeze(seconds)


@fault("agents", "time")
async def unkillable_worker(system, target, seconds):
    """As in an uninterruptible sleep."""
    keeper = _keeper(system, target)
    keeper.sluggish = 20 + seconds
    system.history.fault("the worker hangs", *unkillable_worker.harms, lasts=keeper.sluggish)
    keeper.process.freeze(keeper.sluggish)
    await asyncio.sleep(keeper.sluggish)
    keeper.sluggish = 0


@fault("connection", "time", "restart")
async def supervisor_death(system, target, seconds):
    old = _depose(system)
    if system.workers == 0 or seconds >= system.policy.successor_timeout:
        system.history.fault("no workers to adopt", "agents", lasts=seconds)
    old.process.kill()
    await asyncio.sleep(seconds)
    system.start()


@fault("connection", "time", "restart", "agents")
async def shutdown(system, target, seconds):
    old = _depose(system)
    await old.do(old.stop())
    old.process.kill()
    await asyncio.sleep(seconds)
    system.start()


@fault("connection", "time", "restart", needs_store=True)
async def handoff(system, target, seconds):
    old = _depose(system)
    await old.do(old.hand_over())
    if system.workers != 0:  # Agents in its own process finish there.
        old.process.kill()
    system.start()


@fault("connection", "time", "memory", needs_store=True)
async def store_swap(system, target, seconds):
    old = _depose(system)
    old.process.kill()
    for keeper in list(system.keepers.values()):
        keeper.process.kill()
    system.disk.erase(system.new_id())
    await asyncio.sleep(seconds)
    system.start()


def _depose(system):
    old, system.supervisor = _supervisor(system), None
    if not system.disk:
        system.history.fault("its memory goes with it", "memory", "agents")
    return old


async def _trouble(system, trouble, seconds):
    system.disk.trouble = trouble
    await asyncio.sleep(seconds)
    system.disk.trouble = None


@fault("connection", "time", "restart", needs_store=True)
async def disk_full(system, target, seconds):
    await _trouble(system, "full", seconds)


@fault("connection", "time", "restart", needs_store=True)
async def disk_unreadable(system, target, seconds):
    await _trouble(system, "unreadable", seconds)


@fault("connection", "time", "restart", needs_store=True)
async def commit_in_doubt(system, target, seconds):
    """A commit succeeds, and is reported as failed."""
    await _trouble(system, "unsure", seconds)


@fault("connection", "time", "agents", needs_store=True)
async def store_hang(system, target, seconds):
    supervisor = _supervisor(system)
    seconds = 130 if target % 3 == 0 else seconds
    system.history.fault("the store is silent", *store_hang.harms, lasts=seconds)
    queue = supervisor.store.queue
    queue.free_at = max(queue.free_at, system.loop.now + seconds)
    await asyncio.sleep(seconds)


@fault("connection", "time")
async def supervisor_pause(system, target, seconds):
    supervisor = _supervisor(system)
    if seconds <= 1:  # So short a pause counts as time, and may use up `kill_after`.
        system.history.fault("a short pause", "agents", lasts=seconds)
    supervisor.process.freeze(seconds)
    await asyncio.sleep(seconds)


@fault()
async def clock_jump(system, target, seconds):
    system.calendar += (seconds * 1000, -seconds)[target % 2]


@fault("session", "agents")
async def session_crash(system, target, seconds):
    supervisor = _supervisor(system)
    tenants = supervisor.node.directory.sessions.values()
    actor = _pick((actor for keys in tenants for actor in keys.values()), target)
    supervisor.process.later(0, actor.tell, Poison())
