"""pykka actors on one dispatcher. This is the only module that uses pykka's private hooks."""

from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn

import pykka

MAILBOX_BUDGET = 64
"""Messages that one actor handles before the next gets its turn."""
PASS_BUDGET = 32
"""Such turns before the loop gets to its sockets again, so that other processes can go on."""


class Dispatcher:
    """Runs the actors that have mail, in rotation. `soon` is the loop's `call_soon`."""

    def __init__(self, soon: Callable[[Callable[[], None]], object]) -> None:
        self.ready: deque[Actor] = deque()
        self._soon = soon
        self._scheduled = False
        self._halted = False

    def wake(self, actor: "Actor") -> None:
        self.ready.append(actor)
        if not self._scheduled:
            self._scheduled = True
            self._soon(self.run)

    def run(self) -> None:
        budget = PASS_BUDGET
        while self.ready and budget and not self._halted:
            self.ready.popleft().work(MAILBOX_BUDGET)
            budget -= 1
        self._scheduled = bool(self.ready) and not self._halted
        if self._scheduled:
            self._soon(self.run)

    def halt(self) -> None:
        """No actor handles another message."""
        self._halted = True


class Mailbox:
    """Both of pykka's per-actor objects in one: the inbox, and the flag that says it stopped."""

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

    def is_set(self) -> bool:
        return self.stopped


class Actor(pykka.Actor):
    """An actor with no thread, outside pykka's global registry.

    A failure does not stop it: `on_failure` puts its state right, and it takes the next message.
    """

    actor_urn = "urn:remoor:actor"

    def __init__(self, dispatcher: Dispatcher) -> None:
        # pykka's own __init__ would make a UUID and a threading.Event: two thirds of an actor.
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
        self.mailbox.stopped = True
        self.mailbox.mail.clear()
        del self.mailbox.actor  # No cycle: the memory is free at once.

    def work(self, budget: int) -> None:
        mailbox = self.mailbox
        batch = mailbox.mail[:budget]
        del mailbox.mail[:budget]
        for message in batch:
            try:
                self.on_receive(message)
            except Exception as exc:
                self.on_failure(type(exc), exc, exc.__traceback__)
        if mailbox.mail:
            mailbox.dispatcher.wake(self)
        else:
            mailbox.awake = False

    @staticmethod
    def _create_actor_inbox() -> NoReturn:
        raise TypeError("the mailbox is made with the dispatcher, in __init__")

    @staticmethod
    def _create_future() -> NoReturn:
        raise TypeError("an ask would block the one loop: tell, and wait for a message")

    def _start_actor_loop(self) -> None:
        """There is no loop to start: the dispatcher runs an actor when it has mail."""
