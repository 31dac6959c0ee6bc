"""Agents for tests, and ways to steer and watch them from another process.

`Scripted` runs whatever function a test sends it, so one supervisor serves many tests, and each
test shows its agent's behaviour beside its assertions:

    async def greet(turn):
        await turn.emit("hello")

    await session.submit(script(greet))

Every worker imports this module, so it must stay quick to import: no pytest here.
"""

import asyncio
import contextlib
import ctypes
import json
import os
import pickle
import uuid
from pathlib import Path

import cloudpickle

from tests.support.waiting import block_until, until


def script(function):
    """A value that carries `function`. One defined inside a test travels with its closure."""
    return {"script": cloudpickle.dumps(function)}


def _function(value):
    if isinstance(value, dict) and "script" in value:
        return pickle.loads(value["script"])
    return None


class Scripted:
    """Awaits a scripted input with the turn. Any other input is emitted once, and returned.

    Its config may hold `start` and `close`, scripts that get the session, and `journal`, the path
    of a `Journal` that gets "start", "started", "close" and "closed".
    """

    def __init__(self, session):
        self.session = session
        self.config = session.config if isinstance(session.config, dict) else {}
        self.instance = uuid.uuid4().hex

    async def start(self):
        await self._hook("start", "started")

    async def close(self):
        await self._hook("close", "closed")

    async def turn(self, turn):
        if turn.input == WHO:
            return {"instance": self.instance, "pid": os.getpid(), "config": self.session.config}
        if function := _function(turn.input):
            return await function(turn)
        await turn.emit(turn.input)
        return turn.input

    async def _hook(self, before, after):
        self._note(before)
        if function := _function(self.config.get(before)):
            await function(self.session)
        self._note(after)

    def _note(self, step):
        if path := self.config.get("journal"):
            reason = self.session.stop_reason if step.startswith("close") else None
            Journal(path).write({"step": step, "label": self.config.get("label"), "reason": reason})


WHO = "who are you?"
"""The input that `Scripted` answers with its `instance`, `pid` and `config`."""


def plain_scripted(turn):
    """`Scripted` for plain functions, which run on a thread."""
    return _function(turn.input)(turn)


async def echo(turn):
    yield turn.input


async def count(turn):
    for number in range(turn.input):
        yield number
        await asyncio.sleep(0)


async def forever(_turn):
    await asyncio.Event().wait()


async def fail(_turn):
    raise ValueError("the agent broke")


async def die(_turn):
    """Ends the worker process. Never run it with `workers=0`."""
    os._exit(1)


async def spin(turn):
    await _announce(turn)
    while True:
        pass


async def block_in_c(turn):
    """`PyDLL` keeps the GIL during the call, so no other thread of the worker runs either."""
    await _announce(turn)
    while True:
        ctypes.PyDLL(None).sleep(3600)


async def swallow_cancellation(turn):
    await _announce(turn)
    while True:
        try:
            await asyncio.sleep(3600)
        except asyncio.CancelledError:
            continue


async def _announce(turn):
    """Emit the pid. The save is a round trip, so the pid has left before the loop is blocked."""
    with contextlib.suppress(asyncio.CancelledError):
        await turn.emit(os.getpid())
        await turn.session.save()


class Gate:
    """Keeps an agent waiting until the test opens it. It is a pair of files."""

    def __init__(self, path):
        self._reached, self._open = Path(f"{path}.reached"), Path(f"{path}.open")

    def open(self):
        self._open.touch()

    def is_open(self):
        return self._open.exists()

    async def reached(self):
        await until(self._reached.exists)

    async def wait(self, _turn_or_session=None):
        """The agent's side. `script(gate.wait)` is a turn, a start or a close that waits here."""
        self._reached.touch()
        await until(self.is_open, timeout=120)

    def block(self, _turn=None):
        self._reached.touch()
        block_until(self.is_open, timeout=120)


class Journal:
    """A list that any process can add to: a file with one JSON value per line."""

    def __init__(self, path):
        self.path = str(path)

    def write(self, entry):
        with open(self.path, "a") as file:
            file.write(json.dumps(entry) + "\n")

    def read(self):
        text = Path(self.path).read_text() if os.path.exists(self.path) else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def steps(self):
        """What `Scripted` noted: "start", "started", "close" and "closed"."""
        return [entry["step"] for entry in self.read()]
