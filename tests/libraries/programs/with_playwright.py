"""Playwright, with a page that lasts from turn to turn. Its sync API is tied to one thread."""

from contextlib import asynccontextmanager, contextmanager

from playwright.async_api import async_playwright
from playwright.sync_api import sync_playwright

from tests.libraries.programs import SERVICE, WAITING, AsyncAgent, PlainAgent, noting_how_it_ends
from tests.support.chromium import QUIET, find_chromium

COUNT = "sessionStorage.visits = Number(sessionStorage.visits ?? 0) + 1"


class Async(AsyncAgent):
    @asynccontextmanager
    async def connect(self):
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=find_chromium(), args=QUIET)
            yield await browser.new_page()
            await browser.close()

    async def turn(self, turn):
        await self.client.goto(f"{SERVICE}/page")
        yield await self.client.title()
        yield await self.client.evaluate(COUNT)
        if turn.input == "wait":
            with noting_how_it_ends():
                yield WAITING
                await self.client.wait_for_event("dialog", timeout=0)


class Plain(PlainAgent):
    @contextmanager
    def connect(self):
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=find_chromium(), args=QUIET)
            yield browser.new_page()
            browser.close()

    def turn(self, turn):
        self.client.goto(f"{SERVICE}/page")
        yield self.client.title()
        yield self.client.evaluate(COUNT)
        with noting_how_it_ends():
            while turn.input == "wait":
                yield WAITING
                self.client.wait_for_timeout(10)
