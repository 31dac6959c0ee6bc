"""What a client's calls return."""

from typing import Any

import msgspec

from remoor.protocol.client import Info
from remoor.protocol.errors import RemoorError, TurnError
from remoor.protocol.values import splice, unpack


class Event(msgspec.Struct, frozen=True):
    """One entry of a session's log. Ignore kinds that you do not know."""

    seq: int
    cursor: str
    kind: str
    turn: str | None
    data: Any


class SessionInfo(msgspec.Struct, frozen=True):
    """A session at one moment. `why` says what keeps it alive, and what happens next."""

    key: str
    id: str
    state: str
    owners: int
    viewers: int
    turn: str | None
    queued: list[str]
    names: list[str]
    holds: list[str]
    children: list[str]
    questions: list[dict[str, Any]]
    cursor: str
    last_active: float
    parent: str | None
    config: Any
    report: dict[str, Any]
    pid: int | None
    due_in: float | None
    why: str


def session_info(info: Info) -> SessionInfo:
    fields = msgspec.structs.asdict(info)
    fields["questions"] = [readable(question) for question in info.questions]
    fields["config"] = readable(info.config)
    fields["report"] = {name: readable(value) for name, value in info.report.items()}
    return SessionInfo(**fields)


def readable(data: bytes) -> Any:
    """Another client's value that Python cannot hold must not break this one: it stays bytes."""
    try:
        return unpack(data)
    except RemoorError:
        return data


def result_of(ended: bytes) -> Any:
    outcome = unpack(ended)
    if outcome["status"] != "completed":
        raise TurnError(outcome["status"], outcome["error"] or "the turn did not complete")
    return outcome["value"]


INTERRUPTED = splice(
    status="interrupted",
    value=None,
    error="the supervisor was replaced by one that does not know this turn; it may have run",
)
