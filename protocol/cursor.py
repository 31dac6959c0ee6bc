"""Cursors: a place in one incarnation's log, written `<incarnation>.<seq>`."""

import re

from remoor.protocol.errors import RemoorError

START = "start"
PATTERN = r"([0-9a-f]{16})\.([0-9]{1,18})"
_CURSOR = re.compile(PATTERN)


def write(incarnation: str, seq: int) -> str:
    return f"{incarnation}.{seq}"


def read(cursor: object) -> tuple[str, int]:
    """Return a cursor's incarnation and sequence number, or raise `invalid`."""
    if isinstance(cursor, str) and (match := _CURSOR.fullmatch(cursor)):
        return match[1], int(match[2])
    raise RemoorError(
        "invalid", f"{cursor!r:.80} is not a cursor; pass an event's cursor, or 'start'"
    )
