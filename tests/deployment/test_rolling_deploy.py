"""The rolling deploy of docs/containers.md: nodes as PID 1, on PostgreSQL, behind nginx and TLS."""

import asyncio
import ssl
from collections import Counter
from urllib.parse import quote

import httpx
import pytest

import remoor
from tests.deployment.namespaces import pid_1
from tests.support import postgres
from tests.support.nginx import Nginx
from tests.support.waiting import PATIENCE, until
from tests.web.support import TOKEN, bearer, events, http_client, self_signed
from tests.web.test_listener import HEADERS, HEALTH, wire

USERS = 8


@pytest.fixture
def database():
    with postgres.shared().database() as url:
        yield url


@pytest.fixture
def start_node(database, start_container):
    async def start(release, drain="2s"):
        node = await asyncio.to_thread(
            start_container,
            *("tests.deployment.agents:job", "--listen", "http://127.0.0.1:0", "--workers", "1"),
            *("--token", f"acme:{TOKEN}", "--drain", drain, "--lease", "20s"),
            env={"REMOOR_STORE": database, "RELEASE": release},
        )
        async with http_client(node.address) as http:
            assert (await http.get("/readyz")).status_code == 200
        return node

    return start


async def exited(node):
    await until(lambda: node.poll() is not None)
    assert node.returncode == 0, node.log.read_text()


class Users:
    """Clients that never retry, so each request that fails also fails the test."""

    def __init__(self, http):
        self.http = http
        self.going = True
        self.jobs = Counter()
        self.seconds = []

    async def call(self, method, key, path="", **options):
        reply = await self.http.request(method, f"/v1/sessions/{quote(key, '')}{path}", **options)
        assert reply.is_success, f"{method} {reply.url}: {reply.status_code} {reply.text}"
        self.seconds.append(reply.elapsed.total_seconds())
        return reply.json() if reply.content else None

    async def submit(self, key, **input):
        return (await self.call("POST", key, "/turns", json={"input": input}))["id"]

    async def questions(self, key):
        return (await self.call("GET", key))["questions"]

    async def result(self, key, turn):
        outcome = {"status": "queued"}
        while outcome["status"] in ("queued", "running"):
            outcome = await self.call("GET", key, f"/turns/{turn}?wait=20")
        assert outcome["status"] == "completed", outcome
        return outcome["value"]

    async def keep_submitting(self, key):
        """Two jobs at a time, so that one is queued whenever the session moves."""
        accepted = []
        while self.going:
            pair = [await self.submit(key, steps=3) for _ in range(2)]
            for turn in pair:
                assert len(await self.result(key, turn)) == 3
                self.jobs[key] += 1
            accepted += pair
        stored = await self.call("GET", key, "/turns?last=1000")
        assert [turn["id"] for turn in stored] == accepted

    async def each_finishes_more(self):
        before = self.jobs.copy()
        await until(lambda: len(self.jobs - before) == USERS)

    async def follow(self, key):
        """Read one turn's outputs as an `EventSource` would, and leave out the withdrawn ones."""
        shown, cursor = {}, "start"
        while True:
            url = f"/v1/sessions/{key}/events"
            async with self.http.stream("GET", url, headers={"last-event-id": cursor}) as stream:
                assert stream.status_code == 200
                async for event in events(stream):
                    cursor = event["cursor"]
                    if event["kind"] == "output":
                        shown[event["seq"]] = event["data"]
                    elif event["kind"] == "turn_resumed":
                        for first, last in event["data"]["withdrawn"]:
                            shown = {n: each for n, each in shown.items() if not first <= n <= last}
                    elif event["kind"] == "turn_ended":
                        return list(shown.values())


async def read_over_websocket(turn):
    shown = []

    def erase(positions):
        for position in positions:
            shown[position] = None

    async for number in turn.outputs(on_withdraw=erase):
        shown.append(number)
    return [number for number in shown if number is not None]


@pytest.mark.timeout(300)
async def test_no_request_fails_and_no_durable_turn_is_lost(start_node, socket_folder, monkeypatch):
    _, certificate = self_signed(socket_folder, "IP:127.0.0.1")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    nodes = [await start_node("old"), await start_node("old")]
    with Nginx(socket_folder, [node.address for node in nodes]) as nginx:
        http = httpx.AsyncClient(
            base_url=f"https://127.0.0.1:{nginx.port}",
            headers=bearer(TOKEN) | {"connection": "close"},
            verify=ssl.create_default_context(),
            timeout=2 * PATIENCE,
            trust_env=False,
        )
        client = remoor.connect(f"wss://127.0.0.1:{nginx.port}", token=TOKEN, timeout=PATIENCE)
        async with http, client, asyncio.TaskGroup() as tasks:
            users = Users(http)
            for number in range(USERS):
                tasks.create_task(users.keep_submitting(f"user/{number}"))
            asking = await users.submit("asking", ask=True, steps=1)
            long = await users.submit("long", steps=1, until="new")
            over_sse = tasks.create_task(users.follow("long"))
            turn = (await client.open("long")).turn(long)
            over_websocket = tasks.create_task(read_over_websocket(turn))
            await users.each_finishes_more()
            [question] = await until(lambda: users.questions("asking"))

            for place, old in enumerate(list(nodes)):
                nodes[place] = await start_node("new")
                await nginx.reload([node.address for node in nodes])
                await users.each_finishes_more()
                pid_1(old).terminate()
                await exited(old)
                await users.each_finishes_more()
            users.going = False

            await users.call("POST", "asking", "/answers", json={"id": question["id"], "value": 1})
            assert await users.result("asking", asking) == ["new"]
            releases = await users.result("long", long)
            assert (releases[0], releases[-1]) == ("old", "new")
            assert await over_sse == await over_websocket == list(range(len(releases)))
        assert nginx.errors == []
    print(f"{len(users.seconds)} requests, of which the slowest took {max(users.seconds):.1f} s")
    print(f"{users.jobs.total() + 2} durable turns")


async def test_a_node_that_stops_finishes_the_requests_that_it_forwards(start_node):
    staying, leaving = await start_node("staying"), await start_node("leaving", drain="1m")
    async with http_client(staying.address) as http, wire(leaving.address) as waiting:
        users = Users(http)
        turn = await users.submit("chat", ask=True, steps=1)
        request = f"GET /v1/sessions/chat/turns/{turn}?wait=100 HTTP/1.1\r\n{HEADERS}\r\n"
        assert await waiting.status(HEALTH + request.encode()) == 200
        pid_1(leaving).terminate()

        async def port_is_closed():
            try:
                async with wire(leaving.address):
                    return False
            except ConnectionError:
                return True

        await until(port_is_closed)
        [question] = await until(lambda: users.questions("chat"))
        await users.call("POST", "chat", "/answers", json={"id": question["id"], "value": 1})
        assert await waiting.status() == 200 and b'["staying"]' in waiting.body
    await exited(leaving)
