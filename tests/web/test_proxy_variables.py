"""The WebSocket client honours the proxy variables."""

import asyncio
import base64
import contextlib
import os
import socket

import pytest

import remoor
import remoor.web
from remoor._link import websocket
from tests.support.checks import raises, run
from tests.support.waiting import PATIENCE
from tests.web.support import TOKEN, as_ws, hosting, self_signed, supervise


@contextlib.asynccontextmanager
async def connect_proxy(port, answer=b"200 Connection established"):
    """A proxy that leads every request to a local port. Yields its address and its requests."""
    requests = []

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def tunnel(reader, writer):
        requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 " + answer + b"\r\n\r\n")
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", requests


@pytest.fixture
async def url(monkeypatch):
    """A server on loopback. No proxy variable is set, and no other name is looked up."""
    resolve = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, "unknown name")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    async with supervise() as supervisor, hosting(remoor.web.app(supervisor, hosts=["*"])) as url:
        yield url


async def echo(address, timeout=PATIENCE):
    async with remoor.connect(address, token=TOKEN, timeout=timeout) as client:
        return await run(await client.open(), "hello")


def port_of(url):
    return int(url.rpartition(":")[2])


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "https_proxy"])
async def test_a_connection_goes_through_the_proxy_with_its_password(url, variable, monkeypatch):
    async with connect_proxy(port_of(url)) as (proxy, requests):
        monkeypatch.setenv(variable, f"http://me:secret@{proxy}")
        assert await echo("ws://agents.test:8080") == "hello"
    [request] = requests
    assert request.startswith("CONNECT agents.test:8080 ") and TOKEN not in request
    assert base64.b64encode(b"me:secret").decode() in request


async def test_loopback_and_the_hosts_in_no_proxy_are_reached_directly(url, monkeypatch):
    async with connect_proxy(port_of(url)) as (proxy, requests):
        monkeypatch.setenv("HTTP_PROXY", proxy)
        monkeypatch.setenv("NO_PROXY", "agents.test")
        assert await echo(as_ws(url)) == "hello"
        with raises("unavailable", match="unknown name"):
            await echo("ws://agents.test:8080", timeout=1)
    assert requests == []


async def test_a_proxy_that_refuses_or_cannot_be_used_is_named_without_its_password(
    url, monkeypatch
):
    async with connect_proxy(port_of(url), b"407 Who are you") as (proxy, _):
        monkeypatch.setenv("HTTP_PROXY", proxy)
        with raises("unavailable", match=r"proxy.*407"):
            await echo("ws://agents.test:8080", timeout=1)
    monkeypatch.setenv("HTTP_PROXY", "socks5://me:secret@127.0.0.1:1")
    with raises("invalid", match="NO_PROXY") as caught:
        await echo("ws://agents.test:8080")
    assert "secret" not in str(caught.value)


async def test_tls_goes_through_the_proxy_to_the_server(url, tmp_path, monkeypatch):
    key, certificate = self_signed(tmp_path, "DNS:agents.test")
    monkeypatch.setattr(websocket, "_tls", websocket._tls.__wrapped__)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    async with supervise() as supervisor:
        app = remoor.web.app(supervisor, hosts=["*"])
        async with (
            hosting(app, ssl_keyfile=key, ssl_certfile=certificate) as secure_url,
            connect_proxy(port_of(secure_url)) as (proxy, _),
        ):
            monkeypatch.setenv("HTTPS_PROXY", proxy)
            assert await echo("wss://agents.test") == "hello"
            with raises("unsafe_socket", match="certificate"):
                await echo("wss://other.test")
