"""Durable turns in the simulator: a crash at each message of one turn, and random histories."""

import asyncio
import random
from contextlib import contextmanager, suppress
from unittest.mock import patch

import remoor
from remoor._link.link import Link
from tests.checker import Violation
from tests.resumption import checks, scripts
from tests.resumption.agent import Performer
from tests.resumption.user import Errand, User, draw_errand
from tests.simulation import probes
from tests.simulation.faults import FAULTS, Missed
from tests.simulation.loop import Stuck
from tests.simulation.network import Timing
from tests.simulation.run import Run
from tests.simulation.scenario import Fault, Scenario

PATIENCE = 400
"""The longest fault lasts 130 s, and the longest pause between attempts 60 s."""
LIMITS = {"suspend_after": 0.5, "stall": None, "max_turn": None, "retention": 5, "max_restarts": 2}
"""A turn that a fault makes time out would end rightly, and show nothing."""

ERASING = ("store_swap",)
"""With a store, only this fault may lose a turn."""
WITHOUT_A_STORE = (
    *("disconnect", "late_disconnect", "half_open", "lost_replies", "delay", "clock_jump"),
    *("worker_death", "worker_pause", "unkillable_worker", "supervisor_pause"),
)
"""The faults that a turn outlives even if there is no store."""


class DurableRun(Run):
    """A history whose scenario has an `Errand` for each step."""

    def __init__(self, scenario, timing=Timing, attempts=100):
        super().__init__(scenario, timing)
        self.system.agent = remoor.durable(self._perform, attempts=attempts)
        self.workload.settle = self._nothing_to_settle
        self._finished = set()

    def finish(self, drive=None):
        probes.sweep()
        probes.complaints.clear()
        self._complaints = []
        self.loop.pick = self._pick if self.scenario.shuffled else None
        try:
            self.loop.run(self._main(drive or DurableRun._play))
        except Stuck as stuck:
            self.loop.errors.append(stuck)
        self.violations = [*self._errors(), *checks.judge(self.history), *self._left_behind()]
        return self

    def __str__(self):
        return "\n\n".join(map(str, (self.scenario, self.history, *self.violations)))

    async def _perform(self, turn):
        return await Performer(turn, self._record, self.system.new_id).perform()

    def _record(self, kind, /, **fields):
        if not self.loop.current.dead:  # A process that is killed in a callback finishes that.
            self.history.record(kind, **fields)
            if kind == "finished":
                self._finished.add((fields["key"], fields["place"]))

    async def _play(self):
        errands, faults = self.scenario.steps, self.scenario.faults
        users = [self._user(number, errand) for number, errand in enumerate(errands)]
        await asyncio.gather(*map(self._visit, users, errands), *map(self.strike, faults))
        await self.faults_over()
        for user in users:
            await user.close()

    async def strike(self, fault):
        """A supervisor whose very first worker is lost takes its agent for broken, and exits."""
        await asyncio.sleep(fault.at)
        supervisor = self.system.supervisor
        if "worker" not in fault.name or (supervisor and supervisor.pool.agent_attempts):
            await super().strike(fault._replace(at=0))

    async def faults_over(self):
        """A subclass that has faults of its own waits for them here."""

    async def _nothing_to_settle(self, **_):
        """These users wait for their own turns, and close their own sessions."""

    def _user(self, number, errand):
        def connect():
            return self.system.connect(number, "tenant")

        return User(
            self.history, connect, lambda *done: done in self._finished, f"s{number}", errand
        )

    async def _visit(self, user, errand):
        await asyncio.sleep(errand.at)
        try:
            with suppress(TimeoutError):  # The checks will say what has not happened.
                await asyncio.wait_for(user.run(), PATIENCE)
        except remoor.RemoorError as error:
            self.loop.errors.append(error)

    def _left_behind(self):
        for fact in self.history.facts:
            if fact.kind == "leftovers" and fact.counts:
                yield Violation("nothing is left behind", "no_leftovers", str(fact.counts))


# Random histories.


def draw(seed):
    chance = random.Random(seed)
    one = chance.choice
    storage, latency = one(("none", "file", "file", "file", "shared")), one((0, 0.001, 0.01))
    errands = [
        draw_errand(chance, 3)._replace(at=one((0, 0, 0.5))) for _ in range(one((1, 1, 2, 3)))
    ]
    names = WITHOUT_A_STORE if storage == "none" else [n for n in FAULTS if n not in ERASING]
    names = [*names, *[n for n in names if n.endswith("_death") or n == "shutdown"] * 2]
    faults = [
        Fault(
            round(one((0, 0, 0.1, 0.3, 0.5, 0.6, 1, 2, 3, 5)) + chance.random() ** 3, 5),
            one(names),
            chance.randrange(12),
            one((0, 0.01, 0.01, 0.3, 0.3, 1, 2.5, 6)),
        )
        for _ in range(one((1, 2, 3, 5, 8)))
    ]
    limits = LIMITS | {"suspend_after": one((0, 0.1, 0.5, 0.5, None)), "drain": one((0, 0.5))}
    if storage == "none":
        limits |= {"grace": 60, "ttl": 60}  # Nothing else keeps a session until its user is back.
    else:
        limits |= {"retention": None}
        if chance.random() < 0.2 and not any("child" in str(e.script) for e in errands):
            limits["max_sessions"] = 1  # A child would wait for its parent's slot for ever.
    workers = one((0, 1, 1, 2, "per-session"))
    shuffled = one((False, True))
    # A second firing during a turn is refused, and tried again. A steer would be refused for ever.
    if chance.random() < 0.2 and storage != "none" and "steer" not in str(errands):
        limits["max_queue"] = 1
    return Scenario(seed, storage, workers, limits, latency, shuffled, errands, sorted(faults))


def simulate(seed):
    """Run the history of a seed. Call it inside `probes.installed()`."""
    return DurableRun(draw(seed)).finish()


def run_batch(seeds):
    """Return what these histories have hit, and the first that failed, as text."""
    probes.hits.clear()
    with probes.installed():
        for seed in seeds:
            if (run := simulate(seed)).violations:
                return probes.hits.copy(), f"{run}\n\nseed {seed} failed"
    return probes.hits.copy(), None


# A crash at each message.

CRASHES = ("worker", "supervisor", "supervisor and workers", "shutdown", "handoff")


class Counting(Timing):
    """Calls `before(number)` just before each frame, commit or exit status is sent on its way."""

    sent = 0
    before = None

    def post(self, queue, callback, *args):
        sender = self.loop.current
        was_alive, self.sent = not sender.dead, self.sent + 1
        if self.before:
            self.before(self.sent)
        if not (was_alive and sender.dead):
            super().post(queue, callback, *args)


class CrashingRun(DurableRun):
    """One turn of `scripts.EVERYTHING`, with one crash just before the message number `at`.

    The turn may have two attempts in a row without progress, so one crash must count only once.
    An orderly stop must not count at all. A shutdown has no drain, so it cuts the attempt short.
    """

    def __init__(self, crash, at, workers=1, storage="file"):
        errand = Errand(scripts.EVERYTHING, think=0.6, schedules=({"after": 3.5},))
        scenario = Scenario(0, storage, workers, LIMITS | {"drain": 0}, 0.001, False, [errand], [])
        super().__init__(scenario, Counting, 1 if crash in ("shutdown", "handoff") else 2)
        self._crash, self._at, self._recovery = crash, at, None
        self.timing.before = self._before
        self.messages = 0
        """How many messages there were until the user was done."""
        self.messages_before_child = 0

    def _record(self, kind, /, **fields):
        super()._record(kind, **fields)
        if kind == "child":
            self.messages_before_child = self.messages_before_child or self.messages

    def _before(self, number):
        self.messages = number
        if number == self._at:
            self._crash_now()

    def _crash_now(self):
        crash, system = self._crash, self.system
        self.history.fault(f"crash of the {crash}")
        if "worker" in crash:
            for keeper in list(system.keepers.values()):
                keeper.process.kill()
        if "supervisor" in crash and system.supervisor:
            system.supervisor.process.kill()
        if crash != "worker":
            with self.loop.inside(self.loop.harness):
                self._recovery = asyncio.create_task(self._replace_supervisor())

    async def _replace_supervisor(self):
        with suppress(Missed):
            await FAULTS.get(self._crash, FAULTS["supervisor_death"])(self.system, 0, 0.01)

    async def faults_over(self):
        self.timing.before = None
        if self._recovery:
            await self._recovery


@contextmanager
def one_message_to_a_frame():
    """A link joins messages into frames, and no crash could come between those of one frame."""
    send = Link.send

    def send_at_once(link, *args, **kwargs):
        result = send(link, *args, **kwargs)
        link.flush()
        return result

    with patch.object(Link, "send", send_at_once):
        yield


def crash_everywhere(crash, every=1, **setting):
    """Yield a finished run for each message of the turn. Call it inside `probes.installed()`."""
    with one_message_to_a_frame():
        calm = CrashingRun(crash, None, **setting).finish()
        yield calm
        for at in range(2, calm.messages + 1, every):  # The first worker is made after message 1.
            yield CrashingRun(crash, at, **setting).finish()
