"""Lets a step of a turn choose the keys and ids that its code leaves out.

A step that is cut short runs again. With random ids, it would then open a second child session or
submit a second turn, where it should find the first.
"""

from collections.abc import Callable
from contextvars import ContextVar

derive_id: ContextVar[Callable[[str], str | None] | None] = ContextVar(
    "remoor_derive_id", default=None
)
"""Inside a step: gives the next id of a kind, which is the same in every attempt."""


def derived_id(kind: str) -> str | None:
    derive = derive_id.get()
    return derive(kind) if derive else None
