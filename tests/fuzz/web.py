"""Bodies, paths, queries and headers, given straight to the ASGI app."""

import asyncio
import json
from urllib.parse import quote_from_bytes, unquote

import remoor.web
from remoor.protocol.errors import CODES
from remoor.web._routes import ROUTES
from tests.fuzz.junk import JSON
from tests.fuzz.live import watched

FIELDS = {
    "input": (1, "a", {"a": [None]}, 2**64, json.loads("[" * 130 + "]" * 130)),
    "config": (None, {"a": 1}, [1], -(2**64)),
    "value": (None, 2**70),
    "context": (None, None, {"token": "a"}, "a", {"a": 2**70}),
    "id": ("t", "", None, "t" * 257),
    "turn": ("t", None),
    "key": ("a", "b", None),
    "at": ("t", None, None, 4e9),
    "after": (None, None, 3600, -1),
    "every": (None, None, 3600, 0),
    "cron": (None, None, "0 9 * * *", "61 * * * *"),
    "tz": ("UTC", "Europe/Oslo", "../x"),
    "replaces": (None, None, "t"),
    "target": (None, None, "t"),
    "if_busy": ("queue", "reject", "steer"),
    "timeout": (None, 0, -1, 1e308),
    "merge": (False, True),
    "prefix": ("a", "c", None),
    "on_disconnect": (None, "close", "keep"),
    "messages": (
        [{"id": "m", "role": "user", "content": "a", "parts": [{"type": "text", "text": "a"}]}],
        [{"id": "t~reply", "role": "assistant", "parts": [{"type": "x", "approval": {"id": "q"}}]}],
        [{"id": "m", "role": "user", "content": [{"type": "image"}], "parts": [{"type": "file"}]}],
        [],
    ),
    "trigger": ("submit-message", "regenerate-message"),
    "method": ("info", "agent/run", "agent/connect", "agent/stop"),
    "params": ({}, {"threadId": "a"}),
    "body": (None, {"threadId": "a", "runId": "r"}),
    "messageId": (None, "m"),
    "threadId": ("a", "c"),
    "runId": ("r", "s"),
    "resume": (None, None, [{"interruptId": "q", "status": "cancelled"}]),
    "agent": (None, None, "default", "other"),
}
QUERIES = (
    "after=start",
    "after=0123456789abcdef.1",
    "wait=0",
    "role=viewer",
    "until=a&create=0",
    "limit=1&order=recent&after=1.5+a",
    "prefix=a&state=idle",
    "last=1&before=t",
)
HEADERS = {
    "authorization": "Bearer token",
    "host": "[::1]:80",
    "origin": "http://localhost",
    "cookie": "remoor=dG9rZW4",
    "if-match": 'W/"a", *',
    "last-event-id": "0123456789abcdef.1",
    "content-length": "2",
}
PATHS = (("POST", "/v1/login"), ("GET", "/console.js"), ("GET", "/healthz"))


async def http(junk, count, trail):
    refused = 0
    async with watched(durable=False) as (supervisor, alarms):
        app = remoor.web.app(supervisor)
        for _ in range(count):
            trail.append(_request(junk))
            status, body = await _call(app, *trail[-1])
            if status >= 400:
                code = json.loads(body)["code"]
                assert status in (CODES[code].http or 502, 405), (status, body)
                refused += 1
            alarms.check()
    return refused


def _request(junk):
    route = junk.pick(ROUTES)
    method, path = junk.pick(PATHS) if junk.chance(0.1) else (route.method, route.path)
    path = path.format(key=junk.pick("ab"), id="t", agent="default", thread="a").encode()
    names = route.takes.__struct_encode_fields__ if route.takes and route.method != "GET" else ()
    body = json.dumps({name: junk.pick(FIELDS[name]) for name in names}).encode()
    query, headers = "", {"host": "localhost", "authorization": HEADERS["authorization"]}
    match junk.pick(("path", "header", "content", "content")):
        case "path":
            path = b"/" + junk.spoil(path[1:], (b"%", b"%2F", b"%ff", b"%00", b"/", b".."))
        case "header":
            name = junk.pick(list(HEADERS))
            headers[name] = junk.unicode(HEADERS[name])
            if name == "cookie":
                del headers["authorization"]
        case _ if method == "GET":
            query = junk.unicode(*QUERIES)
        case _ if junk.chance(0.7):
            body = junk.spoil(body, JSON)
    return method, quote_from_bytes(path, "/%"), f"{query}&follow=0", headers, body


async def _call(app, method, path, query, headers, body):
    scope = {
        "type": "http",
        "scheme": "http",
        "server": ("127.0.0.1", 80),
        "method": method,
        "path": unquote(path),
        "raw_path": path.encode(),
        "query_string": query.encode(),
        "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
    }
    incoming, sent = asyncio.Queue(), []
    incoming.put_nowait({"type": "http.request", "body": body})

    async def send(message):
        sent.append(message)

    await app(scope, incoming.get, send)
    return sent[0]["status"], b"".join(message["body"] for message in sent[1:])
