"""`remoor.web.app(address)`: the app in front of a supervisor in another process."""

import asyncio

import msgspec
import pytest
import websockets

import remoor
import remoor.web
from remoor._link import dialing
from remoor._link.link import Link
from remoor.protocol import client as c
from remoor.protocol.address import parse
from remoor.web import _remote
from tests.support.waiting import until
from tests.web.support import (
    TOKEN,
    TOKENS,
    as_ws,
    events,
    hosting,
    http_client,
    refusal,
    supervise,
)

TURNS = "/v1/sessions/chat/turns"
EVERYTHING = c.ActAs(remoor.Grant("acme"))


@pytest.fixture
def address(socket_folder):
    return f"ipc://{socket_folder}/socket"


@pytest.fixture
async def supervisor(address):
    async with supervise(listen=[address, "tcp://127.0.0.1:0"], max_message_bytes=1000) as started:
        yield started


@pytest.fixture
async def url(address):
    async with hosting(remoor.web.app(address, auth=TOKENS)) as url:
        yield url


async def test_it_serves_rest_streams_and_sockets(supervisor, url, http):
    assert (await http.post(TURNS, json={"input": "hello", "id": "a"})).status_code == 202
    stream = await http.get("/v1/sessions/chat/events?after=start&until=turn_ended")
    assert [event["kind"] async for event in events(stream)][1:] == ["output", "turn_ended"]
    async with remoor.connect(as_ws(url), token=TOKEN) as client:
        turn = await (await client.open("chat")).submit("flood 3000 900")  # Several windows.
        assert len([output async for output in turn.outputs()]) == 3000
    assert 'remoor_turns_total{status="completed"} 2.0' in (await http.get("/metrics")).text
    await until(lambda: supervisor.stats().connections == 0)


async def test_the_supervisor_enforces_the_grant_and_its_own_policy(supervisor, url, http):
    await http.post(TURNS, json={"input": "hello"})
    assert refusal(await http.post(TURNS, json={"input": "x" * 2000})) == (413, "too_large")
    async with http_client(url, "token-to-read") as reader, http_client(url, "wrong") as stranger:
        assert refusal(await reader.post(TURNS, json={"input": 1})) == (403, "forbidden")
        assert refusal(await stranger.get(TURNS)) == (401, "unauthorized")
    async with remoor.connect(as_ws(url), token="token-of-rival") as rival:
        assert await rival.sessions() == []
    with pytest.raises(remoor.RemoorError, match="not for that tenant"):
        await remoor.connect(as_ws(url), token="token-of-rival", tenant="acme")


async def test_a_dict_of_tokens_lets_a_browser_sign_in(supervisor, url, http):
    await http.post("/v1/login")
    del http.headers["authorization"]
    assert (await http.get("/v1/sessions")).json() == []


async def first_answer(address, *messages):
    answers = asyncio.Queue()
    channel = await dialing.dial(parse(address), None)
    link = Link(channel, c.TO_CLIENT, answers.put_nowait, answers.put_nowait)
    for message in messages:
        link.send(message)
    answer = await answers.get()
    link.close()
    return answer


async def test_only_an_ipc_peer_may_state_a_grant_or_probe_and_only_once(supervisor):
    ipc, tcp = supervisor.addresses
    hello = c.Hello(1, "client")
    assert (await first_answer(ipc, EVERYTHING, hello)).tenant == "acme"
    assert await first_answer(ipc, c.Probe()) == c.Status(True, supervisor.policy, {})
    for address, *messages in [
        (tcp, EVERYTHING, hello),
        (tcp, c.Probe()),
        (ipc, c.ActAs(remoor.Grant("rival")), EVERYTHING, hello),
        (ipc, EVERYTHING, c.Probe()),
    ]:
        assert (await first_answer(address, *messages)).code == "forbidden"


@pytest.mark.parametrize("first", [True, False])
async def test_the_client_of_a_websocket_cannot_state_a_grant(supervisor, url, first):
    hello = c.Hello(1, "client", "token-of-rival")
    messages = [EVERYTHING, hello] if first else [hello, EVERYTHING, hello]
    async with websockets.connect(as_ws(url) + "/v1/ws", proxy=None) as socket:
        await socket.send(msgspec.msgpack.encode(messages))
        answers = c.TO_CLIENT.decode(await socket.recv())
        while not hasattr(answers[-1], "code"):
            answers += c.TO_CLIENT.decode(await socket.recv())
    assert [answer.tenant for answer in answers[:-1]] == ([] if first else ["rival"])
    assert answers[-1].code == "invalid"


async def test_a_request_waits_for_the_supervisor_and_then_gives_up(address, http, monkeypatch):
    assert (await http.get("/healthz")).status_code == 200
    with monkeypatch.context() as patch:
        patch.setattr(_remote, "WAIT_SECONDS", 0.05)
        for path in ("/readyz", "/metrics", "/v1/sessions"):
            response = await http.get(path)
            assert refusal(response) == (503, "unavailable")
            assert "ipc://" not in response.text
    waiting = asyncio.create_task(http.post(TURNS, json={"input": "hello"}))
    await http.get("/readyz")
    async with supervise(listen=address):
        assert (await waiting).status_code == 202
        assert (await http.get("/readyz")).status_code == 200


async def test_a_socket_is_dropped_if_it_gets_too_far_ahead_of_the_supervisor():
    class End(list):
        closed = False
        write = list.append

        def open(self, receiver):
            self.receiver = receiver

        def close(self):
            self.closed = True

    client, supervisor = End(), End()
    _remote._Relay(client, supervisor, max_unread=3000)
    for _ in range(2):
        client.receiver.frame(bytes(1000))
    supervisor.receiver.frame(msgspec.msgpack.encode([["done", 1], ["ack", 1256]]))
    client.receiver.frame(bytes(1000))
    assert not client.closed
    client.receiver.frame(bytes(1000))
    assert (client.closed, supervisor.closed, len(supervisor)) == (True, True, 3)


@pytest.mark.parametrize(
    ("address", "auth", "cause"),
    [
        ("tcp://127.0.0.1:1", TOKENS, "ipc://"),
        ("ipc:///run/remoor/socket", None, "needs auth"),
        ("ipc:///run/remoor/socket", "s3cret", "dict or a function"),
    ],
)
def test_bad_arguments_are_named(address, auth, cause):
    with pytest.raises(remoor.RemoorError, match=cause):
        remoor.web.app(address, auth=auth)
