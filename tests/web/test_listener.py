"""remoor's own HTTP listener: what it adds to uvicorn, and what it relies on there."""

import asyncio
import json
import logging
import resource
import socket
from contextlib import AsyncExitStack, asynccontextmanager
from urllib.parse import urlsplit

import psutil
import pytest
import uvloop

import remoor
from remoor.protocol.address import parse
from remoor.web import _connection, _scheduler
from remoor.web.listening import HttpListener
from tests.support.waiting import until
from tests.web.support import TOKEN, as_ws, hosting, http_client, serving, supervise

HEADERS = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
HEALTH = f"GET /healthz HTTP/1.1\r\n{HEADERS}\r\n".encode()
EVENTS = f"GET /v1/sessions/chat/events HTTP/1.1\r\n{HEADERS}\r\n".encode()


class Wire:
    """One connection, on which a test writes HTTP by hand."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def status(self, request=b""):
        self.writer.write(request)
        self.head = await self.reader.readuntil(b"\r\n\r\n")
        if length := self.head.partition(b"content-length: ")[2].split()[:1]:
            self.body = await self.reader.readexactly(int(length[0]))
        return int(self.head.split()[1])


@asynccontextmanager
async def wire(url):
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
    try:
        yield Wire(reader, writer)
    finally:
        writer.close()


def listening(supervisor):
    listener = HttpListener(supervisor, parse("http://127.0.0.1:0"))
    listener.bind()
    return listener


async def test_an_idle_connection_outlasts_the_time_for_a_head(monkeypatch, url):
    assert remoor.Policy().http_keep_alive > 600  # The longest among the usual load balancers.
    monkeypatch.setattr(_connection, "UNAUTHENTICATED_SECONDS", 0.3)
    async with wire(url) as kept:
        assert await kept.status(HEALTH) == 200
        async with wire(url) as silent:
            assert await silent.reader.read() == b""
        assert await kept.status(HEALTH) == 200
        kept.writer.write(HEALTH[:20])
        assert await kept.reader.read() == b""


async def test_keep_alive_ends_an_idle_connection_and_not_a_stream():
    async with supervise(http_keep_alive=0.05) as supervisor, supervisor.connect("acme") as client:
        [url] = supervisor.addresses
        async with wire(url) as stream, wire(url) as idle:
            assert await stream.status(EVENTS) == await idle.status(HEALTH) == 200
            assert await idle.reader.read() == b""
            await (await client.open("chat")).submit("still here")
            await stream.reader.readuntil(b"turn_ended")


async def test_requests_may_be_pipelined(url):
    async with wire(url) as connection:
        connection.writer.write(HEALTH * 100)
        assert [await connection.status() for _ in range(100)] == [200] * 100


async def test_a_body_of_tiny_chunks_is_parsed_over_many_passes(monkeypatch, url):
    monkeypatch.setattr(_scheduler, "PASS_SECONDS", 0)
    body = json.dumps({"input": "x" * 10_000}).encode()
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in body) + b"0\r\n\r\n"
    head = f"POST /v1/sessions/chat/turns HTTP/1.1\r\n{HEADERS}Transfer-Encoding: chunked\r\n\r\n"
    passes, parsed, parse_piece = 0, [], _connection.Connection._parse_piece
    monkeypatch.setattr(
        _connection.Connection, "_parse_piece", lambda c: (parsed.append(passes), parse_piece(c))
    )
    async with wire(url) as connection:
        answered = asyncio.ensure_future(connection.status(head.encode() + chunks))
        while not answered.done():
            passes += 1
            await asyncio.sleep(0)
    assert answered.result() == 202
    assert len(set(parsed)) == len(parsed) >= len(chunks) / _connection.PIECE_BYTES


async def test_a_successor_with_the_socket_serves_those_who_came_in_between():
    async with supervise(listen=()) as supervisor:
        first = listening(supervisor)
        async with wire(first.address) as early:
            assert await early.status(HEALTH) == 200
            sockets = first.detach()
            await first.close()
            async with wire(first.address) as between:
                early.writer.write(HEALTH)
                between.writer.write(HEALTH)
                second = HttpListener(supervisor, parse(first.address))
                second.serve(sockets)
                assert await early.status() == await between.status() == 200
        await second.close()
    with pytest.raises(ConnectionRefusedError), socket.socket() as late:
        late.connect(("127.0.0.1", urlsplit(first.address).port))


@pytest.mark.parametrize("first_part", [20, -2], ids=["in its head", "refused before its body"])
async def test_a_connection_is_not_passed_on_in_the_middle_of_a_request(first_part):
    request = b"PUT /v1/sessions/chat HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}"
    async with supervise(listen=()) as supervisor:
        listener = listening(supervisor)
        async with wire(listener.address) as connection:
            if first_part < 0:
                assert await connection.status(request[:first_part]) == 401
            else:  # One write carries both, so the reply shows that the part has been read.
                assert await connection.status(HEALTH + request[:first_part]) == 200
            sockets = listener.detach()
            sockets.close()
            assert sockets.connections == []
            assert await connection.status(request[first_part:] + HEALTH) in (200, 401)
            assert b"connection: close" in connection.head
        await listener.close()


async def test_stopping_lets_a_request_finish_and_says_that_the_connection_closes():
    async with supervise(listen=()) as supervisor:
        listener = listening(supervisor)
        head = f"PUT /v1/sessions/chat HTTP/1.1\r\n{HEADERS}Content-Length: 2\r\n"
        async with wire(listener.address) as busy, wire(listener.address) as idle:
            assert await idle.status(HEALTH) == 200
            assert await busy.status(f"{head}Expect: 100-continue\r\n\r\n".encode()) == 100
            closing = asyncio.create_task(listener.close())
            assert await idle.reader.read() == b""
            assert await busy.status(b"{}") == 201 and b"connection: close" in busy.head
        await closing


async def test_only_a_server_of_the_host_has_an_access_log(supervisor, http, caplog):
    caplog.set_level(logging.INFO, "uvicorn.access")
    async with hosting(remoor.web.app(supervisor)) as hosted, http_client(hosted) as other:
        await http.get("/healthz?ours")
        await other.get("/healthz?hosts")
    [line] = [record.getMessage() for record in caplog.records if record.name == "uvicorn.access"]
    assert "?hosts" in line


def test_large_values_cross_the_listener_under_uvloop():
    async def converse():
        async with supervise() as supervisor:
            [url], text = supervisor.addresses, "x" * 3_000_000
            async with remoor.connect(as_ws(url), token=TOKEN) as client, http_client(url) as http:
                session = await client.open("chat")
                assert await (await session.submit(text)).result() == text
                await http.post("/v1/sessions/chat/turns", json={"input": text, "id": "posted"})
                assert await session.turn("posted").result() == text

    uvloop.run(converse())


async def test_too_many_streams_are_refused_and_leave_room_for_everything_else(tmp_path):
    ipc = f"ipc://{tmp_path}/s.sock"
    arguments = ("tests.web.agents:talk", "--workers", "0", "--listen", ipc)
    async with serving(*arguments, "--listen", "http://127.0.0.1:0", home=tmp_path) as (
        server,
        url,
    ):
        process = psutil.Process(server.pid)
        process.rlimit(resource.RLIMIT_NOFILE, (100, 100))
        async with AsyncExitStack() as stack:
            idle = await stack.enter_async_context(wire(url))
            assert await idle.status(HEALTH) == 200

            async def open_stream():
                stream = await stack.enter_async_context(wire(url))
                return await stream.status(EVENTS), stream

            streams = [await open_stream() for _ in range(100)]
            status, refused = next(each for each in streams if each[0] != 200)
            assert status == 503 and json.loads(await refused.reader.read())["retryable"]

            async def took_the_idle_place():
                return (await open_stream())[0] == 200 or idle.reader.at_eof()

            await until(took_the_idle_place)
            assert streams[0][0] == 200 and await idle.reader.read() == b""
            async with remoor.connect(ipc) as client:
                assert await (await (await client.open()).submit("hello")).result() == "hello"
        await until(lambda: process.num_fds() < 50)
        async with wire(url) as later:
            assert await later.status(EVENTS) == 200
