"""The load that users really have: many chats, each streaming tokens to a connection of its own."""

import asyncio
import contextlib
import json
import re
import time
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

import psutil

from bench.meter import Usage
from bench.results import Sample, sample
from bench.scenarios import in_ms, keys
from bench.systems.remoor import TOKEN, client_of, serve
from bench.trial import Server, Trial, background, until
from bench.verify import require

START_SECONDS = 1.5
WARM_SECONDS = 2
MEASURED_SECONDS = 8
_TOKEN = re.compile(rb" (\d+)@(\d+\.\d{6})")


class Chat:
    """What one user has seen. Every token must come once, and in order."""

    def __init__(self, key: str, delays: list[float]) -> None:
        self.key = key
        self.seen = 0
        self._delays = delays

    def see(self, text: bytes) -> None:
        now = time.monotonic()
        for number, made_at in _TOKEN.findall(text):
            require(int(number) == self.seen, "a token was lost or repeated")
            self.seen += 1
            self._delays.append(now - float(made_at))


async def chats(trial: Trial) -> Sample:
    count, delays = trial.size(int(trial.order.scenario.removeprefix("chat-"))), []
    users = [Chat(key, delays) for key in keys(count)]
    follow = FOLLOWERS.get(trial.order.system, _over_sse)

    async def talk(number: int, address: str) -> None:
        await asyncio.sleep(trial.seconds(START_SECONDS) * number / count)
        await follow(address, users[number])
        require(False, "a stream has ended")

    async with (
        _start(trial) as server,
        background(asyncio.gather(*(talk(n, server.address) for n in range(count)))),
    ):
        await until(lambda: all(user.seen for user in users))
        await asyncio.sleep(trial.seconds(WARM_SECONDS))
        with trial.measure() as usage:
            written = -_written()
            delays.clear()
            await asyncio.sleep(trial.seconds(MEASURED_SECONDS))
            await until(lambda: bool(delays))
            measured = delays.copy()
            written += _written()
    return sample(
        usage,
        cpu_us_per_token=_server_cpu(usage) / len(measured) * 1e6,
        written_per_token=written / len(measured),
        tokens_per_s=len(measured) / usage.seconds,
        **in_ms(measured),
    )


def _start(trial: Trial) -> contextlib.AbstractAsyncContextManager[Server]:
    system = trial.order.system
    if system.startswith("starlette"):
        from bench.systems import starlette

        return starlette.alone(trial) if system == "starlette" else starlette.with_redis(trial)
    return serve(
        trial,
        agent="bench.scenarios.durable:chat" if system == "remoor-ai-sdk" else "bench.agent:chat",
        store="none" if system == "remoor" else str(trial.folder / "store.db"),
        listen="http://127.0.0.1:0",
        token=TOKEN,
        drain="0",
    )


def _server_cpu(usage: Usage) -> float:
    return usage.cpu_s - usage.of("client").cpu_s


def _written() -> int:
    """The bytes that all the server's processes have passed to `write`, for files and sockets."""
    return sum(child.io_counters().write_chars for child in psutil.Process().children(True))


# The clients. Those of HTTP do no more than they must, since they share the cores with the server.


async def _over_sse(address: str, chat: Chat) -> None:
    async with _request(address, "POST", f"/v1/sessions/{chat.key}/turns", {"input": None}):
        pass
    async with _request(address, "GET", f"/v1/sessions/{chat.key}/events?after=start") as body:
        await _read_events(body, chat)


async def _over_ai_sdk(address: str, chat: Chat) -> None:
    message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hello"}]}
    request = {"id": chat.key, "messages": [message], "trigger": "submit-message"}
    async with _request(address, "POST", "/v1/ai-sdk/chat", request) as body:
        await _read_events(body, chat)


async def _over_websocket(address: str, chat: Chat) -> None:
    async with client_of(address.replace("http", "ws", 1), token=TOKEN) as client:
        turn = await (await client.open(chat.key)).submit(None)
        async for token in turn.outputs():
            chat.see(token.encode())


FOLLOWERS = {"remoor-ai-sdk": _over_ai_sdk, "remoor-websocket": _over_websocket}


@contextlib.asynccontextmanager
async def _request(
    address: str, method: str, path: str, body: object = None
) -> AsyncIterator[asyncio.StreamReader]:
    url, content = urlsplit(address), json.dumps(body) if body else ""
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    headers = (
        f"Host: {url.netloc}\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {len(content)}"
    )
    with contextlib.closing(writer):
        writer.write(f"{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n{content}".encode())
        status = await reader.readline()
        require(status.startswith(b"HTTP/1.1 20"), f"{method} {path} got {status!r}")
        yield reader


async def _read_events(body: asyncio.StreamReader, chat: Chat) -> None:
    unfinished = b""
    while data := await body.read(65536):
        blocks, _, unfinished = (unfinished + data).rpartition(b"\n\n")
        chat.see(blocks)
