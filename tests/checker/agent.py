"""The witness: an agent that follows the script in its input, and records what it does."""

import asyncio
import secrets
import time
from contextlib import suppress

from remoor import RemoorError
from tests.checker.history import Ledger

WEDGE_SECONDS = 8


class Witness:
    """An input is `{"token", "tenant", "script"}`; a script is a list of `[method, *arguments]`.

    A config is `{"tenant", "tag", "start", "close"}`: the last two say how those go.
    """

    history = Ledger()

    def __init__(self, session):
        self.session = session
        self.name = self.new_name()
        self.tasks = set()
        self.note("born", config=session.config)

    def new_name(self):
        return secrets.token_hex(6)

    async def block_the_process(self):
        time.sleep(WEDGE_SECONDS)

    def note(self, kind, **fields):
        session = self.session
        self.history.record(kind, agent=self.name, tenant=session.tenant, key=session.key, **fields)

    async def start(self):
        try:
            await self.behave("start")
        except BaseException:
            self.note("stopped", reason="unstarted")
            raise

    async def close(self):
        self.note("stopped", reason=self.session.stop_reason)
        for task in list(self.tasks):
            task.cancel()
        await self.behave("close")

    async def behave(self, moment):
        match self.session.config.get(moment):
            case "slow":
                await asyncio.sleep(0.2)
            case "fail":
                raise RuntimeError("as scripted")
            case "hang":
                await self.wedge()

    async def wedge(self):
        self.note("wedged")
        for _ in range(WEDGE_SECONDS):
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(1)

    def later(self, work):
        self.tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self.tasks.discard)

    async def turn(self, turn):
        state, act = self.session.state, Act(self, turn)
        self.note("ran", token=act.token, turn=turn.id, sender=turn.input["tenant"])
        try:
            for method, *arguments in turn.input["script"]:
                await getattr(act, method)(*arguments)
        finally:
            act.over = True
            self.note("finished", token=act.token, outputs=act.outputs, silence=act.silence())
        state["turns"] = state.get("turns", 0) + 1
        return {**act.mark(), "turns": state["turns"]}


class Act:
    """One turn's script."""

    def __init__(self, agent, turn):
        self.agent, self.turn, self.session = agent, turn, agent.session
        self.token = turn.input["token"]
        self.outputs = 0
        self.over = False
        self._now = asyncio.get_running_loop().time
        self._signed, self._longest = self._now(), 0

    def mark(self):
        """Each output and result says where it comes from, and how many outputs came before."""
        return {
            "token": self.token,
            "n": self.outputs,
            "agent": self.agent.name,
            "tenant": self.session.tenant,
            "tag": self.session.config.get("tag"),
        }

    def silence(self):
        """The longest time that it has been quiet without an excuse."""
        self._longest = max(self._longest, self._now() - self._signed)
        self._signed = self._now()
        return self._longest

    def input(self, suffix, script):
        return {"token": self.token + suffix, "tenant": self.session.tenant, "script": script}

    async def emit(self, count, size=0, pause=0):
        for _ in range(count):
            mark = {**self.mark(), "pad": "." * size}
            self.outputs += 1
            self.silence()
            await self.turn.emit(mark)
            self._signed = self._now()
            if pause:
                await asyncio.sleep(pause)

    async def sleep(self, seconds):
        await asyncio.sleep(seconds)

    async def beat(self, count):
        for _ in range(count):
            await asyncio.sleep(0.5)
            self.turn.heartbeat()
            self.silence()

    async def ask(self, timeout):
        self.silence()
        question = f"{self.token}?{self.unique()}"
        try:
            answer = await self.turn.ask({"ask": question, "tenant": self.session.tenant}, timeout)
        except TimeoutError:
            answer = None
        finally:
            self._signed = self._now()
        self.agent.note("answered", question=question, answer=answer)

    async def steer(self):
        for input in self.turn.steering():
            self.agent.note("took", token=input["token"], sender=input["tenant"])

    async def fail(self):
        raise RuntimeError("as scripted")

    async def save(self):
        await self.session.save()

    async def wedge(self):
        await self.agent.wedge()
        await self.emit(1)

    async def block(self):
        self.agent.note("wedged")
        await self.agent.block_the_process()

    async def late(self, seconds):
        """Emit into this turn once it is over."""

        async def emit():
            await asyncio.sleep(seconds)
            if self.over:
                self.turn.emit_nowait({**self.mark(), "n": -1})

        self.agent.later(emit())

    async def hold(self, seconds, then_submit):
        """Background work that outlasts the turn, and reports back."""
        hold, name = self.session.hold("background"), self.unique()
        self.agent.note("held", hold=name)

        async def work():
            with hold, suppress(RemoorError):
                try:
                    await asyncio.sleep(seconds)
                    await self.session.emit({**self.mark(), "token": None})
                    if then_submit:
                        await self.session.submit(self.input(f"+{self.unique()}", [["emit", 1]]))
                finally:
                    self.agent.note("released", hold=name)

        self.agent.later(work())

    async def child(self, script, wait):
        session = self.session
        with suppress(RemoorError):
            config = {"tenant": session.tenant, "tag": "child"}
            child = await session.client.open(f"{session.key}/", parent=session.key, config=config)
            turn = await child.submit(self.input(f"/{self.unique()}", script))
            if wait:
                await turn.result()

    def unique(self):
        return self.agent.new_name()
