import asyncio
import logging
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from urllib.parse import quote

import pytest
from fastapi import FastAPI, HTTPException

import remoor
import remoor.web
from remoor._link import websocket
from remoor.protocol.address import parse
from tests.web.agents import talk
from tests.web.support import (
    ROOT,
    TOKEN,
    as_ws,
    bearer,
    blocks,
    hosting,
    http_client,
    refusal,
    self_signed,
    supervise,
)


async def own_auth(request):
    if request.headers.get("authorization") == "Bearer banned":
        raise HTTPException(403, "you are banned")
    return {f"Bearer {TOKEN}": "acme", "Bearer ops": "ops"}.get(
        request.headers.get("authorization")
    )


def host_app(prefix="/agent", **options):
    supervisor = remoor.Supervisor(talk, policy=remoor.Policy(drain=0))

    @asynccontextmanager
    async def lifespan(_app):
        async with supervisor:
            yield

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.mount(prefix, remoor.web.app(supervisor, auth=own_auth, **options))
    return app


async def converse(address, token=TOKEN):
    async with remoor.connect(address, token=token) as client:
        assert await (await (await client.open("over ws")).submit("hello")).result() == "hello"


@pytest.mark.parametrize(
    ("prefix", "stripped"), [("/", ""), ("/v1/sessions", ""), ("/é 100%/x", "/by/proxy")]
)
async def test_it_works_under_any_prefix(prefix, stripped):
    async with hosting(host_app(prefix), root_path=stripped) as host:
        url = host + quote(prefix).rstrip("/")
        async with http_client(url) as http:
            for key in ("a/b", "a%2Fb", "100%", "v1/sessions/x"):
                assert (await http.put(f"/v1/sessions/{quote(key, safe='')}")).json()["key"] == key
            assert (await http.delete("/v1/sessions/100%25%0A")).status_code == 404
            assert "<title>remoor" in (await http.get("/")).text
            [server] = (await http.get("/openapi.json")).json()["servers"]
            assert server["url"] == quote(stripped + prefix)
        await converse(as_ws(url))
        await converse(as_ws(url) + "/v1/ws")


async def test_the_hosts_own_authentication_decides():
    app = host_app(metrics_tenants=["ops"])
    async with hosting(app) as host, http_client(f"{host}/agent") as http:
        for token, status, code in [("wrong", 401, "unauthorized"), ("banned", 403, "forbidden")]:
            assert refusal(await http.get("/v1/sessions", headers=bearer(token))) == (status, code)
            with pytest.raises(remoor.RemoorError, match=code):
                await converse(as_ws(host) + "/agent", token)
        assert "set-cookie" not in (await http.post("/v1/login")).headers
        assert refusal(await http.get("/metrics")) == (403, "forbidden")
        assert (await http.get("/metrics", headers=bearer("ops"))).status_code == 200
        forged = {"host": "rebound.test", "x-forwarded-host": "rebound.test"}
        assert refusal(await http.get("/v1/sessions", headers=forged)) == (403, "forbidden")
        with pytest.raises(remoor.RemoorError, match="prefix"):
            await converse(as_ws(host) + "/elsewhere")


async def test_listed_hosts_and_origins_are_let_in():
    front = "https://front.test"
    app = host_app(hosts=["api.test"], origins=[front])
    async with hosting(app) as host, http_client(f"{host}/agent") as http:
        assert refusal(await http.get("/v1/sessions")) == (403, "forbidden")
        http.headers.update({"host": "api.test", "origin": front, "sec-fetch-site": "cross-site"})
        asked = {"access-control-request-method": "PUT"}
        assert (await http.options("/v1/sessions/x", headers=asked)).is_success
        created = await http.put("/v1/sessions/x")
        assert (created.status_code, created.headers["access-control-allow-origin"]) == (201, front)


async def test_the_app_is_ready_only_while_its_supervisor_runs():
    supervisor = supervise(listen=())
    async with hosting(remoor.web.app(supervisor)) as url, http_client(url) as http:

        async def statuses():
            paths = ("/healthz", "/readyz", "/v1/sessions")
            return [(await http.get(path)).status_code for path in paths]

        assert await statuses() == [200, 503, 503]
        with pytest.raises(remoor.RemoorError, match="unavailable"):
            await remoor.connect(as_ws(url), token=TOKEN, timeout=0.3)
        async with supervisor:
            assert await statuses() == [200, 200, 200]
            request = http.build_request("GET", "/v1/sessions/chat/events")
            stream = await http.send(request, stream=True)
        assert "end" not in [block.get("id") async for block in blocks(stream)]
        assert await statuses() == [200, 503, 503]


async def test_a_message_over_the_hosts_own_limit_is_refused_and_not_sent_for_ever():
    async with (
        hosting(host_app(), ws_max_size=1000) as host,
        remoor.connect(as_ws(host) + "/agent", token=TOKEN) as client,
    ):
        session = await client.open("chat")
        with pytest.raises(remoor.RemoorError, match="too_large"):
            await session.submit("x" * 2000)
        assert await (await session.submit("small")).result() == "small"


async def test_wss_needs_a_certificate_that_is_trusted(tmp_path, monkeypatch):
    key, certificate = self_signed(tmp_path, "IP:127.0.0.1")
    monkeypatch.setattr(websocket, "_tls", websocket._tls.__wrapped__)
    async with hosting(host_app(), ssl_keyfile=key, ssl_certfile=certificate) as host:
        with pytest.raises(remoor.RemoorError, match="certificate"):
            await converse(as_ws(host) + "/agent")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        await converse(as_ws(host) + "/agent")


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (b"", "unavailable"),
        (b"SSH-2.0\r\n", "unavailable"),
        (b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n", "unavailable"),
        (b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n", "unauthorized"),
        (b"HTTP/1.1 404 Not Found\r\n\r\n", "invalid"),
    ],
)
async def test_dialling_says_whether_to_try_again(answer, code):
    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(answer)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        with pytest.raises(remoor.RemoorError) as caught:
            await websocket.dial(parse(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"), "t")
    assert caught.value.code == code


async def test_listening_takes_a_prefix_and_leaves_signals_and_logging_alone():
    def settings():
        loggers = map(logging.getLogger, ("", "uvicorn", "uvicorn.error", "uvicorn.access"))
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return handlers, [(each.level, each.propagate, list(each.handlers)) for each in loggers]

    before = settings()
    async with supervise(listen="http://127.0.0.1:0/under") as supervisor:
        await converse(as_ws(supervisor.addresses[0]))
        assert settings() == before
        with pytest.raises(remoor.RemoorError, match="cannot listen"):
            async with supervise(listen=supervisor.addresses[0]):
                pass


def test_without_the_extra_the_error_gives_the_command():
    code = "import sys; sys.modules['starlette'] = None; import remoor.web"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert "pip install 'remoor[web]'" in done.stderr
