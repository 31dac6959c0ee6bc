"""`Notifier`: calls the operator's `on_event`, for one event of a session at a time.

Sessions never wait for this. Without a store, events come straight from them. With one, they come
from its outbox, and stay there until they have been delivered, so a crash can only repeat a call.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from remoor._log import log
from remoor.actors.context import NodeContext
from remoor.actors.directory.queries import Queries
from remoor.actors.reaper import Clock
from remoor.actors.storage import ClaimNotifications, HasNotifications, Notification, Query
from remoor.protocol import cursor
from remoor.protocol.policy import MIB, backoff
from remoor.supervisor.stats import Stats

Deliver = Callable[[Notification], Awaitable[None]]

MAX_CALLS = 64
"""How many calls may be under way at once."""
MAX_HELD, MAX_HELD_BYTES = 10_000, 64 * MIB
"""How much may wait in memory. More waits in the store or, if there is none, is dropped."""
MAX_TRIES = 20
FIRST_RETRY, MAX_RETRY = 0.25, 300
MAX_AGE_SECONDS = 86400
"""An event that is this old gets no second try. Otherwise, behind an `on_event` that always fails,
a busy session's events would pile up faster than they are dropped."""
CLAIM_EVERY = 0.02
"""Each claim is a commit, so claims are spaced out to leave the store to the sessions."""
RETRY_CLAIM_AFTER = 0.5


class StoreFailed(Exception):
    pass


class Notifier:
    def __init__(
        self, deliver: Deliver, context: NodeContext, clock: Clock, queries: Queries, stats: Stats
    ) -> None:
        self._deliver = deliver
        self._context = context
        self._clock = clock
        self._queries = queries
        self._stats = stats
        self._queues: dict[str, deque[Notification]] = {}
        """By incarnation. Each has a task, which is delivering its first event."""
        self._held: dict[tuple[str, int], int] = {}
        """The size of each event that is queued, or that the store has yet to delete."""
        self._held_bytes = 0
        self._finished: list[tuple[str, int]] = []
        """The events that the store must be told to delete."""
        self._pausing = 0
        """How many of the queues are waiting for another try."""
        self._calls = asyncio.Semaphore(MAX_CALLS)
        self._claim_wanted = asyncio.Event()
        self._claiming = False
        self._tasks: set[asyncio.Task[None]] = set()
        if context.durable and not context.store_error:
            self.poll()
            self._start(self._claim_whenever_wanted())

    @property
    def idle(self) -> bool:
        """Nothing is left to do, other than to try again what has failed."""
        claims = self._claiming or (self._claim_wanted.is_set() and not self._context.store_error)
        return not claims and len(self._queues) == self._pausing

    def notify(self, notification: Notification) -> None:
        if self._context.durable:
            self.poll()
        elif self._room:
            self._enqueue(notification)
        else:
            self._note_dropped(notification, "too many events are waiting")

    def poll(self) -> None:
        """Look in the store's outbox soon."""
        self._claim_wanted.set()

    def forget(self, tenant: str, prefix: str) -> None:
        """Drop the events of sessions that have been purged."""
        for queue in self._queues.values():
            if queue and queue[0].tenant == tenant and queue[0].key.startswith(prefix):
                self._discard(queue)

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        if not self._context.durable:
            for queue in self._queues.values():
                while queue:
                    self._note_dropped(queue.popleft(), "the supervisor has stopped")

    # Delivering.

    @property
    def _room(self) -> int:
        return MAX_HELD - len(self._held) if self._held_bytes < MAX_HELD_BYTES else 0

    def _enqueue(self, notification: Notification) -> None:
        id, entry = notification.id, notification.entry
        if (id, entry.seq) in self._held:
            return
        self._held[id, entry.seq] = len(entry.data)
        self._held_bytes += len(entry.data)
        if id not in self._queues:
            self._queues[id] = deque()
            self._start(self._deliver_in_order(id))
        self._queues[id].append(notification)

    async def _deliver_in_order(self, id: str) -> None:
        queue, failures = self._queues[id], 0
        while queue:
            first = queue[0]
            error = await self._call(queue)
            if not queue or queue[0] is not first:  # The session was purged during the call.
                continue
            failures += 1
            too_old = self._context.unix() - (first.entry.time or 0) > MAX_AGE_SECONDS
            if error and failures < MAX_TRIES and not too_old:
                log.warning("on_event failed", tries=failures, exc_info=error, **_named(first))
                await self._pause(backoff(FIRST_RETRY, MAX_RETRY, failures - 1))
                if await self._was_purged(id):
                    self._discard(queue)
                continue
            if error:
                self._note_dropped(first, f"on_event failed on try {failures}", error)
            self._finish(queue.popleft())
            failures = 0
        del self._queues[id]

    async def _call(self, queue: deque[Notification]) -> BaseException | None:
        """Deliver the first event, if it is still there, and return what that raised."""
        async with self._calls:
            try:
                if queue:
                    await self._deliver(queue[0])
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from None
                return error
        return None

    async def _pause(self, seconds: float) -> None:
        """Wait on the supervisor's clock, which a test can advance."""
        over = asyncio.Event()
        timer = self._clock.call_at(self._clock.now() + seconds, over.set)
        self._pausing += 1
        try:
            await over.wait()
        finally:
            self._pausing -= 1
            timer.cancel()

    def _discard(self, queue: deque[Notification]) -> None:
        while queue:
            self._finish(queue.popleft())

    def _finish(self, notification: Notification) -> None:
        place = notification.id, notification.entry.seq
        if self._context.durable:
            self._finished.append(place)
            self.poll()
        else:
            self._held_bytes -= self._held.pop(place)

    def _note_dropped(
        self, notification: Notification, reason: str, error: BaseException | None = None
    ) -> None:
        self._stats.notifications_dropped += 1
        log.error("notification dropped", reason=reason, exc_info=error, **_named(notification))

    # The store.

    async def _claim_whenever_wanted(self) -> None:
        afresh = True
        while await self._claim_wanted.wait():
            self._claim_wanted.clear()
            self._claiming = True
            try:
                await self._claim(afresh)
                afresh = False
            except StoreFailed:  # It may have committed the claim, and then lost the answer.
                afresh = True
                self.poll()
            self._claiming = False
            await asyncio.sleep(RETRY_CLAIM_AFTER if afresh else CLAIM_EVERY)

    async def _claim(self, afresh: bool) -> None:
        finished, room = self._finished.copy(), self._room
        claimed = await self._ask(ClaimNotifications(finished, room, afresh))
        del self._finished[: len(finished)]
        self._held_bytes -= sum(map(self._held.pop, finished))
        for notification in claimed:
            self._enqueue(notification)
        if claimed or (finished and not room):
            self.poll()

    async def _was_purged(self, id: str) -> bool:
        """`forget` hears only of the purges that come through this node."""
        if self._context.shared:
            with suppress(StoreFailed):
                return not await self._ask(HasNotifications(id))
        return False

    async def _ask(self, query: Query) -> Any:
        answers: asyncio.Queue[Any] = asyncio.Queue()
        give = answers.put_nowait
        self._queries.ask(query, give, or_else=lambda reason: give(StoreFailed(reason)))
        if isinstance(answer := await answers.get(), StoreFailed):
            raise answer
        return answer

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work, name="remoor on_event")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _named(notification: Notification) -> dict[str, Any]:
    tenant, key, id, entry = notification
    return {"key": key, "tenant": tenant, "cursor": cursor.write(id, entry.seq)}
