"""A handoff as HTTP clients see it: no connection is refused, and no request fails."""

import asyncio
import itertools
import json
import signal
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from tests.durability.test_handoff import DIE_IN, STAGES
from tests.support.waiting import until
from tests.web.agents import counted
from tests.web.support import TOKEN, blocks, events, http_client
from tests.web.test_listener import HEADERS, HEALTH, wire

AGENT = "tests.web.agents:talk"


@pytest.fixture
async def old(site):
    return await site.serve(AGENT, **settings("http://127.0.0.1:0"))


def settings(url):
    return {"listen": url, "token": f"acme:{TOKEN}", "max_queue": "never", "drain": "1m"}


async def replace(site, server):
    return await site.serve(AGENT, handoff=True, **settings(server.addresses[0]))


@asynccontextmanager
async def posting(url):
    """Submits without a pause, and fails unless each submit was accepted and ran once.

    The submits have no ids, so nothing could hide a repeat. It gives the count of each client.
    """
    accepted, going = Counter(), True

    async def post(key, connection):
        turns = f"/v1/sessions/{key}/turns"
        async with http_client(url) as http:
            for number in itertools.takewhile(lambda _: going, itertools.count()):
                headers = {"connection": connection}
                reply = await http.post(turns, json={"input": number}, headers=headers)
                assert reply.status_code == 202, reply.text
                accepted[key] += 1
                await asyncio.sleep(0.005)
            await http.get(f"{turns}/{reply.json()['id']}?wait=20")
            async with http.stream(
                "GET", f"/v1/sessions/{key}/events?after=start&follow=false"
            ) as log:
                outputs = [each["data"] async for each in events(log) if each["kind"] == "output"]
        assert outputs == list(range(accepted[key]))

    async def go_on():
        before = accepted.copy()
        await until(lambda: all(accepted[key] > before[key] + 5 for key in "abcd"))

    async with asyncio.TaskGroup() as clients:
        for key, connection in zip("abcd", ["close", "keep-alive"] * 2, strict=True):
            clients.create_task(post(key, connection))
        await go_on()
        yield
        await go_on()
        going = False


async def test_no_submit_fails_or_runs_twice_in_a_row_of_handoffs(site, old):
    async with posting(old.addresses[0]):
        for _ in range(3):
            new = await replace(site, old)
            assert await old.exited() == 0
            old = new


async def test_no_submit_fails_when_successors_die(site, old):
    async with posting(old.addresses[0]):
        for function in (
            STAGES["as it opens the store"],
            STAGES["after it has adopted the workers"],
        ):
            options = settings(old.addresses[0])
            successor = site.launch(AGENT, DIE_IN.format(function), handoff=True, **options)
            assert await successor.exited() == -signal.SIGKILL
    assert old.status is None


async def test_an_idle_connection_outlives_the_old_supervisor(site, old):
    async with wire(old.addresses[0]) as connection:
        assert await connection.status(HEALTH) == 200
        await replace(site, old)
        assert await old.exited() == 0
        assert await connection.status(HEALTH) == 200


async def test_slow_requests_are_finished_through_the_successor(site, old):
    [url], stop = old.addresses, site.folder / "stop"
    body = b'{"input": "slow", "id": "slow"}'
    head = f"POST /v1/sessions/other/turns HTTP/1.1\r\n{HEADERS}Content-Length: {len(body)}\r\n"
    async with http_client(url) as http, wire(url) as uploading:
        await http.post("/v1/sessions/chat/turns", json={"input": f"count {stop}", "id": "count"})
        waiting = asyncio.create_task(http.get("/v1/sessions/chat/turns/count?wait=100"))
        assert await uploading.status(f"{head}Expect: 100-continue\r\n\r\n".encode()) == 100
        to_the_end = "/v1/sessions/chat/events?after=start&until=turn_ended"
        async with http.stream("GET", to_the_end) as stream:
            await replace(site, old)
            assert await uploading.status(body) == 202 and b"connection: close" in uploading.head
            stop.touch()
            outputs = [each["data"] async for each in events(stream) if each["kind"] == "output"]
        assert "".join(outputs) == counted((await waiting).json()["value"])
        assert (await http.get("/v1/sessions/other/turns/slow?wait=20")).json()["value"] == "slow"
    assert await old.exited() == 0


async def test_a_chats_reply_streams_on_to_its_end(site, old):
    stop = site.folder / "stop"
    message = {"id": "first", "role": "user", "parts": [{"type": "text", "text": f"count {stop}"}]}
    body = {"id": "chat", "messages": [message]}
    async with http_client(old.addresses[0]) as http:
        async with http.stream("POST", "/v1/ai-sdk/chat", json=body) as reply:
            await replace(site, old)
            stop.touch()
            *chunks, last = [block["data"] async for block in blocks(reply) if "data" in block]
        [turn] = (await http.get("/v1/sessions/chat/turns")).json()
    text = "".join(json.loads(chunk).get("delta", "") for chunk in chunks)
    assert last == "[DONE]" and text == counted(turn["value"])


async def test_a_wait_that_outlasts_the_drain_gets_the_turns_status(site):
    old = await site.serve(AGENT, **settings("http://127.0.0.1:0") | {"drain": 3})
    async with http_client(old.addresses[0]) as http, wire(old.addresses[0]) as waiting:
        await http.post("/v1/sessions/chat/turns", json={"input": "wait", "id": "long"})
        request = f"GET /v1/sessions/chat/turns/long?wait=300 HTTP/1.1\r\n{HEADERS}\r\n"
        assert await waiting.status(HEALTH + request.encode()) == 200
        await replace(site, old)
        assert await waiting.status() == 200 and b'"running"' in waiting.body
    assert await old.exited() == 0


async def test_an_endless_stream_is_ended_and_its_session_is_not_closed_for_that(site, old):
    async with http_client(old.addresses[0]) as http:
        created = await http.put("/v1/sessions/chat", json={"on_disconnect": "close"})
        async with http.stream("GET", "/v1/sessions/chat/events") as stream:
            await replace(site, old)
            ids = [block["id"] async for block in blocks(stream) if "id" in block]
        assert ids and "end" not in ids
        resumed = {"last-event-id": ids[-1]}
        async with http.stream("GET", "/v1/sessions/chat/events", headers=resumed):
            assert await old.exited() == 0
            assert (await http.get("/v1/sessions/chat")).json()["id"] == created.json()["id"]


LIMIT_OPEN_FILES = """
import resource
from remoor.supervisor.lifecycle.handoff import Predecessor

def ask(*arguments, original=Predecessor.ask):
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, {}))
    return original(*arguments)

Predecessor.ask = ask
"""


async def test_a_successor_raises_its_limit_on_open_files_or_says_that_it_is_too_low(site, old):
    async def ask_each():
        for connection in connections:
            assert await connection.status(HEALTH) == 200

    url = old.addresses[0]
    async with AsyncExitStack() as stack:
        connections = [await stack.enter_async_context(wire(url)) for _ in range(150)]
        await ask_each()
        options = {"handoff": True, **settings(url)}
        too_low = site.launch(AGENT, prelude=LIMIT_OPEN_FILES.format(100), **options)
        assert await too_low.exited() == 1 and "limit on open files" in too_low.log
        await ask_each()
        await site.serve(AGENT, prelude=LIMIT_OPEN_FILES.format(1000), **options)
        assert await old.exited() == 0
        await ask_each()
