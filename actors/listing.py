"""One page of `sessions()`: loaded sessions describe themselves, and the store has the rest."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from remoor._log import log
from remoor.actors.session import describe, record
from remoor.actors.storage import Stored
from remoor.actors.world import World
from remoor.protocol.client import Info, Infos
from remoor.protocol.policy import MIB

PAGE = 1000
PAGE_BYTES = 4 * MIB


@dataclass
class Listing:
    then: Callable[[dict[str, Info | None]], None]
    infos: dict[str, Info | None]
    """In order of key."""
    pending: int = 0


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
