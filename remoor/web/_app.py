"""The ASGI app: it checks each request's `Host` and `Origin`, and then routes it."""

from collections.abc import Collection, Mapping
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
from remoor.protocol.grant import Grant
from remoor.supervisor.transport.access import check_auth
from remoor.web._access import Access, Auth
from remoor.web._backend import Backend, LocalBackend
from remoor.web._calls import Shared
from remoor.web._endpoint import Endpoint
from remoor.web._json import Problem, refusal, reply
from remoor.web._metrics import Metrics
from remoor.web._pages import page_routes
from remoor.web._routes import ROUTES
from remoor.web._schema import openapi
from remoor.web._socket import SocketRoute
from remoor.web._stream import empty_stream, is_event_source

if TYPE_CHECKING:
    from remoor import Supervisor


def app(
    supervisor: "Supervisor | str",
    *,
    auth: Auth | Mapping[str, str | Grant] | None = None,
    hosts: Collection[str] | None = None,
    origins: Collection[str] = (),
    metrics_tenants: Collection[str] | None = None,
) -> "WebApp":
    """Return an ASGI app with the REST routes, event streams, WebSocket, metrics and console.

    Serve it, or mount it in your own app. Given a `Supervisor`, it must run on that one's event
    loop. Given an address, it may run in any number of processes of the supervisor's user.

        app = remoor.web.app("ipc:///run/remoor/socket", auth=grant_of_request)

    Args:
        supervisor: The supervisor to serve, or the `ipc://` address of one in another process.
            It need not be running yet.
        auth: A function, async or plain, from a Starlette request to a tenant's name, a `Grant`,
            or None to refuse. By default, requests carry one of the supervisor's tokens. An
            address needs `auth`, which may then also be a dict of tokens, as for `Supervisor`.
        hosts: The `Host` names to answer to, or `["*"]` for any. By default a server on loopback
            answers only to local names, and any other server to all.
        origins: Other sites, such as `"https://app.example"`, whose pages may call.
        metrics_tenants: The tenants that may read `/metrics`. By default, all.

    Raises:
        RemoorError: `invalid` for a bad argument.
    """
    lists = {"hosts": hosts, "origins": origins, "metrics_tenants": metrics_tenants}
    for name, value in lists.items():
        if isinstance(value, str):
            raise RemoorError("invalid", f"{name} must be a list, such as [{value!r}]")
    backend = _backend(supervisor, auth)
    access = Access(backend, auth if callable(auth) else None, hosts, origins)
    return WebApp(backend, access, origins, metrics_tenants)


def _backend(
    supervisor: "Supervisor | str", auth: Auth | Mapping[str, str | Grant] | None
) -> Backend:
    if not isinstance(supervisor, str):
        if auth is not None and not callable(auth):
            why = "auth must be a function; give tokens to Supervisor(auth=)"
            raise RemoorError("invalid", why)
        return LocalBackend(supervisor)
    from remoor.web._remote import RemoteBackend  # Only this needs libzmq.

    if auth is None:
        raise RemoorError("invalid", "an app for an address needs auth: a function, or tokens")
    check_auth(auth)
    return RemoteBackend(supervisor, None if callable(auth) else auth)


class WebApp:
    """The ASGI app that `app` returns."""

    def __init__(
        self,
        backend: Backend,
        access: Access,
        origins: Collection[str],
        metrics_tenants: Collection[str] | None,
    ) -> None:
        self._backend = backend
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
        self.shared = Shared()
        endpoints = [Endpoint(backend, access, route, self.shared) for route in ROUTES]
        self._routed = Starlette(
            routes=[
                *(routing.Route(e.route.path, e, methods=[e.route.method]) for e in endpoints),
                routing.WebSocketRoute("/v1/ws", SocketRoute(backend, access)),
                routing.Route("/v1/ws", _not_upgraded),
                routing.Route("/v1/login", self._login, methods=["GET", "POST", "DELETE"]),
                routing.Route("/metrics", self._metrics),
                routing.Route("/healthz", self._health),
                routing.Route("/readyz", self._readiness),
                routing.Route("/openapi.json", self._schema),
                *page_routes(),
            ],
            middleware=[cors] if origins else [],
            exception_handlers={RemoorError: _refuse, HTTPException: _refuse},
        )
        self._routed.router.redirect_slashes = False

    def end_streams(self) -> None:
        """End the open event streams, which would otherwise keep a server from shutting down."""
        for task in self.shared.reads:
            task.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            path = _encoded_path(scope)
            scope = {**scope, "path": scope.get("root_path", "") + path}
            try:
                self._check_host_and_origin(HTTPConnection(scope), path)
            except RemoorError as exc:
                if scope["type"] == "websocket":
                    return await send({"type": "websocket.close", "code": 1008})
                return await refusal(exc)(scope, receive, send)
        return await self._routed(scope, receive, send)

    def _check_host_and_origin(self, request: HTTPConnection, path: str) -> None:
        if path not in ("/healthz", "/readyz"):  # A health probe may use any host name.
            self._access.check_host(request)
        if path.startswith(("/v1/", "/metrics")):  # Other sites may link to the console.
            self._access.check_origin(request)

    async def _login(self, request: Request) -> Response:
        if request.method == "DELETE":
            response = Response(status_code=204)
            self._access.clear_login_cookie(request, response)
            return response
        response = reply(await self._access.grant(request))
        if request.method == "POST":
            self._access.set_login_cookie(request, response)
        return response

    async def _metrics(self, request: Request) -> Response:
        grant = await self._access.grant(request)
        if self._metrics_tenants is not None and grant.tenant not in self._metrics_tenants:
            raise RemoorError("forbidden", "this tenant is not one of metrics_tenants")
        if grant.prefix:
            raise RemoorError("forbidden", "the metrics count sessions outside this token's prefix")
        metrics = Metrics(await self._backend.health())
        return Response(generate_latest(metrics), media_type=CONTENT_TYPE_LATEST)

    async def _health(self, _: Request) -> Response:
        return reply({"status": "ok"})

    async def _readiness(self, _: Request) -> Response:
        if not await self._backend.is_ready():
            raise RemoorError("unavailable", "the supervisor is not accepting new work")
        return reply({"status": "ready"})

    async def _schema(self, request: Request) -> Response:
        return reply(openapi(quote(request.scope.get("root_path", ""))))


async def _not_upgraded(_: Request) -> Response:
    raise RemoorError("invalid", "this route is a WebSocket; a proxy must pass on the upgrade")


async def _refuse(request: Request, exc: Exception) -> Response:
    if isinstance(exc, RemoorError):
        return empty_stream() if exc.retryable and is_event_source(request) else refusal(exc)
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
