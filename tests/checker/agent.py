"""An agent that follows the script in its input, and records what it does.

Of its life it records `born`, `started`, `stopped` (it was asked to close, or could not start),
`closed` and `wedged` (it began to ignore cancellation). Of a turn it records `ran`, `stopping` (the
turn was asked to stop) and `finished`, and in between `took` (a steer), `asked`, `waited` (in
`emit`), `saved`, `held`, `released` and `delegated` (it submits a turn itself).
"""

import asyncio
import os
import secrets
from contextlib import suppress

from remoor import RemoorError
from tests.checker.history import FileRecorder

SLOW_SECONDS = 0.2
WEDGE_SECONDS = 8
NOTABLE_WAIT = 0.05
"""A shorter wait in `emit` is not recorded."""


class RecordingAgent:
    """An input is `{"token", "tenant", "script"}`, and a script is a list of `[method, *arguments]`
    for `Script`.

    A config is `{"tenant", "tag", "start", "close"}`. The last two are optional, and make that
    method "slow", "fail" or "hang". Tokens and tags are unique, so every value can be traced.
    """

    history = FileRecorder()

    def __init__(self, session):
        self.session = session
        self.name = self.new_name()
        self.tasks = {}  # A set would cancel them in the order of their addresses, which varies.
        self.note("born", config=session.config, process=self.process())

    def new_name(self):
        return secrets.token_hex(6)

    def process(self):
        return os.getpid()

    async def block_process(self):
        raise NotImplementedError("only the simulator can tell the checker whom this harms")

    def note(self, kind, **fields):
        session = self.session
        self.history.record(kind, agent=self.name, tenant=session.tenant, key=session.key, **fields)

    async def start(self):
        try:
            await self.behave("start")
        except BaseException:
            self.note("stopped", reason="unstarted")
            self.note("closed")
            raise
        self.note("started")

    async def close(self):
        self.note("stopped", reason=self.session.stop_reason)
        for task in list(self.tasks):
            task.cancel()
        try:
            await self.behave("close")
        finally:
            self.note("closed")

    async def behave(self, method):
        match self.session.config.get(method):
            case "slow":
                await asyncio.sleep(SLOW_SECONDS)
            case "fail":
                raise RuntimeError("as scripted")
            case "hang":
                await self.wedge()

    async def wedge(self):
        self.note("wedged")
        for _ in range(WEDGE_SECONDS):
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(1)

    def in_background(self, work):
        task = asyncio.create_task(work)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)

    async def turn(self, turn):
        state, script = self.session.state, Script(self, turn)
        token, failed = script.token, True
        self.note(
            "ran",
            token=token,
            turn=turn.id,
            sender=turn.input["tenant"],
            by=turn.user,
            tag=self.session.config.get("tag"),
            state=dict(state),
        )
        turn.on_cancel(lambda: self.note("stopping", token=token))
        try:
            for method, *arguments in turn.input["script"]:
                await getattr(script, method)(*arguments)
            failed = False
        finally:
            script.over = True
            script.show_life()
            self.note("finished", token=token, silence=script.longest_silence, failed=failed)
        return {**script.mark(), "version": script.change_state()}


class Script:
    """Runs the steps of one turn's script."""

    def __init__(self, agent, turn):
        self.agent, self.turn, self.session = agent, turn, agent.session
        self.token = turn.input["token"]
        self.outputs = 0
        self.over = False
        self._now = agent.history.clock
        self._quiet_since = self._now()
        self.longest_silence = (self._quiet_since, self._quiet_since)
        """The longest span that counts towards `stall`."""

    def mark(self):
        """Each output and result says where it comes from, and how many outputs came before."""
        return {
            "token": self.token,
            "n": self.outputs,
            "agent": self.agent.name,
            "tenant": self.session.tenant,
            "tag": self.session.config.get("tag"),
        }

    def change_state(self):
        state = self.session.state
        state.update(version=state.get("version", 0) + 1, token=self.token)
        state.update(tenant=self.session.tenant)
        return state["version"]

    def show_life(self):
        start, end = self.longest_silence
        if (now := self._now()) - self._quiet_since > end - start:
            self.longest_silence = (self._quiet_since, now)
        self._quiet_since = now

    async def without_stalling(self, waiting):
        """Await something during which the `stall` clock must not run."""
        self.show_life()
        try:
            return await waiting
        finally:
            self._quiet_since = self._now()

    def delegate(self, key, script):
        token = f"{self.token}+{self.agent.new_name()}"
        self.agent.note("delegated", token=token, to=key)
        return {"token": token, "tenant": self.session.tenant, "script": script}

    async def emit(self, count, size=0, pause=0):
        for _ in range(count):
            mark = {**self.mark(), "at": (began := self._now()), "pad": "." * size}
            self.outputs += 1
            try:
                await self.without_stalling(self.turn.emit(mark))
            finally:
                if self._now() - began > NOTABLE_WAIT:
                    self.agent.note("waited", since=began)
            if pause:
                await asyncio.sleep(pause)

    async def sleep(self, seconds):
        await asyncio.sleep(seconds)

    async def linger(self, seconds):
        """Wait for a second, and take this long to clean up if the turn is asked to stop."""
        try:
            await asyncio.sleep(1)
        except asyncio.CancelledError:
            await asyncio.sleep(seconds)
            raise

    async def beat(self, count):
        for _ in range(count):
            await asyncio.sleep(0.5)
            self.turn.heartbeat()
            self.show_life()

    async def ask(self, timeout):
        question = f"{self.token}?{self.agent.new_name()}"
        asked = {"question": question, "since": self._now(), "timeout": timeout}
        answer, how = None, "withdrawn"
        try:
            value = {"ask": question, "tenant": self.session.tenant}
            answer, how = await self.without_stalling(self.turn.ask(value, timeout)), "answered"
        except TimeoutError:
            how = "timed_out"
        finally:
            self.agent.note("asked", **asked, how=how, answer=answer)

    async def steer(self):
        for input in self.turn.steering():
            self.agent.note("took", token=input["token"], sender=input["tenant"], by=self.token)

    async def fail(self):
        raise RuntimeError("as scripted")

    async def save(self):
        version = self.change_state()
        await self.session.save()
        self.agent.note("saved", token=self.token, version=version)

    async def wedge(self):
        await self.agent.wedge()
        await self.emit(1)

    async def block(self):
        await self.agent.block_process()

    async def late(self, seconds):
        """Emit into this turn once it is over. Nobody may ever see that output."""

        async def emit():
            await asyncio.sleep(seconds)
            if self.over:
                self.turn.emit_nowait({**self.mark(), "n": -1})

        self.agent.in_background(emit())

    async def hold(self, seconds, then_submit):
        """Start background work that outlasts the turn, and that reports back when it is done."""
        session = self.session
        hold, name = session.hold("background"), self.agent.new_name()
        self.agent.note("held", hold=name)

        async def work():
            with hold, suppress(RemoorError):
                try:
                    await asyncio.sleep(seconds)
                    await session.emit({**self.mark(), "token": None})
                    if then_submit:
                        await session.submit(self.delegate(session.key, [["emit", 1]]))
                finally:
                    self.agent.note("released", hold=name)

        self.agent.in_background(work())

    async def child(self, script, wait):
        session, key = self.session, f"{self.session.key}/"
        input = self.delegate(key, script)
        with suppress(RemoorError):
            config = {"tenant": session.tenant, "tag": "child"}
            child = await session.client.open(key, parent=session.key, config=config)
            turn = await child.submit(input)
            if wait:
                await self.without_stalling(turn.result())
