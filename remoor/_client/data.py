"""What a client's calls return."""

from typing import Any, TypeVar

import msgspec

from remoor.protocol.client import DEFAULT_AGENT, Info, ScheduleInfo, Summary
from remoor.protocol.errors import RemoorError, TurnError
from remoor.protocol.values import LARGE_VALUE, Packed, members, splice, unpack

T = TypeVar("T")


class Event(msgspec.Struct, frozen=True):
    """One event in a session's log.

    Attributes:
        seq: 1, 2, 3... within the session's incarnation. A `gap` takes no number of its own.
        cursor: Give it to `Session.events` to go on after this event.
        kind: `turn_queued`, `turn_started`, `steered`, `output`, `question`, `question_settled`,
            `turn_ended`, `reloaded`, `closed`, `hidden` or `gap`. Ignore kinds that you do not
            know.
        turn: The id of the turn that it belongs to, or None.
        data: For an `output`, the value that the agent emitted. Otherwise a dict: a `question`
            has `id` and `value`, and a `turn_ended` has `status`, `value` and `error`.
        time: When the supervisor logged it, in Unix time. None for a `gap`, and for an event that
            a version without times stored.
        user: Who submitted, steered, answered or, for a `turn_ended`, cancelled. None if that is
            not known, and for events that no person causes.
    """

    seq: int
    cursor: str
    kind: str
    turn: str | None
    data: Any
    time: float | None = None
    user: str | None = None


class SessionInfo(msgspec.Struct, frozen=True):
    """A description of a session at one moment, from `Client.inspect` or `Client.sessions`.

    Attributes:
        key: The session's key.
        id: The id of this incarnation of the key.
        state: `idle`, `running`, `waiting` (its durable turn is suspended), `reloading`,
            `closing` or `hibernated`.
        owners: How many owners are attached.
        viewers: How many viewers are attached.
        turn: The id of the running turn, or None.
        queued: The ids of the turns that wait.
        names: The names that point to it.
        holds: The reasons of its holds.
        children: The keys of up to 256 of its children, the loaded ones first.
        questions: The open questions, as the data of their events.
        cursor: The cursor of the newest event in its log.
        last_active: When it last had work, in Unix time.
        parent: The key of its parent, or None.
        config: Its config.
        report: The fields set by `report`.
        pid: The process that runs its agent, or None.
        due_in: Seconds to its next deadline, or None.
        why: A sentence that says what keeps it alive, and what happens next.
        agent: The name of its agent.
        schedules: Its schedules, the earliest first, as dicts with `id`, `next` (a Unix time) and
            `user`.
        steps: If the running turn is durable, the names of its last 10 finished steps, in order.
    """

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
    agent: str = DEFAULT_AGENT
    schedules: list[ScheduleInfo] = msgspec.field(default_factory=list)
    steps: list[str] = msgspec.field(default_factory=list)


class TurnInfo(msgspec.Struct, frozen=True):
    """One turn of a session, from `Session.turns`. A field that was not kept is None.

    Attributes:
        id: The turn's id. `Session.turn(id).outputs()` gives what its agent emitted.
        number: 1, 2, 3... in the order in which the session accepted its turns.
        input: What was submitted.
        status: `queued`, `running`, `completed`, `failed`, `cancelled`, `timed_out` or
            `interrupted`.
        value: What the agent returned, if the turn completed.
        error: Why it ended, if it did not complete.
        user: Who submitted it, if that is known.
        submitted: When it was accepted, in Unix time.
        started: When the agent got it, or None if it has not.
        ended: When it ended, or None if it has not.
        replaced: Whether a submit with `replaces` has taken the session back to before it.
        cursor: The place just before its first event, for `Session.events`.
    """

    id: str
    number: int
    input: Any
    status: str | None
    value: Any
    error: str | None
    user: str | None
    submitted: float | None
    started: float | None
    ended: float | None
    replaced: bool
    cursor: str


class Page(list[T]):
    """A list that is one page of a longer one.

    Attributes:
        next: What to pass as `after` to get the next page, or None if this is the last.
    """

    next: str | None = None


def session_info(info: Info, keep_packed: bool) -> SessionInfo:
    fields = msgspec.structs.asdict(info)
    fields["questions"] = [unpack_or_bytes(question, keep_packed) for question in info.questions]
    fields["config"] = unpack_or_bytes(info.config, keep_packed)
    fields["report"] = {name: unpack_or_bytes(value) for name, value in info.report.items()}
    return SessionInfo(**fields)


def turn_info(turn: Summary, keep_packed: bool) -> TurnInfo:
    fields = msgspec.structs.asdict(turn)
    outcome = members(fields.pop("outcome") or _UNKNOWN)
    for name in ("status", "value", "error"):
        fields[name] = unpack_or_bytes(bytes(outcome[name]), keep_packed and name == "value")
    fields["input"] = turn.input and unpack_or_bytes(turn.input, keep_packed)
    return TurnInfo(**fields)


def unpack_or_bytes(data: bytes, keep_packed: bool = False) -> Any:
    """Unpack a value, or return its bytes if Python cannot hold it.

    A client in another language can send such a value (a map with maps as keys, say), and that
    must not stop this client from reading the log. With `keep_packed`, a large value is `Packed`.
    """
    if keep_packed and len(data) > LARGE_VALUE:
        return Packed(data)
    try:
        return unpack(data)
    except RemoorError:
        return data


def outcome_of(ended: bytes, keep_packed: bool = False) -> dict[str, Any]:
    """Unpack the data of a `turn_ended`. With `keep_packed`, a large result is `Packed`."""
    if keep_packed and len(ended) > LARGE_VALUE:
        packed = members(ended).items()
        return {name: unpack_or_bytes(bytes(data), name == "value") for name, data in packed}
    outcome: dict[str, Any] = unpack(ended)
    return outcome


def result_of(ended: bytes, keep_packed: bool = False) -> Any:
    """The result in the data of a `turn_ended`. Raises `TurnError` unless the turn completed."""
    outcome = outcome_of(ended, keep_packed)
    if outcome["status"] != "completed":
        raise TurnError(outcome["status"], outcome["error"] or "the turn did not complete")
    return outcome["value"]


_UNKNOWN = splice(status=None, value=None, error=None)

INTERRUPTED = splice(
    status="interrupted",
    value=None,
    error="the supervisor was replaced by one that does not know this turn; it may have run",
)
"""The `turn_ended` that the client makes up for a turn whose store is gone."""
