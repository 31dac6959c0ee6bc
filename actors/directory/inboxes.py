"""`Inboxes`: the pages of `questions()`.

A session enters each of its own questions in the inbox when it is asked, and takes it out when it
is settled. So a page is read from the store alone, or from the `MemoryInbox` if there is none, and
no session or other node hears of it.
"""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from remoor.actors import storage
from remoor.actors.context import NodeContext
from remoor.actors.directory.listing import MAX_WAITING, PAGE_BYTES
from remoor.actors.directory.queries import Queries
from remoor.actors.effects import Effect, Send, refuse, store_failed
from remoor.actors.messages import Call
from remoor.actors.permissions import may_answer
from remoor.actors.storage import InboxPage, Position
from remoor.protocol.client import Inbox, Questions
from remoor.protocol.errors import RemoorError

PAGE = 200
"""How many questions one reply has at most."""


class Inboxes:
    def __init__(
        self, context: NodeContext, queries: Queries, perform: Callable[[Effect], None]
    ) -> None:
        self._under_way: Counter[str] = Counter()
        """How many pages the store is working on, for each tenant."""
        self._context = context
        self._queries = queries
        self._perform = perform

    def list_page(self, call: Call, request: Inbox) -> None:
        try:
            self._find(call, request)
        except RemoorError as refusal:
            self._perform(refuse(call, refusal))

    def _find(self, call: Call, request: Inbox) -> None:
        grant = call.peer.grant
        limit, after = min(request.limit or PAGE, PAGE), _read_position(request.after)
        query = storage.Inbox(grant.tenant, limit, after, request.prefix, grant.user)

        def finish(reply: Send) -> None:
            self._under_way -= Counter([grant.tenant])
            self._perform(reply)

        if not may_answer(grant):
            self._perform(_reply(call, InboxPage([], more=False)))
        elif not self._context.durable:
            self._perform(_reply(call, self._context.inbox.page(query)))
        elif self._under_way[grant.tenant] >= MAX_WAITING:
            raise RemoorError("capacity", "too many listings are waiting; send fewer at once")
        else:
            self._under_way[grant.tenant] += 1
            self._queries.ask(
                query,
                lambda page: finish(_reply(call, page)),
                or_else=lambda reason: finish(refuse(call, store_failed(reason))),
            )


def _reply(call: Call, page: InboxPage) -> Send:
    questions: list[bytes] = []
    size = 0
    for _, data in page.questions:
        if size > PAGE_BYTES:
            break
        questions.append(data)
        size += len(data)
    more = page.more or len(questions) < len(page.questions)
    next = _write_position(page.questions[len(questions) - 1][0]) if more else None
    return Send(call.peer, Questions(call.request.id, questions, next))


def _write_position(position: Position) -> str:
    """The key comes last, because only it can have spaces."""
    return f"{position.time!r} {position.question} {position.key}"


def _read_position(after: str) -> Position | None:
    if not after:
        return None
    with suppress(ValueError):
        time, question, key = after.split(" ", 2)
        if math.isfinite(float(time)):
            return Position(float(time), key, question)
    raise RemoorError("invalid", "after must be the `next` of a page of questions")
