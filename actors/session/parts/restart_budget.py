"""`RestartBudget`: how often an agent has crashed, and whether it may be started again."""

import math

from msgspec import Struct

from remoor.actors.messages import Blame
from remoor.actors.session.record import Record
from remoor.actors.session.step import Step
from remoor.protocol.policy import bound

MAX_CRASH_TIMES = 1024
MAX_SHARED_CRASHES = 2
"""An agent that was at work in this many workers that died gets a worker to itself."""


class RestartBudget(Struct, frozen=True):
    """It is immutable, so all the sessions whose agents never crashed can share one."""

    crash_times: tuple[float, ...] = ()
    """The crashes within `restart_window`."""
    shared_crashes: int = 0
    """How many of them may have been another agent's fault."""
    blocked_until: float = -math.inf
    unix_offset: float = 0
    """What turns these times into Unix times."""

    @property
    def needs_own_worker(self) -> bool:
        return self.shared_crashes >= MAX_SHARED_CRASHES

    def after_crash(self, step: Step, blame: Blame) -> "RestartBudget":
        """Every crash counts, but only one that is certainly the agent's own can block it."""
        if blame in ("none", "unknown"):
            return self
        window, allowed = bound(step.policy.restart_window), bound(step.policy.max_restarts)
        recent = [at for at in self.crash_times[-MAX_CRASH_TIMES:] if at + window > step.now]
        shared = (self.shared_crashes if recent else 0) + (blame == "suspect")
        times, blocked_until = (*recent, step.now), self.blocked_until
        if blame == "certain" and len(times) > allowed:
            blocked_until = times[-int(allowed) - 1] + window
            step.note("agent restarts blocked", reason="max_restarts")
        return RestartBudget(times, shared, blocked_until, step.context.unix() - step.now)

    def save(self, record: Record) -> None:
        """The budget is stored in Unix time, so that hibernating does not reset it."""
        if self.crash_times:
            record.crash_times = tuple(at + self.unix_offset for at in self.crash_times)
            record.restarts_blocked_until = self.blocked_until + self.unix_offset

    @classmethod
    def load(cls, step: Step, record: Record) -> "RestartBudget":
        if not record.crash_times:
            return FULL_BUDGET
        offset = step.context.unix() - step.now
        times = tuple(at - offset for at in record.crash_times)
        return cls(times, 0, record.restarts_blocked_until - offset, offset)


FULL_BUDGET = RestartBudget()
