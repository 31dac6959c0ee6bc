"""`Describing`: asks sessions, here and on other nodes, to describe themselves."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from remoor.actors import messages as m
from remoor.actors.directory.table import SessionTable
from remoor.protocol.client import Info

Descriptions = dict[str, Info | None]
"""By key, in order. A session that has closed in the meantime has None."""


@dataclass
class Listing:
    then: Callable[[Descriptions], None]
    sessions: set[tuple[str, str]]
    """The sessions that have yet to answer, by tenant and key."""
    nodes: int = 0
    """How many other nodes have yet to answer."""
    infos: Descriptions = field(default_factory=dict)


class Describing:
    def __init__(self, sessions: SessionTable) -> None:
        self.open: dict[int, Listing] = {}
        self._sessions = sessions
        self._numbers = itertools.count(1)

    def survey(self, survey: m.Survey) -> None:
        """Describe sessions for another node."""
        loaded = self._sessions.of(survey.tenant)
        addresses = [(survey.tenant, key) for key in survey.keys if key in loaded]
        self.describe(addresses, lambda infos: survey.reply([*filter(None, infos.values())]))

    def describe(
        self,
        addresses: Sequence[tuple[str, str]],
        then: Callable[[Descriptions], None],
        known: Descriptions | None = None,
        nodes: int = 0,
    ) -> int:
        """Ask sessions to describe themselves, which loads them. Return the listing's number."""
        number = next(self._numbers)
        self.open[number] = Listing(then, set(addresses), nodes, known or {})
        for tenant, key in addresses:
            self._sessions.tell(tenant, key, m.Describe(number))
        self._finish_if_complete(number)
        return number

    def described(self, reply: m.Described) -> None:
        if listing := self.open.get(reply.listing):
            listing.sessions.discard((reply.tenant, reply.key))
            if reply.info:
                listing.infos[reply.key] = reply.info
            self._finish_if_complete(reply.listing)

    def surveyed(self, reply: m.Surveyed) -> None:
        listing = self.open[reply.listing]
        listing.infos.update((info.key, info) for info in reply.infos)
        listing.nodes -= 1
        self._finish_if_complete(reply.listing)

    def _finish_if_complete(self, number: int) -> None:
        listing = self.open[number]
        if not listing.sessions and not listing.nodes:
            del self.open[number]
            listing.then(listing.infos)
