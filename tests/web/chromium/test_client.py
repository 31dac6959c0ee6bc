"""The browser client, a stock `EventSource` and the FastAPI example."""

import asyncio
import re
import sys
from contextlib import AsyncExitStack

import pytest
from msgspec.msgpack import encode
from playwright.async_api import expect
from starlette.responses import HTMLResponse

import remoor.web
from remoor.protocol.client import FROM_CLIENT, Open, Refused, Submit
from tests.support.proxy import Proxy
from tests.support.waiting import until
from tests.web.agents import counted
from tests.web.support import ROOT, TOKEN, hosting, supervise

pytestmark = pytest.mark.asyncio(loop_scope="module")

PRELUDE = """async (token) => {
    window.remoor = await import("/remoor.js");
    window.client = await remoor.connect(undefined, { token, timeout: 30 });
    window.session = await client.open("chat", { config: { model: "a" } });
    window.codeOf = (promise) => promise.then(() => "fine", (error) => error.code);
    window.collect = (source) => {
        const items = [];
        items.done = (async () => { for await (const item of source) items.push(item); })();
        items.done.catch(() => {});
        return items;
    };
}"""
LISTEN = """async (token) => {
    await fetch("/v1/login", { method: "POST", headers: { Authorization: `Bearer ${token}` } });
    window.seen = [];
    window.source = new EventSource("/v1/sessions/chat/events?after=start");
    for (const kind of ["output", "gap", "closed"])
        source.addEventListener(kind, (message) => seen.push(JSON.parse(message.data)));
}"""


async def start(page, url, script=PRELUDE):
    await page.goto(f"{url}/healthz")
    await page.evaluate(script, TOKEN)


def run(page, body, argument=None):
    return page.evaluate(f"async (it) => {{ {body} }}", argument)


def holds(page, condition):
    return until(lambda: page.evaluate(condition))


async def test_values_cross_between_javascript_and_python_unchanged(page, url, client):
    await start(page, url)
    edges = [
        sign * 2**bits + by for bits in (5, 7, 8, 16, 32, 53) for sign in (1, -1) for by in (-1, 0)
    ]
    sizes = (0, 15, 16, 32, 256, 65536)
    values = [
        *(None, True, False, 1.5, float("inf"), 2**64 - 1, -(2**63), "\ufeffé🚢", *edges),
        *(kind * size for size in sizes for kind in ("x", b"\xff", [0])),
        *({str(key): [] for key in range(size)} for size in sizes),
        {"__proto__": {"polluted": True}},
    ]
    session = await client.open("chat")
    await (await session.submit(values, id="there")).result()
    await run(page, "await session.submit(await session.turn('there').result(), { id: 'back' })")
    back = await session.turn("back").result()
    assert [(type(value), value) for value in back] == [(type(value), value) for value in values]


async def test_every_call_does_what_its_python_twin_does(page, url, client):
    await start(page, url)
    outcomes = await run(
        page,
        """
        const seen = [session.created, client.tenant];
        await session.reconfigure({ heat: 1 }, { merge: true });
        await session.report({ title: "Mine" });
        seen.push(await (await session.submit("config")).result());
        const asking = await session.submit("ask Sure?");
        for await (const { kind, data } of asking) {
            if (kind !== "question") continue;
            seen.push(await codeOf(session.reload()), (await asking.status()).status);
            await session.answer(data.id, "yes");
        }
        seen.push(await asking.result());
        const waiting = await session.submit("wait");
        await waiting.cancel();
        seen.push(await waiting.result().catch((e) => e instanceof remoor.TurnError && e.code));
        const release = await session.hold("upload");
        seen.push((await client.inspect("chat")).holds);
        await release();
        seen.push((await client.sessions()).map(({ report, holds }) => [report.title, holds]));
        const viewer = await client.open("chat", { role: "viewer" });
        const events = collect(viewer.events());
        seen.push(await codeOf(viewer.cancel()));
        await session.close();
        await events.done;
        return [...seen, events.at(-1).kind, await codeOf(session.cancel())];
        """,
    )
    assert outcomes == [
        *(True, "acme", {"model": "a", "heat": 1}, "busy", "running", "yes", "cancelled"),
        *(["upload"], [["Mine", []]], "forbidden", "closed", "not_found"),
    ]


async def test_the_declarations_name_the_members_that_there_are(page, url):
    await start(page, url)
    members = await run(
        page,
        """
        const names = (it) => [it, Object.getPrototypeOf(it)].flatMap(Object.getOwnPropertyNames);
        return {
            Client: names(client), Session: names(session), Turn: names(session.turn("t")),
            SessionInfo: Object.keys(await client.inspect("chat")),
        };
        """,
    )
    declarations = (ROOT / "remoor/web/static/remoor.d.ts").read_text()
    for name, found in members.items():
        [body] = re.findall(rf"^export interface {name}\b(.*?)^}}", declarations, re.M | re.S)
        declared = re.findall(r"^  (?:readonly )?(\w+)", body, re.M)
        assert set(declared) == set(found) - {"constructor"}
    assert members["SessionInfo"] == list(remoor.SessionInfo.__struct_fields__)


async def test_a_copy_of_the_one_file_is_the_whole_client(page, url):
    await page.goto(f"{url}/healthz")
    found = await run(
        page,
        """
        const copy = await import(URL.createObjectURL(await (await fetch("/remoor.js")).blob()));
        const client = await copy.connect(location.origin, { token: it, timeout: 30 });
        return [Object.keys(copy), (await client.open("chat")).created];
        """,
        TOKEN,
    )
    assert found == [["RemoorError", "TurnError", "connect"], True]


async def test_bad_arguments_are_refused_and_cost_nothing_else(page, url):
    await start(page, url)
    codes = await run(
        page,
        """
        const loop = [];
        loop.push(loop);
        return Promise.all([
            client.open(""), client.open(7), client.open("k", { role: "boss" }), client.inspect(),
            session.submit(() => {}), session.submit(new Map()), session.submit(2n ** 64n),
            session.submit(1, { timeout: "5" }), session.events({ after: "then" }).next(),
            session.submit(loop), session.submit(new Uint8Array(2 ** 24)),
            remoor.connect(undefined, { token: "wrong" }), session.submit("still here"),
        ].map(codeOf));
        """,
    )
    assert codes == [*["invalid"] * 9, "too_large", "too_large", "unauthorized", "fine"]


async def test_a_message_over_the_hosts_own_limit_is_refused_and_not_sent_for_ever(
    page, supervisor
):
    async with hosting(remoor.web.app(supervisor), ws_max_size=1000) as url:
        await start(page, url)
        assert await run(page, "return codeOf(session.submit('x'.repeat(2000)))") == "too_large"
        assert await run(page, "return (await session.submit('small')).result()") == "small"


async def test_a_submit_whose_reply_is_lost_runs_once_and_a_flood_survives_cuts(page, url, client):
    async with Proxy(url) as network:
        await start(page, network.address)
        session = await client.open("chat")
        network.swallow_replies()
        await run(page, "window.submitted = session.submit('flood 3000 1000')")
        await anext(session.events("start"))
        network.cut()
        await run(
            page,
            """
            window.outputs = (await submitted).outputs();
            window.got = [];
            window.take = async (count) => {
                while (count--) got.push(parseInt((await outputs.next()).value));
            };
            """,
        )
        for _ in range(3):
            await run(page, "await take(1000)")
            network.cut()
        assert await run(page, "return (await outputs.next()).done && got") == list(range(3000))
    kinds = [event.kind async for event in session.events("start", follow=False)]
    assert (kinds.count("turn_started"), kinds.count("turn_queued")) == (1, 0)


async def test_an_accepted_submit_is_not_reported_as_refused_after_a_takeover(page, url, client):
    async with Proxy(url) as network:
        await start(page, network.address)
        network.swallow_replies()
        await run(page, "window.submitted = session.submit('hello')")
        await anext((await client.open("chat")).events("start"))
        await client.open("chat", takeover=True)
        network.cut()
        assert await run(page, "return (await submitted).result()") == "hello"
        assert await run(page, "return codeOf(session.submit('more'))") == "superseded"


async def test_a_session_that_is_changing_nodes_is_asked_again(page, url):
    refused = set()

    def refuse_each_kind_once(socket):
        server = socket.connect_to_server()

        def from_page(frame):
            for message in FROM_CLIENT.decode(frame):
                if isinstance(message, Open | Submit) and type(message) not in refused:
                    refused.add(type(message))
                    socket.send(encode([Refused(message.id, "unavailable", "moving", retry=True)]))
                else:
                    server.send(encode([message]))

        socket.on_message(from_page)

    await page.route_web_socket("**/v1/ws", refuse_each_kind_once)
    await start(page, url)
    assert await run(page, "return (await session.submit('hello')).result()") == "hello"
    assert refused == {Open, Submit}


async def test_a_connection_that_goes_silent_is_replaced(page):
    async with supervise(client_timeout=1) as supervisor, Proxy(supervisor.addresses[0]) as network:
        await start(page, network.address)
        network.stall()
        assert await run(page, "return (await session.submit('hello')).result()") == "hello"


async def test_an_idle_page_recreates_its_session_on_a_supervisor_that_knows_nothing(page):
    async with supervise() as first:
        [url] = first.addresses
        await start(page, url)
        await run(
            page,
            """
            await session.report({ title: "Mine" });
            window.turn = await session.submit("wait");
            window.events = collect(session.events());
            window.before = session.id;
            """,
        )
    async with supervise(listen=url) as second, second.connect("acme") as client:
        [info] = await until(client.sessions)
        assert (info.key, info.config, info.report) == ("chat", {"model": "a"}, {"title": "Mine"})
        assert await run(page, "return codeOf(turn.result())") == "interrupted"
        await run(page, "await session.submit('again')")
        await holds(page, "events.some(({ data }) => data === 'again')")
        assert await page.evaluate("events.some((e) => e.kind === 'gap') && session.id !== before")


async def test_a_moved_name_detaches_its_handle_but_not_an_accepted_turn(page, url):
    await start(page, url)
    outcomes = await run(
        page,
        """
        const named = await client.open(null, { name: "tab" });
        const turn = await named.submit("ask Still there?");
        const outputs = collect(turn);
        const question = named.events();
        while ((await question.next()).value.kind !== "question");
        await client.bind("tab", "chat");
        const old = await client.open(named.key);
        await old.answer((await client.inspect(old.key)).questions[0].id, "yes");
        await outputs.done;
        return [await codeOf(named.cancel()), outputs.map((e) => e.seq), await turn.result()];
        """,
    )
    assert outcomes == ["session_rebound", [1, 2, 3, 4], "yes"]


async def test_a_stock_event_source_resumes_by_itself_until_the_session_closes(page, tmp_path):
    store = tmp_path / "store.db"
    async with AsyncExitStack() as later:
        async with supervise(store=store) as first, first.connect("acme") as client:
            [url] = first.addresses
            network = await later.enter_async_context(Proxy(url))
            await start(page, network.address, LISTEN)
            turn = await (await client.open("chat")).submit(f"count {tmp_path}/enough")
            await holds(page, "seen.length > 10")
            network.cut()
            await anext((await client.open("chat")).events())
            (tmp_path / "enough").touch()
            numbers = await turn.result()
            await holds(page, f"seen.length >= {numbers}")
        async with supervise(listen=url, store=store) as second, second.connect("acme") as client:
            session = await client.open("chat")
            await session.submit("and more")
            await holds(page, f"seen.length > {numbers}")
            await session.close()
            await holds(page, "source.readyState === EventSource.CLOSED")
            assert await client.sessions() == []
    *outputs, closed = await page.evaluate("seen")
    assert "".join(event["data"] for event in outputs) == counted(numbers) + "and more"
    assert closed["kind"] == "closed"


async def test_a_page_on_another_port_cannot_use_the_cookie(page, url, client):
    await start(page, url, LISTEN)
    await until(client.sessions)
    async with hosting(HTMLResponse("<title>Another app</title>"), lifespan="off") as other:
        await page.goto(other)
        socket = await run(
            page,
            """
            const blind = { mode: "no-cors", credentials: "include" };
            const post = { ...blind, method: "POST", body: '{"input": 1}' };
            await fetch(`${it}/v1/sessions/posted/turns`, post).catch(() => {});
            await fetch(`${it}/v1/sessions/streamed/events`, blind).catch(() => {});
            const socket = new WebSocket(`${it.replace("http", "ws")}/v1/ws`);
            return (await new Promise((done) => (socket.onopen = socket.onerror = done))).type;
            """,
            url,
        )
    assert socket == "error"
    assert [info.key for info in await client.sessions()] == ["chat"]


async def test_the_fastapi_example_chats_asks_and_keeps_visitors_apart(page, browser):
    server = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "examples.fastapi_chat", "0"),
        cwd=ROOT,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )

    async def say(tab, text):
        await tab.goto(url)
        await tab.get_by_label("Message").fill(text)
        await tab.get_by_role("button", name="Send").click()

    try:
        line = await server.stderr.readuntil(b"CTRL+C")
        [url] = re.findall(r"http://\S+", line.decode())
        await say(page, "delete <b>it</b>")
        await expect(page.locator("fieldset")).to_contain_text("Really delete <b>it</b>?")
        await page.reload()
        await page.get_by_role("button", name="Yes").click()
        await expect(page.locator("#chat p")).to_have_text("Done, it is gone.")
        await expect(page.locator("fieldset")).to_have_count(0)
        async with await browser.new_page() as stranger:
            await say(stranger, "hello")
            await expect(stranger.locator("h4")).to_have_text(["hello"])
    finally:
        server.terminate()
        assert b"Traceback" not in (await server.communicate())[1]
