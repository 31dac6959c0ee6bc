"""The console's files and the browser client. They hold no data, so anyone may fetch them."""

import zlib
from functools import cache
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

STATIC = Path(__file__).with_name("static")
MEDIA_TYPES = {
    "css": "text/css",
    "html": "text/html",
    "js": "text/javascript",
    "mjs": "text/javascript",
    "svg": "image/svg+xml",
    "ts": "text/plain",
}
HEADERS = {
    "cache-control": "no-cache",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    # The console shows users' text, so forbid outside and inline scripts, framing, and innerHTML.
    "content-security-policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
        " object-src 'none'; require-trusted-types-for 'script'"
    ),
}


def page_routes() -> list[Route]:
    """A route for each file, and `/` for the console."""
    return [_route("/", "index.html"), *(_route(f"/{name}", name) for name in _files())]


def _route(path: str, name: str) -> Route:
    body = _files()[name]
    headers = {**HEADERS, "etag": f'"{zlib.crc32(body):x}"'}

    async def page(request: Request) -> Response:
        if request.headers.get("if-none-match") == headers["etag"]:
            return Response(status_code=304, headers=headers)
        return Response(body, headers=headers, media_type=MEDIA_TYPES[name.rpartition(".")[2]])

    return Route(path, page)


@cache
def _files() -> dict[str, bytes]:
    """They are read together and once, so that an upgrade on disk cannot mix two versions."""
    return {
        file.relative_to(STATIC).as_posix(): file.read_bytes()
        for file in STATIC.rglob("*")
        if file.suffix[1:] in MEDIA_TYPES
    }
