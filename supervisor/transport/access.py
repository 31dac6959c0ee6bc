"""Who a connection is, and whether its requests are well formed."""

import asyncio
import hashlib
import hmac
import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from remoor._log import log
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.values import check, check_report, is_dict

Credentials = TypeVar("Credentials")
Verdict = str | Grant | None
Auth = Mapping[str, str | Grant] | Callable[[str], Verdict | Awaitable[Verdict]]


def check_auth(auth: object) -> None:
    if isinstance(auth, Mapping):
        for token, verdict in auth.items():
            if not isinstance(token, str) or not token or as_grant(verdict) is None:
                raise RemoorError("invalid", "auth must map non-empty tokens to tenants or Grants")
    elif auth is not None and not callable(auth):
        raise RemoorError(
            "invalid", f"auth must be a dict or a function, not {type(auth).__name__}"
        )


async def authenticate(auth: Auth | None, token: str | None) -> Grant | None:
    if auth is None or not token:
        return None
    if isinstance(auth, Mapping):
        # All digests have one length and every entry is compared, so the time reveals no token.
        given = _digest(token)
        matches = [v for known, v in auth.items() if hmac.compare_digest(_digest(known), given)]
        return as_grant(matches[0]) if matches else None
    try:
        return as_grant(await call_auth(auth, token))
    except Exception as exc:
        log.error("auth failed", error=type(exc).__name__)  # Its message may quote the token.
        raise RemoorError("unavailable", "the token could not be checked; try again") from None


async def call_auth(
    auth: Callable[[Credentials], Verdict | Awaitable[Verdict]], credentials: Credentials
) -> Verdict:
    """Call the operator's function. A plain one runs on a thread, because it may block."""
    is_async = any(map(inspect.iscoroutinefunction, (auth, type(auth).__call__)))
    verdict = auth(credentials) if is_async else await asyncio.to_thread(auth, credentials)
    return await verdict if inspect.isawaitable(verdict) else verdict


def screen(request: c.Request, limit: int) -> None:
    """Refuse what is malformed or too large, before any actor sees it."""
    traits = request.traits
    for field in traits.values:
        check(getattr(request, field), limit)
    if traits.config and (config := getattr(request, traits.config)) is not None:
        check(config, limit)
    match request:
        case c.Submit(meta=c.Metadata() as meta) | c.Answer(meta=c.Metadata() as meta):
            _screen_context(meta.context)
        case c.Report(fields=fields):
            _screen_report(fields, limit)
        case c.Open():
            _screen_open(request, limit)


def _screen_open(m: c.Open, limit: int) -> None:
    if m.resume is None and ((m.key is None) == (m.name is None) or m.name_version):
        raise RemoorError("invalid", "give a key or a name, not both")
    if m.resume and (m.key is None or (m.name is None) != (m.name_version is None)):
        raise RemoorError("invalid", "to resume, give the key, and the name_version with any name")
    if m.takeover and m.role != "owner":
        raise RemoorError("forbidden", "only an owner can take a session over")
    if m.on_disconnect and m.role == "viewer":
        raise RemoorError("forbidden", "a viewer cannot set on_disconnect")
    if m.fork and (m.name or m.parent or m.agent or m.config or m.resume or m.role == "viewer"):
        raise RemoorError("invalid", "a fork takes only a key, and a role that may write")
    if m.resume and (facts := m.resume.facts):
        check(facts.config, limit)
        _screen_report(facts.report, limit)
        if len(facts.names) > c.MAX_NAMES:
            raise RemoorError("too_large", f"a session has at most {c.MAX_NAMES} names")


def _screen_context(context: bytes | None) -> None:
    if context is None:
        return
    if len(context) > c.MAX_CONTEXT_BYTES:
        raise RemoorError("too_large", f"a context has at most {c.MAX_CONTEXT_BYTES} bytes")
    check(context, c.MAX_CONTEXT_BYTES)
    if not is_dict(context):
        raise RemoorError("invalid", "a context must be a dict")


def _screen_report(fields: dict[str, bytes], limit: int) -> None:
    check_report(fields)
    for value in fields.values():
        check(value, limit)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="surrogatepass")).digest()


def as_grant(verdict: object) -> Grant | None:
    if isinstance(verdict, str):
        return Grant(verdict)
    return verdict if isinstance(verdict, Grant) else None
