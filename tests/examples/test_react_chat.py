"""The React example in Chromium, while its supervisor is killed again and again."""

import asyncio
import re
import runpy
import shutil
from contextlib import AsyncExitStack, asynccontextmanager
from subprocess import PIPE

import pytest
from playwright.async_api import expect

from tests.examples.run import ROOT
from tests.support.browsers import chromium
from tests.support.npm import npm_install
from tests.support.waiting import PATIENCE, until
from tests.web.support import serving

pytestmark = [pytest.mark.long, pytest.mark.timeout(400)]

EXAMPLE = ROOT / "examples" / "react_chat"


@asynccontextmanager
async def development_server():
    """`npm start`, on a free port. esbuild stops when its input is closed."""
    await asyncio.to_thread(npm_install, EXAMPLE)
    command = ("npm", "start", "--silent", "--", "--serve=127.0.0.1:0")
    process = await asyncio.create_subprocess_exec(*command, cwd=EXAMPLE, stdin=PIPE, stderr=PIPE)
    try:
        while not (url := re.search(rb"http://[\d.:]+", line := await process.stderr.readline())):
            assert line, "npm start did not start"
        yield url[0].decode()
    finally:
        process.stdin.close()
        await process.wait()


async def test_a_refund_is_paid_once_through_reloads_and_kills(socket_folder, monkeypatch):
    monkeypatch.delenv("MODEL", raising=False)
    for source in EXAMPLE.glob("*.py"):
        shutil.copy(source, socket_folder)
    refunded = runpy.run_path(str(EXAMPLE / "scripted_model.py"))["REFUNDED"]
    expect.set_options(timeout=2 * PATIENCE * 1000)

    async with development_server() as origin, chromium() as page, AsyncExitStack() as servers:

        async def serve(address):
            options = ("--listen", address, "--token", "dev", "--origin", origin, "--workers", "1")
            return await servers.enter_async_context(
                serving("shop:agent", *options, home=socket_folder)
            )

        async def kill(server):
            server.kill()
            await server.wait()

        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.set_default_timeout(2 * PATIENCE * 1000)
        approve, paragraphs = page.get_by_role("button", name="Approve"), page.locator(".message p")
        server, url = await serve("http://127.0.0.1:0")
        await page.add_init_script(f"globalThis.REMOOR_URL = {url!r}")
        await page.goto(origin)
        await page.get_by_label("Message").fill("Please refund order 1042")
        await page.keyboard.press("Enter")
        await expect(approve).to_be_visible()
        ended = []
        # Chromium sometimes reports a stream that was read to its end as aborted.
        for event in ("requestfinished", "requestfailed"):
            page.on(event, lambda request: ended.append(request.url))
        await page.reload()
        await until(lambda: any(url.endswith("/stream") for url in ended))
        await expect(approve).to_be_visible()
        await expect(page.get_by_role("button", name="Send")).to_be_enabled()

        # The approval is given while there is no server.
        await kill(server)
        await approve.click()
        await expect(page.get_by_role("status")).to_have_text("Reconnecting…")
        server, _ = await serve(url)

        # The next kill comes in the middle of a sentence.
        await expect(paragraphs.last).to_contain_text("The money")
        await kill(server)
        await serve(url)
        whole = [
            "Please refund order 1042",
            "Let me find that order.",
            "Found it. I can refund it in full.",
            refunded,
        ]
        await expect(paragraphs).to_have_text(whole)
        await expect(page.get_by_role("status")).to_have_count(0)
        await page.reload()
        await expect(paragraphs).to_have_text(whole)
        await expect(page.locator(".tool").last).to_contain_text("Refunded €38.")
        await expect(page.get_by_role("button", name="Send")).to_be_enabled()

        await page.get_by_label("Message").fill("And 1043")
        await page.keyboard.press("Enter")
        await expect(approve).to_be_visible()
        await page.get_by_role("button", name="Refuse").click()
        await expect(paragraphs.last).to_have_text("All right, I have left the order as it is.")
        await expect(page.locator(".tool").last).to_contain_text("Not approved.")

    assert (socket_folder / "refunds.log").read_text() == "order 1042: 38\n"
    assert errors == []
