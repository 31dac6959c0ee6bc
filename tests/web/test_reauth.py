"""Open connections and streams are checked again, on every transport."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from starlette.exceptions import HTTPException

import remoor
import remoor.web
from remoor.supervisor.transport import reauth
from tests.support.waiting import until
from tests.web.agents import talk
from tests.web.support import as_ws, blocks, hosting, http_client, refusal

EVENTS = "/v1/sessions/chat/events"
SOON = 0.02


class Gateway:
    """A supervisor that is reached over `tcp`, or over HTTP at `url`."""

    def __init__(self, stack, folder):
        self._stack, self._folder = stack, folder

    async def start(self, auth, *, app=None, **policy):
        """`app` is "own" for an app with `auth` of its own, and "remote" for one on an address."""
        listen = ["tcp://127.0.0.1:0", "http://127.0.0.1:0", f"ipc://{self._folder}/socket"]
        policy = remoor.Policy(**{"reauth": SOON, "grace": None, "drain": 0, **policy})
        supervisor = remoor.Supervisor(talk, listen=listen, auth=auth, policy=policy)
        await self._stack.enter_async_context(supervisor)
        self.tcp, self.url, ipc = supervisor.addresses
        if app:
            of_request = auth if isinstance(auth, dict) else lambda request: auth(token_of(request))
            web = remoor.web.app(ipc if app == "remote" else supervisor, auth=of_request)
            self.url = await self._stack.enter_async_context(hosting(web))
        self.admin = await self._stack.enter_async_context(supervisor.connect("acme"))
        self.http = await self._stack.enter_async_context(http_client(self.url, "token"))

    async def connect(self, transport, token="token"):
        address = self.tcp if transport == "tcp" else as_ws(self.url)
        return await self._stack.enter_async_context(remoor.connect(address, token=token))

    async def owners(self, key="chat"):
        return (await self.admin.inspect(key)).owners


def token_of(request):
    return request.headers["authorization"].removeprefix("Bearer ")


@pytest.fixture
async def gateway(socket_folder):
    async with AsyncExitStack() as stack:
        yield Gateway(stack, socket_folder)


class Service:
    """An `auth` function that counts its calls, and raises its verdict if that is an exception."""

    def __init__(self):
        self.verdict, self.calls = "acme", 0

    async def __call__(self, token):
        self.calls += 1
        if isinstance(self.verdict, Exception):
            raise self.verdict
        if self.verdict == "hang":
            await asyncio.Event().wait()
        return self.verdict

    async def asked_again(self, times=6):
        calls = self.calls
        await until(lambda: self.calls >= calls + times)


SOCKETS = [("tcp", None), ("ws", None), ("ws", "remote")]


@pytest.mark.parametrize(("transport", "app"), SOCKETS)
async def test_removing_a_token_ends_its_connection_and_no_other(gateway, transport, app):
    tokens = {"token": "acme", "other": "acme"}
    await gateway.start(tokens, app=app)
    client, other = [await gateway.connect(transport, token) for token in tokens]
    link = other._connection.link
    turn = await (await client.open("chat", on_disconnect="close")).submit("ask Go on?")
    del tokens["token"]
    with pytest.raises(remoor.RemoorError, match="unauthorized"):
        await turn.result()
    await until(lambda: is_ownerless(gateway))

    session = await other.open("chat", create=False)  # It waited for its owner's next token.
    [question] = await until(lambda: questions(other))
    await session.answer(question["id"], "yes")
    assert await session.turn(turn.id).result() == "yes"
    assert other._connection.link is link


async def is_ownerless(gateway):
    return await gateway.owners() == 0


async def questions(client):
    return (await client.inspect("chat")).questions


@pytest.mark.parametrize(("transport", "app"), SOCKETS)
async def test_a_client_whose_grant_changes_goes_on_with_the_new_one(gateway, transport, app):
    tokens = {"token": "acme"}
    await gateway.start(tokens, app=app)
    client = await gateway.connect(transport)
    session = await client.open("chat", on_disconnect="close")
    link = client._connection.link
    tokens["token"] = remoor.Grant("acme", configure=False)
    await until(lambda: client._connection.link not in (link, None))
    assert await (await session.submit("still here")).result() == "still here"
    with pytest.raises(remoor.RemoorError, match="forbidden"):
        await session.reconfigure({})


async def test_a_revoked_owner_gets_only_one_grace(gateway):
    tokens = {"token": "acme"}
    await gateway.start(tokens, grace=0.05)
    session = await (await gateway.connect("tcp")).open("chat", on_disconnect="close")
    await session.submit("wait")
    watcher = await gateway.admin.open("chat", role="viewer")
    tokens.clear()
    assert [event.kind async for event in watcher.events("start")][-1] == "closed"


@pytest.mark.parametrize("app", [None, "remote"])
async def test_a_revoked_stream_ends_and_can_be_resumed_with_another_token(gateway, app):
    tokens = {"token": "acme"}
    await gateway.start(tokens, app=app)
    session = await gateway.admin.open("chat", role="caller", on_disconnect="close")
    async with gateway.http.stream("GET", EVENTS) as response:
        tokens.clear()
        [place] = [block["id"] async for block in blocks(response) if "id" in block]
    assert refusal(await gateway.http.get(EVENTS)) == (401, "unauthorized")
    await until(lambda: is_ownerless(gateway))
    await session.submit("meanwhile")
    tokens["token"] = "acme"
    resumed = await gateway.http.get(EVENTS + "?until=output", headers={"last-event-id": place})
    assert '"data":"meanwhile"' in resumed.text


@pytest.mark.parametrize("app", [None, "own", "remote"])
@pytest.mark.parametrize(
    ("verdict", "expected"), [(None, (401, "unauthorized")), ("rival", (503, "unavailable"))]
)
async def test_a_long_wait_ends_with_a_status(gateway, app, verdict, expected):
    await gateway.start(service := Service(), app=app, reauth_functions=True)
    await (await gateway.admin.open("chat")).submit("wait", id="turn")
    waiting = asyncio.create_task(gateway.http.get("/v1/sessions/chat/turns/turn?wait=300"))
    await service.asked_again(2)
    service.verdict = verdict
    assert refusal(await waiting) == expected


MESSAGE = {
    "id": "m1",
    "role": "user",
    "content": "wait",
    "parts": [{"type": "text", "text": "wait"}],
}
CHAT = {"id": "chat", "threadId": "chat", "runId": "r1", "messages": [MESSAGE]}


@pytest.mark.parametrize("app", [None, "remote"])
@pytest.mark.parametrize("route", ["ai-sdk/chat", "ag-ui", "copilotkit/agent/default/run"])
async def test_a_chat_stream_ends_with_an_error_and_its_turn_goes_on(gateway, app, route):
    tokens = {"token": "acme"}
    await gateway.start(tokens, app=app)
    async with gateway.http.stream("POST", f"/v1/{route}", json=CHAT) as response:
        assert response.status_code == 200
        tokens.clear()
        assert b"no longer accepted" in await response.aread()
    assert (await gateway.admin.inspect("chat")).turn


async def test_a_body_that_outlasts_its_token_is_not_acted_on(gateway):
    await gateway.start(service := Service(), reauth_functions=True)

    async def body():
        yield b'{"input": '
        await service.asked_again(1)
        service.verdict = None
        calls = service.calls
        await until(lambda: service.calls > calls)
        yield b"1}"

    response = await gateway.http.post("/v1/sessions/chat/turns", content=body())
    assert refusal(response) == (401, "unauthorized")
    assert await gateway.admin.sessions() == []


@pytest.mark.parametrize("app", [None, "own"])
@pytest.mark.parametrize("failure", [OSError("no route for token"), HTTPException(500), "hang"])
async def test_an_auth_that_fails_ends_nothing_until_it_refuses(
    gateway, app, failure, caplog, monkeypatch
):
    await gateway.start(service := Service(), app=app, reauth_functions=True)
    clients = [await gateway.connect(transport) for transport in ("tcp", "ws")]
    links = [client._connection.link for client in clients]
    async with gateway.http.stream("GET", EVENTS) as response:
        service.verdict = failure
        monkeypatch.setattr(reauth, "CHECK_SECONDS", SOON)
        await service.asked_again(9)
        assert not any(link.closed for link in links)
        assert await gateway.owners() == 1
        monkeypatch.undo()
        service.verdict = None
        await response.aread()
    await until(lambda: all(link.closed for link in links))
    assert "no route" not in caplog.text


@pytest.mark.parametrize("app", [None, "own", "remote"])
async def test_a_function_is_asked_only_once_by_default(gateway, app):
    await gateway.start(service := Service(), app=app)
    clients = [await gateway.connect(transport) for transport in ("tcp", "ws")]
    await (await gateway.admin.open("chat")).submit("wait", id="turn")
    response = await gateway.http.get(f"/v1/sessions/chat/turns/turn?wait={5 * SOON}")
    assert response.json()["status"] in ("queued", "running")
    assert service.calls == len(clients) + 1


async def test_the_checks_end_with_their_connection(gateway):
    await gateway.start(service := Service(), reauth_functions=True)
    await (await gateway.admin.open("chat")).submit("wait", id="turn")
    for transport in ("tcp", "ws"):
        await (await gateway.connect(transport)).aclose()
    await gateway.http.get("/v1/sessions")
    await until(lambda: connections(gateway))
    calls = service.calls
    await gateway.admin.sessions()
    await asyncio.sleep(5 * SOON)
    assert service.calls == calls


async def connections(gateway):
    return "remoor_connections 1.0" in (await gateway.http.get("/metrics")).text
