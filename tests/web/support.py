"""Supervisors and host apps on loopback, and a reader of event streams."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import uvicorn

import remoor
from tests.support.waiting import PATIENCE, until
from tests.web.agents import talk

ROOT = Path(__file__).parents[2]
TOKEN = "token-of-acme"
TOKENS = {
    TOKEN: "acme",
    "token-of-rival": "rival",
    "token-to-read": remoor.Grant("acme", readonly=True),
    "token-to-chat": remoor.Grant("acme", configure=False),
}


def supervise(agent=talk, *, listen="http://127.0.0.1:0", store=None, **policy):
    policy = remoor.Policy(**{"grace": None, "drain": 0, **policy})
    return remoor.Supervisor(agent, listen=listen, auth=TOKENS, store=store, policy=policy)


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def http_client(url, token=TOKEN):
    headers = bearer(token) if token else {}
    return httpx.AsyncClient(
        base_url=url, headers=headers, timeout=PATIENCE, trust_env=False, verify=False
    )


def self_signed(folder, alt_name):
    """Make a key and a certificate for a name such as "DNS:host", and return their paths."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    where = ["-addext", f"subjectAltName={alt_name}", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *where], check=True, capture_output=True)
    return key, certificate


def as_ws(url):
    return url.replace("http", "ws", 1)


def refusal(response):
    return response.status_code, response.json()["code"]


async def blocks(response):
    """Each block of an event stream, as a dict of its fields. A comment has the name ''."""
    block = {}
    async for line in response.aiter_lines():
        if line:
            name, _, value = line.partition(":")
            block[name] = value.removeprefix(" ")
        elif block:
            yield block
            block = {}


async def events(response):
    async for block in blocks(response):
        if "data" in block:
            yield json.loads(block["data"])


@asynccontextmanager
async def hosting(app, **options):
    """Serve `app` as its own users would, under uvicorn. Gives the URL."""
    with socket.create_server(("127.0.0.1", 0)) as sock:
        config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, **options)
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([sock]))
        try:
            await until(lambda: server.started or serving.done())
            yield f"http{'s' * config.is_ssl}://127.0.0.1:{sock.getsockname()[1]}"
        finally:
            server.should_exit = True
            await serving


@asynccontextmanager
async def stalling(path="/v1/sessions/{}/events?role=viewer&after=start", **policy):
    """Gives an app's `StreamMemory`, its URL, a client, and a way to open a stream and not read."""

    def stall(key):
        sock = sockets.enter_context(socket.socket())
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        sock.connect(("127.0.0.1", urlsplit(url).port))
        headers = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
        sock.sendall(f"GET {path.format(key)} HTTP/1.1\r\n{headers}\r\n".encode())

    async with supervise(replay_bytes=None, **policy) as supervisor:
        [url], [listener] = supervisor.addresses, supervisor._server.listeners._http.values()
        memory = listener._web.shared.stream_memory
        with ExitStack() as sockets:
            async with supervisor.connect("acme") as client:
                yield memory, url, client, stall
        await until(lambda: memory.total == 0)


@asynccontextmanager
async def serving(*arguments, home):
    """`remoor serve` in a process of its own. Gives the process and its URL."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "remoor", "serve", "--token", f"acme:{TOKEN}", *arguments),
        cwd=home,
        env={**os.environ, "PYTHONPATH": str(ROOT), "REMOOR_HOME": str(home)},
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        while b"http://" not in (line := await process.stdout.readline()):
            assert line, "remoor serve did not start"
        yield process, line.split()[-1].decode()
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()
