"""Who is asking: the `Host` and `Origin` checks, tokens, and the browser's cookie."""

import base64
import inspect
import ipaddress
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response

from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant

if TYPE_CHECKING:
    from remoor import Supervisor

Verdict = str | Grant | None
Auth = Callable[[Any], Verdict | Awaitable[Verdict]]

MAX_COOKIE_BYTES = 4000
_CODE_OF_STATUS = {401: "unauthorized", 429: "capacity", 503: "unavailable"}


class Access:
    def __init__(
        self,
        supervisor: "Supervisor",
        auth: Auth | None,
        hosts: Collection[str] | None,
        origins: Collection[str],
    ) -> None:
        self._supervisor = supervisor
        self._auth = auth
        self._hosts = None if hosts is None else {host.lower() for host in hosts}
        self._origins = origins

    def check_host(self, request: HTTPConnection) -> None:
        """Against DNS rebinding, by which a stranger's page reaches a local server as its own."""
        name, _ = _split(request.headers.get("host", ""))
        if self._hosts is not None:
            allowed = name in self._hosts or "*" in self._hosts
        elif self._auth is None and "x-forwarded-host" in request.headers:
            allowed = True  # A local proxy. A page that forges the header still has no token.
        else:
            server = request.scope.get("server") or ("",)
            allowed = _is_local(name) or not _is_local(server[0])
        if not allowed:
            raise RemoorError(
                "forbidden",
                f"the Host {name!r:.80} is not served; list it in the app's hosts=, or have the"
                " proxy set X-Forwarded-Host",
            )

    def check_origin(self, request: HTTPConnection) -> None:
        """Refuse what another site's page made a browser send. Programs send neither header."""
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
            verdict = await _ask(self._auth, request)
        elif token := _bearer(request) or _remembered(request):
            verdict = await self._supervisor._authenticate(token)
        else:
            raise RemoorError("unauthorized", "send a token, as 'Authorization: Bearer TOKEN'")
        if not verdict:
            raise RemoorError("unauthorized", "the credentials are missing or refused")
        return verdict if isinstance(verdict, Grant) else Grant(verdict)

    def remember(self, request: Request, response: Response) -> None:
        """Put the request's token in a cookie, which `EventSource` does send.

        The cookie holds the token itself, so it works on the next supervisor and on every node,
        and dies with the token. It names no path: a browser then confines it to the folder of
        this route, whatever prefix a proxy has stripped.
        """
        if self._auth is None and (token := _bearer(request)):
            value = base64.urlsafe_b64encode(token.encode()).decode().rstrip("=")
            if len(value) > MAX_COOKIE_BYTES:
                raise RemoorError("too_large", "the token is too long for a cookie")
            _set_cookie(request, response, value, max_age=None)

    def forget(self, request: Request, response: Response) -> None:
        _set_cookie(request, response, "", max_age=0)


async def _ask(auth: Auth, request: HTTPConnection) -> Verdict:
    try:
        verdict = auth(request)
        return await verdict if inspect.isawaitable(verdict) else verdict
    except HTTPException as exc:
        code = _CODE_OF_STATUS.get(exc.status_code, "forbidden")
        raise RemoorError(code, str(exc.detail)) from None


def _bearer(request: HTTPConnection) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        return None
    return token.encode("latin-1").strip().decode(errors="replace")


def _remembered(request: HTTPConnection) -> str | None:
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


def _is_local(name: str) -> bool:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")
    return address.is_loopback or address.is_unspecified
