"""A supervisor on a manual clock, whose agent can ask to be crashed at an exact point."""

import asyncio
import contextlib
import threading

import remoor
import remoor.testing
from tests.support.checks import collect, history
from tests.support.waiting import block_until, until

DAY = 86400


class Rig:
    def __init__(self, store):
        self.store = store
        self.calls = []
        """What the agent's steps have really done."""
        self._stack = contextlib.AsyncExitStack()
        self._at_crash_point = threading.Event()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        await self._stack.aclose()

    async def start(self, agent, **policy):
        """Start a supervisor, in place of any that is running, and open the session "s"."""
        await self._stack.aclose()
        self.supervisor = await self._stack.enter_async_context(
            remoor.testing.Supervisor(agent, store=self.store, policy=remoor.Policy(**policy))
        )
        self.client = await self._stack.enter_async_context(self.supervisor.connect())
        self.session = await self.client.open("s")

    async def submit(self, agent, input=None, *, attempts=5, options=None, **policy):
        await self.start(remoor.durable(agent, attempts=attempts), **policy)
        return await self.session.submit(input, id="t", **options or {})

    def call(self, name, result=None):
        self.calls.append(name)
        return result

    async def crash_point(self, turn, attempt=1):
        """In the given attempt, wait here for `crash`."""
        if turn.attempt == attempt:
            self._at_crash_point.set()
            await asyncio.Event().wait()

    def plain_crash_point(self, turn, attempt=1):
        if turn.attempt == attempt:
            self._at_crash_point.set()
            block_until(lambda: turn.cancelled)
            raise asyncio.CancelledError

    async def crash(self, key="s", then_advance=0.9):
        await until(self._at_crash_point.is_set)
        self._at_crash_point.clear()
        await self.supervisor.crash_agent(key)
        await self.supervisor.advance(then_advance)

    async def info(self, key="s"):
        return await self.client.inspect(key)

    async def reaches(self, state, key="s"):
        async def there():
            info = await self.info(key)
            return info.state == state and (state != "waiting" or info.pid is None)

        await until(there)

    async def question(self, value=..., key="s"):
        """The open question, or the one with this value, as soon as there is one."""

        async def asked():
            questions = (await self.info(key)).questions
            return next((q for q in questions if value is ... or q["value"] == value), None)

        return await until(asked)

    async def suspend(self, key="s"):
        await self.supervisor.advance(30)
        await self.reaches("waiting", key)

    async def events(self, kind):
        return [event.data for event in await history(self.session) if event.kind == kind]

    async def standing(self):
        """The outputs of the turn "t" that stand, as a reader that comes now gets them."""
        return await collect(self.session.turn("t").outputs())
