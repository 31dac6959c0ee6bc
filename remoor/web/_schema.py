"""The OpenAPI document, made from the route table and the types that it names."""

import re
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import msgspec

from remoor import Event
from remoor.web._json import Problem
from remoor.web._routes import ROUTES, Route
from remoor.web._stream import MEDIA_TYPE

Json = dict[str, Any]

_PLAIN_ROUTES = (
    ("get", "/v1/ws", 101, "The whole protocol over a WebSocket.", True),
    ("get", "/v1/login", 200, "What the request's credentials grant.", True),
    ("post", "/v1/login", 200, "Put the bearer token in a cookie, for a browser.", True),
    ("delete", "/v1/login", 204, "Clear that cookie.", False),
    ("get", "/metrics", 200, "Counts for Prometheus.", True),
    ("get", "/healthz", 200, "The process answers.", False),
    ("get", "/readyz", 200, "The supervisor accepts new work.", False),
)


def openapi(prefix: str) -> Json:
    types = [Problem, *(shape for route in ROUTES for shape in (route.takes, route.gives) if shape)]
    schemas, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    schema_of = dict(zip(types, schemas, strict=True))
    paths: Json = {}
    for route in ROUTES:
        operation = _operation(route, schema_of, components)
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    for method, path, status, summary, guarded in _PLAIN_ROUTES:
        operation = {"summary": summary, "responses": {str(status): {"description": summary}}}
        paths.setdefault(path, {})[method] = operation | ({} if guarded else {"security": []})
    return {
        "openapi": "3.1.0",
        "info": {"title": "remoor", "version": _version()},
        "servers": [{"url": prefix or "/"}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, schema_of: dict[Any, Json], components: Json) -> Json:
    def content(shape: Any) -> Json:
        media_type = MEDIA_TYPE if shape is Event else "application/json"
        return {"content": {media_type: {"schema": schema_of[shape]}}} if shape else {}

    text = {"schema": {"type": "string"}}
    names = re.findall(r"{(\w+)}", route.path)
    parameters = [{"name": name, "in": "path", "required": True, **text} for name in names]
    if names:
        parameters.append({"name": "If-Match", "in": "header", **text})
    if route.gives is Event:
        parameters.append({"name": "Last-Event-ID", "in": "header", **text})
    done = {"description": "Done.", **content(route.gives)}
    operation: Json = {
        "operationId": route.handler.__name__,
        "summary": route.handler.__doc__,
        "parameters": parameters,
        "responses": {
            **{str(status): done for status in route.statuses},
            "default": {"description": "Refused.", **content(Problem)},
        },
    }
    if route.takes and route.method == "GET":
        for name, schema in components[route.takes.__name__]["properties"].items():
            parameters.append({"name": name, "in": "query", "schema": schema})
    elif route.takes:
        required = bool(components[route.takes.__name__].get("required"))
        operation["requestBody"] = {"required": required, **content(route.takes)}
    return operation


def _version() -> str:
    try:
        return version("remoor")
    except PackageNotFoundError:
        return "unknown"
