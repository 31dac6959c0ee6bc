import asyncio
import logging
from urllib.parse import urlsplit

import msgspec
import pytest
from websockets.asyncio.client import connect as open_socket
from websockets.exceptions import ConnectionClosed, InvalidStatus

import remoor
from remoor.protocol.client import Hello
from remoor.protocol.link import VERSION
from remoor.web import _connection, _socket
from remoor.web._routes import ROUTES
from tests.web.support import TOKEN, as_ws, bearer, http_client, refusal, supervise


async def greet(url, token=None, **options):
    """The tag and the first field of the server's answer to a hello."""
    async with open_socket(f"{as_ws(url)}/v1/ws", proxy=None, **options) as socket:
        await socket.send(msgspec.msgpack.encode([Hello(VERSION, "me", token)]))
        return msgspec.msgpack.decode(await socket.recv())[0][:2]


async def test_everything_with_data_needs_a_token_and_a_url_cannot_carry_one(url):
    guarded = [(route.method, route.path) for route in ROUTES]
    async with http_client(url, token=None) as http:
        for method, path in [*guarded, ("GET", "/metrics"), ("POST", "/v1/login")]:
            for headers in ({}, bearer("wrong"), {"authorization": TOKEN}):
                response = await http.request(method, f"{path}?token={TOKEN}", headers=headers)
                assert refusal(response) == (401, "unauthorized"), path
        for path in ("/", "/remoor.js", "/healthz", "/readyz", "/openapi.json"):
            assert (await http.get(path)).status_code == 200
    assert await greet(url) == await greet(url, "wrong") == ["bye", "unauthorized"]
    assert await greet(url, TOKEN) == ["welcome", VERSION]


async def test_the_cookie_stands_for_the_token_until_signing_out(url):
    async with http_client(url, token=None) as http:
        response = await http.post("/v1/login", headers=bearer(TOKEN))
        assert response.json() == {
            "tenant": "acme",
            "readonly": False,
            "configure": True,
            "user": None,
            "prefix": "",
            "agents": None,
            "answer": True,
            "errors": True,
        }
        flags = response.headers["set-cookie"].lower().split("; ")[1:]
        assert sorted(flags) == ["httponly", "samesite=strict"]
        assert (await http.get("/v1/sessions")).status_code == 200
        assert (await http.get("/v1/sessions", headers=bearer("wrong"))).status_code == 401
        [name] = http.cookies
        await http.delete("/v1/login")
        assert (await http.get("/v1/sessions")).status_code == 401
        assert (await http.get("/v1/sessions", headers={"cookie": f"{name}=x"})).status_code == 401


async def test_another_origin_is_refused_even_with_credentials(url, http):
    for headers in (
        {"origin": "http://elsewhere.test"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
    ):
        assert refusal(await http.put("/v1/sessions/x", headers=headers)) == (403, "forbidden")
        with pytest.raises(InvalidStatus, match="403"):
            await greet(url, TOKEN, additional_headers=headers)
        assert (await http.get("/", headers=headers)).status_code == 200
    assert (await http.put("/v1/sessions/x", headers={"origin": url})).status_code == 201


async def test_a_local_server_answers_only_to_local_names_or_through_a_proxy(http):
    async def status(path="/v1/sessions", **headers):
        return (await http.get(path, headers=headers)).status_code

    for host in ("localhost:1", "[::1]:1", "app.localhost"):
        assert await status(host=host) == 200
    for host in ("rebound.test", "localhost.rebound.test", "[", "localhost:x"):
        assert await status(host=host) == 403
    assert await status("/healthz", host="rebound.test") == 200
    proxied = {"x-forwarded-host": "public.test", "origin": "https://public.test"}
    assert await status(host="public.test", **proxied) == await status(**proxied) == 200


async def test_no_log_level_shows_a_token_or_a_payload(url, http, caplog):
    caplog.set_level(logging.DEBUG)
    async with remoor.connect(as_ws(url), token=TOKEN) as client:
        await (await (await client.open("chat")).submit("confidential")).result()
    await http.get("/v1/sessions")
    assert "chat" in caplog.text
    assert TOKEN not in caplog.text and "confidential" not in caplog.text


async def test_a_socket_that_does_not_begin_with_a_hello_is_told_so(url):
    for first in ("text", b"\xc1", b"\x90", msgspec.msgpack.encode([["ping"]])):
        async with open_socket(f"{as_ws(url)}/v1/ws", proxy=None) as socket:
            await socket.send(first)
            assert msgspec.msgpack.decode(await socket.recv())[0][:2] == ["bye", "invalid"]


async def test_an_unauthenticated_peer_gets_little_memory(url):
    async with open_socket(f"{as_ws(url)}/v1/ws", proxy=None) as socket:
        with pytest.raises(ConnectionClosed):
            await socket.send(b"x" * 2**20)
            await socket.recv()


async def test_an_unauthenticated_peer_gets_little_time(monkeypatch):
    monkeypatch.setattr(_socket, "UNAUTHENTICATED_SECONDS", 0.2)
    monkeypatch.setattr(_connection, "UNAUTHENTICATED_SECONDS", 0.2)
    async with supervise() as supervisor:
        [url] = supervisor.addresses
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        writer.write(b"GET / HTTP/1.1\r\nHost: loc")
        assert await reader.read() == b""
        writer.close()
        monkeypatch.setattr(_connection, "UNAUTHENTICATED_SECONDS", 30)
        async with open_socket(f"{as_ws(url)}/v1/ws", proxy=None) as socket:
            assert b"too long" in await socket.recv()
