"""`Queries`: the directory's questions to the store, and what to do with each answer."""

from collections.abc import Callable
from typing import Any, NamedTuple

from remoor.actors.effects import Effect, Retry, refuse, store_failed
from remoor.actors.messages import Call
from remoor.actors.storage import Failed, Found, Query


class Pending(NamedTuple):
    then: Callable[[Any], None]
    call: Call | None
    until_answered: bool
    or_else: Callable[[str], None] | None


class Queries:
    def __init__(self, perform: Callable[[Effect], None]) -> None:
        self.pending: dict[int, Pending] = {}
        self._perform = perform

    def ask(
        self,
        query: Query,
        then: Callable[[Any], None] = lambda _: None,
        call: Call | None = None,
        *,
        until_answered: bool = False,
        or_else: Callable[[str], None] | None = None,
    ) -> None:
        """Call `then` with the answer.

        If the query fails, refuse `call`, or ask again, or call `or_else` with the reason.
        """
        self.pending[id(query)] = Pending(then, call, until_answered, or_else)
        self._perform(query)

    def found(self, found: Found) -> None:
        self.pending.pop(id(found.query)).then(found.value)

    def failed(self, failed: Failed) -> None:
        if self.pending[id(failed.query)].until_answered:
            self._perform(Retry(failed.query))
            return
        pending = self.pending.pop(id(failed.query))
        if pending.call:
            self._perform(refuse(pending.call, store_failed(failed.reason)))
        elif pending.or_else:
            pending.or_else(failed.reason)
