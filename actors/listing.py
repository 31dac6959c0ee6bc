"""One page of `sessions()`: loaded sessions describe themselves, and the store has the rest."""

import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from remoor._log import log
from remoor.actors import messages as m
from remoor.actors import storage
from remoor.actors.effects import Consult, Send
from remoor.actors.session import describe, record
from remoor.actors.storage import Stored
from remoor.actors.world import World
from remoor.protocol.client import Info, Infos
from remoor.protocol.policy import MIB

if TYPE_CHECKING:
    from remoor.actors.directory import Directory

PAGE = 1000
PAGE_BYTES = 4 * MIB


@dataclass
class Listing:
    then: Callable[[dict[str, Info | None]], None]
    infos: dict[str, Info | None]
    """In order of key."""
    pending: int = 0


class Listings:
    """Part of the directory."""

    def __init__(self, directory: "Directory") -> None:
        self.open: dict[int, Listing] = {}
        self._directory = directory
        self._world = directory.stage.world
        self._numbers = itertools.count(1)

    def begin(self, asker: m.From, after: str) -> None:
        query = storage.Page(asker.peer.grant.tenant, after, PAGE)
        self._directory.ask(query, lambda rows: self._gather(asker, after, dict(rows)), asker)

    def _gather(self, asker: m.From, after: str, stored: dict[str, Stored]) -> None:
        tenant = asker.peer.grant.tenant
        loaded = self._directory.sessions.get(tenant, {})
        # With a store, every session that anyone has been told of is in it.
        keys = list(stored) or heapq.nsmallest(PAGE, (key for key in loaded if key > after))
        listing = Listing(lambda found: self._listed(asker, found), dict.fromkeys(keys))
        ask = []
        remote: dict[storage.Holder, list[str]] = {}
        for key in keys:
            holder = stored[key].holder if key in stored else None
            if key in loaded and not holder and not self._directory.is_mute(tenant, key):
                ask.append((tenant, key))
            elif key in stored:
                listing.infos[key] = stored_info(self._world, tenant, key, stored[key])
            if holder:
                remote.setdefault(holder, []).append(key)
        number = self.survey(listing, ask, len(remote))
        for holder, held in remote.items():
            self._directory.do(Consult(holder, tenant, held, number))

    def answer(self, survey: m.Survey) -> None:
        loaded = self._directory.sessions.get(survey.tenant, {})
        listing = Listing(lambda found: survey.reply(list(filter(None, found.values()))), {})
        self.survey(listing, [(survey.tenant, key) for key in survey.keys if key in loaded])

    def survey(self, listing: Listing, addresses: list[tuple[str, str]], nodes: int = 0) -> int:
        number, listing.pending = next(self._numbers), len(addresses) + nodes + 1
        self.open[number] = listing
        for tenant, key in addresses:
            self._directory.relay(tenant, key, m.Describe(number))
        self._heard(number, [])
        return number

    def described(self, described: m.Described) -> None:
        self._heard(described.listing, [described.info] if described.info else [])

    def surveyed(self, surveyed: m.Surveyed) -> None:
        self._heard(surveyed.listing, surveyed.infos)

    def _heard(self, number: int, infos: list[Info]) -> None:
        listing = self.open[number]
        listing.infos.update((info.key, info) for info in infos)
        listing.pending -= 1
        if not listing.pending:
            del self.open[number]
            listing.then(listing.infos)

    def _listed(self, asker: m.From, found: dict[str, Info | None]) -> None:
        reply = page(asker.request.id, found)
        if reply.more and not reply.infos:  # They have all closed meanwhile.
            self.begin(asker, next(reversed(found)))
        else:
            self._directory.do(Send(asker.peer, reply))


def page(id: int, found: dict[str, Info | None]) -> Infos:
    infos: list[Info] = []
    size = 0
    for info in filter(None, found.values()):
        if size > PAGE_BYTES:
            return Infos(id, infos, more=True)
        infos.append(info)
        size += len(info.config) + sum(map(len, (*info.questions, *info.report.values())))
    return Infos(id, infos, more=len(found) == PAGE)


def stored_info(world: World, tenant: str, key: str, stored: Stored) -> Info | None:
    s = record.blank(world, tenant, key)
    try:
        record.restore(s, stored)
    except msgspec.DecodeError:
        log.error("stored session is damaged", key=key, tenant=tenant)
        return None
    s.working = s.has_work
    return describe.info(s)
