"""The tables of sessions, of turns and of questions."""

import time
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len

import remoor
from remoor._cli.answers import question_text
from remoor._cli.units import show_duration
from remoor._cli.values import abridged
from remoor._text import printable
from remoor.protocol.client import DEFAULT_AGENT

HEADINGS = ("KEY", "STATE", "OWNERS", "VIEWERS", "QUEUED", "ACTIVE", "DUE", "WHY")
MAX_COLUMN_CELLS = 40  # A longer key is shown whole, and pushes only its own row aside.


def state(info: remoor.SessionInfo) -> str:
    return "asking" if info.questions else info.state


def lines(sessions: Sequence[remoor.SessionInfo]) -> list[str]:
    """The headings, then exactly one line a session, so that `grep` and `awk` work.

    There is a column of agents only if they have names, so scripts for one agent keep working.
    """
    rows = [HEADINGS, *map(_cells, sessions)]
    if any(info.agent != DEFAULT_AGENT for info in sessions):
        rows = _with_column(rows, ["AGENT", *(info.agent for info in sessions)])
    return _aligned(rows)


def turn_lines(turns: Sequence[remoor.TurnInfo]) -> list[str]:
    """There is a column of users only if some turn has one."""
    rows = [("NUMBER", "ID", "STATUS", "AGE", "INPUT"), *map(_turn_cells, turns)]
    if any(turn.user for turn in turns):
        rows = _with_column(rows, ["USER", *(turn.user or "-" for turn in turns)])
    return _aligned(rows)


def _with_column(rows: list[tuple[str, ...]], column: list[str]) -> list[tuple[str, ...]]:
    """Insert a column before the last one, which has spaces in it."""
    return [(*row[:-1], printable(cell), row[-1]) for row, cell in zip(rows, column, strict=True)]


def question_lines(questions: Sequence[dict[str, Any]]) -> list[str]:
    """A question is shown whole, because nobody should approve what they have not seen."""
    rows = ((q["session"], q["id"], question_text(q).removeprefix("question: ")) for q in questions)
    return _aligned([("KEY", "ID", "QUESTION"), *(tuple(map(printable, row)) for row in rows)])


def _turn_cells(turn: remoor.TurnInfo) -> tuple[str, ...]:
    return (
        str(turn.number),
        printable(turn.id),
        "replaced" if turn.replaced else turn.status or "-",
        show_duration(turn.submitted and time.time() - turn.submitted),
        printable(abridged(turn.input)),
    )


def _aligned(rows: Sequence[tuple[str, ...]]) -> list[str]:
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
