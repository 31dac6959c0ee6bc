"""`Listings`: the pages of `sessions()`.

The store says which sessions are on a page. A loaded session then describes itself, another node
describes those that it holds, and the rest are described from their stored records.

A page is small, and each tenant has only one being made at a time. So however many listings there
are, and however long, other messages get their turn in between.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec

from remoor._log import log
from remoor.actors import messages as m
from remoor.actors.context import NodeContext
from remoor.actors.directory.describing import Describing, Descriptions
from remoor.actors.directory.queries import Queries
from remoor.actors.directory.table import SessionTable
from remoor.actors.effects import Consult, Effect, Send, Tell, refuse, store_failed
from remoor.actors.session.describe import stored_info
from remoor.actors.storage import Holder, Listed, Page, Position, Stored
from remoor.protocol.client import Info, Infos, List
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import MIB

PAGE = 64
PAGE_IN_MEMORY = 256
"""Without a store, each page takes a look at all of the tenant's keys, so pages are larger."""
PAGE_BYTES = MIB
MAX_WAITING = 4096
"""How many requests for a page may wait, for each tenant."""


class Wanted(NamedTuple):
    call: m.Call
    request: List
    after: Position | None


class Listings:
    def __init__(
        self,
        context: NodeContext,
        sessions: SessionTable,
        queries: Queries,
        describing: Describing,
        perform: Callable[[Effect], None],
    ) -> None:
        self.waiting: dict[str, deque[Wanted]] = {}
        """It has a key for each tenant that has a page being made."""
        self._context = context
        self._sessions = sessions
        self._queries = queries
        self._perform = perform
        self._describing = describing

    # Finding the sessions of a page.

    def list_page(self, call: m.Call, request: List) -> None:
        try:
            if len(self.waiting.get(call.peer.grant.tenant, ())) >= MAX_WAITING:
                raise RemoorError("capacity", "too many listings are waiting; send fewer at once")
            self._wait_in_line(Wanted(call, request, _read_position(request)))
        except RemoorError as refusal:
            self._perform(refuse(call, refusal))

    def next_page(self, message: m.NextPage) -> None:
        if waiting := self.waiting[message.tenant]:
            self._find(waiting.popleft())
        else:
            del self.waiting[message.tenant]

    def _wait_in_line(self, wanted: Wanted) -> None:
        tenant = wanted.call.peer.grant.tenant
        if tenant in self.waiting:
            self.waiting[tenant].append(wanted)
        else:
            self.waiting[tenant] = deque()
            self._find(wanted)

    def _find(self, wanted: Wanted) -> None:
        call, request, after = wanted
        tenant, durable = call.peer.grant.tenant, self._context.durable
        limit = min(request.limit or PAGE_IN_MEMORY, PAGE if durable else PAGE_IN_MEMORY)
        query = Page(tenant, limit, after, request.prefix, request.order == "recent")
        if request.state in ("running", "reloading", "waiting"):
            query.state = "waiting" if request.state == "waiting" else "active"

        def found(listed: Listed | None) -> None:
            try:
                if listed is not None:
                    self._describe_page(wanted, listed)
            finally:  # This message comes after those that have just been sent to sessions.
                self._perform(Tell(m.NextPage(tenant)))

        def failed(reason: str) -> None:
            self._perform(refuse(call, store_failed(reason)))
            found(None)

        if durable:  # Every session that anyone has been told of is in the store.
            self._queries.ask(query, found, or_else=failed)
        else:
            found(self._find_in_memory(query))

    def _find_in_memory(self, query: Page) -> Listed:
        actors = self._sessions.of(query.tenant)
        keys = [key for key in actors if key.startswith(query.prefix)]
        if query.recent:
            after = query.after[:2] if query.after else (math.inf, "")
            places = ((actors[key].session.lifecycle.last_active, key) for key in keys)
            first = heapq.nlargest(query.limit + 1, (place for place in places if place < after))
        else:
            later = (key for key in keys if not query.after or key > query.after.key)
            first = [(0, key) for key in heapq.nsmallest(query.limit + 1, later)]
        positions = [Position(*place) for place in first]
        return Listed(positions[: query.limit], {}, more=len(positions) > query.limit)

    # Describing them.

    def _describe_page(self, wanted: Wanted, listed: Listed) -> None:
        tenant, stored = wanted.call.peer.grant.tenant, listed.sessions
        loaded = self._sessions.of(tenant)
        infos: Descriptions = {position.key: None for position in listed.positions}
        here = []
        elsewhere: dict[Holder, list[str]] = {}
        for key in infos:
            holder = stored[key].holder if key in stored else None
            if key in loaded and not holder and not self._sessions.is_stalled(tenant, key):
                here.append((tenant, key))
            elif key in stored:
                infos[key] = self._from_record(tenant, key, stored[key])
            if holder:
                elsewhere.setdefault(holder, []).append(key)
        reply = partial(self._reply, wanted, listed)
        number = self._describing.describe(here, reply, infos, len(elsewhere))
        for holder, held in elsewhere.items():
            self._perform(Consult(holder, tenant, held, number))

    def _from_record(self, tenant: str, key: str, stored: Stored) -> Info | None:
        try:
            return stored_info(self._context, tenant, key, stored)
        except (msgspec.DecodeError, KeyError):
            log.error("stored session is damaged", key=key, tenant=tenant)
            return None

    def _reply(self, wanted: Wanted, listed: Listed, found: Descriptions) -> None:
        call, request, last = wanted
        infos, size, more = [], 0, listed.more
        for position in listed.positions:
            if size > PAGE_BYTES:
                more = True
                break
            last, info = position, found[position.key]
            if info and request.state in (None, info.state):
                infos.append(info)
                size += len(info.config) + sum(map(len, (*info.questions, *info.report.values())))
        if more and not infos:  # A released client asks for what follows the last key that it got.
            self._wait_in_line(wanted._replace(after=last))
        else:
            next = _write_position(request, last) if more and last else None
            self._perform(Send(call.peer, Infos(request.id, infos, more, next)))


def _write_position(request: List, position: Position) -> str:
    return f"{position.time!r} {position.key}" if request.order == "recent" else position.key


def _read_position(request: List) -> Position | None:
    if request.order == "key" or not request.after:
        return Position(0, request.after) if request.after else None
    time, _, key = request.after.partition(" ")
    with suppress(ValueError):
        if math.isfinite(float(time)):
            return Position(float(time), key)
    raise RemoorError("invalid", "after must be the `next` of a page in the same order")
