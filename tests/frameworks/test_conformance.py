"""The frameworks' own test suites: pydantic-ai's for engines, and LangGraph's for checkpointers."""

import asyncio

import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

import remoor
from remoor.adapters._calls import ToolCalls
from remoor.adapters.langgraph._packing import Packer, message_cache
from remoor.adapters.langgraph._saver import Saver
from remoor.adapters.pydantic_ai import Durability, DurabilityWithParts
from tests.frameworks.chat import chatting
from tests.support.waiting import PATIENCE

pytestmark = pytest.mark.long


class Engine:
    """Runs the suite's agent in a real durable turn, which a new supervisor then runs again.

    The suite builds its agent before there is a turn, so this object stands in for the turn.
    """

    name = "remoor"
    streams = True

    def __init__(self, store):
        self._store = store
        self._runs = asyncio.Queue()
        self._kept = None

    def durability(self):
        self._calls = ToolCalls(self)
        return DurabilityWithParts(self, self._calls, {}) if self.streams else Durability(self)

    async def run(self, agent, prompt):
        self._agent = agent
        async with self._serving() as chat:
            await chat.submit(prompt)
            return await asyncio.wait_for(self._runs.get(), PATIENCE)

    async def recover(self, run, *, after=None):
        self._kept = after
        async with self._serving():
            return await asyncio.wait_for(self._runs.get(), PATIENCE)

    def _serving(self):
        policy = remoor.Policy(drain=0)
        return chatting(remoor.durable(self._attempt), store=self._store, policy=policy)

    async def _attempt(self, turn):
        self._turn, self._run = turn, EngineRun(turn.id, "")
        self._calls.open.clear()
        try:
            self._run.output = (await self._agent.run(turn.input)).output
        except Exception as error:
            self._run.output = error
        self._runs.put_nowait(self._run)
        await asyncio.Event().wait()

    async def step(self, name, function):
        """A turn cannot lose its later records, but a step under another name does not find one."""
        lost = self._kept is not None and len(self._run.units) >= self._kept
        try:
            result = await self._turn.step(f"{name}, again" if lost else name, function)
        except Exception:
            self._run.failed.append(name)
            raise
        self._run.units.append(name)
        return result

    def emit(self, value):
        return self._turn.emit(value)

    def sleep(self, seconds):
        return self._turn.sleep(seconds)


class TestPydanticAI(DurableEngineSuite):
    @pytest.fixture
    def engine(self, socket_folder):
        return Engine(socket_folder / "db")

    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    async def test_concurrent_units_keep_their_results(self, engine):
        engine.streams = False  # The model of this one test cannot stream.
        await super().test_concurrent_units_keep_their_results(engine)


def new_saver():
    serde = JsonPlusSerializer()
    return Saver(Packer(message_cache(serde), []), serde)


class Replayed(Saver):
    """Everything that is put goes to another saver, and comes here only as that one's changes."""

    def __init__(self):
        vars(self).update(vars(new_saver()))
        self.first = new_saver()

    async def aput(self, *arguments):
        config = await self.first.aput(*arguments)
        self.restore(*self.first.take_changes())
        return config

    async def aput_writes(self, *arguments, **options):
        await self.first.aput_writes(*arguments, **options)
        self.restore(*self.first.take_changes())


@pytest.mark.parametrize("make", [new_saver, Replayed])
async def test_the_checkpointer_has_all_that_langgraph_requires(make):
    @checkpointer_test(name=make.__name__)
    async def saver():
        yield make()

    report = await validate(saver)
    results = {name: result for name, result in report.results.items() if result.detected}
    assert [failure for result in results.values() for failure in result.failures] == []
    assert report.passed_all_base()
