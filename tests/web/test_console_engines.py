"""An operator's ordinary jobs in the console, in the two engines that Playwright cannot drive."""

import pytest

from tests.support.browsers import ENGINES
from tests.support.waiting import until
from tests.web.chromium.console import approval, shop

pytestmark = pytest.mark.long

TEXTS = """(css) => [...document.querySelectorAll(css)]
    .filter((node) => node.checkVisibility() && !node.ariaDisabled)
    .map((node) => node.textContent)"""


@pytest.mark.parametrize("engine", ["firefox", "webkit"])
async def test_an_operator_reads_answers_sends_cancels_and_closes(engine):
    async def sees(css, *texts):
        async def there():
            return await tab.evaluate(TEXTS, css) == list(texts)

        await until(there)

    async with shop() as (_, url, ann), ENGINES[engine]() as tab:
        session = await ann.open("chat")
        for number in range(1, 51):
            await (await session.submit(f"turn {number}")).result()
        turn = await session.submit({"emit": [2**63 + 1], "ask": [approval("Pay?")]})

        await tab.goto(url)
        await tab.type("#token", "token-of-bob\n")
        await tab.click("#to-inbox")
        await sees("#inbox .question button", "Approve", "Deny")
        await tab.click("#inbox .question button")
        assert await turn.result() == [True]

        await sees(".row .name", "chat")
        await tab.click(".row")
        await sees(".data", str(2**63 + 1))
        await sees(".note:last-child > span", "bob answered true")
        await tab.click("#first")
        await sees(".page:first-child > .turn:first-of-type .text", "turn 1")

        await tab.type("#input", f"ask {engine}?\n")
        await tab.type("#questions input", f"{2**60 + 1}\n")
        await sees(".page:last-child > .turn:last-of-type .result pre", str(2**60 + 1))
        await tab.type("#input", "wait\n")
        await sees("#cancel", "Cancel turn 53")
        await tab.click("#cancel")
        await sees(".turn .state[data-tone=cancelled]", "cancelled")

        await tab.click("#close")
        await tab.click("dialog .danger")
        await sees("#ended span", "This session has ended.")
        assert await ann.sessions() == []
        await tab.click("#sign-out")
        await sees("#sign-in h1", "Sign in to remoor")
