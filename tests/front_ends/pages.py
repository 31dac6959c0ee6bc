"""Chat pages with the real npm clients, under Node, behind one interface.

    @pytest.mark.parametrize("front_end", FRONT_ENDS)
    async def test_paying(front_end, url):
        async with open_page(front_end, url) as page:
            screen = await page.send("pay")
            assert [question.tool for question in screen.questions] == ["pay"]
            screen = await page.answer(True)
            assert screen.tools == [Tool("pay", {"amount": 5}, "paid 5")]

An action returns the `Screen` once the page is idle again. With `wait=False` it only starts, and
`page.until(...)` and `page.idle()` then watch it. Importing this module starts nothing.
"""

import asyncio
import atexit
import itertools
import json
import os
import subprocess
import threading
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tests.support.browsers import require
from tests.support.npm import NO_TELEMETRY, npm_install
from tests.support.waiting import until
from tests.web.support import TOKEN

FRONT_ENDS = ("ai-sdk-6", "ai-sdk-7", "ag-ui", "copilotkit")
FOLDER = Path(__file__).with_name("node")


@dataclass
class User:
    text: str
    files: list = ()

    def __post_init__(self):
        self.files = list(self.files)


@dataclass
class Text:
    text: str


@dataclass
class Reasoning:
    text: str


@dataclass
class Tool:
    """`output` is text, or JSON for any other value. A refused call counts as `failed`."""

    name: str
    input: Any
    output: str | None = None
    failed: bool = False


class Question(NamedTuple):
    """An approval has its `tool`, and that call's input as its `value`."""

    id: str
    tool: str | None
    value: Any
    choices: list | None


@dataclass
class Screen:
    """What the user sees. `items` is the whole chat, and `questions` are the open ones."""

    items: list
    data: list
    questions: list
    busy: bool
    error: str | None

    @property
    def prompts(self):
        return [item.text for item in self.items if isinstance(item, User)]

    @property
    def reply(self):
        """The items after the last user message."""
        after = itertools.takewhile(lambda item: not isinstance(item, User), reversed(self.items))
        return list(after)[::-1]

    @property
    def text(self):
        return "".join(item.text for item in self.reply if isinstance(item, Text))

    @property
    def tools(self):
        return [item for item in self.reply if isinstance(item, Tool)]


_ITEMS = {"user": User, "text": Text, "reasoning": Reasoning, "tool": Tool}
_numbers = itertools.count()
_one_call_at_a_time = threading.Lock()


class Page:
    def __init__(self, front_end):
        self.front_end = front_end
        self._number = next(_numbers)

    async def send(self, text, *, files=(), wait=True):
        """A file is a dict with `url`, `media_type` and `name`."""
        return await self._act(wait, "send", text, files)

    async def answer(self, *values, wait=True):
        """Answer all the open questions, in their order. An approval takes True or False."""
        ids = [question.id for question in (await self.screen()).questions]
        return await self._act(wait, "answer", dict(zip(ids, values, strict=True)))

    async def edit(self, index, text, *, wait=True):
        """Change the user message with this index, as in `screen.prompts`."""
        return await self._act(wait, "edit", index, text)

    async def regenerate(self, *, wait=True):
        return await self._act(wait, "regenerate")

    async def reload(self, *, resume=True, wait=True):
        """Load the page again. Without `resume`, the AI SDK shows only the history."""
        return await self._act(wait, "reload", resume)

    async def stop(self):
        """Press the stop button. Only CopilotKit's cancels the turn."""
        return await self._act(True, "stop")

    async def screen(self):
        seen = await self._call("screen")
        items = [_ITEMS[kind](*fields) for kind, *fields in seen["items"]]
        questions = [Question(*fields) for fields in seen["questions"]]
        return Screen(items, seen["data"], questions, seen["busy"], seen["error"])

    async def until(self, condition):
        """Wait for a screen that meets the condition, and return it."""

        async def met():
            self._last = await self.screen()
            return condition(self._last) and self._last

        try:
            return await until(met)
        except AssertionError:
            raise AssertionError(f"{self.front_end} still shows {self._last}") from None

    async def idle(self):
        return await self.until(lambda screen: not screen.busy)

    async def _act(self, wait, method, *args):
        await self._call(method, *args)
        return await self.idle() if wait else None

    async def _call(self, method, *args):
        call = json.dumps({"page": self._number, "method": method, "args": args})
        reply = json.loads(await asyncio.to_thread(_exchange, call))
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply.get("result")


@asynccontextmanager
async def open_page(front_end, url, *, chat="chat", token=TOKEN, agent=None, **options):
    """Give a `Page` on an empty chat. At the end, the client must have warned of nothing."""
    page = Page(front_end)
    options |= {"url": url, "chat": chat, "token": token, "agent": agent}
    await page._call("open", front_end, options)
    try:
        yield page
    finally:
        warnings = await page._call("close")
    assert not warnings, warnings


def _exchange(line):
    with _one_call_at_a_time:
        node = _node()
        print(line, file=node.stdin, flush=True)
        return node.stdout.readline()


@cache
def _node():
    """One Node process hosts all the pages of a test run. It ends when its input does."""
    command = [require("node"), "main.js"]
    npm_install(FOLDER)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    node = subprocess.Popen(command, cwd=FOLDER, env=os.environ | NO_TELEMETRY, **pipes)
    atexit.register(node.stdin.close)
    return node
