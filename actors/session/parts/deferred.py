"""`Deferred`: the messages that a session cannot take yet, and the query that they wait for.

A step never waits. If a request needs something from the store, or finds its session still being
loaded or woken, it is put here, and is offered again when that may have changed. Requests that come
after it wait behind it, so that a client's requests take effect in the order in which it sent them.
"""

from collections.abc import Callable

from msgspec import Struct

from remoor.actors.effects import Retry
from remoor.actors.messages import Call, Describe, Described, ForwardedAnswer
from remoor.actors.session.step import Step
from remoor.actors.storage import Query
from remoor.protocol.errors import RemoorError
from remoor.protocol.traits import Traits

MAX_DEFERRED = 4096
"""A request is refused if this many messages are waiting."""
TAKEN_PER_STEP = 64
"""When a step has taken this many deferred messages, it leaves the rest to the next."""


class Deferred(Struct, gc=False):
    messages: list[object] = []
    query: Query | None = None
    """The session asks the store one thing at a time, apart from the log for its readers."""
    asked_for: Call | None = None
    """The deferred request that the query's result will answer, if there is one."""
    unfinished: bool = False
    """The last step left messages that could be taken. They come before any new mail."""
    only_calls: bool = True
    """All the messages are known to be requests, which saves looking at each."""
    stuck_in: str | None = None
    """The phase in which all the messages were last offered, if none of them could be taken."""

    def add(self, message: object) -> None:
        self.messages.append(message)
        self.only_calls = False

    def add_call(self, step: Step, call: Call) -> None:
        if len(self.messages) >= MAX_DEFERRED:
            key = step.identity.key
            raise RemoorError("capacity", f"too many requests wait for {key!r}; try later")
        self.messages.append(call)

    def add_first(self, *messages: object) -> None:
        self.messages[:0] = messages
        self.only_calls &= all(type(message) is Call for message in messages)

    def remove(self, call: Call) -> bool:
        """Take a request out, and return False if it has been refused in the meantime."""
        for index, message in enumerate(self.messages):
            if message is call:
                del self.messages[index]
                return True
        return False

    def take_all(self) -> list[object]:
        messages, self.messages = self.messages, []
        self.unfinished = False
        return messages

    def offer_again(self, receive: Callable[[object], None], blocked: Callable[[], bool]) -> int:
        """Pass the messages to `receive`, which may defer each again. Return how many it did not.

        This stops once the session is `blocked`, waiting for an answer that comes in a later step.
        Otherwise a crowd of requests that each ask the store would all be offered for each answer.
        """
        pending, offered = self.take_all(), 0
        # Requests keep their order by waiting behind others. Other messages do not, so a new one
        # would overtake any that was left here.
        others = 0 if self.only_calls else sum(type(message) is not Call for message in pending)
        self.only_calls = not others
        try:
            while offered < len(pending):
                if offered - len(self.messages) >= TAKEN_PER_STEP or (not others and blocked()):
                    break
                message = pending[offered]
                offered += 1
                others -= type(message) is not Call
                receive(message)
            self.unfinished = offered < len(pending) and (others > 0 or not blocked())
            return offered - len(self.messages)
        finally:
            self.messages += pending[offered:]

    def refuse_calls(self, step: Step, error: RemoorError) -> None:
        """Refuse the requests. What is sent only once, such as a credit or a detach, waits on."""
        for message in self.take_all():
            if isinstance(message, Call) and _may_be_refused(message.request.traits):
                step.refuse(message, error)
            elif isinstance(message, ForwardedAnswer):
                step.refuse(message.call, error)
            else:
                self.messages.append(message)

    def refuse_call(self, step: Step, id: str, error: RemoorError) -> None:
        """Refuse every attempt at one call."""
        for message in self.take_all():
            if isinstance(message, Call) and message.id == id:
                step.refuse(message, error)
            else:
                self.messages.append(message)

    def skip_in_listings(self, step: Step) -> None:
        """Let the listings that wait for this session go on without it."""
        me = step.identity
        for message in self.take_all():
            if isinstance(message, Describe):
                step.tell_directory(Described(message.listing, me.tenant, me.key, None))
            else:
                self.messages.append(message)

    def ask(
        self, step: Step, query: Query, call: Call | None = None, *, pause: bool = False
    ) -> None:
        """Ask the store. If the result is to answer `call`, that waits at the head of the line."""
        self.query, self.asked_for, self.stuck_in = query, call, None
        step.effects.append(Retry(query) if pause else query)
        if call:
            self.add_first(call)

    def end_query(self) -> Call | None:
        """Stop waiting for the store. Return the request that the query was for, if it is left."""
        call = self.asked_for
        self.forget_query()
        return call if call and self.remove(call) else None

    def forget_query(self) -> None:
        """Stop waiting for the store. The request that the query was for will be offered again."""
        self.query = self.asked_for = None


def _may_be_refused(traits: Traits) -> bool:
    return traits.replies and not traits.keeps_waiting
