"""A stock `EventSource` in Chromium, Firefox and WebKit."""

import pytest
import pytest_asyncio

from remoor import RemoorError
from tests.support.browsers import ENGINES
from tests.support.proxy import Proxy
from tests.support.waiting import until
from tests.web.agents import counted
from tests.web.support import TOKEN, supervise

pytestmark = [pytest.mark.long, pytest.mark.asyncio(loop_scope="module")]

LISTEN = """async ([token, query]) => {
    await fetch("/v1/login", { method: "POST", headers: { Authorization: `Bearer ${token}` } });
    window.seen = [];
    window.opened = window.errors = 0;
    window.source = new EventSource(`/v1/sessions/chat/events${query}`);
    source.onopen = () => window.opened++;
    source.onerror = () => window.errors++;
    for (const kind of ["output", "gap", "closed", "detached", "message"])
        source.addEventListener(kind, (message) => seen.push([kind, JSON.parse(message.data)]));
}"""


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=ENGINES)
async def engine(request):
    async with ENGINES[request.param]() as tab:
        yield tab


@pytest_asyncio.fixture(loop_scope="module")
async def tab(engine):
    yield engine
    await engine.goto("about:blank")


async def listen(tab, url, query=""):
    await tab.goto(f"{url}/remoor.d.ts")
    await tab.evaluate(LISTEN, [TOKEN, query])
    await holds(tab, "window.opened")


def holds(tab, condition):
    return until(lambda: tab.evaluate(f"() => {condition}"))


async def seen(tab):
    return [(kind, event.get("data")) for kind, event in await tab.evaluate("() => window.seen")]


async def test_it_resumes_across_a_cut_and_a_restart_until_the_session_closes(tab, tmp_path):
    store = tmp_path / "store.db"
    async with supervise(store=store) as first, first.connect("acme") as client:
        [url] = first.addresses
        async with Proxy(url) as network:
            await listen(tab, network.address, "?after=start")
            turn = await (await client.open("chat")).submit(f"count {tmp_path}/enough")
            await holds(tab, "window.seen.length > 10")
            network.cut()
            await anext((await client.open("chat")).events())
            (tmp_path / "enough").touch()
            numbers = await turn.result()
            await holds(tab, f"window.seen.length >= {numbers}")
            await first.__aexit__()
            async with supervise(listen=url, store=store) as second, second.connect("acme") as new:
                session = await new.open("chat")
                await session.submit("and more")
                await holds(tab, f"window.seen.length > {numbers}")
                await session.close()
                await holds(tab, "window.source.readyState === EventSource.CLOSED")
                assert await new.sessions() == []
    *outputs, (last, _) = await seen(tab)
    assert "".join(data for _, data in outputs) == counted(numbers) + "and more"
    assert last == "closed"


async def test_it_waits_out_a_time_in_which_nobody_listens(tab, tmp_path):
    store = tmp_path / "store.db"
    async with supervise(store=store) as first:
        [url] = first.addresses
        await listen(tab, url)
    await holds(tab, "window.errors > 1")
    async with supervise(listen=url, store=store) as second, second.connect("acme") as client:
        await (await client.open("chat")).submit("hello")
        await holds(tab, "window.seen.length")
    assert await seen(tab) == [("output", "hello")]


async def test_a_cut_before_the_first_event_loses_nothing(tab):
    async with (
        supervise() as supervisor,
        supervisor.connect("acme") as client,
        Proxy(supervisor.addresses[0]) as network,
    ):
        session = await client.open("chat")
        await (await session.submit("before")).result()
        await listen(tab, network.address)
        network.cut()
        await session.submit("meanwhile")
        await holds(tab, "window.opened > 1")
        await session.submit("after")
        await holds(tab, "window.seen.some(([, event]) => event.data === 'after')")
    assert await seen(tab) == [("output", "meanwhile"), ("output", "after")]


async def test_it_stops_when_the_session_is_taken_over(tab):
    async with supervise() as supervisor, supervisor.connect("acme") as client:
        await listen(tab, supervisor.addresses[0])
        await client.open("chat", takeover=True)
        await holds(tab, "window.source.readyState === EventSource.CLOSED")
        assert (await client.inspect("chat")).owners == 1
    assert await seen(tab) == [("detached", None)]


async def test_it_stops_after_the_event_that_it_waited_for(tab):
    async with supervise() as supervisor, supervisor.connect("acme") as client:
        await listen(tab, supervisor.addresses[0], "?until=output")
        await (await client.open("chat")).submit("hello")
        await holds(tab, "window.source.readyState === EventSource.CLOSED")
    assert await seen(tab) == [("output", "hello")]


async def test_it_keeps_its_place_through_refusals_that_may_pass(tab):
    async with supervise() as supervisor, supervisor.connect("acme") as client:
        session = await client.open("chat")
        async with Proxy(supervisor.addresses[0]) as network:
            await listen(tab, network.address)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("remoor.supervisor.transport.descriptors.check_room_for_stream", full)
                network.cut()
                await session.submit("meanwhile")
                await holds(tab, "window.opened > 2")
            await session.submit("after")
            await holds(tab, "window.seen.some(([, event]) => event.data === 'after')")
    assert await seen(tab) == [("output", "meanwhile"), ("output", "after")]


def full():
    raise RemoorError("unavailable", "there is no room for a stream")
