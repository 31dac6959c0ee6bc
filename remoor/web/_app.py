"""The ASGI app: every request passes the guards, and then finds its route."""

import asyncio
from collections.abc import Collection
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from remoor.protocol.errors import RemoorError
from remoor.web._access import Access, Auth
from remoor.web._endpoint import Endpoint
from remoor.web._json import Problem, refusal, reply
from remoor.web._metrics import Metrics
from remoor.web._pages import page
from remoor.web._routes import ROUTES
from remoor.web._schema import openapi
from remoor.web._socket import SocketRoute
from remoor.web._stream import come_back, listens

if TYPE_CHECKING:
    from remoor import Supervisor


def app(
    supervisor: "Supervisor",
    *,
    auth: Auth | None = None,
    hosts: Collection[str] | None = None,
    origins: Collection[str] = (),
    metrics_tenants: Collection[str] | None = None,
) -> "WebApp":
    """An ASGI app to serve or mount. It may be built before the supervisor is entered.

    `auth` maps a request to a tenant, a `Grant` or None; without it, the supervisor's tokens
    apply. `hosts` are the names to answer to, `origins` the other sites whose pages may call,
    and `metrics_tenants` the tenants that may read `/metrics` (None: all).
    """
    lists = {"hosts": hosts, "origins": origins, "metrics_tenants": metrics_tenants}
    for name, value in lists.items():
        if isinstance(value, str):
            raise RemoorError("invalid", f"{name} must be a list, such as [{value!r}]")
    if auth is not None and not callable(auth):
        raise RemoorError("invalid", "auth must be a function; give tokens to Supervisor(auth=)")
    return WebApp(supervisor, Access(supervisor, auth, hosts, origins), origins, metrics_tenants)


class WebApp:
    def __init__(
        self,
        supervisor: "Supervisor",
        access: Access,
        origins: Collection[str],
        metrics_tenants: Collection[str] | None,
    ) -> None:
        self._supervisor = supervisor
        self._access = access
        self._metrics_tenants = metrics_tenants
        cors = Middleware(
            CORSMiddleware,
            allow_origins=list(origins),
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["etag"],
            allow_credentials=True,
        )
        self._reads: set[asyncio.Task[None]] = set()
        endpoints = [Endpoint(supervisor, access, route, self._reads) for route in ROUTES]
        self._routed = Starlette(
            routes=[
                *(routing.Route(e.route.path, e, methods=[e.route.method]) for e in endpoints),
                routing.WebSocketRoute("/v1/ws", SocketRoute(supervisor, access)),
                routing.Route("/v1/ws", _not_upgraded),
                routing.Route("/v1/login", self._login, methods=["GET", "POST", "DELETE"]),
                routing.Route("/metrics", self._metrics),
                routing.Route("/healthz", self._health),
                routing.Route("/readyz", self._readiness),
                routing.Route("/openapi.json", self._schema),
                routing.Route("/", page),
                routing.Route("/{name}", page),
            ],
            middleware=[cors] if origins else [],
            exception_handlers={RemoorError: _refuse, HTTPException: _refuse},
        )
        self._routed.router.redirect_slashes = False

    def end_streams(self) -> None:
        """End the open event streams, which would otherwise keep a server from shutting down."""
        for task in self._reads:
            task.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            path = _encoded_path(scope)
            scope = {**scope, "path": scope.get("root_path", "") + path}
            try:
                self._guard(HTTPConnection(scope), path)
            except RemoorError as exc:
                if scope["type"] == "websocket":
                    return await send({"type": "websocket.close", "code": 1008})
                return await refusal(exc)(scope, receive, send)
        return await self._routed(scope, receive, send)

    def _guard(self, request: HTTPConnection, path: str) -> None:
        if path not in ("/healthz", "/readyz"):  # Probes come under any name.
            self._access.check_host(request)
        if path.startswith(("/v1/", "/metrics")):  # Other sites may link to the console.
            self._access.check_origin(request)

    async def _login(self, request: Request) -> Response:
        if request.method == "DELETE":
            response = Response(status_code=204)
            self._access.forget(request, response)
            return response
        response = reply(await self._access.grant(request))
        if request.method == "POST":
            self._access.remember(request, response)
        return response

    async def _metrics(self, request: Request) -> Response:
        grant = await self._access.grant(request)
        if self._metrics_tenants is not None and grant.tenant not in self._metrics_tenants:
            raise RemoorError("forbidden", "this tenant is not one of metrics_tenants")
        return Response(generate_latest(Metrics(self._supervisor)), media_type=CONTENT_TYPE_LATEST)

    async def _health(self, _: Request) -> Response:
        return reply({"status": "ok"})

    async def _readiness(self, _: Request) -> Response:
        if not self._supervisor.ready:
            raise RemoorError("unavailable", "the supervisor is not accepting new work")
        return reply({"status": "ready"})

    async def _schema(self, request: Request) -> Response:
        return reply(openapi(quote(request.scope.get("root_path", ""))))


async def _not_upgraded(_: Request) -> Response:
    raise RemoorError("invalid", "this route is a WebSocket; a proxy must pass on the upgrade")


async def _refuse(request: Request, exc: Exception) -> Response:
    if isinstance(exc, RemoorError):
        return come_back() if exc.retryable and listens(request) else refusal(exc)
    if isinstance(exc, HTTPException) and exc.status_code == 405:
        message = f"this route does not take {request.method}; see /openapi.json"
        return reply(Problem("invalid", message, retryable=False), 405, {"allow": _allow(request)})
    return refusal(RemoorError("not_found", "no such route; /openapi.json lists them"))


def _allow(request: Request) -> str:
    """The methods of all the routes with this path. Starlette names only the first one's."""
    path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    routes = [route for route in request.app.routes if isinstance(route, routing.Route)]
    methods = {m for route in routes if route.path_regex.match(path) for m in route.methods or ()}
    return ", ".join(sorted(methods))


def _encoded_path(scope: Scope) -> str:
    """The path below the mount point as it was sent. Servers decode `%2F` before routing, which
    would cut a key in two."""
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    raw: str = (scope.get("raw_path") or b"").partition(b"?")[0].decode(errors="replace")
    # A proxy may have stripped some of the prefix, so try each place where it could end.
    segments = raw.split("/", scope.get("root_path", "").count("/") + 1)
    for start in range(len(segments) - 1, 0, -1):
        if unquote(tail := "/" + "/".join(segments[start:])) == path:
            return tail
    return quote(path)
