"""Large bodies, values and events: they arrive whole, and are never built on the event loop."""

import asyncio
import json
import resource

import msgspec
import pytest
from websockets.asyncio.client import connect as open_socket

import remoor
from remoor.protocol.client import Entry, Hello
from remoor.protocol.link import VERSION
from remoor.protocol.policy import KIB, MIB
from remoor.supervisor.transport import descriptors
from remoor.web import _calls, _convert, _converter, _endpoint, _stream_memory
from tests.support.waiting import until
from tests.support.work import per_pass
from tests.web.support import (
    TOKEN,
    as_ws,
    events,
    hosting,
    http_client,
    refusal,
    stalling,
)

CHAT = "/v1/sessions/chat"
MANY = 20_000
ROWS = [{"n": number, "odd": {"null": "/w=="}} for number in range(MANY)]


@pytest.fixture
def children(monkeypatch):
    """What each child process was asked to convert from."""
    started, run_child = [], _converter._run_child
    monkeypatch.setattr(_converter, "_run_child", lambda *a: started.append(a[0]) or run_child(*a))
    return started


async def test_a_body_of_many_items_is_the_same_value_as_from_a_client(http, client, children):
    value = [{"text": 'a "[{" \\', "n": number, "x": [1.5, None]} for number in range(MANY)]
    response = await http.post(f"{CHAT}/turns", json={"input": value, "id": "t", "timeout": 60})
    assert response.status_code == 202 and children == ["json"]
    turn = await (await client.open("chat")).submit(value, id="t")  # Another input is a conflict.
    assert await turn.result() == value


async def test_a_long_text_needs_no_child(http, children):
    text = "é" * (2 * MIB)
    await http.post(f"{CHAT}/turns", json={"input": text, "id": "t"})
    assert (await http.get(f"{CHAT}/turns/t?wait=30")).json()["value"] == text
    assert not children


async def test_brackets_in_a_text_are_not_lists(http):
    body = {"input": '\\"[{' * (_convert.MAX_CONTAINERS // 2 + 1)}
    assert (await http.post(f"{CHAT}/turns", json=body)).status_code == 202


NUMBERS = "0," * (2 * MANY)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"input": [' + "[]," * _convert.MAX_CONTAINERS + "0]}", 413, "lists and objects"),
        ('{"input": [' + NUMBERS + "[" * 128 + "]" * 129 + "}", 413, "nests"),
        ('{"input": [' + NUMBERS + f"{2**64}]}}", 400, "64 bits"),
        ('{"input": [' + NUMBERS, 400, "JSON"),
        ('{"inptu": [' + NUMBERS + "0]}", 400, "inptu"),
        ('{"input": 1, "id": [' + NUMBERS + "0]}", 400, "id"),
        (json.dumps(dict.fromkeys(range(MANY), 0)), 400, "fields"),
    ],
    ids=["containers", "nesting", "integer", "cut", "unknown", "type", "fields"],
)
async def test_a_bad_body_of_many_items_is_refused_with_the_cause(
    http, client, body, status, cause
):
    response = await http.post(f"{CHAT}/turns", content=body)
    assert response.status_code == status and cause in response.json()["message"]
    assert await client.sessions() == []


async def test_a_child_that_cannot_start_costs_only_its_request(http, monkeypatch):
    body = {"input": [0] * (2 * MANY)}
    with monkeypatch.context() as patch:
        patch.setattr("sys.executable", "/nonexistent")
        assert refusal(await http.post(f"{CHAT}/turns", json=body)) == (503, "unavailable")
    assert (await http.post(f"{CHAT}/turns", json=body)).status_code == 202


async def test_results_and_configs_of_many_items_are_converted_in_a_child(http, client, children):
    session = await client.open("chat", config=list(range(2 * MANY)))
    await session.submit(f"rows {MANY}", id="t")
    assert (await http.get(f"{CHAT}/turns/t?wait=30")).json()["value"] == ROWS
    [listed] = (await http.get("/v1/sessions")).json()
    assert listed["config"] == list(range(2 * MANY)) and children == ["msgpack"] * 2


async def test_streams_share_the_conversion_of_an_event(http, client, children):
    session = await client.open("chat")
    url = f"{CHAT}/events?until=turn_ended"
    async with http.stream("GET", url) as one, http.stream("GET", url) as other:
        await session.submit(f"rows {MANY}")
        for response in (one, other):
            _, before, rows, ended = [event["data"] async for event in events(response)]
            assert (before, rows, ended["value"]) == ("before", ROWS, ROWS)
    assert children == ["msgpack"] * 2


async def test_a_long_listing_is_encoded_over_many_passes(http, client, monkeypatch):
    keys = [f"{number:03}" for number in range(100)]
    await asyncio.gather(*(client.open(key, config="x" * (16 * KIB)) for key in keys))
    async with per_pass(monkeypatch, _calls.Call, "encode") as encoded:
        assert [info["key"] for info in (await http.get("/v1/sessions")).json()] == keys
    assert max(encoded.values()) <= _endpoint.PIECE_BYTES / (16 * KIB)


async def test_a_request_does_not_wait_for_another_tenants_crowd(supervisor):
    async def put(tenant, key):
        scope = {"type": "http", "method": "PUT", "path": f"/v1/sessions/{key}"}
        headers = [(b"host", b"localhost"), (b"tenant", tenant.encode())]

        async def receive():
            return {"type": "http.request"}

        async def send(message):
            if message.get("status") == 201:
                served.append(tenant)

        await app({**scope, "headers": headers, "query_string": b""}, receive, send)

    async def tenant_of(request):
        return request.headers["tenant"]

    served, app = [], remoor.web.app(supervisor, auth=tenant_of)
    await asyncio.gather(*(put("loud", number) for number in range(100)), put("quiet", "mine"))
    assert len(served) == 101 and served.index("quiet") < 10


async def viewers(client, *keys):
    return sum([(await client.inspect(key)).viewers for key in keys])


async def test_streams_that_stall_on_one_event_hold_one_copy():
    async with stalling() as (memory, _, client, stall):
        session = await client.open("chat")
        await (await session.submit(f"flood 1 {8 * MIB}")).result()
        for _ in range(10):
            stall("chat")
        await until(lambda: len(memory._holders) == 10 and memory.total > 16 * MIB)
        assert memory.total < 17 * MIB and await viewers(client, "chat") == 10


async def test_beyond_the_total_a_stalled_stream_makes_room_for_one_that_is_read(monkeypatch):
    monkeypatch.setattr(_stream_memory, "MAX_BYTES", 40 * MIB)
    monkeypatch.setattr(_stream_memory, "STALLED_SECONDS", 0)
    async with stalling() as (memory, url, client, stall), http_client(url) as http:
        for key in ("a", "b", "chat"):
            await (await (await client.open(key)).submit(f"flood 1 {8 * MIB}")).result()
        stall("a"), stall("b")
        await until(lambda: sum(h.writing_since < float("inf") for h in memory._holders) == 2)
        response = await http.get(f"{CHAT}/events?after=start&follow=false")
        assert [event["kind"] async for event in events(response)][-2:] == ["output", "turn_ended"]
        assert memory.total <= 40 * MIB

        async def one_is_left():
            return await viewers(client, "a", "b") == 1

        await until(one_is_left)


def test_the_newest_stream_of_the_tenant_that_holds_most_is_ended(monkeypatch):
    monkeypatch.setattr(_stream_memory, "MAX_BYTES", 35)
    memory, ended = _stream_memory.StreamMemory(), []
    for name in ("big 1", "big 2", "big 3", "small 1", "small 2"):
        holder = _stream_memory.Holder(name.split()[0], lambda name=name: ended.append(name))
        data = bytes(10 if "big" in name else 4)
        memory.hold(holder, name, Entry(1, 1, "output", None, data))
    assert ended == ["big 3"] and memory.total == 28


async def test_a_mounted_app_refuses_streams_while_descriptors_are_short(supervisor, monkeypatch):
    async with hosting(remoor.web.app(supervisor)) as url, http_client(url) as http:
        assert (await http.put(CHAT)).status_code == 201
        monkeypatch.setattr(
            descriptors.resource, "getrlimit", lambda _: (8, resource.RLIM_INFINITY)
        )
        assert refusal(await http.get(f"{CHAT}/events")) == (503, "unavailable")
        async with open_socket(f"{as_ws(url)}/v1/ws", proxy=None) as connection:
            await connection.send(msgspec.msgpack.encode([Hello(VERSION, "client", TOKEN)]))
            assert b"too many open connections" in await connection.recv()
        assert (await http.get(CHAT)).status_code == 200
