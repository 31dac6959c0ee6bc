"""A tab in each of the three browser engines, behind one small interface.

Playwright drives only its own builds of Firefox and WebKit. So Debian's Firefox is driven through
Marionette, and its WebKitGTK through WebDriver. Both of those libraries block, and are called on a
thread, because the supervisor under test runs on the test's event loop.

    async with firefox() as tab:
        await tab.goto(url)
        await tab.type("#token", "s3cret\\n")
        assert await tab.evaluate("(css) => document.querySelector(css).hidden", "#login")
"""

import asyncio
import json
import os
import shutil
import subprocess
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.support.chromium import NAMES, QUIET
from tests.support.waiting import PATIENCE, until

FIREFOX_PREFERENCES = {
    "marionette.port": 0,
    # These keep it off the network, and spare the processes that a test has no use for.
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "browser.startup.page": 0,
    "dom.ipc.processPrelaunch.enabled": False,
}


def require(*names):
    """Return the path of the first of these programs. With none, skip the test, or fail in CI."""
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    stop = pytest.fail if os.environ.get("CI") else pytest.skip
    return stop(f"there is no {names[0]} on PATH; .ci/run names Debian's package")


class Tab:
    """`driver` is a Marionette or a Selenium driver, for what these methods do not cover."""

    def __init__(self, driver, navigate, **script_options):
        self.driver = driver
        self._navigate = navigate
        self._script_options = script_options

    async def goto(self, url):
        await asyncio.to_thread(self._navigate, url)

    async def evaluate(self, function, argument=None):
        """Call a JavaScript function, async or plain, with one JSON argument."""
        script = f"return ({function})({json.dumps(argument)});"
        return await asyncio.to_thread(self.driver.execute_script, script, **self._script_options)

    async def click(self, selector):
        await asyncio.to_thread(lambda: self.driver.find_element("css selector", selector).click())

    async def type(self, selector, text):
        """Press real keys in an element. A line feed is the Enter key."""
        element = await asyncio.to_thread(self.driver.find_element, "css selector", selector)
        await asyncio.to_thread(element.send_keys, text.replace("\n", "\ue007"))


@asynccontextmanager
async def firefox():
    from marionette_driver.marionette import Marionette

    path = require("firefox-esr", "firefox")
    with tempfile.TemporaryDirectory(prefix="firefox-", ignore_cleanup_errors=True) as profile:
        lines = (f'user_pref("{k}", {json.dumps(v)});\n' for k, v in FIREFOX_PREFERENCES.items())
        Path(profile, "user.js").write_text("".join(lines))
        options = ("--headless", "--marionette", "--no-remote", "--profile", profile)
        async with _running(path, *options, env={**os.environ, "HOME": profile}):
            note = Path(profile, "MarionetteActivePort")
            port = await until(lambda: note.exists() and note.read_text(), timeout=3 * PATIENCE)
            driver = Marionette("127.0.0.1", int(port))
            await asyncio.to_thread(driver.start_session)
            try:
                driver.timeout.implicit = driver.timeout.script = PATIENCE
                yield Tab(driver, driver.navigate, sandbox=None)
            finally:
                await asyncio.to_thread(driver.delete_session)


@asynccontextmanager
async def webkit():
    from selenium.webdriver import WebKitGTK, WebKitGTKOptions, WebKitGTKService

    path = require("WebKitWebDriver")
    async with _running(require("Xvfb"), "-displayfd", "1", stdout=subprocess.PIPE) as screen:
        display = ":" + (await screen.stdout.readline()).decode().strip()
        variables = {"DISPLAY": display, "WEBKIT_DISABLE_COMPOSITING_MODE": "1", "GTK_A11Y": "none"}
        service = WebKitGTKService(path, env=os.environ | variables)
        driver = await asyncio.to_thread(WebKitGTK, WebKitGTKOptions(), service)
        try:
            driver.implicitly_wait(PATIENCE)
            yield Tab(driver, driver.get)
        finally:
            await asyncio.to_thread(driver.quit)


@asynccontextmanager
async def chromium():
    """Playwright's page, which has all the methods of a `Tab`."""
    from playwright.async_api import async_playwright

    path = require(*NAMES)
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=path, args=QUIET) as browser,
    ):
        yield await browser.new_page()


ENGINES = {"chromium": chromium, "firefox": firefox, "webkit": webkit}


@asynccontextmanager
async def _running(*command, stdout=subprocess.DEVNULL, env=None):
    process = await asyncio.create_subprocess_exec(
        *command, stdout=stdout, stderr=subprocess.DEVNULL, env=env
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()
