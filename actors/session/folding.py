"""An idle session's empty lists and dicts would be a third of its memory, so it shares them."""

from types import MappingProxyType

import msgspec

from remoor.actors.session.state import Session

MAX_UNFOLDED = 128
"""The sessions that became idle last are spared, as they are the likeliest to be used again."""

_STAND_INS = {list: (), dict: MappingProxyType({})}
_FIELDS = [
    (field.name, field.default_factory, _STAND_INS[field.default_factory])
    for field in msgspec.structs.fields(Session)
    if field.default_factory in (list, dict)
]


def fold(s: Session) -> None:
    """The state can still be read, but not stepped."""
    for name, _, stand_in in _FIELDS:
        if not getattr(s, name):
            setattr(s, name, stand_in)


def unfold(s: Session) -> None:
    for name, kind, stand_in in _FIELDS:
        if getattr(s, name) is stand_in:
            setattr(s, name, kind())
