"""The node: one epoch's actors, wired together. It performs their effects."""

import asyncio
import logging
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from remoor._log import log
from remoor.actors import effects as e
from remoor.actors.directory import Directory
from remoor.actors.messages import Review
from remoor.actors.reaper import Clock, Reaper
from remoor.actors.runtime import Actor, Dispatcher
from remoor.actors.session import describe
from remoor.actors.session.state import Session
from remoor.actors.storage import Query, Write
from remoor.actors.world import World
from remoor.protocol.grant import Grant
from remoor.protocol.policy import bound
from remoor.protocol.worker import Command
from remoor.supervisor.frontend import FrontEnd
from remoor.supervisor.pool import Pool
from remoor.supervisor.stats import Stats
from remoor.supervisor.store.journal import Journal, Store

_logger = logging.getLogger("remoor")


class Node:
    """A node is never repaired. When a commit fails, its actors know things that the store does
    not, so `on_health` replaces it with one that starts from the store, as after a crash. That one
    only reads, and is replaced in turn once the store works again."""

    def __init__(
        self,
        world: World,
        clock: Clock,
        store: Store,
        pool: Pool,
        stats: Stats,
        authenticate: Callable[[str | None], Awaitable[Grant | None]] | None,
        on_health: Callable[[str | None], None],
    ) -> None:
        self.world = world
        self.clock = clock
        self.pool = pool
        self.dispatcher = Dispatcher(asyncio.get_running_loop().call_soon)
        self.reaper = Reaper(self.dispatcher, clock)
        self.lately_idle: OrderedDict[Any, None] = OrderedDict()
        self.directory = Directory(self)
        self.journal = Journal(store, world, self._release, on_health)
        self.frontend = FrontEnd(world, self.directory, authenticate, self.is_held)
        self._stats = stats
        self._drained = asyncio.Event()
        self.performers: dict[type, Callable[[Actor, Any], None]] = {
            e.Send: self.frontend.send,
            e.Tell: lambda _, tell: self.directory.tell(tell.message),
            e.Launch: pool.launch,
            e.Reclaim: pool.reclaim,
            e.Kill: lambda _, kill: pool.kill(kill.agent),
            e.Retry: lambda actor, retry: self.journal.ask_later(actor, retry.query),
            e.Note: self._note,
            e.Recovered: lambda *_: pool.abandon_unclaimed(),
            e.Drained: lambda *_: self._drained.set(),
            **dict.fromkeys(Command.__subclasses__(), pool.send),
            **dict.fromkeys(Query.__subclasses__(), self.journal.ask),
        }
        pool.serve(self.frontend.accept)
        self.directory.on_start()

    def perform(self, actor: Actor, effects: Sequence[e.Effect]) -> None:
        if (type(effects[0]) is Write or self.journal.held) and self.journal.hold(actor, effects):
            return
        self._release(actor, effects)

    def is_held(self, actor: Actor) -> bool:
        return actor in self.journal.held

    async def drain(self) -> None:
        """Refuse new work, and return when no session is awake. The deadlines bound this."""
        self.world.drain_until = self.clock.now() + bound(self.world.policy.drain)
        self.directory.tell(Review())
        await self._drained.wait()

    def stop(self) -> None:
        """Stop at once. What is not committed has not been shown to anyone, and is dropped."""
        self.dispatcher.halt()
        self.reaper.disarm()
        self.journal.stop()
        self.frontend.hang_up()
        self._drained.set()

    def sessions(self) -> Iterator[Session]:
        for keys in self.directory.sessions.values():
            yield from (actor.state for actor in keys.values() if actor.state.exists)

    def stats(self) -> Stats:
        return replace(
            self._stats,
            reaps=self._stats.reaps.copy(),
            turns=self._stats.turns.copy(),
            sessions=Counter(map(describe.state, self.sessions())),
            queued_turns=sum(len(s.queue) for s in self.sessions()),
            connections=len(self.frontend.connections),
            mailbox_depth=sum(actor.backlog for actor in self.dispatcher.ready),
        )

    def _release(self, actor: Actor, effects: Sequence[e.Effect]) -> None:
        for effect in effects:
            if type(effect) is not Write:
                self.performers[type(effect)](actor, effect)

    def _note(self, actor: Actor, note: e.Note) -> None:
        self._stats.count(note)
        routine = note.event == "turn started" or note.fields.get("status") == "completed"
        level = logging.DEBUG if routine else logging.INFO
        if _logger.isEnabledFor(level):
            log.log(level, note.event, **note.fields)
