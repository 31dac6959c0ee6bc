"""Which task, thread and context run the methods of an agent class."""

import asyncio
import contextlib
import contextvars
import sqlite3
import threading

import anyio
import pytest

from tests.support.checks import first, raises, run
from tests.support.waiting import until
from tests.worker.support import serving


def agent_threads():
    return {t for t in threading.enumerate() if t.name.startswith(("remoor agent", "remoor exec"))}


class Base:
    def __init__(self, session):
        self.session = session


async def test_close_can_leave_a_task_group_that_start_entered(journal):
    class Agent(Base):
        async def start(self):
            self.stack = contextlib.AsyncExitStack()
            await self.stack.enter_async_context(anyio.create_task_group())

        async def turn(self, turn):
            await turn.ask("well?")

        async def close(self):
            await self.stack.aclose()
            journal.write("left")

    async with serving(Agent) as client:
        session = await client.open()
        await first(aiter(await session.submit(None)), "question")
        await session.cancel()
        await session.close()
    assert journal.read() == ["left"]


@pytest.mark.parametrize("group", [anyio.create_task_group, asyncio.TaskGroup])
async def test_a_failure_in_the_task_group_of_start_fails_the_turn_and_replaces_the_agent(group):
    built, may_start = [], [True]

    class Agent(Base):
        async def start(self):
            if not may_start[0]:
                raise OSError("the server is still down")
            built.append(self)
            self.stack, self.trouble = contextlib.AsyncExitStack(), asyncio.Event()
            tasks = await self.stack.enter_async_context(group())
            if isinstance(tasks, asyncio.TaskGroup):
                tasks.create_task(self.read())
            else:
                tasks.start_soon(self.read)

        async def read(self):
            await self.trouble.wait()
            if not self.session.stop_reason:
                raise ConnectionResetError("the server went away")

        async def turn(self, turn):
            if turn.input == "break":
                self.trouble.set()
                await asyncio.Event().wait()
            return len(built)

        async def close(self):
            self.trouble.set()
            await self.stack.aclose()

    async with serving(Agent) as client:
        session = await client.open()
        with raises("failed", match="ConnectionResetError: the server went away"):
            await run(session, "break")
        may_start[0] = False
        with raises("failed", match="could not start: OSError: the server is still down"):
            await run(session, None)
        may_start[0] = True
        assert await run(session, None) == 2


@pytest.mark.parametrize("plain_turn", [False, True], ids=["async turn", "plain turn"])
@pytest.mark.parametrize("plain_hooks", [False, True], ids=["async hooks", "plain hooks"])
async def test_each_turn_sees_the_context_that_start_left(plain_turn, plain_hooks, journal):
    variable = contextvars.ContextVar("variable", default="unset")

    def start(self):
        self.token = variable.set("from start")

    def turn(self, turn):
        seen = variable.get()
        variable.set("from a turn")
        return seen

    def close(self):
        variable.reset(self.token)
        journal.write(variable.get())

    def method(function, plain):
        async def as_async(*args):
            return function(*args)

        return function if plain else as_async

    hooks = {"start": method(start, plain_hooks), "close": method(close, plain_hooks)}
    agent = type("Agent", (Base,), hooks | {"turn": method(turn, plain_turn)})
    async with serving(agent) as client:
        session = await client.open()
        assert [await run(session, None) for _ in range(2)] == ["from start"] * 2
    assert journal.read() == ["unset"]


async def test_a_plain_class_has_one_thread_and_its_callbacks_have_others(journal):
    class Agent:
        def __init__(self, session):
            self.db = sqlite3.connect(":memory:")

        def start(self):
            self.db.execute("create table turns (input)")

        def turn(self, turn):
            self.db.execute("insert into turns values (?)", [turn.input])
            if turn.input == "wait":
                cancelled = threading.Event()
                turn.on_cancel(cancelled.set)
                turn.emit("waiting")
                cancelled.wait()

        def close(self):
            journal.write(self.db.execute("select count(*) from turns").fetchone()[0])
            self.db.close()

    async with serving(Agent) as client:
        session, neighbour = await client.open(), await client.open()
        await run(session, "one")
        # If it were free, the id of the first turn's thread would be reused, and fool SQLite.
        for each in (neighbour, session):
            await first(aiter(await each.submit("wait")), "output")
        await session.cancel()
        await run(session, "three")
        await session.close()
        await neighbour.cancel()
    assert journal.read() == [3, 1]


async def test_only_a_plain_class_keeps_a_thread_between_turns():
    class AsyncClass(Base):
        def start(self):
            self.session.report(title="a plain start may block")

        async def turn(self, turn):
            await asyncio.gather(*(asyncio.to_thread(int) for _ in range(5)))

    class PlainClass(Base):
        def turn(self, turn):
            pass

    before = agent_threads()
    for agent, kept in ((lambda turn: None, 0), (AsyncClass, 0), (PlainClass, 1)):
        async with serving(agent) as client:
            await run(await client.open(), None)
            await until(lambda: len(agent_threads() - before) == kept)  # noqa: B023
        await until(lambda: not agent_threads() - before)


async def test_a_thousand_plain_agents_run_at_once():
    everybody = threading.Barrier(1000)

    class Agent(Base):
        def turn(self, turn):
            return everybody.wait(60)

    async def take_turn():
        return await run(await client.open(), None)

    async with serving(Agent) as client:
        assert len(set(await asyncio.gather(*(take_turn() for _ in range(1000))))) == 1000


async def test_a_plain_start_that_outlasts_a_close_is_still_followed_by_close(gate, journal):
    class Agent(Base):
        def start(self):
            gate.block()

        def turn(self, turn):
            pass

        def close(self):
            journal.write("closed")

        def __init__(self, session):
            sessions.append(session)

    sessions = []
    async with serving(Agent) as client:
        session = await client.open()
        await session.submit(None)
        await gate.reached()
        closing = asyncio.create_task(session.close())
        await until(lambda: sessions[0].stop_reason)
        gate.open()
        await closing
    assert journal.read() == ["closed"]
