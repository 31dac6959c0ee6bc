"""The node: one epoch's actors, wired together. It performs their effects."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from remoor._log import log
from remoor.actors import effects as e
from remoor.actors.context import NodeContext
from remoor.actors.directory.actor import Directory
from remoor.actors.messages import ContextChanged, Lost
from remoor.actors.reaper import Clock, Reaper
from remoor.actors.runtime import Actor, Dispatcher
from remoor.actors.session import describe
from remoor.actors.session.session import Session
from remoor.actors.storage import QUERIES, Tidy, Write
from remoor.protocol.grant import Grant
from remoor.protocol.policy import bound
from remoor.protocol.worker import Command
from remoor.supervisor.notifier import Deliver, Notifier
from remoor.supervisor.stats import Stats
from remoor.supervisor.store.journal import Journal, Store
from remoor.supervisor.transport.frontend import FrontEnd
from remoor.supervisor.workers.pool import Pool

MAX_DRIFT_SECONDS = 0.25
"""Unix time has jumped if it has moved this far against the actors' clock."""

_logger = logging.getLogger("remoor")


class Node:
    """The actors, the front-end and the journal of one epoch.

    A node is never repaired. When a commit fails, its actors know things that the store does not,
    so `on_health` replaces it with one that starts from the store, as after a crash. That one only
    reads, and is replaced in turn once the store works again.
    """

    def __init__(
        self,
        context: NodeContext,
        clock: Clock,
        store: Store,
        pool: Pool,
        stats: Stats,
        authenticate: Callable[[str | None], Awaitable[Grant | None]] | None,
        on_health: Callable[[str | None], None],
        on_event: Deliver | None = None,
    ) -> None:
        self.context = context
        self.clock = clock
        context.unix_offset = clock.unix() - clock.now()
        self.pool = pool
        self.dispatcher = Dispatcher(asyncio.get_running_loop(), time.monotonic)
        self.reaper = Reaper(self.dispatcher, clock)
        self.directory = Directory(self)
        self.journal = Journal(store, context, self._perform_now, on_health, self.dispatcher)
        self.frontend = FrontEnd(
            context, self.dispatcher, self.directory, authenticate, self.is_held
        )
        self._stats = stats
        self._drained = asyncio.Event()
        self.performers: dict[type, Callable[[Actor, Any], None]] = {
            e.Send: self.frontend.send,
            e.Tell: lambda _, tell: self.directory.tell(tell.message),
            e.TellLater: self._tell_later,
            e.Launch: pool.launch,
            e.Reclaim: pool.reclaim,
            e.Kill: lambda actor, kill: pool.kill(actor, kill.agent),
            e.Discard: lambda _, discard: pool.discard(discard.agent),
            e.Retry: lambda actor, retry: self.journal.ask_later(actor, retry.query),
            e.Note: self._note,
            e.Purged: lambda *_: None,
            e.Recovered: lambda *_: pool.abandon_unclaimed(),
            e.Drained: lambda *_: self._drained.set(),
            **dict.fromkeys(e.Metric.__subclasses__(), lambda _, metric: stats.count(metric)),
            **dict.fromkeys(Command.__subclasses__(), pool.send),
            **dict.fromkeys(QUERIES, self.journal.ask),
        }
        self.notifier: Notifier | None = None
        if on_event:
            self._start_notifier(on_event)
        pool.serve(self.frontend.accept)
        self.directory.on_start()

    def perform(self, actor: Actor, effects: Sequence[e.Effect]) -> None:
        """Perform a step's effects now or, if its actor has an uncommitted write, after that."""
        if (type(effects[0]) is Write or self.journal.held) and self.journal.hold(actor, effects):
            return
        self._perform_now(actor, effects)

    def is_held(self, actor: Actor) -> bool:
        return actor in self.journal.held

    def follow_unix_time(self) -> None:
        """Have every deadline that is a Unix time worked out again, if that time has jumped."""
        offset = self.clock.unix() - self.clock.now()
        if abs(offset - self.context.unix_offset) > MAX_DRIFT_SECONDS:
            self.context.unix_offset = offset
            self.directory.tell(ContextChanged())

    async def drain(self) -> None:
        """Refuse new work, and return when no session is awake. The deadlines bound this."""
        self.context.drain_until = self.clock.now() + bound(self.context.policy.drain)
        self.directory.tell(ContextChanged())
        await self._drained.wait()

    async def tidy(self) -> None:
        """Have the store delete now what erased sessions have left, rather than after a restart."""
        done = asyncio.Event()
        query = Tidy("", last_chance=True)
        self.directory.queries.ask(query, lambda _: done.set(), or_else=lambda _: done.set())
        await done.wait()

    async def deliver_notifications(self) -> None:
        """Return when `on_event` has had all events, other than those that it has failed on."""
        while self.notifier and not self.notifier.idle:
            await asyncio.sleep(0.005)

    def stop(self) -> None:
        """Stop at once. What is not committed has not been shown to anyone, and is dropped."""
        self.dispatcher.halt()
        self.reaper.disarm()
        self.journal.stop()
        if self.notifier:
            self.notifier.stop()
        self.frontend.hang_up()
        self._drained.set()

    def sessions(self) -> Iterator[Session]:
        """The sessions that are in memory."""
        sessions = (actor.session for actor in self.directory.sessions)
        return (session for session in sessions if session.lifecycle.exists)

    def stats(self) -> Stats:
        return replace(
            self._stats,
            reaps=self._stats.reaps.copy(),
            turns=self._stats.turns.copy(),
            sessions=Counter(map(describe.state, self.sessions())),
            queued_turns=sum(len(s.turns.queue) for s in self.sessions() if s.lifecycle.working),
            connections=len(self.frontend.connections),
            mailbox_depth=sum(actor.backlog for actor in self.dispatcher.ready),
        )

    def _start_notifier(self, on_event: Deliver) -> None:
        context, queries = self.context, self.directory.queries
        notifier = self.notifier = Notifier(on_event, context, self.clock, queries, self._stats)
        context.notifies = True
        self.performers[e.Notify] = lambda _, notify: notifier.notify(notify.notification)
        self.performers[e.Purged] = lambda _, purged: notifier.forget(purged.tenant, purged.prefix)

    def _perform_now(self, actor: Actor, effects: Sequence[e.Effect]) -> None:
        """An effect that raises must not stop the rest, which may be those of a whole commit."""
        for effect in effects:
            if type(effect) is Write:
                continue
            try:
                self.performers[type(effect)](actor, effect)
            except Exception:
                log.exception("effect failed", effect=type(effect).__name__)
                with suppress(Exception):  # This may meet the same bug.
                    self._cut_off_receiver(actor, effect)

    def _cut_off_receiver(self, actor: Actor, effect: e.Effect) -> None:
        """A client or an agent that has missed a message must not go on as if it had missed none.

        A client reconnects, and asks again for what it lacks. An agent cannot, so it is replaced.
        """
        if isinstance(effect, e.Send):
            self.frontend.disconnect(actor, effect)
        elif isinstance(effect, e.Launch | e.Reclaim | e.Kill | e.Discard | Command):
            agent = effect.start.agent if isinstance(effect, e.Launch) else effect.agent
            self.pool.discard(agent)
            actor.tell(Lost(agent, "a message to its agent could not be sent", "none"))

    def _tell_later(self, actor: Actor, later: e.TellLater) -> None:
        asyncio.get_running_loop().call_later(later.seconds, self.directory.tell, later.message)

    def _note(self, actor: Actor, note: e.Note) -> None:
        level = logging.DEBUG if note.routine else logging.INFO
        if _logger.isEnabledFor(level):
            log.log(level, note.event, **note.fields)
