"""Real Chromium, one for each module. Its tests share that module's event loop."""

import os

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.support.chromium import MISSING, QUIET, find_chromium
from tests.support.waiting import PATIENCE
from tests.web.support import supervise


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    path = find_chromium()
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(MISSING)
    expect.set_options(timeout=PATIENCE * 1000)
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=path, args=QUIET) as browser,
    ):
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    """A page in a fresh profile. An uncaught error in any of its tabs fails the test."""
    errors = []
    async with await browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        context.on("weberror", lambda error: errors.append(error.error))
        yield await context.new_page()
    assert errors == []


@pytest_asyncio.fixture(loop_scope="module")
async def supervisor():
    async with supervise() as supervisor:
        yield supervisor


@pytest_asyncio.fixture(loop_scope="module")
async def client(supervisor):
    async with supervisor.connect("acme") as client:
        yield client
