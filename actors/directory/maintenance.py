"""`Maintenance`: the directory's periodic jobs.

They wake stored sessions whose time has come, close those that are past `retention`, have the store
delete what erased sessions have left, keep the logs of all sessions within `total_replay_bytes`
and, in a cluster, release the leases of keys that are no longer loaded.
"""

import math
from collections.abc import Callable

from remoor.actors import messages as m
from remoor.actors.directory.describing import Describing
from remoor.actors.directory.queries import Queries
from remoor.actors.directory.table import SessionTable
from remoor.actors.directory.waking import Waking
from remoor.actors.effects import NodeServices
from remoor.actors.storage import FindInactive, Release, Tidy
from remoor.protocol.policy import KIB, bound

SWEEP_SIZE = 256
"""How many sessions one sweep for `retention` deletes. A full sweep is soon followed by another."""
NEXT_SWEEP_AFTER = 0.1
TIDY_AFTER = 1.0
"""The wait lets the store delete the contents of many sessions together."""
RETRY_TIDY_AFTER = 10.0
RELEASE_AFTER = 0.25
"""A key's lease outlasts its actor, so that its last messages find its relatives on this node."""
LIMIT_LOGS_EVERY = 0.1
MIN_LOG_SHARE = KIB


class Maintenance:
    """`arm` asks the reaper to send the directory a `Due` at a given time."""

    def __init__(
        self,
        node: NodeServices,
        sessions: SessionTable,
        queries: Queries,
        describing: Describing,
        arm: Callable[[float], None],
    ) -> None:
        self._context = node.context
        self._now = node.clock.now
        self._sessions = sessions
        self._queries = queries
        self._arm_at = arm
        self._sweep_at = self._limit_logs_at = self._release_at = self._tidy_at = math.inf
        self._tidying = False
        self.waking = Waking(node.context, self._now, sessions, queries, describing, self._arm)

    def start(self) -> None:
        if self._context.shared:
            self._queries.ask(Release(None))
        if self._context.durable and self._context.policy.retention is not None:
            self._sweep()
        if self._context.durable and not self._context.store_error:
            self.waking.look()

    def due(self) -> None:
        now = self._now()
        if self.waking.due_at <= now:
            self.waking.look()
        if self._sweep_at <= now:
            self._sweep()
        if self._limit_logs_at <= now:
            self.limit_logs()
        if self._release_at <= now:
            self._release_leases(now)
        if self._tidy_at <= now and not self._tidying:
            self._tidy_at, self._tidying = math.inf, True
            self._queries.ask(
                Tidy("", now), self._tidied, or_else=lambda _: self._tidied(RETRY_TIDY_AFTER)
            )
        self._arm()

    def tidy_soon(self, seconds: float = TIDY_AFTER) -> None:
        if self._context.durable and self._now() + seconds < self._tidy_at:
            self._tidy_at = self._now() + seconds
            self._arm()

    def release_leases_soon(self) -> None:
        if self._sessions.unloaded_at and self._release_at == math.inf:
            self._release_at = self._now() + RELEASE_AFTER
            self._arm()

    def limit_logs(self) -> None:
        """Halve each log's share while the total is over its cap, and let it grow back after."""
        context = self._context
        cap = bound(context.policy.total_replay_bytes)
        if context.log_size > cap and context.log_share > MIN_LOG_SHARE:
            context.log_share = max(context.log_share / 2, MIN_LOG_SHARE)
            self._sessions.tell_all(m.ContextChanged())
        elif context.log_size < cap / 2:
            context.log_share = min(context.log_share * 2, context.full_log_share)
        context.limiting_logs = context.log_share < context.full_log_share or context.log_size > cap
        self._limit_logs_at = self._now() + LIMIT_LOGS_EVERY if context.limiting_logs else math.inf
        self._arm()

    def _tidied(self, again_in: float | None) -> None:
        self._tidying = False
        self.tidy_soon(bound(again_in))
        self._arm()

    def _release_leases(self, now: float) -> None:
        unloaded = self._sessions.unloaded_at
        due = [address for address, at in unloaded.items() if at + RELEASE_AFTER <= now]
        for address in due:
            del unloaded[address]
        if due:
            self._queries.ask(Release(due))
        self._release_at = now + RELEASE_AFTER if unloaded else math.inf

    def _sweep(self) -> None:
        retention = bound(self._context.policy.retention)
        self._sweep_at = self._now() + min(max(retention / 4, 0.05), 60)
        self._queries.ask(FindInactive(self._context.unix() - retention, SWEEP_SIZE), self._expire)
        self._arm()

    def _expire(self, addresses: list[tuple[str, str]]) -> None:
        if self._context.store_error or self._context.draining:
            return
        for tenant, key in addresses:
            self._sessions.tell(tenant, key, m.Expire())
        if len(addresses) == SWEEP_SIZE:
            self._sweep_at = min(self._sweep_at, self._now() + NEXT_SWEEP_AFTER)
            self._arm()

    def _arm(self) -> None:
        tidy_at = math.inf if self._tidying else self._tidy_at
        times = (self._sweep_at, self._limit_logs_at, self._release_at, tidy_at, self.waking.due_at)
        self._arm_at(min(times))
