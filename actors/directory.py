"""The directory: which actor has which key, where names lead, and who may be awake."""

import heapq
import itertools
import math
from collections.abc import Callable
from types import TracebackType
from typing import Any

import msgspec

from remoor._log import log
from remoor.actors import messages as m
from remoor.actors import storage
from remoor.actors.effects import (
    Consult,
    Drained,
    Effect,
    Recovered,
    Send,
    Stage,
    refuse,
    store_failed,
)
from remoor.actors.listing import PAGE, Listing, page, stored_info
from remoor.actors.reaper import Arm
from remoor.actors.runtime import Actor
from remoor.actors.seats import Seats
from remoor.actors.session import names
from remoor.actors.session.actor import SessionActor
from remoor.actors.session.state import call_of
from remoor.actors.storage import Failed, Found, Pointed, Pointer, Stored
from remoor.protocol.client import Bind, Done, Info, Inspect, List, Open, Unbind, Unname
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import KIB, bound

SWEEP = 256
"""Sessions that one sweep for `retention` deletes. A full sweep is soon followed by another."""
RELEASE_AFTER = 0.25
"""A key's lease outlasts its actor, so that its last words to its relatives find them here."""
SQUEEZE_EVERY = 0.1
LEAST_SHARE = KIB


class Directory(Actor):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage.dispatcher)
        self.sessions: dict[str, dict[str, SessionActor]] = {}
        self.seats = Seats(stage.world.policy, self._relay)
        self.listings: dict[int, Listing] = {}
        self.queries: dict[int, tuple[Callable[[Any], None], m.From | None]] = {}
        self._stage = stage
        self._world = stage.world
        self._numbers = itertools.count(1)
        self._unloaded: dict[tuple[str, str], float] = {}
        self._sweep_at = self._squeeze_at = self._release_at = math.inf
        self._handlers: dict[type, Callable[[Any], None]] = {
            m.From: self._request,
            m.Relay: lambda relay: self._relay(relay.tenant, relay.key, relay.message),
            m.WantSeat: self.seats.want,
            m.Standing: self.seats.standing,
            m.Spared: self.seats.spared,
            m.Quiet: self._quiet,
            m.Renamed: self._renamed,
            m.Described: self._described,
            m.Survey: self._answer_survey,
            m.Surveyed: lambda surveyed: self._heard(surveyed.listing, surveyed.infos),
            m.Pressure: lambda _: self._squeeze(),
            m.Review: self._review_all,
            m.Due: self._due,
            Found: lambda found: self.queries.pop(id(found.query))[0](found.value),
            Failed: self._failed,
        }

    def on_start(self) -> None:
        if self._world.shared:
            self._ask(storage.Release(None), lambda _: None)
        self.recover()
        if self._world.durable and self._world.policy.retention is not None:
            self._sweep()

    def on_receive(self, message: object) -> None:
        self._handlers[type(message)](message)
        if self._world.drain_until is not None and not self.seats.total:
            self._do(Drained())

    def on_failure(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        log.error("directory failed", exc_info=error)

    def recover(self) -> None:
        """Load the stored sessions that have something going on."""
        if not self._world.store_error:
            self._ask(storage.Restless(), self._load_all)

    # Keys.

    def _relay(self, tenant: str, key: str, message: object) -> None:
        keys = self.sessions.setdefault(tenant, {})
        if key not in keys:
            keys[key] = SessionActor(self._stage, tenant, key)
            self._unloaded.pop((tenant, key), None)
        keys[key].tell(message)

    def _quiet(self, quiet: m.Quiet) -> None:
        keys = self.sessions.get(quiet.tenant, {})
        # If it has had mail since, it will say so again once it has handled that.
        if quiet.key in keys and keys[quiet.key].mailbox.total == quiet.handled:
            keys.pop(quiet.key).retire()
            if not keys:
                del self.sessions[quiet.tenant]
            if self._world.shared:
                now = self._unloaded[quiet.tenant, quiet.key] = self._stage.clock.now()
                self._release_at = min(self._release_at, now + RELEASE_AFTER)
                self._arm()

    def _review_all(self, review: m.Review) -> None:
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
                self._ask(query, lambda found: self._resolved(asker, request, found), asker)
            case Unbind(name=name, expect=expect):
                point = storage.Point(tenant, name, None, call_of(asker), expect)
                self._ask(point, lambda result: self._unbound(asker, point, result), asker)
            case List(after=after):
                self._list(asker, after)

    def _forward(self, key: str, asker: m.From) -> None:
        tenant = asker.peer.grant.tenant
        if self._is_mute(tenant, key):
            self._do(refuse(asker, store_failed(self._world.store_error or "")))
        else:
            self._relay(tenant, key, asker)

    def _is_mute(self, tenant: str, key: str) -> bool:
        """A session that waits for a failing store could not reply until it recovers."""
        actor = self.sessions.get(tenant, {}).get(key)
        return bool(self._world.store_error and actor and self._stage.is_held(actor))

    # Names.

    def _resolved(self, asker: m.From, request: Open, pointer: Pointer | None) -> None:
        name = request.name or ""
        if request.resume:  # Its session has said that the name no longer points to it.
            life = (request.stamp or "").rpartition(".")[0]
            moved = pointer and pointer.stamp.rpartition(".")[0] == life
            code = "session_rebound" if moved else "not_found"
            self._do(refuse(asker, names.lost_name(name, code)))
        elif pointer or (request.create and request.role != "viewer"):
            key, stamp = pointer or (self._world.new_id(), None)
            aimed = msgspec.structs.replace(request, key=key, stamp=stamp)
            self._forward(key, m.From(asker.peer, aimed))
        else:
            self._do(refuse(asker, _no_name(name)))

    def _unbound(self, asker: m.From, query: storage.Point, result: Pointed) -> None:
        if not result.done:
            self._do(refuse(asker, names.unexpected(query)))
        elif result.before is None:
            self._do(refuse(asker, _no_name(query.name)))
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
        self._do(Send(peer, Done(renamed.asker.request.id)))

    # Listing.

    def _list(self, asker: m.From, after: str) -> None:
        query = storage.Page(asker.peer.grant.tenant, after, PAGE)
        self._ask(query, lambda rows: self._gather(asker, after, dict(rows)), asker)

    def _gather(self, asker: m.From, after: str, stored: dict[str, Stored]) -> None:
        tenant = asker.peer.grant.tenant
        loaded = self.sessions.get(tenant, {})
        # With a store, every session that anyone has been told of is in it.
        keys = list(stored) or heapq.nsmallest(PAGE, (key for key in loaded if key > after))
        listing = Listing(lambda found: self._listed(asker, found), dict.fromkeys(keys))
        ask = []
        remote: dict[storage.Holder, list[str]] = {}
        for key in keys:
            holder = stored[key].holder if key in stored else None
            if key in loaded and not holder and not self._is_mute(tenant, key):
                ask.append((tenant, key))
            elif key in stored:
                listing.infos[key] = stored_info(self._world, tenant, key, stored[key])
            if holder:
                remote.setdefault(holder, []).append(key)
        number = self._survey(listing, ask, len(remote))
        for holder, held in remote.items():
            self._do(Consult(holder, tenant, held, number))

    def _answer_survey(self, survey: m.Survey) -> None:
        loaded = self.sessions.get(survey.tenant, {})
        listing = Listing(lambda found: survey.reply(list(filter(None, found.values()))), {})
        self._survey(listing, [(survey.tenant, key) for key in survey.keys if key in loaded])

    def _survey(self, listing: Listing, addresses: list[tuple[str, str]], nodes: int = 0) -> int:
        number, listing.pending = next(self._numbers), len(addresses) + nodes + 1
        self.listings[number] = listing
        for tenant, key in addresses:
            self._relay(tenant, key, m.Describe(number))
        self._heard(number, [])
        return number

    def _described(self, described: m.Described) -> None:
        self._heard(described.listing, [described.info] if described.info else [])

    def _heard(self, number: int, infos: list[Info]) -> None:
        listing = self.listings[number]
        listing.infos.update((info.key, info) for info in infos)
        listing.pending -= 1
        if not listing.pending:
            del self.listings[number]
            listing.then(listing.infos)

    def _listed(self, asker: m.From, found: dict[str, Info | None]) -> None:
        reply = page(asker.request.id, found)
        if reply.more and not reply.infos:  # They have all closed meanwhile.
            self._list(asker, next(reversed(found)))
        else:
            self._do(Send(asker.peer, reply))

    # Upkeep.

    def _load_all(self, addresses: list[tuple[str, str]]) -> None:
        """A session that has described itself is loaded, and has reclaimed its agent."""
        self._survey(Listing(lambda _: self._do(Recovered()), {}), addresses)

    def _due(self, due: m.Due) -> None:
        now = self._stage.clock.now()
        if self._sweep_at <= now:
            self._sweep()
        if self._squeeze_at <= now:
            self._squeeze()
        if self._release_at <= now:
            self._release(now)
        self._arm()

    def _release(self, now: float) -> None:
        due = [address for address, at in self._unloaded.items() if at + RELEASE_AFTER <= now]
        for address in due:
            del self._unloaded[address]
        if due:
            self._ask(storage.Release(due), lambda _: None)
        self._release_at = now + RELEASE_AFTER if self._unloaded else math.inf

    def _sweep(self) -> None:
        retention = bound(self._world.policy.retention)
        self._sweep_at = self._stage.clock.now() + min(max(retention / 4, 0.05), 60)
        self._ask(storage.Rested(self._world.unix() - retention, SWEEP), self._expire)
        self._arm()

    def _expire(self, addresses: list[tuple[str, str]]) -> None:
        if self._world.store_error or self._world.drain_until is not None:
            return
        for tenant, key in addresses:
            self._relay(tenant, key, m.Expire())
        if len(addresses) == SWEEP:
            self._sweep_at = min(self._sweep_at, self._stage.clock.now() + 0.1)
            self._arm()

    def _squeeze(self) -> None:
        """Halve each log's share while the total is over its cap, and let it grow back after."""
        world = self._world
        cap = bound(world.policy.total_replay_bytes)
        if world.log_size > cap and world.log_share > LEAST_SHARE:
            world.log_share = max(world.log_share / 2, LEAST_SHARE)
            self._review_all(m.Review())
        elif world.log_size < cap / 2:
            world.log_share = min(world.log_share * 2, world.full_share)
        world.squeezing = world.log_share < world.full_share or world.log_size > cap
        self._squeeze_at = self._stage.clock.now() + SQUEEZE_EVERY if world.squeezing else math.inf
        self._arm()

    def _arm(self) -> None:
        self._stage.reaper.tell(Arm(self, min(self._sweep_at, self._squeeze_at, self._release_at)))

    def _ask(
        self, query: storage.Query, then: Callable[[Any], None], asker: m.From | None = None
    ) -> None:
        self.queries[id(query)] = (then, asker)
        self._do(query)

    def _failed(self, failed: Failed) -> None:
        if asker := self.queries.pop(id(failed.query))[1]:
            self._do(refuse(asker, store_failed(failed.reason)))

    def _do(self, effect: Effect) -> None:
        self._stage.perform(self, (effect,))


def _no_name(name: str) -> RemoorError:
    return RemoorError(
        "not_found", f"the name {name!r} is not bound; bind it, or open it to create"
    )
