"""What a grant may see. `permissions.py` has what it may ask for.

Two things are taken out of the messages to a client: keys and names outside its `prefix` and, with
`errors=False`, whatever may quote an exception. The front-end passes each message through a `View`.
Only log entries are filtered earlier, by their reader, because its credit must be counted in the
bytes that the client really gets.
"""

import itertools
import secrets
from collections.abc import Iterable
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace

from remoor._log import log
from remoor.actors.permissions import reaches, within_prefix
from remoor.protocol import client as c
from remoor.protocol.grant import Grant
from remoor.protocol.values import EMPTY, splice

MAY_QUOTE_EXCEPTIONS = {
    "failed": "the agent failed",
    "interrupted": "the agent was interrupted",
    "unavailable": "this cannot be served now",
}
"""The statuses of turns and the codes of refusals whose text is hidden, and what replaces it.
The others have only sentences of our own, about what the client itself has sent."""

Refusal = TypeVar("Refusal", c.Refused, c.Detached)


class _Ending(msgspec.Struct):
    status: str


class _Question(msgspec.Struct):
    session: str


class _ToolError(msgspec.Struct):
    type: Literal["tool_result"]
    id: str
    error: str


_split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_decode_tool_error = msgspec.msgpack.Decoder(_ToolError).decode
_decode_ending = msgspec.msgpack.Decoder(_Ending).decode
_decode_question = msgspec.msgpack.Decoder(_Question).decode


def sees_all(grant: Grant) -> bool:
    return grant.errors and not grant.prefix


class View:
    """Filters the messages of one connection whose grant does not see all."""

    def __init__(self, grant: Grant) -> None:
        self._grant = grant
        self._last_hidden = ("", "")
        """A message and its reference. A client that keeps asking does not fill the log."""

    def show(self, message: object) -> object:
        """Return the message, or a copy of it that has only what the grant may see."""
        grant = self._grant
        match message:
            case c.Opened(facts=c.Facts() as facts) | c.Changed(facts=facts):
                return replace(message, facts=within_prefix(facts, grant))
            case c.Infos(infos=infos) if grant.prefix:
                return replace(message, infos=[_info(grant, info) for info in infos])
            case c.Turns(turns=turns) if not grant.errors:
                return replace(message, turns=[_summary(turn) for turn in turns])
            case c.Outcome(data=data, turn=turn) if not grant.errors:
                return replace(message, data=_ending(data, turn))
            case c.Refused(retry=False) if not grant.errors:
                return self._refusal(message)
            case c.Detached() if not grant.errors:
                return self._refusal(message)
        return message

    def _refusal(self, refusal: Refusal) -> Refusal:
        if refusal.code not in MAY_QUOTE_EXCEPTIONS:
            return refusal
        if self._last_hidden[0] != refusal.message:
            self._last_hidden = refusal.message, secrets.token_hex(8)
            who = {"tenant": self._grant.tenant, "user": self._grant.user}
            log.warning(
                "error hidden", reference=self._last_hidden[1], **who, error=refusal.message
            )
        return replace(refusal, message=_see_log(refusal.code, "reference", self._last_hidden[1]))


def entries_for(grant: Grant, entries: Iterable[c.Entry]) -> Iterable[c.Entry]:
    """The log entries as the grant may see them. Each keeps its place, so there is no gap."""
    if sees_all(grant):
        return entries
    return (_entry(grant, entry) for entry in entries)


def _entry(grant: Grant, entry: c.Entry) -> c.Entry:
    if entry.kind == "output":
        if grant.errors or b"tool_result" not in entry.data:  # Most outputs are never decoded.
            return entry
        outputs = _split(b"\xdd" + entry.count.to_bytes(4) + entry.data)
        return replace(entry, data=b"".join(map(_output, outputs, itertools.count(entry.seq))))
    if entry.kind == "turn_ended" and not grant.errors:
        return replace(entry, data=_ending(entry.data, entry.turn))
    if entry.kind == "question" and not _sees_question(grant, entry.data):
        return replace(entry, kind="hidden", data=EMPTY)
    return entry


def _output(data: msgspec.Raw, seq: int) -> bytes:
    """Agent frameworks put a tool's exception in the `error` of its result."""
    try:
        result = _decode_tool_error(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return bytes(data)
    result.error = f"the call did not succeed; the session's log has the cause, at seq={seq}"
    return msgspec.msgpack.encode(result)


def questions_for(grant: Grant, questions: Iterable[bytes]) -> list[bytes]:
    return [data for data in questions if _sees_question(grant, data)]


def _sees_question(grant: Grant, data: bytes) -> bool:
    """A question is also open in the ancestors of the session that asked, which may be outside."""
    return not grant.prefix or reaches(grant, _decode_question(data).session)


def _info(grant: Grant, info: c.Info) -> c.Info:
    return replace(
        info,
        names=[name for name in info.names if reaches(grant, name)],
        children=[key for key in info.children if reaches(grant, key)],
        questions=questions_for(grant, info.questions),
        parent=info.parent if info.parent and reaches(grant, info.parent) else None,
    )


def _summary(turn: c.Summary) -> c.Summary:
    return replace(turn, outcome=turn.outcome and _ending(turn.outcome, turn.id))


def _ending(data: bytes, turn: str | None) -> bytes:
    """The session has logged the turn's error under its id, so that is the reference."""
    status = _decode_ending(data).status
    if status not in MAY_QUOTE_EXCEPTIONS:
        return data
    return splice(status=status, value=None, error=_see_log(status, "turn", turn))


def _see_log(code: str, field: str, value: str | None) -> str:
    return f"{MAY_QUOTE_EXCEPTIONS[code]}; the supervisor's log has the cause, at {field}={value!r}"
