"""The simulator's faults. Each tells the checker whom it may harm and how (see `history.HARMS`).

A fault is `act(system, target, seconds)`. The number `target` picks its victim among those that
exist when it strikes.
"""

import asyncio
from contextlib import contextmanager

from remoor._client.connection import HANDSHAKE_SECONDS
from tests.checker import ALL
from tests.checker.evidence import PROBE_SECONDS
from tests.checker.plan import BYSTANDER
from tests.checker.spans import covered
from tests.simulation.disk import SLOW_COMMIT_SECONDS

FAULTS = {}

DISK_FAULTS = ("disk_full", "disk_unreadable", "commit_in_doubt")
STORE_RETRY_SECONDS = 0.5
"""How often a supervisor tries a failing store again."""
UNNOTICED_PAUSE = 1
"""A supervisor takes a pause for ordinary time if it is no longer than this."""
CLOCK_TICK = 0.25
"""Even of a longer pause, it takes this much for ordinary time."""


class Missed(Exception):
    """The fault found nothing to hit."""


def fault(needs_store=False, has_bystanders=False):
    """Register a fault. One that `has_bystanders` leaves some users and sessions quite alone."""

    def register(act):
        act.needs_store, act.has_bystanders = needs_store, has_bystanders
        FAULTS[act.__name__] = act
        return act

    return register


def pick(candidates, target):
    if not (candidates := list(candidates)):
        raise Missed
    return candidates[target % len(candidates)]


# Faults of one user's connection.


def _connection(system, target):
    ends = system.ends.items()
    return pick(((u, end) for u, end in ends if u != BYSTANDER and not end.closed), target)


def _may_time_out(system, seconds):
    """Whether this much silence, on top of that of recent faults, may end a connection."""
    policy, now = system.policy, system.loop.now
    timeout = policy.client_timeout
    if system.storage == "shared":  # A client leaves a frozen node when its lease runs out.
        timeout = min(timeout, policy.lease)
    faults = (fact for fact in system.history.facts if fact.kind == "fault")
    silences = [(f.at, f.until) for f in faults if f.harms.keys() & {"delays", "suspends"}]
    return covered([*silences, (now, now + seconds)], now - timeout, now + seconds) >= timeout / 2


@fault(has_bystanders=True)
async def disconnect(system, target, seconds):
    user, end = _connection(system, target)
    record_disconnection(system, "disconnect", user, end)
    end.reset()
    end.peer.reset()


@fault(has_bystanders=True)
async def late_disconnect(system, target, seconds):
    """The client knows at once. The supervisor gets its last requests, and the news, later."""
    user, end = _connection(system, target)
    system.history.fault("late_disconnect", seconds, delays=[user])
    record_disconnection(system, "late_disconnect", user, end)
    end.reset()
    end.peer.stall(seconds)
    end.write(None)
    await asyncio.sleep(seconds)


def record_disconnection(system, name, user, end):
    """A client whose link is stalled hears of the loss only when the stall is over."""
    system.history.fault(name, max(end.inbox.free_at - system.loop.now, 0), disconnects=[user])


@fault(has_bystanders=True)
async def half_open(system, target, seconds):
    """Nothing gets through, and neither side is told."""
    user, end = _connection(system, target)
    timeout = system.policy.client_timeout
    if not any(c.link and c.link.channel is end for c in system.connections):
        timeout = max(timeout, HANDSHAKE_SECONDS)  # The client has not been told the timeout yet.
    with system.history.during("half_open", disconnects=[user], delays=[user]):
        end.deaf = end.peer.deaf = True
        await asyncio.sleep(timeout)


@fault(has_bystanders=True)
async def lost_replies(system, target, seconds):
    user, end = _connection(system, target)
    with system.history.during("lost_replies", disconnects=[user], delays=[user]):
        end.deaf = True
        await asyncio.sleep(seconds)
    record_disconnection(system, "lost_replies", user, end)
    end.reset()
    end.peer.reset()


@fault(has_bystanders=True)
async def delay(system, target, seconds):
    user, end = _connection(system, target)
    lost = [user] if _may_time_out(system, seconds) else []
    with system.history.during("delay", delays=[user], disconnects=lost):
        (end if target % 2 else end.peer).stall(seconds)
        await asyncio.sleep(seconds)


# Faults of one worker process.


def _keeper(system, target):
    keepers = [keeper for keeper in system.keepers.values() if not keeper.embedded]
    return pick([k for k in keepers if k.worker and k.worker.hosts] or keepers, target)


@fault(has_bystanders=True)
async def worker_death(system, target, seconds):
    process = _keeper(system, target).process
    system.history.fault("worker_death", kills=[process.id])
    process.kill()


@fault(has_bystanders=True)
async def worker_pause(system, target, seconds):
    pause(system, "worker_pause", _keeper(system, target).process, seconds)
    await asyncio.sleep(seconds)


@fault(has_bystanders=True)
async def unkillable_worker(system, target, seconds):
    """The worker is in an uninterruptible sleep, so even a kill must wait for the end of that."""
    keeper = _keeper(system, target)
    seconds += 20
    keeper.unkillable_until = max(keeper.unkillable_until, system.loop.now + seconds)
    pause(system, "unkillable_worker", keeper.process, seconds)
    await asyncio.sleep(seconds)


def pause(system, name, process, seconds):
    """Freeze a worker or a supervisor."""
    history, already = system.history, process.frozen_until is not None
    hosts = [process.id] if system.workers == 0 or process.name == "a worker" else []
    # A worker that does not answer a ping in time is killed, if one of its agents has to be.
    unresponsive = already or seconds > 0.9 * PROBE_SECONDS
    history.fault(name, seconds, pauses=hosts, kills=hosts * unresponsive)
    if process.name == "the supervisor":
        lost = ALL if _may_time_out(system, seconds) else []
        history.fault(name, seconds, suspends=ALL, disconnects=lost)
        counted = seconds if seconds <= UNNOTICED_PAUSE else CLOCK_TICK
        history.fault(name, counted, slows=ALL)
    process.freeze(seconds)


# Faults of the supervisor.


def running_supervisor(system):
    if not system.supervisor:
        raise Missed
    return system.supervisor


@fault()
async def supervisor_pause(system, target, seconds):
    pause(system, "supervisor_pause", running_supervisor(system).process, seconds)
    await asyncio.sleep(seconds)


@contextmanager
def succession(system, name, workers_survive=True):
    """The block ends the supervisor. A successor starts when the block is over."""
    old, began, system.supervisor = running_supervisor(system), system.loop.now, None
    alive = {process.id for process in system.loop.processes if not process.dead}
    outage = {"disconnects": ALL, "suspends": ALL, "restarts": ALL}
    with system.history.during(name, **outage) as harms:
        yield old, harms
        if not system.disk:
            harms.update(erases=ALL)
        too_late = system.loop.now - began >= system.policy.successor_timeout
        if too_late or not (system.disk and workers_survive):
            harms.update(kills=[*alive, *range(max(alive), len(system.loop.processes))])
        elif old.process.dead:
            harms.update(kills=[old.process.id] if system.workers == 0 else [])
    system.start()


async def _kill_supervisor(system, name, seconds):
    with succession(system, name) as (old, _):
        old.process.kill()
        await asyncio.sleep(seconds)


@fault()
async def supervisor_death(system, target, seconds):
    await _kill_supervisor(system, "supervisor_death", seconds)


@fault(needs_store=True)
async def death_before_commit(system, target, seconds):
    """The disk is slow, and the supervisor dies with all that it had not yet committed."""
    await _hang_store(system, "death_before_commit", 0.25, until_death=True)
    await _kill_supervisor(system, "death_before_commit", min(seconds, 0.01))


@fault()
async def shutdown(system, target, seconds):
    with succession(system, "shutdown", workers_survive=False) as (old, _):
        with system.history.during("shutdown", refuses=ALL, interrupts=ALL):
            await old.do(old.stop())
        old.process.kill()
        await asyncio.sleep(seconds)


@fault(needs_store=True)
async def handoff(system, target, seconds):
    with succession(system, "handoff") as (old, _):
        await old.do(old.hand_over())
        if system.workers != 0:  # Otherwise the old process stays, to finish its agents' turns.
            old.process.kill()


@fault(needs_store=True)
async def store_swap(system, target, seconds):
    with succession(system, "store_swap", workers_survive=False) as (old, harms):
        harms.update(erases=ALL)
        old.process.kill()
        for keeper in list(system.keepers.values()):
            keeper.process.kill()
        system.disk.erase(system.new_id())
        await asyncio.sleep(seconds)


# Faults of the store.


async def _break_disk(system, name, trouble, seconds):
    """This harms nobody until the supervisor first meets the error."""
    disk, struck = system.disk, []

    def on_error():
        if not struck:
            lasts = over - system.loop.now + STORE_RETRY_SECONDS
            harms = dict.fromkeys(("disconnects", "suspends", "refuses", "restarts"), ALL)
            struck.append(system.history.fault(name, lasts, **harms))

    if disk.trouble:
        raise Missed
    over, disk.trouble, disk.on_error = system.loop.now + seconds, trouble, on_error
    await asyncio.sleep(seconds)
    if disk.on_error is on_error:
        disk.trouble = None
    if not struck:
        raise Missed


def prolong_disk_faults(history):
    """A disk's fault ends with the supervisor's next try, which a hang or a pause puts off."""
    faults = [fact for fact in history.facts if fact.kind == "fault"]
    delays = [f for f in faults if f.harms.get("slows") == ALL or f.name == "supervisor_pause"]
    for broken in (fault for fault in faults if fault.name in DISK_FAULTS):
        for delay in delays:
            if delay.at <= broken.until and broken.at <= delay.until:
                broken.until = max(broken.until, delay.until + STORE_RETRY_SECONDS)


@fault(needs_store=True)
async def disk_full(system, target, seconds):
    await _break_disk(system, "disk_full", "full", seconds)


@fault(needs_store=True)
async def disk_unreadable(system, target, seconds):
    await _break_disk(system, "disk_unreadable", "unreadable", seconds)


@fault(needs_store=True)
async def commit_in_doubt(system, target, seconds):
    """A commit succeeds, and is reported as failed."""
    await _break_disk(system, "commit_in_doubt", "unsure", seconds)


@fault(needs_store=True)
async def store_hang(system, target, seconds):
    """One in three outlasts the time for which a session waits for the store."""
    await _hang_store(system, "store_hang", 130 if target % 3 == 0 else seconds)


@fault(needs_store=True)
async def slow_store(system, target, seconds):
    """Each commit is slow, so requests arrive while one is under way and the next is gathering."""
    seconds += 1
    system.disk.slow_until = max(system.disk.slow_until, system.loop.now + seconds)
    with system.history.during("slow_store", slows=ALL):
        await asyncio.sleep(seconds + SLOW_COMMIT_SECONDS)


async def _hang_store(system, name, seconds, until_death=False):
    queue = running_supervisor(system).store.queue
    with system.history.during(name, slows=ALL):
        queue.free_at = max(queue.free_at, system.loop.now + seconds + until_death * 0.001)
        await asyncio.sleep(seconds)


# Faults of time. Those that imitate bugs are in exceptions.py.


@fault()
async def clock_jump(system, target, seconds):
    """The time of day jumps. No deadline but `retention` may notice."""
    system.history.fault("clock_jump", ages=ALL)
    system.calendar += (seconds * 1000, -seconds)[target % 2]
