"""The directory's chores: retention, the cap on all logs together, and giving up leases."""

import math
from typing import TYPE_CHECKING

from remoor.actors import messages as m
from remoor.actors import storage
from remoor.actors.reaper import Arm
from remoor.protocol.policy import KIB, bound

if TYPE_CHECKING:
    from remoor.actors.directory import Directory

SWEEP = 256
"""Sessions that one sweep for `retention` deletes. A full sweep is soon followed by another."""
RELEASE_AFTER = 0.25
"""A key's lease outlasts its actor, so that its last words to its relatives find them here."""
SQUEEZE_EVERY = 0.1
LEAST_SHARE = KIB


class Upkeep:
    def __init__(self, directory: "Directory") -> None:
        self._directory = directory
        self._world = directory.stage.world
        self._unloaded: dict[tuple[str, str], float] = {}
        self._sweep_at = self._squeeze_at = self._release_at = math.inf

    def start(self) -> None:
        if self._world.shared:
            self._directory.ask(storage.Release(None), lambda _: None)
        if self._world.durable and self._world.policy.retention is not None:
            self._sweep()

    def loaded(self, tenant: str, key: str) -> None:
        self._unloaded.pop((tenant, key), None)

    def unloaded(self, tenant: str, key: str) -> None:
        if self._world.shared:
            now = self._unloaded[tenant, key] = self._directory.stage.clock.now()
            self._release_at = min(self._release_at, now + RELEASE_AFTER)
            self._arm()

    def due(self, due: m.Due) -> None:
        now = self._directory.stage.clock.now()
        if self._sweep_at <= now:
            self._sweep()
        if self._squeeze_at <= now:
            self.squeeze()
        if self._release_at <= now:
            self._release(now)
        self._arm()

    def _release(self, now: float) -> None:
        due = [address for address, at in self._unloaded.items() if at + RELEASE_AFTER <= now]
        for address in due:
            del self._unloaded[address]
        if due:
            self._directory.ask(storage.Release(due), lambda _: None)
        self._release_at = now + RELEASE_AFTER if self._unloaded else math.inf

    def _sweep(self) -> None:
        retention = bound(self._world.policy.retention)
        self._sweep_at = self._directory.stage.clock.now() + min(max(retention / 4, 0.05), 60)
        self._directory.ask(storage.Rested(self._world.unix() - retention, SWEEP), self._expire)
        self._arm()

    def _expire(self, addresses: list[tuple[str, str]]) -> None:
        if self._world.store_error or self._world.drain_until is not None:
            return
        for tenant, key in addresses:
            self._directory.relay(tenant, key, m.Expire())
        if len(addresses) == SWEEP:
            self._sweep_at = min(self._sweep_at, self._directory.stage.clock.now() + 0.1)
            self._arm()

    def squeeze(self) -> None:
        """Halve each log's share while the total is over its cap, and let it grow back after."""
        world = self._world
        cap = bound(world.policy.total_replay_bytes)
        if world.log_size > cap and world.log_share > LEAST_SHARE:
            world.log_share = max(world.log_share / 2, LEAST_SHARE)
            self._directory.review_all(m.Review())
        elif world.log_size < cap / 2:
            world.log_share = min(world.log_share * 2, world.full_share)
        world.squeezing = world.log_share < world.full_share or world.log_size > cap
        self._squeeze_at = (
            self._directory.stage.clock.now() + SQUEEZE_EVERY if world.squeezing else math.inf
        )
        self._arm()

    def _arm(self) -> None:
        self._directory.stage.reaper.tell(
            Arm(self._directory, min(self._sweep_at, self._squeeze_at, self._release_at))
        )
