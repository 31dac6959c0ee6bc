"""The browser client, its cookie, and the FastAPI example."""

import asyncio
import re
import shutil
import sys
from contextlib import asynccontextmanager
from datetime import datetime

import pytest
from msgspec.msgpack import Ext, encode
from msgspec.structs import asdict
from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

import remoor.web
from remoor.protocol.client import FROM_CLIENT, Await, Open, Refused, Submit, Unread
from tests.support.checks import history
from tests.support.processes import environment
from tests.support.proxy import Proxy
from tests.support.waiting import until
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


async def test_a_page_schedules_lists_and_unschedules(page, url, client):
    await start(page, url)
    await run(page, 'await session.schedule("later", { id: "a", at: new Date(4e12) });')
    listed = await run(page, 'return (await client.inspect("chat")).schedules;')
    assert listed == [{"id": "a", "next": 4e9, "user": None}]
    for bad in ({"after": "soon"}, {"cron": "daily"}, {}):
        assert await run(page, "return codeOf(session.schedule(1, it));", bad) == "invalid"
    await run(page, 'await session.unschedule("a");')
    assert (await client.inspect("chat")).schedules == []


async def test_values_cross_between_javascript_and_python_unchanged(page, url, client):
    await start(page, url)
    edges = [
        sign * 2**bits + by
        for bits in (5, 7, 8, 16, 31, 32, 53)
        for sign in (1, -1)
        for by in (-1, 0)
    ]
    sizes = (0, 15, 16, 32, 256, 65536)
    values = [
        *(None, True, False, 1.5, float("inf"), 2**64 - 1, -(2**63), "\ufeffé🚢", *edges),
        *(kind * size for size in sizes for kind in ("x", "\ufeff", b"\xff", [0])),
        *({str(key): [] for key in range(size)} for size in sizes),
        {"__proto__": {"polluted": True}, "plain": "__proto__"},
    ]
    session = await client.open("chat")
    await (await session.submit(values, id="there")).result()
    await run(page, "await session.submit(await session.turn('there').result(), { id: 'back' })")
    back = await session.turn("back").result()
    assert [(type(value), value) for value in back] == [(type(value), value) for value in values]


async def test_a_datetime_with_a_zone_reaches_javascript_as_the_text_that_json_has(
    page, url, client
):
    await start(page, url)
    texts = ["2024-05-06T07:08:09Z", "2200-05-06T07:08:09.000010Z", "1900-05-06T07:08:09.500000Z"]
    session = await client.open("chat")
    await (await session.submit(list(map(datetime.fromisoformat, texts)), id="there")).result()
    assert await run(page, "return await session.turn('there').result()") == texts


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
        await session.submit(1);
        const names = (it) => [it, Object.getPrototypeOf(it)].flatMap(Object.getOwnPropertyNames);
        return {
            Client: names(client), Session: names(session), Turn: names(session.turn("t")),
            SessionInfo: Object.keys(await client.inspect("chat")),
            TurnInfo: Object.keys((await session.turns())[0]),
        };
        """,
    )
    declarations = (ROOT / "remoor/web/static/remoor.d.ts").read_text()
    for name, found in members.items():
        [body] = re.findall(rf"^export interface {name}\b(.*?)^}}", declarations, re.M | re.S)
        declared = re.findall(r"^  (?:readonly )?(\w+)", body, re.M)
        assert set(declared) == set(found) - {"constructor"}
    assert members["SessionInfo"] == list(remoor.SessionInfo.__struct_fields__)


async def test_one_import_is_the_whole_client_under_a_mount_and_from_another_origin(
    page, supervisor
):
    async with hosting(HTMLResponse("<title>Another app</title>"), lifespan="off") as other:
        mounted = Mount("/deep/agent", remoor.web.app(supervisor, origins=[other]))
        async with hosting(Starlette(routes=[mounted])) as url:
            await page.goto(other)
            found = await run(
                page,
                """
                const remoor = await import(`${it.url}/deep/agent/remoor.js`);
                const client = await remoor.connect(undefined, { token: it.token, timeout: 30 });
                return [Object.keys(remoor), (await client.open("chat")).created];
                """,
                {"url": url, "token": TOKEN},
            )
    assert found == [["RemoorError", "TurnError", "connect"], True]


async def test_a_copy_of_the_documented_files_is_the_whole_client(page, supervisor, tmp_path):
    static = ROOT / "remoor/web/static"
    shutil.copytree(static / "vendor", tmp_path / "vendor")
    for file in static.glob("remoor.*"):
        shutil.copy(file, tmp_path)
    routes = [
        Mount("/copy", StaticFiles(directory=tmp_path)),
        Mount("", remoor.web.app(supervisor)),
    ]
    async with hosting(Starlette(routes=routes)) as url:
        await start(page, url, PRELUDE.replace('"/', '"/copy/').replace("undefined", '"/"'))
        assert await run(page, "return (await session.submit('hello')).result()") == "hello"


async def test_values_that_only_one_language_has_arrive_as_the_nearest_in_the_other(
    page, url, client
):
    await start(page, url)
    session = await client.open("chat")
    await (await session.submit([{1: 2**40, None: 2**60}, Ext(5, b"ab")], id="there")).result()
    await run(
        page,
        """
        const [numbers, bytes] = await session.turn("there").result();
        const odd = ["🚢"[0], 5n, new Date(0), { gone: undefined }, new ArrayBuffer(1)];
        const types = Object.values(numbers).map((number) => typeof number);
        await session.submit([numbers, types, bytes, ...odd], { id: "back" });
        """,
    )
    assert await session.turn("back").result() == [
        *({"1": 2**40, "null": 2**60}, ["number", "bigint"], b"ab"),
        *("\ufffd", 5, "1970-01-01T00:00:00.000Z", {}, b"\0"),
    ]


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


@asynccontextmanager
async def example_chat(folder):
    server = await asyncio.create_subprocess_exec(
        *(sys.executable, ROOT / "examples/fastapi_chat.py", "0"),
        cwd=folder,
        env=environment(),
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        line = await server.stderr.readuntil(b"CTRL+C")
        yield re.search(r"http://\S+", line.decode())[0]
    finally:
        server.terminate()
        assert b"Traceback" not in (await server.communicate())[1]


async def test_the_fastapi_example_asks_keeps_visitors_apart_and_remembers(page, browser, tmp_path):
    async def say(tab, text):
        await tab.goto(url)
        await tab.get_by_label("Message").fill(text)
        await tab.get_by_role("button", name="Send").click()

    async with example_chat(tmp_path) as url:
        await say(page, "delete <b>it</b>")
        await expect(page.locator("fieldset")).to_contain_text("Really delete <b>it</b>?")
        await say(page, "delete more")
        await page.get_by_role("button", name="Yes").click()
        await expect(page.locator("fieldset")).to_contain_text("Really delete more?")
        await page.get_by_role("button", name="Yes").dispatch_event("click", {"detail": 2})
        await page.get_by_role("button", name="No").click()
        replies = ["Done, it is gone.", "Very well, I left it alone."]
        await expect(page.locator("#chat p")).to_have_text(replies)
        await expect(page.locator("fieldset")).to_have_count(0)
        async with await browser.new_page() as stranger:
            await say(stranger, "hello")
            await expect(stranger.locator("h4")).to_have_text(["hello"])
    await expect(page.get_by_role("alert")).to_have_text("The connection is lost.")
    async with example_chat(tmp_path) as url:
        await page.goto(f"{url}/?last=1")
        await expect(page.locator("#chat p")).to_have_text(replies[1:])
        await page.get_by_role("link", name="Show earlier").click()
        await expect(page.locator("#chat p")).to_have_text(replies)


async def test_leaving_await_using_detaches_the_handle(page, url, client):
    await start(page, url)
    owners = await run(
        page,
        """
        await using other = await client.open("other");
        return (await client.inspect("other")).owners;
        """,
    )
    assert (owners, (await client.inspect("other")).owners) == (1, 0)


async def test_an_aborted_wait_for_a_result_is_withdrawn_and_the_turn_goes_on(page, url):
    sent = []

    def record(frame):
        sent.extend(FROM_CLIENT.decode(frame))

    page.on("websocket", lambda socket: socket.on("framesent", record))
    await start(page, url)
    outcomes = await run(
        page,
        """
        const turn = await session.submit("wait");
        const giveUp = new AbortController();
        const waiting = turn.result({ signal: giveUp.signal }).catch((reason) => reason);
        await turn.status();
        giveUp.abort("gave up");
        return [await waiting, (await turn.status()).status];
        """,
    )
    assert outcomes == ["gave up", "running"]
    [unread] = await until(lambda: [m for m in sent if isinstance(m, Unread)])
    assert [unread.id] == [m.id for m in sent if isinstance(m, Await) and m.wait]


async def test_a_value_that_cannot_be_sent_fails_only_its_own_call(page, url):
    await start(page, url)
    codes = await run(
        page,
        """
        const calls = [[1], [["half", Symbol()]], [2, { timeout: new Number(5) }], [3]];
        return Promise.all(calls.map((call) => codeOf(session.submit(...call))));
        """,
    )
    assert codes == ["fine", "invalid", "invalid", "fine"]


async def test_a_session_keeps_its_agent_and_an_older_supervisor_is_not_asked_for_one(
    page, monkeypatch
):
    agents = {"default": lambda turn: "first", "research": lambda turn: "second"}
    ask = "return [named.agent, await (await named.submit(null)).result()]"
    async with supervise(agents) as supervisor:
        url = supervisor.addresses[0]
        await start(page, url)
        await run(page, "window.named = await client.open('named', { agent: 'research' })")
        assert await run(page, "return (await client.inspect('named')).agent") == "research"
        conflicting = "return codeOf(client.open('chat', { agent: 'research' }))"
        assert await run(page, conflicting) == "conflict"
    async with supervise(agents, listen=url):
        assert await run(page, ask) == ["research", "second"]

    monkeypatch.setattr("remoor.protocol.client.FEATURES", ())
    async with supervise(agents, listen=url):
        assert await run(page, "return (await session.submit(null)).result()") == "first"
        assert await run(page, "return codeOf(named.submit(null))") == "version"
        assert await run(page, conflicting) == "version"


async def test_sessions_are_paged_and_purged_and_events_have_times(page, url, client):
    await start(page, url)
    await asyncio.gather(*(client.open(f"ann/{number:03}") for number in range(300)))
    *found, times = await run(
        page,
        """
        const first = await client.sessions({ prefix: "ann/", limit: 299 });
        const last = await client.sessions({ prefix: "ann/", limit: 299, after: first.next });
        const bad = [{ limit: 0 }, { after: 1 }, { prefix: null }, { state: "x" }, { order: "x" }];
        const refused = [...bad.map((options) => client.sessions(options)), client.purge()];
        const codes = new Set(await Promise.all(refused.map(codeOf)));
        const events = collect(await session.submit("hello"));
        await events.done;
        const [newest] = await client.sessions({ order: "recent", limit: 1 });
        return [
            first.length, last.map((info) => info.key), last.next, [...codes], newest.key,
            await client.purge("ann/"), events.map((event) => event.time),
        ];
        """,
    )
    assert found == [299, ["ann/299"], None, ["invalid"], "chat", 300]
    assert [info.key for info in await client.sessions()] == ["chat"]
    assert times == [event.time for event in await history(await client.open("chat"))]


async def test_turns_are_listed_as_in_python_and_replaced(page, url, client):
    await start(page, url)
    turns, older, codes = await run(
        page,
        """
        for (const id of "abc") await (await session.submit(id.repeat(3e5), { id })).result();
        await (await session.submit(null, { id: "edit", replaces: "c" })).result();
        const refused = [session.turns({ last: 0 }), session.submit(1, { replaces: "x" })];
        const codes = await Promise.all(refused.map(codeOf));
        const older = await session.turns({ last: 1, before: "c" });
        return [await session.turns(), older.map((turn) => turn.id), codes];
        """,
    )
    assert turns == [asdict(turn) for turn in await (await client.open("chat")).turns()]
    assert [turn["replaced"] for turn in turns] == [False, False, True, False]
    assert (older, codes) == (["b"], ["invalid", "not_found"])


async def test_a_fork_is_a_session_of_its_own(page, url, client):
    await start(page, url)
    found = await run(
        page,
        """
        for (const id of "ab") await (await session.submit(id, { id })).result();
        const fork = await session.fork("fork", { at: "a" });
        await (await fork.submit("c", { id: "c" })).result();
        const ids = (await (await fork.fork()).turns()).map((turn) => turn.id);
        return [fork.key, fork.created, ids, await codeOf(session.fork("fork"))];
        """,
    )
    assert found == ["fork", True, ["a", "c"], "conflict"]
    info = await client.inspect("fork")
    assert (info.owners, info.config) == (1, {"model": "a"})
