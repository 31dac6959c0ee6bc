"""The console's files and the browser client. They hold no data, so anyone may fetch them."""

import zlib
from functools import cache
from importlib.resources import files

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from remoor.web._bundle import bundle

MEDIA_TYPES = {
    "css": "text/css",
    "html": "text/html",
    "js": "text/javascript",
    "svg": "image/svg+xml",
    "ts": "text/plain",
}
HEADERS = {
    "cache-control": "no-cache",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    # Nothing from outside, nothing inline, no framing, and no way to turn text into markup.
    "content-security-policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
        " object-src 'none'; require-trusted-types-for 'script'"
    ),
}


async def page(request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    if (body := _load().get(name)) is None:
        raise HTTPException(404)
    headers = {**HEADERS, "etag": f'"{zlib.crc32(body):x}"'}
    if request.headers.get("if-none-match") == headers["etag"]:
        return Response(status_code=304, headers=headers)
    return Response(body, headers=headers, media_type=MEDIA_TYPES[name.rpartition(".")[2]])


@cache
def _load() -> dict[str, bytes]:
    pages = {
        file.name: file.read_bytes()
        for file in (files("remoor.web") / "static").iterdir()
        if file.name.rpartition(".")[2] in MEDIA_TYPES
    }
    return pages | {"remoor.js": bundle("remoor.js", pages)}
