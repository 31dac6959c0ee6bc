"""The console: signing in, tabs, the list, the keyboard, and a lost connection."""

import re

import pytest
from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

import remoor
import remoor.web
from tests.support.proxy import Proxy
from tests.support.waiting import until
from tests.web.agents import counted
from tests.web.chromium.console import (
    PEOPLE,
    button,
    enter_token,
    send,
    shop,
    sign_in,
)
from tests.web.support import TOKEN, as_ws, bearer, hosting, serving

pytestmark = pytest.mark.asyncio(loop_scope="module")

PHONE = {"width": 390, "height": 780}


async def more_arrives(page):
    length = "document.querySelector('#stream')?.textContent.length ?? 0"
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
            await expect(page.locator(".output")).to_contain_text([f" {numbers - 1} "])
    assert "".join(await page.locator(".output .text").all_text_contents()) == counted(numbers)


async def test_markup_stays_text_and_nothing_comes_from_outside(page):
    markup = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
    call = {"type": "tool_call", "id": markup, "name": markup, "input": markup}
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    async with shop() as (_, url, ann):
        session = await ann.open(f"key {markup}", config=markup)
        await session.report(title=f"title {markup}")
        await session.schedule(1, id=markup, after=3600)
        question = {"value": markup, "choices": [markup]}
        for input in (markup, f"fail {markup}", {"emit": [{markup: 1}, call], "ask": [question]}):
            await session.submit(input)
        await sign_in(page, url, session.key)
        await button(page, "Close").click()
        for place in (
            *(".row .name", ".row .about", "#title", "#facts", "#values", "#schedules", "dialog"),
            *(".question p", ".question button", ".asked", ".text", ".data", ".tool", ".note"),
        ):
            await expect(page.locator(place).first).to_contain_text(markup)
    assert await page.locator("body script, img[onerror]").count() == 0
    assert await page.evaluate("window.ran") is None
    assert [each for each in asked if not each.startswith(url) or TOKEN in each] == []


@pytest.mark.parametrize("screen", [{"width": 1280, "height": 720}, PHONE], ids=["wide", "phone"])
async def test_the_keyboard_alone_creates_sends_answers_cancels_reloads_and_closes(page, screen):
    async def press(*keys):
        for key in keys:
            await page.keyboard.press(key)

    async def enter(text):
        await page.keyboard.type(text)
        await press("Enter")

    async def tab_to(control, key="Shift+Tab"):
        await expect(page.locator(control)).to_be_visible()
        await expect(page.locator(control)).not_to_have_attribute("aria-disabled", "true")
        for _ in range(20):
            await press(key)
            if await page.locator(f"{control}:focus").count():
                return
        raise AssertionError(f"{control} is out of the keyboard's reach")

    await page.set_viewport_size(screen)
    async with shop() as (_, url, ann):
        await ann.open("apple")
        await sign_in(page, url)
        await press("n")
        await enter("pear")
        await expect(page.locator("#input")).to_be_focused()
        await enter("ask How many?")
        await tab_to(".question input")
        await enter("12")
        await expect(page.locator(".result pre")).to_have_text("12")
        await expect(page.locator(".question")).to_have_count(0)
        await press("i")
        await enter("wait")
        await tab_to("#cancel")
        await press("Enter")
        await expect(page.locator(".turn .state")).to_have_text(["completed", "cancelled"])
        await press("i")
        await tab_to("#reload")
        await press("Enter", "Tab", "Enter")
        await expect(page.locator(".note").last).to_contain_text("Agent reloaded")
        await expect(page.locator("dialog")).to_have_count(0)
        await press("Tab", "Enter", "Tab", "Enter")
        await expect(page.locator("dialog")).to_have_count(0)
        await press("Escape")
        await expect(page.locator(".row .name")).to_have_text(["apple"])
        await press("j", "Enter")
        await expect(page.locator("#title")).to_have_text("apple")
        await expect(page.locator("#input")).to_be_focused()
        assert [info.key for info in await ann.sessions()] == ["apple"]
        assert await page.evaluate("document.documentElement.scrollWidth") == screen["width"]


async def test_enter_opens_the_ringed_row_and_back_goes_to_the_previous_session(page):
    async with shop() as (_, url, ann):
        for key in ("c", "b", "a"):
            await ann.open(key)
        await sign_in(page, url)
        await expect(page.locator(".row .name")).to_have_text(["a", "b", "c"])
        await page.keyboard.press("Escape")
        await expect(page.locator(".row:focus-visible .name")).to_have_text("a")
        await page.keyboard.press("Enter")
        await expect(page.locator("#title")).to_have_text("a")
        for place, key in ((2, "c"), (1, "b")):
            await page.locator(".row").nth(place).click()
            await expect(page.locator("#title")).to_have_text(key)
        for key in ("c", "a"):
            await page.go_back()
            await expect(page.locator("#title")).to_have_text(key)
            await expect(page.locator(".row[aria-current] .name")).to_have_text(key)


async def test_sessions_are_found_by_prefix_title_and_state(page):
    async with shop() as (_, url, ann):
        await (await ann.open("web/1")).submit("wait")
        await (await ann.open("api/2")).report(title="Move the Web servers")
        await ann.open("other")
        await sign_in(page, url)
        await page.get_by_label("Find sessions").fill("web")
        await expect(page.locator(".row .name")).to_have_text(["web/1", "Move the Web servers"])
        await page.get_by_label("Running").check()
        await expect(page.locator(".row .name")).to_have_text(["web/1"])
        await page.get_by_label("Waiting").check()
        await expect(page.locator("#list-note")).to_contain_text("No session matches.")


async def test_states_are_counted_and_idle_and_hibernated_sessions_are_found(page, tmp_path):
    async with shop(store=tmp_path / "store", grace=0) as (_, url, ann):
        await (await ann.open("busy")).submit("wait")
        await ann.open("owned")
        await (await ann.open("left")).detach()
        await until(lambda: ann.sessions(state="hibernated"))
        await sign_in(page, url)
        labels = ["All 3", "Running 1", "Waiting", "Idle 1", "Hibernated 1"]
        await expect(page.locator("#states label")).to_have_text(labels)
        for state, key in (("Idle", "owned"), ("Hibernated", "left")):
            await page.get_by_label(state).check()
            await expect(page.locator(".row .name")).to_have_text([key])


async def test_on_a_phone_a_wrong_token_a_readonly_one_and_a_lost_connection_are_plainly_told(page):
    await page.set_viewport_size(PHONE)
    async with shop() as (_, url, ann), Proxy(url) as network:
        await (await ann.open("chat")).submit("ask May I?")
        await page.goto(f"{network.address}/#chat")
        for wrong in ("wrong", "ключ"):
            await enter_token(page, wrong)
            await expect(page.locator("#sign-in-error")).to_have_text("That token was refused.")
        await enter_token(page, "token-to-read")
        await expect(page.locator(".question")).to_contain_text("read-only, so you cannot answer")
        await expect(page.locator("#readonly")).to_be_in_viewport(ratio=1)
        assert await page.locator("main :is(input, textarea, fieldset):visible").count() == 0
        assert await page.evaluate("[document.cookie, localStorage.length]") == ["", 0]

        network.refusing = True
        network.cut()
        await expect(page.locator("#offline")).to_be_in_viewport()
        await button(page, "Sign out").click()
        await enter_token(page, TOKEN)
        await expect(page.locator("#sign-in-error")).to_contain_text("cannot be reached")


async def test_every_tab_follows_a_sign_out_and_a_sign_in_as_another_tenant(page):
    async with shop() as (_, url, ann):
        await ann.open("plans")
        await sign_in(page, url, "plans")
        other = await page.context.new_page()
        await other.goto(f"{url}/#plans")
        await expect(other.locator("#title")).to_have_text("plans")
        await button(page, "Sign out").click()
        await expect(other.locator("#sign-in-error")).to_contain_text("signed out in another tab")
        assert "plans" not in await other.content() + other.url
        await enter_token(page, "token-of-rival")
        for tab in (page, other):
            await expect(tab.locator("#tenant")).to_have_text("rival")
            await expect(tab.locator("#list-note")).to_have_text("There are no sessions yet.")


async def test_a_tab_that_reconnects_with_another_cookie_drops_the_old_label_and_key(page):
    async with (
        shop() as (supervisor, url, ann),
        supervisor.connect("rival") as rival,
        Proxy(url) as network,
    ):
        await ann.open("plans")
        await rival.open("plans")
        await sign_in(page, network.address, "plans")
        await page.reload()
        await expect(page.locator("#state")).to_have_text("idle")
        log_in = "(headers) => fetch('v1/login', { method: 'POST', headers })"
        await page.evaluate(log_in, bearer("token-of-rival"))
        network.cut()
        await expect(page.locator("#tenant")).to_have_text("rival")
        await expect(page.locator("#nothing")).to_be_visible()
        assert "plans" not in page.url


async def test_a_sign_out_during_an_outage_holds_when_the_supervisor_is_back(page):
    async with shop() as (_, url, _), Proxy(url) as network:
        await sign_in(page, network.address)
        network.refusing = True
        network.cut()
        await button(page, "Sign out").click()
        await expect(page.locator("#sign-in")).to_be_visible()
        await page.goto("about:blank")
        assert "remoor-" + network.address.rpartition(":")[2] in await cookie_names(page)
        network.refusing = False
        await page.goto(network.address)
        await expect(page.locator("#sign-in")).to_be_visible()

        async def cleared():
            return not await cookie_names(page)

        await until(cleared)


async def cookie_names(page):
    return [cookie["name"] for cookie in await page.context.cookies()]


async def test_a_revoked_token_leads_back_to_the_sign_in_form(page):
    tokens = dict(PEOPLE)
    async with shop(auth=tokens.get, reauth=0.1, reauth_functions=True) as (_, url, _):
        await sign_in(page, url)
        del tokens[TOKEN]
        await expect(page.locator("#sign-in-error")).to_contain_text("no longer accepted")


async def test_a_mounted_console_says_that_its_host_has_signed_the_user_in(page):
    async with shop() as (supervisor, _, _):
        mounted = remoor.web.app(supervisor, auth=lambda _: PEOPLE["token-of-cy"])
        async with hosting(Starlette(routes=[Mount("/deep/agent", mounted)])) as url:
            await page.goto(f"{url}/deep/agent/")
            await button(page, "Sign out").click()
            await expect(page.locator("#toast")).to_contain_text("sign out there")
            await expect(page.locator("#tenant")).to_have_text("cy · acme")
            await button(page, "New").click()
            await page.get_by_label("Key").press("End")
            await page.keyboard.type("notes\n")
            await expect(page.locator("#title")).to_have_text("cy/notes")
            await send(page, "ask May I?")
            await expect(page.locator(".question")).to_contain_text("may not answer")


async def test_new_says_that_a_key_exists_shows_progress_and_does_not_take_the_focus_later(page):
    async with shop() as (_, url, ann), Proxy(url) as network:
        await ann.open("taken")
        await sign_in(page, network.address)
        await button(page, "New").click()
        await page.keyboard.type("taken\n")
        await expect(page.locator("dialog .error")).to_contain_text("exists already")

        network.stall()
        await page.get_by_label("Key", exact=True).fill("slow")
        await page.get_by_role("combobox", name="Agent").select_option("refund")
        await button(page, "Create").click()
        await expect(button(page, "Working…")).to_be_visible()
        await button(page, "Stop waiting").click()
        await page.get_by_label("Find sessions").focus()
        network.resume()
        await expect(page.locator(".row").first).to_contain_text(re.compile("slow.*refund"))
        await expect(page.get_by_label("Find sessions")).to_be_focused()
        await expect(page.locator("#nothing")).to_be_visible()


async def test_a_message_that_is_refused_stays_in_the_box_with_the_reason(page):
    async with shop(max_queue=0) as (_, url, ann):
        await (await ann.open("chat")).submit("wait")
        await sign_in(page, url, "chat")
        await send(page, "a long letter")
        await expect(page.locator("#composer-note")).to_contain_text("max_queue")
        await page.get_by_role("link", name="Inbox").click()
        await page.go_back()
        await expect(page.locator("#input")).to_have_value("a long letter")
