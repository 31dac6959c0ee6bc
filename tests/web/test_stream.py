import asyncio
import json
import socket
from urllib.parse import urlsplit

from tests.support.waiting import until
from tests.web.support import TOKEN, blocks, events, http_client, refusal, supervise

EVENTS = "/v1/sessions/chat/events"
LIKE_A_BROWSER = {"accept": "text/event-stream"}


async def attached(client, owners, viewers=0):
    async def so():
        info = await client.inspect("chat")
        return (info.owners, info.viewers) == (owners, viewers)

    await until(so)


async def test_a_block_has_the_cursor_the_kind_and_the_event(http, client):
    session = await client.open("chat")
    text = "one\n\nevent: forged\r\ndata: two"
    await (await session.submit(text)).result()
    response = await http.get(EVENTS, params={"after": "start", "follow": "false"})
    sent = [block async for block in blocks(response) if "data" in block]
    logged = [event async for event in session.events("start", follow=False)]
    assert response.headers["content-type"].startswith("text/event-stream")
    assert [(b["id"], b["event"]) for b in sent] == [(e.cursor, e.kind) for e in logged]
    assert json.loads(sent[1]["data"])["data"] == text


async def test_a_stream_is_an_owner_or_a_viewer_for_as_long_as_it_is_open(http, client):
    async with http.stream("GET", EVENTS):
        async with http.stream("GET", EVENTS, params={"role": "viewer"}):
            await attached(client, owners=1, viewers=1)
        await attached(client, owners=1)
    await attached(client, owners=0)


async def test_resuming_again_and_again_loses_and_doubles_nothing(http, client):
    await (await client.open("chat")).submit("flood 300 2000")
    seen, headers = [], {}
    while not seen or seen[-1]["kind"] != "turn_ended":
        async with http.stream("GET", EVENTS + "?after=start", headers=headers) as response:
            async for event in events(response):
                seen.append(event)
                if len(seen) % 37 == 0 or event["kind"] == "turn_ended":
                    break
        headers = {"last-event-id": seen[-1]["cursor"]}
    assert [event["seq"] for event in seen] == list(range(1, 303))


async def test_a_stream_that_drops_before_its_first_event_knows_where_to_resume(http, client):
    session = await client.open("chat")
    await (await session.submit("before")).result()
    async with http.stream("GET", EVENTS) as response:
        place = (await anext(blocks(response)))["id"]
    await session.submit("meanwhile")
    response = await http.get(EVENTS + "?until=output", headers={"last-event-id": place})
    assert [e["data"] async for e in events(response)] == [{"input": "meanwhile"}, "meanwhile"]


async def test_a_cursor_from_a_forgotten_log_gives_a_gap_and_goes_on(http, client):
    async with http.stream("GET", EVENTS, headers={"last-event-id": "0" * 16 + ".7"}) as response:
        await (await client.open("chat", create=False)).submit("hello")
        stream = events(response)
        assert [(await anext(stream))["kind"] for _ in "12"] == ["gap", "turn_started"]


async def test_a_closed_session_is_not_brought_back_by_a_reconnect(http, client):
    async with http.stream("GET", EVENTS) as response:
        await (await client.open("chat")).close()
        *_, closed, last = [block async for block in blocks(response)]
    assert closed["event"] == "closed"
    assert (await http.get(EVENTS, headers={"last-event-id": last["id"]})).status_code == 204
    assert await client.sessions() == []


async def test_a_stream_that_was_taken_over_says_so_and_stays_away(http, client):
    async with http.stream("GET", EVENTS) as response:
        await client.open("chat", takeover=True)
        *_, detached, last = [block async for block in blocks(response)]
    assert (detached["event"], json.loads(detached["data"])["code"]) == ("detached", "superseded")
    assert (await http.get(EVENTS, headers={"last-event-id": last["id"]})).status_code == 204


async def test_bad_arguments_are_refused_before_a_session_is_made(http, client):
    for query in ("after=yesterday", "role=caller", "follow=perhaps", "follow=perhaps&follow=0"):
        assert refusal(await http.get(f"{EVENTS}?{query}")) == (400, "invalid")
    for query in ("role=viewer", "create=false"):
        assert refusal(await http.get(f"{EVENTS}?{query}")) == (404, "not_found")
    assert await client.sessions() == []


async def test_a_refusal_that_may_pass_does_not_stop_an_event_source():
    async with (
        supervise(max_sessions=1) as supervisor,
        supervisor.connect("acme") as client,
        http_client(supervisor.addresses[0]) as http,
    ):
        await client.open("the only one")
        assert refusal(await http.get(EVENTS)) == (429, "capacity")
        resuming = {**LIKE_A_BROWSER, "last-event-id": "0123456789abcdef.7"}
        for query, headers in [("", LIKE_A_BROWSER), ("?role=viewer", resuming)]:
            response = await http.get(EVENTS + query, headers=headers)
            assert (response.status_code, response.text) == (200, "retry: 1000\n\n")


async def test_a_quiet_stream_has_a_heartbeat():
    async with (
        supervise(client_timeout=1.5) as supervisor,
        http_client(supervisor.addresses[0]) as http,
        http.stream("GET", EVENTS) as response,
    ):
        stream = blocks(response)
        await anext(stream)
        assert await anext(stream) == {"": ""}


async def stop_reading(url):
    """Opens an owner's stream on a socket with a small buffer, and never reads it."""
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    sock.connect(("127.0.0.1", urlsplit(url).port))
    head = f"GET {EVENTS} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
    sock.sendall(head.encode())
    return sock


async def test_a_reader_that_stops_slows_only_its_own_agent_and_does_not_hold_up_a_shutdown():
    async with supervise(replay_bytes=100_000, reader_timeout=None) as supervisor:
        client = await supervisor.connect("acme")
        session = await client.open("chat", role="caller")
        sock = await stop_reading(supervisor.addresses[0])
        await attached(client, owners=1)
        stuck = await session.submit("flood 500 100000")
        neighbour = await client.open("neighbour")
        assert await (await neighbour.submit("flood 600 100000")).result() == 600
        assert (await stuck.status())["status"] == "running"
        await client.aclose()
    sock.close()


async def test_a_reader_that_stops_is_dropped_after_client_timeout():
    async with supervise(client_timeout=1) as supervisor, supervisor.connect("acme") as client:
        session = await client.open("chat", role="caller")
        with await stop_reading(supervisor.addresses[0]):
            await attached(client, owners=1)
            await session.submit("flood 200 100000")
            await attached(client, owners=0)


async def test_stopping_ends_the_streams_and_frees_the_port(caplog):
    tasks = asyncio.all_tasks()
    async with http_client("") as http:
        async with supervise() as first:
            http.base_url = url = first.addresses[0]
            response = await http.send(http.build_request("GET", EVENTS), stream=True)
        assert "end" not in [block.get("id") async for block in blocks(response)]
        async with supervise(listen=url):
            assert (await http.get("/readyz")).status_code == 200
    await until(lambda: asyncio.all_tasks() == tasks)
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
