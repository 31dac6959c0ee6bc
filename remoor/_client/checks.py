"""Checks of a call's arguments. A supervisor ends a connection that sends a malformed field."""

import math
import re
from datetime import datetime
from typing import Any, get_args

from remoor.protocol.client import MAX_CONTEXT_BYTES, Timing
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import check_text, is_dict, pack

_IS_POSITION = re.compile("[^\ud800-\udfff]{0,512}").fullmatch


def check_texts(**texts: str | None) -> None:
    """Raise `invalid` unless each of these is None, or can be a key, a name or an id."""
    for what, text in texts.items():
        if text is not None:
            check_text(f"the {what}", text)


def check_prefix(prefix: str) -> None:
    if prefix != "":
        check_text("a prefix that is not empty", prefix)


def check_choice(what: str, value: object, choices: Any) -> None:
    """Raise `invalid` unless `value` is a member of the `Literal` type `choices`."""
    if not isinstance(value, str) or value not in choices.__args__:
        listed = ", ".join(map(repr, get_args(choices)))
        raise RemoorError("invalid", f"{what} must be one of {listed}, not {value!r:.80}")


def check_count(what: str, value: object) -> None:
    """Raise `invalid` unless `value` is a whole number from 1 to 2**53."""
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= 2**53:
        raise RemoorError("invalid", f"{what} must be a whole number from 1, not {value!r:.80}")


def check_page(limit: object, after: object) -> None:
    if limit is not None:
        check_count("limit", limit)
    if after is not None and not (isinstance(after, str) and _IS_POSITION(after)):
        raise RemoorError("invalid", "after must be the `next` of a page")


def check_seconds(what: str, value: object) -> None:
    """Raise `invalid` unless `value` is None or a number that is not negative."""
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= math.inf:
        raise RemoorError("invalid", f"{what} must be a number of seconds, not {value!r:.80}")


def pack_context(context: object) -> bytes | None:
    """Pack a context, if there is one. An error says nothing of what is in it, not even a key."""
    if context is None:
        return None
    try:
        data, code = pack(context, MAX_CONTEXT_BYTES), "invalid"
        if is_dict(data):
            return data
    except RemoorError as exc:
        code = exc.code
    # This is raised outside the `except`, so that no traceback has the first error chained to it.
    why = f"context must be a dict of values that can be sent, of at most {MAX_CONTEXT_BYTES} bytes"
    raise RemoorError(code, why)


def checked_timing(
    after: float | None, at: float | datetime | None, every: float | None, cron: str | None, tz: str
) -> Timing:
    """Check only what it takes to send a schedule's times. The supervisor checks the rest."""
    if isinstance(at, datetime):
        if at.utcoffset() is None:
            raise RemoorError("invalid", "at is a datetime with no time zone; give it a tzinfo")
        at = at.timestamp()
    for what, seconds in (("after", after), ("at", at), ("every", every)):
        check_seconds(what, seconds)
    if cron is not None:
        check_text("cron", cron)
    check_text("tz", tz)
    # MessagePack has no room for a very large int, and any such time is refused as too far ahead.
    after, at, every = (n if n is None else float(min(n, 1e18)) for n in (after, at, every))
    return Timing(after, at, every, cron, tz)
