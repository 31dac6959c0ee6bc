"""Runs pykka actors on the event loop, without a thread each.

A message goes into its actor's `Mailbox`, which tells the one `Dispatcher` that the actor has mail.
In each pass of the loop, the dispatcher lets some of those actors handle a few messages each. Only
one handler ever runs at a time, so no actor needs a lock.

This is the only module that uses pykka's private hooks.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, Protocol

import pykka

from remoor._fair_queue import FairQueue
from remoor._log import log

MAILBOX_BUDGET = 64
"""How many messages an actor may handle in one time slice."""
PASS_BUDGET = 32
"""How many slices run before the loop gets to its sockets again, so that other processes go on."""
SLICE_SECONDS = 0.001
PASS_SECONDS = 0.002
"""Some messages cost far more than others, so a slice and a pass also end after this long."""
REST_FACTOR = 2
MAX_REST_SECONDS = 0.3
USAGE_SECONDS = 0.5
"""A tenant's use of time is compared with that of the others over one or two such spans."""
STALL_SECONDS = 0.02
"""A tenant that takes this long in one piece rests for any other tenant, lighter or not."""


class Runnable(Protocol):
    """An actor, or other work that gets time slices like one."""

    @property
    def tenant(self) -> str | None: ...

    @property
    def backlog(self) -> int: ...

    def work(self, budget: int) -> None:
        """Handle up to `budget` messages, and ask to be woken again if some are left."""


class EventLoop(Protocol):
    def call_soon(self, callback: Callable[[], None], /) -> object: ...
    def call_later(self, delay: float, callback: Callable[[], None], /) -> object: ...


class Dispatcher:
    """Runs the actors that have mail. `timer` gives seconds.

    Tenants get slices in rotation, and so do the actors of each tenant. The actors that serve all
    tenants count as one more. So ten thousand busy sessions delay another tenant no longer than
    one does.

    That is not enough. A turn needs the loop a dozen times, and the store's thread needs the GIL
    after each statement, and each time they would wait for a whole pass. So while a much lighter
    tenant is active, one that has filled a pass rests for `REST_FACTOR` times as long as it ran.
    """

    def __init__(self, loop: EventLoop, timer: Callable[[], float] = lambda: 0) -> None:
        self.ready: FairQueue[Runnable] = FairQueue()
        self._loop = loop
        self.timer = timer
        self._usage: dict[str, float] = {}
        self._earlier_usage: dict[str, float] = {}
        self._rest_owed: dict[str, float] = {}
        self._usage_ends_at, self._slice_ends_at = -math.inf, math.inf
        self._scheduled = False
        self._halted = False

    def wake(self, actor: Runnable) -> None:
        self.ready.add(actor.tenant, actor)
        if not self._scheduled:
            self._schedule()

    def run(self) -> None:
        began = now = self.timer()
        if now >= self._usage_ends_at:
            self._earlier_usage, self._usage = self._usage, {}
            self._usage_ends_at = now + USAGE_SECONDS
        used: dict[str | None, float] = {}
        for _ in range(PASS_BUDGET):
            if not self.ready or self._halted or now >= began + PASS_SECONDS:
                break
            actor, slice_began = self.ready.pop(), now
            self._slice_ends_at = now + SLICE_SECONDS
            actor.work(MAILBOX_BUDGET)
            now = self.timer()
            used[actor.tenant] = used.get(actor.tenant, 0) + now - slice_began
        for tenant, seconds in used.items():
            if tenant is not None:
                self.charge(tenant, seconds)
        self._schedule()

    def _schedule(self) -> None:
        self._scheduled = bool(self.ready) and not self._halted
        if self._scheduled:
            self._loop.call_soon(self.run)

    def charge(self, tenant: str, seconds: float) -> None:
        """Count time that was spent for a tenant, here or in the store, and rest it if need be."""
        self._usage[tenant] = self._usage.get(tenant, 0) + seconds
        stalled_others = seconds >= STALL_SECONDS and len(self._usage) > 1
        floods = seconds >= SLICE_SECONDS and self._has_lighter_neighbour(tenant)
        if not (stalled_others or floods):
            return
        if tenant not in self._rest_owed:
            self.ready.pause(tenant)
            self._loop.call_soon(partial(self._rest, tenant))
        self._rest_owed[tenant] = self._rest_owed.get(tenant, 0) + seconds * REST_FACTOR

    def _has_lighter_neighbour(self, tenant: str) -> bool:
        half = (self._usage[tenant] + self._earlier_usage.get(tenant, 0)) / 2
        return any(
            seconds + self._earlier_usage.get(other, 0) < half
            for other, seconds in self._usage.items()
        )

    def _rest(self, tenant: str) -> None:
        """A commit may add to what a tenant owes while it rests."""
        if owed := self._rest_owed[tenant]:
            self._rest_owed[tenant] = 0
            self._loop.call_later(min(owed, MAX_REST_SECONDS), partial(self._rest, tenant))
            return
        del self._rest_owed[tenant]
        self.ready.resume(tenant)
        if not self._scheduled:
            self._schedule()

    @property
    def has_resting_tenants(self) -> bool:
        return bool(self._rest_owed)

    def slice_is_over(self) -> bool:
        return self.timer() >= self._slice_ends_at

    def halt(self) -> None:
        """No actor handles another message."""
        self._halted = True


class Mailbox:
    """An actor's waiting messages.

    pykka expects an inbox with `put`, and a flag with `is_set` that says whether the actor has
    stopped. This one object is both, to save memory. `awake` says that the dispatcher has the actor
    in line already, and `total` counts all the messages that have ever been put here.
    """

    __slots__ = ("actor", "awake", "dispatcher", "mail", "stopped", "total")

    def __init__(self, actor: "Actor", dispatcher: Dispatcher) -> None:
        self.actor = actor
        self.dispatcher = dispatcher
        self.mail: list[Any] = []
        self.total = 0
        self.awake = self.stopped = False

    def put(self, envelope: Any, /) -> None:
        self.mail.append(envelope.message)
        self.total += 1
        if not self.awake:
            self.awake = True
            self.dispatcher.wake(self.actor)

    def put_first(self, message: object) -> None:
        """For the actor itself, in its slice: handle this next, ahead of all other mail."""
        self.mail.insert(0, message)
        self.total += 1

    def is_set(self) -> bool:
        return self.stopped


class Actor(pykka.Actor):
    """An actor with no thread, outside pykka's global registry.

    A failure does not stop it: `on_failure` puts its state right, and it takes the next message.
    """

    actor_urn = "urn:remoor:actor"
    tenant: str | None = None
    """The tenant whose share of the loop the actor uses, or None if it serves all tenants."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        # pykka's __init__ is skipped: its UUID and threading.Event would triple an actor's size.
        self.mailbox = Mailbox(self, dispatcher)
        self.actor_inbox = self.actor_stopped = self.mailbox  # type: ignore[assignment]
        self._actor_ref = pykka.ActorRef(self)

    def tell(self, message: object) -> None:
        """Mail for an actor that has retired is stale, and is dropped."""
        if not self.mailbox.stopped:
            self._actor_ref.tell(message)

    @property
    def backlog(self) -> int:
        return len(self.mailbox.mail)

    def retire(self) -> None:
        """Stop for good, and drop the mail that is waiting."""
        self.mailbox.stopped = True
        self.mailbox.mail.clear()
        del self.mailbox.actor  # Break the cycle, so that the memory is freed at once.

    def work(self, budget: int) -> None:
        mailbox = self.mailbox
        for _ in range(budget):
            if not mailbox.mail:
                break
            try:
                self.on_receive(mailbox.mail.pop(0))
            except Exception as exc:
                self._recover(exc)
            if mailbox.mail and mailbox.dispatcher.slice_is_over():
                break
        if mailbox.mail:
            mailbox.dispatcher.wake(self)
        else:
            mailbox.awake = False
            mailbox.mail.clear()  # This frees the room that the list has grown.

    def _recover(self, error: Exception) -> None:
        """Call `on_failure`. An exception that escaped would stop the dispatcher for good."""
        try:
            self.on_failure(type(error), error, error.__traceback__)
        except Exception:
            log.exception("actor could not recover", actor=type(self).__name__)

    @staticmethod
    def _create_actor_inbox() -> NoReturn:
        raise TypeError("the mailbox is made with the dispatcher, in __init__")

    @staticmethod
    def _create_future() -> NoReturn:
        raise TypeError("an ask would block the one loop: tell, and wait for a message")

    def _start_actor_loop(self) -> None:
        """There is no loop to start: the dispatcher runs an actor when it has mail."""
