"""Group commit. What an actor does after a write is held back until that write is committed."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from remoor.actors.context import NodeContext
from remoor.actors.effects import Effect
from remoor.actors.runtime import Actor, Dispatcher
from remoor.actors.storage import Query, Write
from remoor.protocol.policy import KIB, MIB
from remoor.protocol.worker import GATHER_SECONDS
from remoor.supervisor.store.query_queue import Answer, Asked, Paused, QueryQueue, bulk_tenant

RETRY_EVERY = 0.5
SMALL_BYTES = 32 * KIB
"""Outputs stop waiting once there is this much. A step below this size is never put off."""
COMMIT_BYTES = 2 * MIB
"""Once a commit has this much, further large steps are put off until the next."""
BYTES_PER_SECOND = 100 * MIB
"""Tenants are charged for no more time than their commit takes at this speed. The rest is not their
doing: the store's thread has waited for the GIL, or for a checkpoint of what others wrote."""
MIN_REST_SECONDS = 0.002
MAX_REST_SECONDS = 0.05

Done = Callable[[str | None, list[Answer]], None]
"""Gets why the writes were not committed, or None, and the answers to the first of the queries."""


class Store(Protocol):
    id: str
    durable: bool

    def run(
        self, writes: list[Write], queries: list[Query | Paused], probe: bool, done: Done
    ) -> None:
        """Commit the writes as one, then work on the queries. `probe` first tests for room."""

    async def close(self) -> None: ...


class HeldStep(NamedTuple):
    actor: Actor
    effects: Sequence[Effect]
    writes: list[Write]
    weight: int


class Journal:
    """One batch of steps is being committed while the next gathers.

    Outputs from the middle of a turn wait until `GATHER_SECONDS` after the last commit began. A
    commit writes at least a page, so one for every few tokens would write far more than the tokens.
    """

    def __init__(
        self,
        store: Store,
        context: NodeContext,
        release: Callable[[Actor, Sequence[Effect]], None],
        on_health: Callable[[str | None], None],
        dispatcher: Dispatcher,
    ) -> None:
        self.held: dict[Actor, list[HeldStep]] = {}
        """For each actor with uncommitted writes, the last batch that has one of its steps."""
        self._store = store
        self._context = context
        self._release = release
        self._on_health = on_health
        self._dispatcher = dispatcher
        self._loop = asyncio.get_running_loop()
        self._next: list[HeldStep] = []
        self._next_weight = 0
        self._queries = QueryQueue()
        self._busy = self._stopped = False
        self._urgent = False
        """Something in the next batch must not wait for more outputs."""
        self._gathering: asyncio.TimerHandle | None = None
        """This runs from the start of a commit for `GATHER_SECONDS`."""
        self._pause: asyncio.TimerHandle | None = None
        """This runs while the store is failing, between two attempts to write."""
        if context.store_error:
            self._pause = self._loop.call_later(RETRY_EVERY, self._retry)

    def hold(self, actor: Actor, effects: Sequence[Effect]) -> bool:
        """Take a step's effects if it wrote, or if an earlier one of its actor is still held."""
        writes, weight, may_wait = [], 0, True
        for effect in effects:
            if type(effect) is not Write:
                break
            writes.append(effect)
            weight += effect.weight
            may_wait &= effect.may_wait
        if writes:
            self.held[actor] = self._next
        if (batch := self.held.get(actor)) is None:
            return False
        batch.append(HeldStep(actor, effects, writes, weight))
        if batch is self._next:
            self._next_weight += weight
            self._urgent |= not (writes and may_wait) or self._next_weight > SMALL_BYTES
            if self._urgent or not self._gathering:
                self._kick()
        return True

    @property
    def idle(self) -> bool:
        waiting = self._queries.bulk_is_paused or (self._next and self._gathering)
        return not self._busy and not waiting

    def ask(self, actor: Actor, query: Query) -> None:
        self._queries.add(actor, query)
        self._kick()

    def ask_later(self, actor: Actor, query: Query) -> None:
        self._loop.call_later(RETRY_EVERY, self.ask, actor, query)

    def stop(self) -> None:
        self._stopped = True
        for timer in (self._pause, self._gathering):
            if timer:
                timer.cancel()

    def _kick(self) -> None:
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._run)

    def _retry(self) -> None:
        self._pause = None
        self._kick()

    def _gathered(self) -> None:
        self._gathering = None
        if self._next:
            self._kick()

    def _run(self) -> None:
        probe = bool(self._context.store_error) and not self._pause
        commit = self._next and not self._pause and (self._urgent or not self._gathering)
        if self._stopped or not (self._queries or probe or commit):
            self._busy = False
            return
        batch, taken = self._take_batch() if commit else [], self._queries.take()
        began = self._dispatcher.timer()

        def done(error: str | None, answers: list[Answer]) -> None:
            if self._stopped:
                return
            if error is None:
                self._committed(batch, probe)
            elif self._context.store_error:
                self._keep(batch)
            else:
                self._on_health(error)
                return
            self._queries.settle(taken, answers)
            took = self._dispatcher.timer() - began
            if taken and (tenant := bulk_tenant(taken[0][1])) is not None:
                self._rest_if_others_wait(tenant, batch, took)
            else:
                self._charge_for(batch, taken, took)
            self._run()

        writes = [write for step in batch for write in step.writes]
        self._store.run(writes, [query for _, query in taken], probe, done)

    def _charge_for(self, batch: list[HeldStep], taken: list[Asked], seconds: float) -> None:
        """Share the time of a long commit among its tenants, so that a heavy one is slowed."""
        if seconds < MIN_REST_SECONDS:
            return
        weights: Counter[str | None] = Counter()
        for step in batch:
            weights[step.actor.tenant] += step.weight + SMALL_BYTES
        for actor, _ in taken:
            weights[actor.tenant] += SMALL_BYTES
        total = weights.total()
        seconds = min(seconds, total / BYTES_PER_SECOND)
        for tenant, weight in weights.items():
            if tenant is not None:
                self._dispatcher.charge(tenant, seconds * weight / total)

    def _rest_if_others_wait(self, tenant: str, batch: list[HeldStep], seconds: float) -> None:
        """After a slice of bulk work that delayed another tenant, leave the store to commits for
        as long. A turn needs several in a row, and each would otherwise wait for a slice."""
        if seconds >= MIN_REST_SECONDS and any(
            s.actor.tenant != tenant for s in batch + self._next
        ):
            self._queries.bulk_is_paused = True
            self._loop.call_later(min(seconds, MAX_REST_SECONDS), self._end_rest)

    def _end_rest(self) -> None:
        self._queries.bulk_is_paused = False
        self._kick()

    def _take_batch(self) -> list[HeldStep]:
        batch, weight, only_outputs = self._next, self._next_weight, not self._urgent
        self._next, self._next_weight, self._urgent = [], 0, False
        if weight > COMMIT_BYTES:
            self._put_off_large_steps(batch)
        if only_outputs:
            self._gathering = self._loop.call_later(GATHER_SECONDS, self._gathered)
        return batch

    def _put_off_large_steps(self, batch: list[HeldStep]) -> None:
        """Keep a commit short. An actor's steps stay in order, and other actors' may pass them."""
        steps, room = batch.copy(), COMMIT_BYTES
        batch.clear()
        for step in steps:
            if self.held[step.actor] is self._next or (room <= 0 and step.weight > SMALL_BYTES):
                self.held[step.actor] = self._next
                self._next.append(step)
                self._next_weight, self._urgent = self._next_weight + step.weight, True
            else:
                batch.append(step)
                room -= step.weight

    def _committed(self, batch: list[HeldStep], probed: bool) -> None:
        for actor, effects, _, _ in batch:
            if self.held.get(actor) is batch:
                del self.held[actor]
            self._release(actor, effects)
        if probed:
            self._on_health(None)

    def _keep(self, batch: list[HeldStep]) -> None:
        """No new work is taken while the store fails, so these writes can wait for it."""
        self._next[:0] = batch
        self._next_weight, self._urgent = sum(step.weight for step in self._next), True
        self.held.update(dict.fromkeys(self.held, self._next))
        self._pause = self._pause or self._loop.call_later(RETRY_EVERY, self._retry)
