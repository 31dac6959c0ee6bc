import asyncio
import re
from urllib.parse import quote

import pytest
from playwright.async_api import expect

import remoor
from tests.support.proxy import Proxy
from tests.support.waiting import until
from tests.web.agents import counted
from tests.web.support import TOKEN, as_ws, serving

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def sign_in(page, url, key="", token=TOKEN):
    await page.goto(f"{url}/#{quote(key, safe='')}")
    await page.locator("#token").fill(token)
    await page.keyboard.press("Enter")
    await expect(page.locator("#link")).to_have_text("connected")


async def more_arrives(page):
    length = "document.querySelector('#stream').textContent.length"
    before = await page.evaluate(length)

    async def grown():
        return await page.evaluate(length) > before + 40

    await until(grown)


async def test_a_stream_is_whole_after_a_reload_going_offline_and_a_killed_supervisor(
    page, tmp_path
):
    def serve(listen):
        options = ("--workers", "1", "--store", "store.db", "--listen", listen)
        return serving("tests.web.agents:talk", *options, home=tmp_path)

    async with (
        serve("http://127.0.0.1:0") as (first, url),
        Proxy(url) as network,
        remoor.connect(as_ws(url), token=TOKEN) as client,
    ):
        turn = await (await client.open("chat")).submit(f"count {tmp_path}/enough")
        await sign_in(page, network.address, "chat")
        await more_arrives(page)

        await page.reload()
        await more_arrives(page)

        await page.context.set_offline(True)
        network.cut()
        await expect(page.locator("#link")).to_have_text("reconnecting")
        await page.context.set_offline(False)
        await more_arrives(page)

        first.kill()
        await expect(page.locator("#link")).to_have_text("reconnecting")
        async with serve(url):
            await expect(page.locator("#link")).to_have_text("connected")
            await more_arrives(page)
            (tmp_path / "enough").touch()
            numbers = await turn.result()
            await expect(page.locator(".turn .state")).to_have_text("completed")
    assert "".join(await page.locator(".output .text").all_text_contents()) == counted(numbers)


async def test_two_tabs_follow_one_session_and_an_approval_leaves_both(page, url, client):
    session = await client.open("chat")
    await sign_in(page, url, "chat")
    other = await page.context.new_page()
    await other.goto(f"{url}/#chat")
    turn = await session.submit("ask Delete everything?")
    for tab in (page, other):
        await expect(tab.locator(".question p")).to_have_text("Delete everything?")
    await other.get_by_role("button", name="Approve").click()
    for tab in (page, other):
        await expect(tab.locator(".question")).to_have_count(0)
        await expect(tab.locator("#timeline")).to_contain_text("completed")
    assert await turn.result() is True
    assert (await client.inspect("chat")).owners == 1


async def test_markup_stays_text_and_nothing_comes_from_outside(page, url, client):
    markup = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    session = await client.open(f"key {markup}", config=markup)
    await session.report(title=f"title {markup}")
    for input in (markup, {markup: markup}, f"fail {markup}", f"ask {markup}"):
        await session.submit(input)
    await sign_in(page, url, session.key)
    for place in (".row bdi", ".row small", "#title", "#facts", ".question p", "#timeline"):
        await expect(page.locator(place)).to_contain_text(markup)
    for place in (".asked", ".output .text", ".output .data", ".output .note"):
        await expect(page.locator(place).first).to_contain_text(markup)
    assert await page.locator("body script, img[onerror]").count() == 0
    assert await page.evaluate("window.ran") is None
    assert [each for each in asked if not each.startswith(url) or TOKEN in each] == []


async def test_the_keyboard_alone_creates_sends_answers_cancels_reloads_and_closes(
    page, url, client
):
    async def press(*keys):
        for key in keys:
            await page.keyboard.press(key)

    async def send(text):
        await page.keyboard.type(text)
        await press("Enter")

    async def tab_to(control, key="Tab"):
        await expect(page.locator(control)).to_be_enabled()
        for _ in range(20):
            await press(key)
            if await page.locator(f"{control}:focus").count():
                return
        raise AssertionError(f"{control} is out of the keyboard's reach")

    await client.open("apple")
    await sign_in(page, url)
    await press("n")
    await send("pear")
    await expect(page.locator("#input")).to_be_focused()
    await send("ask How many?")
    await tab_to(".question input", "Shift+Tab")
    await send("12")
    await expect(page.locator("#stream")).to_contain_text("Result: 12")
    await expect(page.locator("#input")).to_be_focused()
    await send("wait")
    await expect(page.locator(".turn .state")).to_have_text(["completed", "running"])
    await press("Escape")
    await tab_to("#cancel")
    await press("Enter")
    await expect(page.locator(".turn .state")).to_have_text(["completed", "cancelled"])
    await press("Escape")
    await tab_to("#reload")
    await press("Enter")
    await expect(page.locator(".notice")).to_have_text("Agent reloaded")
    await press("Tab", "Enter", "Shift+Tab", "Enter")
    await expect(page.locator(".row bdi")).to_have_text(["apple"])
    await press("j")
    await expect(page.locator("#title")).to_have_text("apple")
    assert [info.key for info in await client.sessions()] == ["apple"]


async def test_a_wrong_token_is_refused_and_a_readonly_one_sees_no_controls(page, url, client):
    await (await client.open("chat")).submit("ask May I?")
    await page.goto(url)
    await page.locator("#token").fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.locator("#sign-in-error")).to_have_text("That token was refused.")
    await sign_in(page, url, "chat", "token-to-read")
    await expect(page.locator(".question")).to_be_visible()
    assert await page.locator("main :is(input, textarea, fieldset):visible").count() == 0
    assert await page.evaluate("[document.cookie, localStorage.length]") == ["", 0]
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.locator("#sign-in")).to_be_visible()


async def test_ten_thousand_sessions_and_a_flood_make_a_small_page(page, url, client):
    for start in range(0, 10_000, 500):
        keys = (f"s{number:04}" for number in range(start, start + 500))
        *_, last = await asyncio.gather(*map(client.open, keys))
    await (await last.submit("flood 21000 10")).result()
    await sign_in(page, url)
    await expect(page.locator("#kinds b").first).to_have_text(re.compile(r"10\D?000"))
    await page.keyboard.press("End")
    row = page.locator(".row[aria-selected=true]")
    await expect(row).to_be_in_viewport()
    await expect(row).to_contain_text(re.compile(r"s9999.*idle.*1 owner.*\dh \d\dm"))
    await expect(page.locator(".notice")).to_have_text(re.compile(r"1\D?002 earlier events"))
    await last.submit("flood 2000 500")
    await expect(page.locator(".note").last).to_have_text("Result: 2000")
    await expect(page.locator(".note").last).to_be_in_viewport()
    assert await page.locator("*").count() < 600
    assert len(await page.locator("#stream").text_content()) < 310_000
    await page.keyboard.type("/s432")
    await expect(page.locator(".row")).to_have_count(10)
