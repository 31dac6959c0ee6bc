"""What goes wrong. Each fault says, to the checker, what harm it is allowed to do."""

import asyncio

from tests.simulation.probes import Poison

FAULTS = {}


def fault(*harms, needs_store=False):
    """A fault is `act(system, target, seconds)`. It returns False if it finds nothing to hit."""

    def register(act):
        act.harms, act.needs_store = harms, needs_store
        FAULTS[act.__name__] = act
        return act

    return register


def _pick(candidates, target):
    candidates = list(candidates)
    return candidates[target % len(candidates)] if candidates else None


def _connection(system, target):
    return _pick((end for end in system.ends.values() if not end.closed), target)


def _keeper(system, target):
    keepers = [keeper for keeper in system.keepers.values() if not keeper.embedded]
    return _pick([k for k in keepers if k.worker and k.worker.hosts] or keepers, target)


@fault("connection")
async def disconnect(system, target, seconds):
    if not (end := _connection(system, target)):
        return False
    end.reset()
    end.peer.reset()


@fault("connection")
async def late_disconnect(system, target, seconds):
    """The client knows at once. The supervisor gets its last requests, and the news, later."""
    if not (end := _connection(system, target)):
        return False
    end.reset()
    end.peer.stall(seconds)
    end.write(None)


@fault("connection", "time")
async def half_open(system, target, seconds):
    if not (end := _connection(system, target)):
        return False
    system.history.fault("nobody is told", *half_open.harms, lasts=system.policy.client_timeout)
    end.deaf = end.peer.deaf = True
    await asyncio.sleep(system.policy.client_timeout)


@fault("connection", "time")
async def lost_replies(system, target, seconds):
    if not (end := _connection(system, target)):
        return False
    end.deaf = True
    await asyncio.sleep(seconds)
    end.reset()
    end.peer.reset()


@fault("connection", "time")
async def delay(system, target, seconds):
    if not (end := _connection(system, target)):
        return False
    (end if target % 2 else end.peer).stall(seconds)


@fault("agents")
async def worker_death(system, target, seconds):
    if not (keeper := _keeper(system, target)):
        return False
    keeper.process.kill()


@fault("agents", "time")
async def worker_pause(system, target, seconds):
    if not (keeper := _keeper(system, target)):
        return False
    keeper.process.freeze(seconds)


@fault("agents", "time")
async def unkillable_worker(system, target, seconds):
    """As in an uninterruptible sleep."""
    if not (keeper := _keeper(system, target)):
        return False
    keeper.sluggish = 20 + seconds
    keeper.process.freeze(keeper.sluggish)
    await asyncio.sleep(keeper.sluggish)
    keeper.sluggish = 0


@fault("connection", "time", "restart")
async def supervisor_death(system, target, seconds):
    if not (old := _depose(system)):
        return False
    if system.workers == 0 or seconds >= system.policy.successor_timeout:
        system.history.fault("no workers to adopt", "agents", lasts=seconds)
    old.process.kill()
    await asyncio.sleep(seconds)
    system.start()


@fault("connection", "time", "restart", "agents")
async def shutdown(system, target, seconds):
    if not (old := _depose(system)):
        return False
    await old.do(old.stop())
    old.process.kill()
    await asyncio.sleep(seconds)
    system.start()


@fault("connection", "time", "restart", needs_store=True)
async def handoff(system, target, seconds):
    if not (old := _depose(system)):
        return False
    await old.do(old.hand_over())
    if system.workers != 0:  # Agents in its own process finish there.
        old.process.kill()
    system.start()


@fault("connection", "time", "memory", needs_store=True)
async def store_swap(system, target, seconds):
    if not (old := _depose(system)):
        return False
    old.process.kill()
    for keeper in list(system.keepers.values()):
        keeper.process.kill()
    system.disk.erase(system.new_id())
    await asyncio.sleep(seconds)
    system.start()


def _depose(system):
    old, system.supervisor = system.supervisor, None
    if old and not system.disk:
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
    if not system.supervisor:
        return False
    seconds = 130 if target == 0 else seconds
    system.history.fault("the store is silent", *store_hang.harms, lasts=seconds)
    queue = system.supervisor.store.queue
    queue.free_at = max(queue.free_at, system.loop.now + seconds)
    await asyncio.sleep(seconds)


@fault("connection", "time")
async def supervisor_pause(system, target, seconds):
    if not system.supervisor:
        return False
    if seconds <= 1:  # So short a pause counts as time, and may use up `kill_after`.
        system.history.fault("a short pause", "agents", lasts=seconds)
    system.supervisor.process.freeze(seconds)
    await asyncio.sleep(seconds)


@fault()
async def clock_jump(system, target, seconds):
    system.calendar += (seconds * 1000, -seconds)[target % 2]


@fault("session", "agents")
async def session_crash(system, target, seconds):
    supervisor = system.supervisor
    tenants = supervisor.node.directory.sessions.values() if supervisor else ()
    if not (actor := _pick((actor for keys in tenants for actor in keys.values()), target)):
        return False
    supervisor.process.later(0, actor.tell, Poison())
