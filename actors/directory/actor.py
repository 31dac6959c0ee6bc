"""`Directory`: the actor, and the table of who handles which of its messages."""

from collections.abc import Callable
from types import TracebackType
from typing import Any

from remoor._log import log
from remoor.actors import messages as m
from remoor.actors.directory.describing import Describing
from remoor.actors.directory.inboxes import Inboxes
from remoor.actors.directory.listing import Listings
from remoor.actors.directory.maintenance import Maintenance
from remoor.actors.directory.names import Names
from remoor.actors.directory.purging import Purges
from remoor.actors.directory.queries import Queries
from remoor.actors.directory.slots import Slots
from remoor.actors.directory.table import SessionTable
from remoor.actors.effects import Drained, Effect, NodeServices, Recovered, refuse, store_failed
from remoor.actors.reaper import Arm
from remoor.actors.runtime import Actor
from remoor.actors.storage import Failed, FindActive, Found
from remoor.protocol.client import Inbox, List, Open, Purge, Unbind


class Directory(Actor):
    def __init__(self, node: NodeServices) -> None:
        super().__init__(node.dispatcher)
        self._node = node
        self._context = context = node.context
        self.sessions = sessions = SessionTable(node)
        self.queries = queries = Queries(self._perform)
        self.slots = Slots(context.policy, sessions)
        self.describing = describing = Describing(sessions)
        self.listings = Listings(context, sessions, queries, describing, self._perform)
        self._inboxes = Inboxes(context, queries, self._perform)
        self._names = Names(context, sessions, queries, self._route, self._perform)
        self._purges = Purges(context, queries, self._perform)
        self._maintenance = Maintenance(node, sessions, queries, describing, self._arm)
        self._handlers: dict[type, Callable[[Any], None]] = {
            m.Call: self._route,
            m.Relay: lambda relay: sessions.tell(relay.tenant, relay.key, relay.message),
            m.ContextChanged: self._context_changed,
            m.PollAlarms: lambda _: self._maintenance.waking.poll(),
            m.CanUnload: self._unload,
            m.RequestSlot: self.slots.request,
            m.SlotStatus: self.slots.update,
            m.EvictionRefused: self.slots.end_eviction,
            m.Renamed: self._names.renamed,
            m.Described: describing.described,
            m.Survey: describing.survey,
            m.NextPage: self.listings.next_page,
            m.Erased: lambda _: self._maintenance.tidy_soon(),
            m.Surveyed: describing.surveyed,
            m.LogMemoryExceeded: lambda _: self._maintenance.limit_logs(),
            m.Due: lambda _: self._maintenance.due(),
            Found: queries.found,
            Failed: queries.failed,
        }

    def on_start(self) -> None:
        self._maintenance.start()
        self.recover()

    def on_receive(self, message: object) -> None:
        self._handlers[type(message)](message)
        if self._context.draining and not self.slots.total:
            self._perform(Drained())

    def on_failure(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        log.error("directory failed", exc_info=error)

    def recover(self) -> None:
        """Load the stored sessions that are active, so that they take up their work again."""
        if not self._context.store_error:
            self.queries.ask(FindActive(), self._load_all, until_answered=True)
            self._maintenance.tidy_soon()  # The last holder of these sessions may have left that.

    def _load_all(self, addresses: list[tuple[str, str]]) -> None:
        """A session that has described itself has been loaded, and has reclaimed its agent."""
        self.describing.describe(addresses, lambda _: self._perform(Recovered()))

    def _route(self, call: m.Call) -> None:
        tenant, request = call.peer.grant.tenant, call.request
        if key := getattr(request, "key", None):
            if self.sessions.is_stalled(tenant, key):
                self._perform(refuse(call, store_failed(self._context.store_error or "")))
            else:
                self.sessions.tell(tenant, key, call)
        elif isinstance(request, Open) and request.name:
            self._names.open(call, request, request.name)
        elif isinstance(request, Unbind):
            self._names.unbind(call, request)
        elif isinstance(request, List):
            self.listings.list_page(call, request)
        elif isinstance(request, Inbox):
            self._inboxes.list_page(call, request)
        elif isinstance(request, Purge):
            self._purges.purge(call, request)

    def _context_changed(self, news: m.ContextChanged) -> None:
        self.sessions.tell_all(news)
        self._maintenance.due()

    def _unload(self, request: m.CanUnload) -> None:
        self.sessions.unload(request)
        self._maintenance.waking.expect(request.wake_at)
        self._maintenance.release_leases_soon()

    def _arm(self, when: float) -> None:
        self._node.reaper.tell(Arm(self, when))

    def _perform(self, effect: Effect) -> None:
        self._node.perform(self, (effect,))
