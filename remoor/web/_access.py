"""Authenticates requests: the `Host` and `Origin` checks, tokens, and the browser's cookie."""

import base64
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response

from remoor.protocol.address import is_loopback
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.policy import Policy
from remoor.supervisor.transport.access import authenticate, call_auth
from remoor.supervisor.transport.reauth import Check, Reauth, token_check
from remoor.web._backend import Backend

AuthResult = str | Grant | None
Auth = Callable[[Any], AuthResult | Awaitable[AuthResult]]

MAX_COOKIE_BYTES = 4000
_CODE_OF_STATUS = {401: "unauthorized", 429: "capacity"}


class Access:
    def __init__(
        self,
        backend: Backend,
        auth: Auth | None,
        hosts: Collection[str] | None,
        origins: Collection[str],
    ) -> None:
        self._backend = backend
        self._auth = auth
        self._hosts = None if hosts is None else {host.lower() for host in hosts}
        self._origins = origins

    def check_host(self, request: HTTPConnection) -> None:
        """Refuse a `Host` that is not ours. Otherwise another site could point its own name at
        127.0.0.1 (DNS rebinding), and its pages could then call a local server."""
        name, _ = _split(request.headers.get("host", ""))
        if self._hosts is not None:
            allowed = name in self._hosts or "*" in self._hosts
        elif self._auth is None and "x-forwarded-host" in request.headers:
            # This came through a local proxy. A page that forges the header still has no token.
            allowed = True
        else:
            server = request.scope.get("server") or ("",)
            allowed = is_loopback(name) or not is_loopback(server[0])
        if not allowed:
            raise RemoorError(
                "forbidden",
                f"the Host {name!r:.80} is not served; list it in the app's hosts=, or have the"
                " proxy set X-Forwarded-Host",
            )

    def check_origin(self, request: HTTPConnection) -> None:
        """Refuse a request that another site's page made a browser send, with the user's cookie.

        Programs other than browsers send neither `Origin` nor `Sec-Fetch-Site`, and pass.
        """
        headers = request.headers
        origin, site = headers.get("origin"), headers.get("sec-fetch-site")
        if origin in self._origins:
            return
        if site is not None:
            allowed = site in ("same-origin", "none")
        else:
            ours = (headers.get("host"), headers.get("x-forwarded-host"))
            allowed = origin is None or origin.partition("://")[2] in ours
        if not allowed:
            raise RemoorError(
                "forbidden", "this origin may not call; list it in the app's origins="
            )

    async def grant(self, request: HTTPConnection) -> Grant:
        if self._auth:
            result = await _call_auth(self._auth, request)
        elif token := _token(request):
            result = await authenticate(self._backend.tokens, token)
        else:
            raise RemoorError("unauthorized", "send a token, as 'Authorization: Bearer TOKEN'")
        if not result:
            raise RemoorError("unauthorized", "the credentials are missing or refused")
        return result if isinstance(result, Grant) else Grant(result)

    def reauth(
        self,
        request: HTTPConnection,
        grant: Grant,
        policy: Policy,
        end: Callable[[RemoorError], None],
    ) -> Reauth:
        """Check a request's credentials again and again, until the result is closed."""
        check: Check | None = None
        if not self._auth:
            check = token_check(self._backend.tokens, policy, _token(request) or "")
        elif policy.reauth_functions:
            check = partial(self._grant_or_none, request)
        return Reauth(check, grant, policy.reauth, end)

    async def _grant_or_none(self, request: HTTPConnection) -> Grant | None:
        try:
            return await self.grant(request)
        except RemoorError as exc:
            if exc.code in ("unauthorized", "forbidden"):
                return None
            raise

    def set_login_cookie(self, request: Request, response: Response) -> None:
        """Put the request's token in a cookie, because an `EventSource` cannot set a header.

        The cookie holds the token itself, so it works on the next supervisor and on every node,
        and dies with the token. It names no path: a browser then confines it to the folder of
        this route, whatever prefix a proxy has stripped.
        """
        if self._auth is None and (token := _bearer(request)):
            value = base64.urlsafe_b64encode(token.encode()).decode().rstrip("=")
            if len(value) > MAX_COOKIE_BYTES:
                raise RemoorError("too_large", "the token is too long for a cookie")
            _set_cookie(request, response, value, max_age=None)

    def clear_login_cookie(self, request: Request, response: Response) -> None:
        _set_cookie(request, response, "", max_age=0)


async def _call_auth(auth: Auth, request: HTTPConnection) -> AuthResult:
    try:
        return await call_auth(auth, request)
    except HTTPException as exc:
        status = exc.status_code
        code = _CODE_OF_STATUS.get(status, "unavailable" if status >= 500 else "forbidden")
        raise RemoorError(code, str(exc.detail)) from None


def _token(request: HTTPConnection) -> str | None:
    return _bearer(request) or _token_in_cookie(request)


def _bearer(request: HTTPConnection) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        return None
    return token.encode("latin-1").strip().decode(errors="replace")


def _token_in_cookie(request: HTTPConnection) -> str | None:
    with suppress(ValueError):
        value = request.cookies.get(_cookie_name(request), "")
        return base64.urlsafe_b64decode(value + "==").decode()
    return None


def _set_cookie(request: Request, response: Response, value: str, max_age: int | None) -> None:
    page = request.headers.get("origin", request.scope["scheme"])
    response.set_cookie(
        _cookie_name(request),
        value,
        max_age=max_age,
        path=None,
        secure=page.startswith("https"),
        httponly=True,
        samesite="strict",
    )


def _cookie_name(request: HTTPConnection) -> str:
    """Cookies ignore ports, so two supervisors on one host would overwrite each other's."""
    _, port = _split(request.headers.get("host", ""))
    return f"remoor-{port}" if port else "remoor"


def _split(authority: str) -> tuple[str, int | None]:
    try:
        parts = urlsplit(f"//{authority}")
        return parts.hostname or "", parts.port
    except ValueError:
        return "", None
