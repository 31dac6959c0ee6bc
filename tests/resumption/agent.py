"""The durable agents that run scripts. Their facts say what was really done, in every attempt."""

import asyncio
import contextvars
import inspect
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from string import ascii_lowercase

import remoor
from tests.checker.history import FileRecorder

FICKLE_ATTEMPTS = 3
RETRY_SECONDS = 0.2


class Performer:
    """One attempt at a script, in async code."""

    def __init__(self, turn, record, new_token):
        self.turn, self.new_token = turn, new_token
        self._record = record

    def record(self, kind, place, **fields):
        key, attempt = self.turn.session.key, self.turn.attempt
        self._record(kind, key=key, place=place, attempt=attempt, **fields)

    async def perform(self):
        turn = self.turn
        if isinstance(turn.input, str):
            self.record("steer ran as a turn", turn.input)
            return None
        if isinstance(turn.input, dict):
            return self.fired(turn.input["schedule"])
        for index in range(turn.resumed_from or 0, len(turn.input)):
            await self.act(str(index), *turn.input[index])
        self.record("finished", "")
        return turn.session.state.get("count", 0)

    def fired(self, schedule):
        state = self.turn.session.state
        state[schedule] = state.get(schedule, 0) + 1
        self.record("fired", schedule, turn=self.turn.id)
        self.record("finished", f"{schedule} {state[schedule]}")

    async def act(self, place, kind, *arguments):
        await getattr(self, kind.replace(" ", "_"))(place, *arguments)

    async def emit(self, place):
        await done(self.turn.emit(place))

    async def work(self, place, seconds):
        await asyncio.sleep(seconds)

    async def step(self, place, script):
        async def body():
            token = self.new_token()
            self.record("step began", place, token=token, step_key=self.turn.step_key)
            for index, action in enumerate(script):
                await self.act(f"{place}.{index}", *action)
            return token

        # Steps that follow each other share a name, so they are told apart by their count alone.
        name = place[-1] if place[-1].isalpha() else "step"
        token = await done(self.turn.step(name, self.as_function(body)))
        self.record("step returned", place, token=token)

    def as_function(self, body):
        return body

    async def together(self, place, scripts):
        branches = zip(ascii_lowercase, scripts, strict=False)
        await self.gather([self.step(f"{place}.{letter}", script) for letter, script in branches])

    async def gather(self, coroutines):
        await asyncio.gather(*coroutines)

    async def ask(self, place, kind="ask", timeout=None, **more):
        question = {"key": self.turn.session.key, "place": place, "kind": kind, **more}
        try:
            answer = await done(self.turn.ask(question, timeout))
        except TimeoutError:
            answer = None
        self.record("answered", place, question=question, answer=answer)

    async def ask_anew(self, place):
        await self.ask(place, attempt=min(self.turn.attempt, FICKLE_ATTEMPTS))

    async def ask_in_vain(self, place, seconds):
        await self.ask(place, "in vain", seconds)

    async def steer(self, place):
        await self.ask(place, "steer")
        while not (steers := self.turn.steering()):
            await self.work(place, 0.05)
        self.record("steered", place, steers=steers)

    async def sleep(self, place, seconds):
        self.record("sleep began", place, seconds=seconds)
        await done(self.turn.sleep(seconds))
        self.record("woke", place)

    async def child(self, place, script, retry):
        """A step that fails is not run again, so one that expects faults has to retry by itself."""
        session, id = self.turn.session, self.turn.step_key if retry else None
        while True:
            try:
                child = await done(session.client.open(id, parent=session.key))
                turn = await done(child.submit(script, id=id))
                self.record("child", place, child=child.key, turn=turn.id, script=script)
                return await done(turn.result())
            except remoor.RemoorError as error:
                if not (retry and error.code in ("unavailable", "capacity")):
                    raise
            await self.work(place, RETRY_SECONDS)

    async def count(self, place):
        session = self.turn.session
        session.state["count"] = session.state.get("count", 0) + 1
        await done(session.save())

    async def checkpoint(self, place):
        await done(self.turn.checkpoint(int(place) + 1))


class PlainPerformer(Performer):
    """In plain code each call blocks and gives its result, so these coroutines never yield."""

    async def work(self, place, seconds):
        time.sleep(seconds)
        if self.turn.cancelled:
            raise asyncio.CancelledError

    def as_function(self, body):
        return lambda: run_through(body())

    async def gather(self, coroutines):
        with ThreadPoolExecutor(len(coroutines)) as pool:
            running = [
                pool.submit(contextvars.copy_context().run, run_through, coroutine)
                for coroutine in coroutines
            ]
        for each in running:
            each.result()


async def done(call):
    return await call if inspect.isawaitable(call) else call


def run_through(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value
    raise AssertionError("plain code has awaited something")


@remoor.durable(attempts=100)
async def async_agent(turn):
    return await Performer(turn, FileRecorder().record, secrets.token_hex).perform()


@remoor.durable(attempts=100)
def plain_agent(turn):
    return run_through(PlainPerformer(turn, FileRecorder().record, secrets.token_hex).perform())
