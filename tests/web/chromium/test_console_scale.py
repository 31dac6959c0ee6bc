"""The console's requests and elements do not grow with the number of sessions or of turns."""

import asyncio

import pytest
from playwright.async_api import expect

from remoor.protocol.client import History, List, Read
from tests.support.waiting import PATIENCE, until
from tests.web.chromium.console import button, record_requests, shop, sign_in, turn_numbered

pytestmark = pytest.mark.asyncio(loop_scope="module")

MOST_TURNS = 60


async def test_a_long_list_is_asked_for_and_drawn_one_page_at_a_time(page):
    sent = record_requests(page)
    async with shop() as (_, url, ann):
        await asyncio.gather(*(ann.open(f"s{number:04}") for number in range(2000)))
        await sign_in(page, url)
        await page.get_by_label("Order").select_option("key")
        names = page.locator(".row .name")
        await expect(names).to_have_text([f"s{number:04}" for number in range(50)])
        await until(lambda: any(isinstance(message, List) for message in sent))
        assert {message.after for message in sent if isinstance(message, List)} == {""}
        for label, first in (("Next", "s0050"), ("Next", "s0100"), ("Previous", "s0050")):
            await button(page, label).click()
            await expect(names.first).to_have_text(first)
        assert await page.locator("*").count() < 500
        await page.get_by_label("Find sessions").fill("s199")
        await expect(names).to_have_text([f"s199{digit}" for digit in range(10)])
        await page.get_by_label("Find sessions").clear()
        await page.get_by_label("Hibernated").check()
        await expect(page.locator("#list-note")).to_contain_text("among 200 sessions")
        await expect(page.locator("#states label").first).to_have_text("All 200+")
    lists = [message for message in sent if isinstance(message, List)]
    assert all(message.limit and not message.state for message in lists)
    assert len({(message.order, message.after) for message in lists}) <= 6


async def fill(session, numbers):
    for number in numbers:
        await (await session.submit(f"turn {number}")).result()


async def shown(page):
    """The numbers of the turns on the page, each of which must have its own input and output."""
    turns = await page.evaluate(
        """[...document.querySelectorAll(".turn")].map((turn) =>
            [".number", ".asked", ".output"].map((css) => turn.querySelector(css).textContent))"""
    )
    for number, asked, output in turns:
        assert asked == f"turn {number}" and output in (asked, "")
    numbers = [int(number) for number, *_ in turns]
    assert numbers == list(range(numbers[0], numbers[-1] + 1)) and len(numbers) <= MOST_TURNS
    return numbers


async def scroll_until(page, number, top):
    seen = set()

    async def reached():
        seen.update(await shown(page))
        await page.evaluate("(top) => document.querySelector('#stream').scrollTo({ top })", top)
        return number in seen

    await until(reached, timeout=3 * PATIENCE)
    return seen


async def test_scrolling_reaches_every_turn_under_its_true_number_in_a_small_page(page, tmp_path):
    sent = record_requests(page)
    async with shop(store=tmp_path / "store.db") as (_, url, ann):
        await fill(await ann.open("chat"), range(1, 301))
        await sign_in(page, url, "chat")
        await expect(turn_numbered(page, 300).locator(".text")).to_be_in_viewport()
        assert await shown(page) == list(range(281, 301))
        await until(lambda: any(isinstance(message, Read) for message in sent))
        assert [type(m) for m in sent if isinstance(m, History | Read)] == [History, Read]

        assert await scroll_until(page, 1, top=0) == set(range(1, 301))
        await expect(page.locator(".text")).to_have_count(MOST_TURNS)
        assert await page.locator("*").count() < 1500
        assert await scroll_until(page, 300, top=10**6) == set(range(1, 301))
        assert sum(isinstance(message, History) for message in sent) <= 40

        await page.get_by_label("Go to turn").fill("150")
        await page.keyboard.press("Enter")
        await expect(turn_numbered(page, 149)).to_be_attached()
        await expect(turn_numbered(page, 150).locator(".text")).to_be_in_viewport()
        for label, number in (("First turn", 1), ("Latest turn", 300)):
            await button(page, label).click()
            await expect(turn_numbered(page, number).locator(".text")).to_be_in_viewport()


async def test_new_turns_are_followed_at_the_end_and_do_not_move_a_reader_further_up(page):
    async with shop() as (_, url, ann):
        session = await ann.open("chat")
        await sign_in(page, url, "chat")
        await fill(session, range(1, 201))
        await expect(turn_numbered(page, 200).locator(".text")).to_be_in_viewport()
        await shown(page)

        await page.evaluate("document.querySelector('#stream').scrollBy(0, -600)")
        await expect(page.locator("#stream")).not_to_have_class("pinned")
        await expect(turn_numbered(page, 192)).to_be_in_viewport()
        await fill(session, range(201, 301))
        await expect(page.locator("#later")).not_to_have_attribute("hidden", "")
        await expect(turn_numbered(page, 192)).to_be_in_viewport()
        await shown(page)


async def test_a_turn_that_was_queued_gets_its_output_although_later_pages_came_between(page):
    async with shop() as (_, url, ann):
        session = await ann.open("chat")
        first = await session.submit("wait")
        for number in range(2, 46):
            await session.submit(f"turn {number}")
        await sign_in(page, url, "chat")
        await button(page, "First turn").click()
        await expect(turn_numbered(page, 1).locator(".state")).to_have_text("running")
        await first.cancel()
        for _ in ("live", "from the log"):
            await expect(turn_numbered(page, 20).locator(".text")).to_have_text("turn 20")
            await page.reload()
            await button(page, "First turn").click()
