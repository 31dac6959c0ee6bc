"""Group commit. What an actor does after a write is held back until that write is committed."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from remoor.actors.effects import Effect
from remoor.actors.runtime import Actor
from remoor.actors.storage import Failed, Found, Query, Write
from remoor.actors.world import World

RETRY_EVERY = 0.5
MAX_QUERIES = 64
"""In one batch, so that a crowd of loads holds up neither commits nor each other's answers."""

Done = Callable[[str | None, list[Found | Failed]], None]
"""Gets why the writes were not committed, or None, and an answer to each query."""


class Store(Protocol):
    id: str
    durable: bool

    def run(self, writes: list[Write], queries: list[Query], probe: bool, done: Done) -> None:
        """Commit the writes as one, then answer the queries. `probe` first tests for room."""

    async def close(self) -> None: ...


@dataclass
class _Batch:
    writes: list[Write] = field(default_factory=list)
    steps: list[tuple[Actor, Sequence[Effect]]] = field(default_factory=list)


class Journal:
    """One batch is being committed while the next gathers. Agents' windows bound its size."""

    def __init__(
        self,
        store: Store,
        world: World,
        release: Callable[[Actor, Sequence[Effect]], None],
        on_health: Callable[[str | None], None],
    ) -> None:
        self.held: dict[Actor, _Batch] = {}
        """For each actor with uncommitted writes, the last batch that has one."""
        self._store = store
        self._world = world
        self._release = release
        self._on_health = on_health
        self._loop = asyncio.get_running_loop()
        self._next = _Batch()
        self._queries: list[tuple[Actor, Query]] = []
        self._busy = self._stopped = False
        self._pause: asyncio.TimerHandle | None = None
        if world.store_error:
            self._pause = self._loop.call_later(RETRY_EVERY, self._retry)

    def hold(self, actor: Actor, effects: Sequence[Effect]) -> bool:
        """Take a step's effects if it wrote, or if an earlier one of its actor is still held."""
        for effect in effects:
            if type(effect) is not Write:
                break
            self._next.writes.append(effect)
            self.held[actor] = self._next
            self._kick()
        if batch := self.held.get(actor):
            batch.steps.append((actor, effects))
        return batch is not None

    @property
    def idle(self) -> bool:
        return not self._busy

    def ask(self, actor: Actor, query: Query) -> None:
        self._queries.append((actor, query))
        self._kick()

    def ask_later(self, actor: Actor, query: Query) -> None:
        self._loop.call_later(RETRY_EVERY, self.ask, actor, query)

    def stop(self) -> None:
        self._stopped = True
        if self._pause:
            self._pause.cancel()

    def _kick(self) -> None:
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._run)

    def _retry(self) -> None:
        self._pause = None
        self._kick()

    def _run(self) -> None:
        probe = bool(self._world.store_error) and not self._pause
        if self._stopped or not (self._queries or probe or (self._next.writes and not self._pause)):
            self._busy = False
            return
        batch = _Batch()
        if not self._pause:
            batch, self._next = self._next, batch
        queries = self._queries[:MAX_QUERIES]
        del self._queries[:MAX_QUERIES]

        def done(error: str | None, answers: list[Found | Failed]) -> None:
            if self._stopped:
                return
            if error is None:
                self._committed(batch, probe)
            elif self._world.store_error:
                self._keep(batch)
            else:
                self._on_health(error)
                return
            for (actor, _), answer in zip(queries, answers, strict=True):
                actor.tell(answer)
            self._run()

        self._store.run(batch.writes, [query for _, query in queries], probe, done)

    def _committed(self, batch: _Batch, probed: bool) -> None:
        for actor, effects in batch.steps:
            if self.held.get(actor) is batch:
                del self.held[actor]
            self._release(actor, effects)
        if probed:
            self._on_health(None)

    def _keep(self, batch: _Batch) -> None:
        """No new work is taken while the store fails, so these writes can wait for it."""
        self._next.writes[:0] = batch.writes
        self._next.steps[:0] = batch.steps
        self.held.update(dict.fromkeys(self.held, self._next))
        self._pause = self._pause or self._loop.call_later(RETRY_EVERY, self._retry)
