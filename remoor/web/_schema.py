"""The OpenAPI document, made from the route table and the types that it names."""

import re
from collections.abc import Callable, Iterable
from importlib.metadata import PackageNotFoundError, version
from typing import Any, Literal, NamedTuple, TypedDict

import msgspec

from remoor import Event, Grant, SessionInfo
from remoor.protocol import cursor
from remoor.protocol.errors import CODES
from remoor.protocol.values import MAX_KEY_CHARS
from remoor.web._json import Problem, status_of
from remoor.web._routes import ROUTES, ChatEvents, Route, Submission
from remoor.web._schema_rules import BODY_RULES, REFERENCE
from remoor.web._stream import END
from remoor.web._stream_writer import MEDIA_TYPE

Json = dict[str, Any]


class Health(TypedDict):
    status: Literal["ok", "ready"]


class Position(TypedDict):
    """Where a stream begins or ends. It is sent only if the request accepts an event stream."""

    kind: Literal["cursor"]
    cursor: str


class _Plain(NamedTuple):
    """A route that the app serves by itself. It needs a token if it can refuse with 401."""

    method: str
    path: str
    name: str
    summary: str
    status: int
    gives: Any
    refusals: tuple[int, ...]
    headers: tuple[str, ...] = ()


_AUTH = (401, 403, 429, 503)
_COOKIE = ("Set-Cookie",)
_PLAIN_ROUTES = (
    _Plain("get", "/v1/ws", "connect", "The protocol over a WebSocket.", 101, None, (400, 403)),
    _Plain("get", "/v1/login", "inspect_grant", "What the credentials grant.", 200, Grant, _AUTH),
    _Plain(
        "post",
        "/v1/login",
        "sign_in",
        "Put the token in a cookie.",
        200,
        Grant,
        (*_AUTH, 413),
        _COOKIE,
    ),
    _Plain("delete", "/v1/login", "sign_out", "Clear that cookie.", 204, None, (403,), _COOKIE),
    _Plain("get", "/metrics", "metrics", "Counts for Prometheus.", 200, str, (400, *_AUTH)),
    _Plain("get", "/healthz", "health", "The process answers.", 200, Health, ()),
    _Plain("get", "/readyz", "readiness", "New work is accepted.", 200, Health, (400, 503)),
    _Plain("get", "/openapi.json", "schema", "This document.", 200, dict, (403,)),
)

_DESCRIPTION = (
    "Path segments are percent-encoded UTF-8, slashes included. An integer in a value must fit in"
    " 64 bits. Each GET also answers HEAD. In place of the token, a browser may send the cookie"
    " that `POST /v1/login` sets."
)
_TEXT = {"type": "string"}
_HEADERS: Json = {
    "ETag": {"description": "The session's `id`, in quotes.", "required": True, "schema": _TEXT},
    "Link": {"description": 'The next page, as `rel="next"`, if there is one.', "schema": _TEXT},
    "Retry-After": {"description": "Seconds, if it is `retryable`.", "schema": {"type": "integer"}},
    "Set-Cookie": {"description": "Unless the app has its own `auth`.", "schema": _TEXT},
    "WWW-Authenticate": {"description": "`Bearer`.", "required": True, "schema": _TEXT},
}
_STATUSES = {200: "Done.", 201: "Created.", 202: "Accepted.", 204: "There is nothing to send."}
_REFUSALS = {
    400: "BadRequest",
    401: "Unauthorized",
    403: "Forbidden",
    404: "NotFound",
    409: "Conflict",
    410: "Gone",
    413: "TooLarge",
    429: "TooManyRequests",
    502: "AgentFailed",
    503: "Unavailable",
}


def openapi(prefix: str) -> Json:
    """Return the document for an app that is mounted at `prefix`."""
    shapes = [
        shape
        for route in ROUTES
        for shape in (route.takes, route.gives, route.also_gives, route.query)
    ]
    types = [Problem, Position, *filter(None, [*shapes, *(plain.gives for plain in _PLAIN_ROUTES)])]
    schemas, components = msgspec.json.schema_components(types, ref_template=REFERENCE)
    for shape, rules in BODY_RULES.items():
        components[shape.__name__] |= rules
    schema_of = dict(zip(types, schemas, strict=True)).__getitem__
    paths: Json = {}
    for route in ROUTES:
        operation = _operation(route, schema_of, components)
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    for plain in _PLAIN_ROUTES:
        paths.setdefault(plain.path, {})[plain.method] = _plain_operation(plain, schema_of)
    for query in set(map(_query_of, ROUTES)) - {None}:  # Their fields have become parameters.
        del components[query.__name__]
    return {
        "openapi": "3.1.0",
        "info": {"title": "remoor", "version": _version(), "description": _DESCRIPTION},
        "servers": [{"url": prefix or "/"}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "responses": {name: _refusal(status, schema_of) for status, name in _REFUSALS.items()},
            "headers": _HEADERS,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, schema_of: Callable[[Any], Json], components: Json) -> Json:
    parameters = _path_and_header_parameters(route)
    if query := _query_of(route):
        fields = components[query.__name__]["properties"].items()
        parameters += [{"name": name, "in": "query", "schema": _in_query(s)} for name, s in fields]
    headers = ["ETag"] if route.gives is SessionInfo else []
    if "limit" in getattr(query, "__struct_fields__", ()):
        headers.append("Link")
    responses = {
        str(status): _response(_STATUSES[status], status != 204 and route.gives, headers, schema_of)
        for status in route.statuses
    }
    if route.also_gives:
        responses["200"]["content"] |= _content(route.also_gives, schema_of)["content"]
    operation: Json = {
        "operationId": route.handler.__name__,
        "summary": route.handler.__doc__,
        "parameters": parameters,
        "responses": responses | _references(_refusals_of(route)),
    }
    if route.takes and route.method != "GET":
        required = bool(components[route.takes.__name__].get("required"))
        operation["requestBody"] = {"required": required, **_content(route.takes, schema_of)}
    return operation


def _plain_operation(plain: _Plain, schema_of: Callable[[Any], Json]) -> Json:
    done = _response(plain.summary, plain.gives, plain.headers, schema_of)
    responses = {str(plain.status): done, **_references(plain.refusals)}
    operation = {"operationId": plain.name, "summary": plain.summary, "responses": responses}
    return operation if 401 in plain.refusals else {**operation, "security": []}


def _query_of(route: Route) -> Any:
    return route.takes if route.method == "GET" else route.query


def _path_and_header_parameters(route: Route) -> list[Json]:
    def header(name: str, description: str, **rules: str) -> Json:
        return {"name": name, "in": "header", "description": description, "schema": _TEXT | rules}

    names = re.findall(r"{(\w+)}", route.path)
    segment = {**_TEXT, "minLength": 1, "maxLength": MAX_KEY_CHARS}
    parameters = [{"name": n, "in": "path", "required": True, "schema": segment} for n in names]
    if "key" in names:
        parameters.append(header("If-Match", "A session's ETag. Any other incarnation gives 404."))
    if route.gives is Event:
        pattern = f"^({cursor.START}|{END}|{cursor.PATTERN})?$"
        parameters.append(header("Last-Event-ID", "It overrides `after`.", pattern=pattern))
    if route.takes is Submission or (route.gives is ChatEvents and route.method == "POST"):
        parameters.append(header("traceparent", "The parent of the turn's span."))
        parameters.append(header("tracestate", "It goes with `traceparent`."))
    return parameters


def _refusals_of(route: Route) -> list[int]:
    """A listing names no session, and only a request that writes can start an agent."""
    if route.method != "GET":
        return list(_REFUSALS)
    absent = (502,) if "{" in route.path else (404, 409, 410, 502)
    return [status for status in _REFUSALS if status not in absent]


def _references(refusals: Iterable[int]) -> Json:
    return {str(s): {"$ref": f"#/components/responses/{_REFUSALS[s]}"} for s in sorted(refusals)}


def _refusal(status: int, schema_of: Callable[[Any], Json]) -> Json:
    codes = {code: facts for code, facts in CODES.items() if status_of(code) == status}
    headers = ["WWW-Authenticate"] if "unauthorized" in codes else []
    if any(facts.retryable for facts in codes.values()):
        headers.append("Retry-After")
    description = " ".join(f"`{code}`: {facts.meaning}." for code, facts in codes.items())
    return _response(description, Problem, headers, schema_of)


def _response(
    description: str, shape: Any, headers: Iterable[str], schema_of: Callable[[Any], Json]
) -> Json:
    response: Json = {"description": description, **(_content(shape, schema_of) if shape else {})}
    if references := {name: {"$ref": f"#/components/headers/{name}"} for name in headers}:
        response["headers"] = references
    return response


def _content(shape: Any, schema_of: Callable[[Any], Json]) -> Json:
    """The schema of an event stream describes each of its blocks."""
    if shape not in (Event, ChatEvents):
        media_type = "text/plain" if shape is str else "application/json"
        return {"content": {media_type: {"schema": schema_of(shape)}}}
    data: Json = dict(_TEXT)
    if shape is Event:
        kinds = [schema_of(kind) for kind in (Event, Position, Problem)]
        data |= {"contentMediaType": "application/json", "contentSchema": {"anyOf": kinds}}
    fields = {"id": _TEXT, "event": _TEXT, "data": data, "retry": {"type": "integer"}}
    return {"content": {MEDIA_TYPE: {"schema": {"type": "object", "properties": fields}}}}


def _in_query(schema: Json) -> Json:
    """In a query, `null` means None unless the parameter is text, which it then spells."""
    options = schema.get("anyOf", ())
    return next((option for option in options if option.get("type") == "string"), schema)


def _version() -> str:
    try:
        return version("remoor")
    except PackageNotFoundError:
        return "unknown"
