"""The directory: which actor has which key, where names lead, and who may be awake."""

from collections.abc import Callable
from types import TracebackType
from typing import Any

import msgspec

from remoor._log import log
from remoor.actors import messages as m
from remoor.actors import storage
from remoor.actors.effects import (
    Drained,
    Effect,
    Recovered,
    Retry,
    Send,
    Stage,
    refuse,
    store_failed,
)
from remoor.actors.listing import Listing, Listings
from remoor.actors.runtime import Actor
from remoor.actors.seats import Seats
from remoor.actors.session import names
from remoor.actors.session.actor import SessionActor
from remoor.actors.session.state import call_of
from remoor.actors.storage import Failed, Found, Pointed, Pointer
from remoor.actors.upkeep import Upkeep
from remoor.protocol.client import Bind, Done, Inspect, List, Open, Unbind, Unname
from remoor.protocol.errors import RemoorError


class Directory(Actor):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage.dispatcher)
        self.stage = stage
        self.sessions: dict[str, dict[str, SessionActor]] = {}
        self.seats = Seats(stage.world.policy, self.relay)
        self.listings = Listings(self)
        self.upkeep = Upkeep(self)
        self.queries: dict[int, tuple[Callable[[Any], None], m.From | None]] = {}
        self._world = stage.world
        self._handlers: dict[type, Callable[[Any], None]] = {
            m.From: self._request,
            m.Relay: lambda relay: self.relay(relay.tenant, relay.key, relay.message),
            m.WantSeat: self.seats.want,
            m.Standing: self.seats.standing,
            m.Spared: self.seats.spared,
            m.Quiet: self._quiet,
            m.Renamed: self._renamed,
            m.Described: self.listings.described,
            m.Survey: self.listings.answer,
            m.Surveyed: self.listings.surveyed,
            m.Pressure: lambda _: self.upkeep.squeeze(),
            m.Review: self.review_all,
            m.Due: self.upkeep.due,
            Found: lambda found: self.queries.pop(id(found.query))[0](found.value),
            Failed: self._failed,
        }

    def on_start(self) -> None:
        self.upkeep.start()
        self.recover()

    def on_receive(self, message: object) -> None:
        self._handlers[type(message)](message)
        if self._world.drain_until is not None and not self.seats.total:
            self.do(Drained())

    def on_failure(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        log.error("directory failed", exc_info=error)

    def recover(self) -> None:
        """Load the stored sessions that have something going on."""
        if not self._world.store_error:
            self.ask(storage.Restless(), self._load_all)

    def _load_all(self, addresses: list[tuple[str, str]]) -> None:
        """A session that has described itself is loaded, and has reclaimed its agent."""
        self.listings.survey(Listing(lambda _: self.do(Recovered()), {}), addresses)

    # Keys.

    def relay(self, tenant: str, key: str, message: object) -> None:
        keys = self.sessions.setdefault(tenant, {})
        if key not in keys:
            keys[key] = SessionActor(self.stage, tenant, key)
            self.upkeep.loaded(tenant, key)
        keys[key].tell(message)

    def _quiet(self, quiet: m.Quiet) -> None:
        keys = self.sessions.get(quiet.tenant, {})
        # If it has had mail since, it will say so again once it has handled that.
        if quiet.key in keys and keys[quiet.key].mailbox.total == quiet.handled:
            keys.pop(quiet.key).retire()
            if not keys:
                del self.sessions[quiet.tenant]
            self.upkeep.unloaded(quiet.tenant, quiet.key)

    def review_all(self, review: m.Review) -> None:
        for keys in self.sessions.values():
            for actor in keys.values():
                actor.tell(review)

    def _request(self, asker: m.From) -> None:
        tenant = asker.peer.grant.tenant
        match asker.request:
            case Open(key=str(key)) | Inspect(key=key) | Bind(key=key) | Unname(key=key):
                self._forward(key, asker)
            case Open(name=str(name)) as request:
                query = storage.Resolve(tenant, name)
                self.ask(query, lambda found: self._resolved(asker, request, found), asker)
            case Unbind(name=name, expect=expect):
                point = storage.Point(tenant, name, None, call_of(asker), expect)
                self.ask(point, lambda result: self._unbound(asker, point, result), asker)
            case List(after=after):
                self.listings.begin(asker, after)

    def _forward(self, key: str, asker: m.From) -> None:
        tenant = asker.peer.grant.tenant
        if self.is_mute(tenant, key):
            self.do(refuse(asker, store_failed(self._world.store_error or "")))
        else:
            self.relay(tenant, key, asker)

    def is_mute(self, tenant: str, key: str) -> bool:
        """A session that waits for a failing store could not reply until it recovers."""
        actor = self.sessions.get(tenant, {}).get(key)
        return bool(self._world.store_error and actor and self.stage.is_held(actor))

    # Names.

    def _resolved(self, asker: m.From, request: Open, pointer: Pointer | None) -> None:
        name = request.name or ""
        if request.resume:  # Its session has said that the name no longer points to it.
            life = (request.stamp or "").rpartition(".")[0]
            moved = pointer and pointer.stamp.rpartition(".")[0] == life
            code = "session_rebound" if moved else "not_found"
            self.do(refuse(asker, names.lost_name(name, code)))
        elif pointer or (request.create and request.role != "viewer"):
            key, stamp = pointer or (self._world.new_id(), None)
            aimed = msgspec.structs.replace(request, key=key, stamp=stamp)
            self._forward(key, m.From(asker.peer, aimed))
        else:
            self.do(refuse(asker, _no_name(name)))

    def _unbound(self, asker: m.From, query: storage.Point, result: Pointed) -> None:
        if not result.done:
            self.do(refuse(asker, names.unexpected(query)))
        elif result.before is None:
            self.do(refuse(asker, _no_name(query.name)))
        else:
            moved = m.NameMoved(query.name, result.before.stamp, "not_found")
            self._renamed(m.Renamed(asker, result.before.key, moved))

    def _renamed(self, renamed: m.Renamed) -> None:
        peer, moved = renamed.asker.peer, renamed.moved
        if self._world.shared:  # The session may be on any node, so it is the one to reply.
            fields = (renamed.old_key, moved.name, moved.stamp, moved.code)
            self._request(m.From(peer, Unname(renamed.asker.request.id, False, *fields)))
            return
        if actor := self.sessions.get(peer.grant.tenant, {}).get(renamed.old_key):
            actor.tell(moved)
        self.do(Send(peer, Done(renamed.asker.request.id)))

    # The store and the stage.

    def ask(
        self, query: storage.Query, then: Callable[[Any], None], asker: m.From | None = None
    ) -> None:
        self.queries[id(query)] = (then, asker)
        self.do(query)

    def _failed(self, failed: Failed) -> None:
        if isinstance(failed.query, storage.Restless):  # Nothing else would load those sessions.
            self.do(Retry(failed.query))
        elif asker := self.queries.pop(id(failed.query))[1]:
            self.do(refuse(asker, store_failed(failed.reason)))

    def do(self, effect: Effect) -> None:
        self.stage.perform(self, (effect,))


def _no_name(name: str) -> RemoorError:
    return RemoorError(
        "not_found", f"the name {name!r} is not bound; bind it, or open it to create"
    )
