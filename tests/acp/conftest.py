import contextlib

import pytest

import remoor
from tests.acp.support import Editor, Scripted


@pytest.fixture
def scripted(tmp_path):
    return Scripted(tmp_path)


class Rig:
    """One supervisor, a plain client of it, and any number of editors."""

    def __init__(self):
        self.stack = contextlib.AsyncExitStack()

    async def serve(self, agent, *, workers=0, store=None, **policy):
        policy = remoor.Policy(**{"drain": 0, **policy})
        supervisor = remoor.Supervisor(agent, workers=workers, store=store, policy=policy)
        self.supervisor = await self.stack.enter_async_context(supervisor)
        self.client = await self.stack.enter_async_context(supervisor.connect())

    async def session(self, agent, config=None, **options):
        await self.serve(agent, **options)
        return await self.client.open("chat", config=config)

    async def editor(self, **options):
        editor = await Editor().start(await self.supervisor.connect(), **options)
        self.stack.push_async_callback(editor.quit)
        return editor

    async def opened(self, agent, **options):
        """An editor with a new session."""
        await self.serve(agent, **options)
        editor = await self.editor()
        await editor.new()
        return editor

    async def state(self, key):
        return (await self.client.inspect(key)).state

    async def is_hibernated(self, key):
        return await self.state(key) == "hibernated"


@pytest.fixture
async def rig():
    rig = Rig()
    async with rig.stack:
        yield rig
