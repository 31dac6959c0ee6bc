"""Who a connection is, and which requests it may make at all."""

import asyncio
import hashlib
import hmac
import inspect
from collections.abc import Awaitable, Callable, Mapping

from remoor._log import log
from remoor.actors.session.names import MAX_NAMES
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.values import EMPTY, check, check_report

Verdict = str | Grant | None
Auth = Mapping[str, str | Grant] | Callable[[str], Verdict | Awaitable[Verdict]]

_READING = (c.List, c.Inspect, c.Await, c.Read, c.Credit, c.Unread, c.Detach, c.Open)


def check_auth(auth: object) -> None:
    if isinstance(auth, Mapping):
        for token, verdict in auth.items():
            if not isinstance(token, str) or not token or _grant(verdict) is None:
                raise RemoorError("invalid", "auth must map non-empty tokens to tenants or Grants")
    elif auth is not None and not callable(auth):
        raise RemoorError(
            "invalid", f"auth must be a dict or a function, not {type(auth).__name__}"
        )


async def authenticate(auth: Auth | None, token: str | None) -> Grant | None:
    if auth is None or not token:
        return None
    if isinstance(auth, Mapping):
        # Digests have one length, and no entry is skipped: the time taken says nothing.
        given = _digest(token)
        matches = [v for known, v in auth.items() if hmac.compare_digest(_digest(known), given)]
        return _grant(matches[0]) if matches else None
    try:
        waits = inspect.iscoroutinefunction(auth)
        verdict = auth(token) if waits else await asyncio.to_thread(auth, token)
        return _grant(await verdict if inspect.isawaitable(verdict) else verdict)
    except Exception as exc:
        log.error("auth failed", error=type(exc).__name__)  # Its message may quote the token.
        raise RemoorError("unavailable", "the token could not be checked; try again") from None


def screen(request: c.Request, grant: Grant, limit: int) -> None:
    """Refuse what is malformed or beyond the grant, before any actor sees it."""
    if grant.readonly and not isinstance(request, _READING):
        raise _read_only()
    match request:
        case c.Submit(input=value) | c.Answer(value=value):
            check(value, limit)
        case c.Reconfigure(config=bytes(config)):
            _screen_config(config, grant, limit)
        case c.Report(fields=fields):
            _screen_report(fields, limit)
        case c.Unname():
            raise RemoorError("forbidden", "only a node may send unname")
        case c.Open():
            _screen_open(request, grant, limit)


def _screen_open(m: c.Open, grant: Grant, limit: int) -> None:
    if grant.readonly and m.role != "viewer":
        raise _read_only()
    if m.resume is None and ((m.key is None) == (m.name is None) or m.stamp):
        raise RemoorError("invalid", "give a key or a name, not both")
    if m.resume and (m.key is None or (m.name is None) != (m.stamp is None)):
        raise RemoorError("invalid", "to resume, give the key, and the stamp with any name")
    if m.takeover and m.role != "owner":
        raise RemoorError("forbidden", "only an owner can take a session over")
    if m.on_disconnect and m.role == "viewer":
        raise RemoorError("forbidden", "a viewer cannot set on_disconnect")
    if m.config is not None:
        _screen_config(m.config, grant, limit)
    if m.resume and (facts := m.resume.facts):
        check(facts.config, limit)
        _screen_report(facts.report, limit)
        if len(facts.names) > MAX_NAMES:
            raise RemoorError("too_large", f"a session has at most {MAX_NAMES} names")
        if m.role != "owner" or not (grant.configure or facts.config == EMPTY):
            m.resume.facts = None  # Like a viewer, it waits for an owner who may recreate it.


def _screen_config(config: bytes, grant: Grant, limit: int) -> None:
    if not grant.configure:
        raise RemoorError("forbidden", "this token may not set a config")
    check(config, limit)


def _screen_report(fields: dict[str, bytes], limit: int) -> None:
    check_report(fields)
    for value in fields.values():
        check(value, limit)


def _read_only() -> RemoorError:
    return RemoorError("forbidden", "this token is read-only; open sessions with role='viewer'")


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="surrogatepass")).digest()


def _grant(verdict: object) -> Grant | None:
    if isinstance(verdict, str):
        return Grant(verdict)
    return verdict if isinstance(verdict, Grant) else None
