"""An agent that does what a console must show, and what the console's tests do to a page."""

import asyncio
from contextlib import asynccontextmanager
from typing import NamedTuple
from urllib.parse import quote

from playwright.async_api import expect

import remoor
from remoor.protocol.client import FROM_CLIENT
from tests.web.agents import talk
from tests.web.support import TOKEN, TOKENS

PEOPLE = {
    **TOKENS,
    "token-of-ann": remoor.Grant("acme", user="ann"),
    "token-of-bob": remoor.Grant("acme", user="bob"),
    "token-of-cy": remoor.Grant("acme", user="cy", prefix="cy/", answer=False),
}


async def perform(turn):
    """Emits each of `emit`, and returns the answers to `ask`, a list of `ask`'s arguments."""
    if turn.input == "listen":
        turn.on_steer(lambda _: None)
        await asyncio.Event().wait()
    if not isinstance(turn.input, dict):
        return await talk(turn)
    for output in turn.input.get("emit", ()):
        await turn.emit(output)
    return [await turn.ask(**question) for question in turn.input.get("ask", ())] or None


@remoor.durable
async def refund(turn):
    """Its first attempt waits to be crashed."""
    await turn.step("look up", turn.emit, "Found it. ")
    await turn.emit(f"Draft {turn.attempt}. ")
    if turn.attempt == 1:
        await asyncio.Event().wait()
    await turn.step("check", int)
    return await turn.ask("Refund?", choices=[True, False])


AGENTS = {"default": perform, "refund": refund}


@asynccontextmanager
async def shop(
    kind=remoor.Supervisor, listen="http://127.0.0.1:0", auth=PEOPLE, store=None, **policy
):
    """A supervisor with `AGENTS` and `PEOPLE`, and a client that acts as Ann."""
    policy = remoor.Policy(**{"grace": None, "drain": 0, **policy})
    async with (
        kind(AGENTS, listen=listen, auth=auth, store=store, policy=policy) as supervisor,
        supervisor.connect(PEOPLE["token-of-ann"]) as ann,
    ):
        yield Shop(supervisor, supervisor.addresses[0], ann)


class Shop(NamedTuple):
    supervisor: remoor.Supervisor
    url: str
    ann: remoor.Client


def approval(value):
    return {"value": value, "choices": [True, False]}


async def sign_in(page, url, key="", token=TOKEN):
    await page.goto(f"{url}/#{quote(key, safe='')}")
    await enter_token(page, token)
    await expect(page.locator("#link")).to_have_text("connected")


async def enter_token(page, token):
    await page.locator("#token").fill(token)
    await page.keyboard.press("Enter")


def button(where, name):
    return where.get_by_role("button", name=name, exact=True)


def turn_numbered(page, number):
    return page.locator(".turn").filter(has=page.locator(f".number:text-is('{number}')"))


async def send(page, text):
    await page.get_by_label("Message", exact=True).fill(text)
    await page.keyboard.press("Enter")


def record_requests(page):
    """Return a list that gets each message which the page sends."""
    sent = []

    def record(frame):
        sent.extend(FROM_CLIENT.decode(frame))

    page.on("websocket", lambda socket: socket.on("framesent", record))
    return sent
