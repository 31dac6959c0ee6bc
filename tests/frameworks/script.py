"""One behaviour for the test agents of all three frameworks, chosen by the prompt's words.

    prompt        the model...                                     and its last reply is
    say a b       streams "a ", "b"                                "a b"
    think         reasons "Let me think."                          "Done."
    add           calls add(a=2, b=3)                              "Results: 5"
    crash         calls crash(), which raises                      "Results: failed"
    pay           calls pay(amount=5), which needs approval        "Results: paid 5"
    pay twice     calls pay(amount=5) and pay(amount=7) at once    "Results: paid 5, paid 7"
    add and pay   calls add and pay at once                        "Results: 5, paid 5"
    fail          streams "Well, " and raises "the model is down"
    stall model   calls add, streams "Results: ", and waits        "Results: 5"
    stall tool    calls add and stall() at once; stall waits       "Results: 5, released"
    mcp           calls multiply(a=2, b=3) of a stdio MCP server   "Results: 6"
                  (the OpenAI agent first hands off to one that has the server)
    handoff       hands off to a second agent, which adds          "Expert: 5"
    recall        says the earlier prompts                         "Earlier: say a | add"
    results       says the earlier turns' tool results             "Earlier: 5 | unfinished"
    files         says the media types of the prompt's files       "Files: image/png"

Any other prompt gets "You said: " and the prompt. The model streams "Working. " before its calls,
and reads a refused call's result as "refused". Like a real provider, it raises if a call in the
history has no result. A `Probe` counts the real calls, and opens the gate at which "stall" waits.
"""

import asyncio
import os
import re
import sys
import uuid
from pathlib import Path
from typing import NamedTuple

from tests.support.waiting import until

AGENTS = {
    "pydantic_ai": "tests.frameworks.with_pydantic_ai:agent",
    "langgraph": "tests.frameworks.with_langgraph:agent",
    "openai_agents": "tests.frameworks.with_openai_agents:agent",
}
MCP_COMMAND = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


class Probe:
    """A folder in which the model and the tools note their calls, from whichever process."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def prompt(self, words):
        return f"{words} @{self.folder}"

    def calls(self):
        """What was really called, in order: "model", or a tool's name."""
        return self._lines("calls")

    async def reached(self, times=1):
        """Wait until the gate has been reached so often, and return the pid that is at it."""
        return int((await until(lambda: self._lines("reached")[times - 1 :]))[0])

    def open(self):
        (self.folder / "open").touch()

    def note(self, line, file="calls"):
        with (self.folder / file).open("a") as lines:
            print(line, file=lines)

    async def wait(self):
        self.note(os.getpid(), "reached")
        await until((self.folder / "open").exists, timeout=100)

    def _lines(self, name):
        file = self.folder / name
        return file.read_text().split() if file.exists() else []


class Said(NamedTuple):
    """A user's message."""

    text: str
    media_types: tuple = ()


class Thought(NamedTuple):
    text: str


class Call(NamedTuple):
    id: str
    name: str
    args: dict


class Result(NamedTuple):
    id: str
    text: str


def note(prompt, what):
    if probe := _probe(prompt):
        probe.note(what)


async def stall(prompt):
    note(prompt, "stall")
    await _probe(prompt).wait()
    return "released"


async def respond(history, expert=False):
    """Given `Said`, `Call` and `Result` items, yield text, `Thought` and `Call` items."""
    answered = [item.id for item in history if isinstance(item, Result)]
    called = [item.id for item in history if isinstance(item, Call)]
    assert sorted(called) == sorted(answered), f"the calls and results do not pair up: {history}"
    start = max(place for place, item in enumerate(history) if isinstance(item, Said))
    prompt, earlier = history[start], history[:start]
    words, results = _words(prompt), _results(history[start:])
    note(prompt.text, "model")

    if words == "fail":
        yield "Well, "
        raise RuntimeError("the model is down")
    if not results and (calls := [_ADD] if expert else _CALLS.get(words)):
        yield "Working. "
        for name, args in calls:
            yield Call(f"call_{uuid.uuid4().hex[:8]}", name, args)
        return
    if words == "think":
        yield Thought("Let me ")
        yield Thought("think.")

    if results:
        reply = ("Expert: " if expert else "Results: ") + ", ".join(results)
    elif words.startswith("say "):
        reply = words.removeprefix("say ")
    else:
        reply = {
            "think": "Done.",
            "recall": "Earlier: " + " | ".join(_words(s) for s in earlier if isinstance(s, Said)),
            "results": "Earlier: " + " | ".join(_results(earlier)),
            "files": "Files: " + ", ".join(prompt.media_types),
        }.get(words, f"You said: {words}")
    for place, word in enumerate(re.findall(r"\S+\s*", reply)):
        if words == "stall model" and place == 1:
            await _probe(prompt.text).wait()
        yield word
        await asyncio.sleep(0)


_ADD = ("add", {"a": 2, "b": 3})
_CALLS = {
    "add": [_ADD],
    "crash": [("crash", {})],
    "pay": [("pay", {"amount": 5})],
    "pay twice": [("pay", {"amount": 5}), ("pay", {"amount": 7})],
    "add and pay": [_ADD, ("pay", {"amount": 5})],
    "stall model": [_ADD],
    "stall tool": [_ADD, ("stall", {})],
    "mcp": [("multiply", {"a": 2, "b": 3})],
    "handoff": [("transfer_to_expert", {})],
}
_MEANINGS = {"refused": "refused", "turn ended": "unfinished", "rror": "failed"}


def _words(said):
    return said.text.partition(" @")[0]


def _probe(prompt):
    folder = prompt.partition(" @")[2]
    return Probe(folder) if folder else None


def _results(items):
    """The results, in the order of their calls, and without that of a handoff."""
    texts = {item.id: item.text for item in items if isinstance(item, Result)}
    calls = [item for item in items if isinstance(item, Call) and "transfer" not in item.name]
    return [
        next((word for sign, word in _MEANINGS.items() if sign in texts[id]), texts[id])
        for id, _, _ in calls
    ]
