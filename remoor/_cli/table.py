"""The table of sessions that `ls` and `top` show."""

import time
from collections.abc import Sequence

from rich.cells import cell_len

import remoor
from remoor._cli.units import show_duration
from remoor._text import printable

HEADINGS = ("KEY", "STATE", "OWNERS", "VIEWERS", "QUEUED", "ACTIVE", "DUE", "WHY")
MAX_COLUMN_CELLS = 40  # A longer key is shown whole, and pushes only its own row aside.


def state(info: remoor.SessionInfo) -> str:
    return "asking" if info.questions else info.state


def lines(sessions: Sequence[remoor.SessionInfo]) -> list[str]:
    """The headings, then exactly one line a session, so that `grep` and `awk` work."""
    rows = [HEADINGS, *map(_cells, sessions)]
    widths = [
        min(max(map(cell_len, column)), MAX_COLUMN_CELLS) for column in zip(*rows, strict=True)
    ]
    return ["  ".join(map(_pad, row, widths)).rstrip() for row in rows]


def _pad(cell: str, width: int) -> str:
    return cell + " " * (width - cell_len(cell))


def _cells(info: remoor.SessionInfo) -> tuple[str, ...]:
    return (
        printable(info.key),
        state(info),
        str(info.owners),
        str(info.viewers),
        str(len(info.queued)),
        show_duration(time.time() - info.last_active),
        show_duration(info.due_in),
        printable(info.why),
    )
