import logging
import uuid
from contextlib import AsyncExitStack

import pytest
import pytest_asyncio

import remoor
from tests.support.agents import Scripted


def pytest_itemcollected(item):
    """The shared supervisors need one loop for all tests."""
    if item.get_closest_marker("asyncio"):
        item.add_marker(pytest.mark.asyncio(loop_scope="session"), append=False)


@pytest.fixture(params=[0, 1], ids=["in process", "in a worker"])
def workers(request):
    return request.param


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def supervisors():
    """Gives a supervisor of `Scripted` for a worker count, started when it is first asked for."""
    running = {}

    async def get(workers):
        if workers not in running:
            supervisor = remoor.Supervisor(Scripted, workers=workers, policy=remoor.Policy(drain=0))
            running[workers] = await stack.enter_async_context(supervisor)
        return running[workers]

    chatty = logging.getLogger("chatty")
    chatty.setLevel(logging.DEBUG)
    async with AsyncExitStack() as stack:
        yield get
    chatty.setLevel(logging.NOTSET)


@pytest_asyncio.fixture(loop_scope="session")
async def client(supervisors, workers):
    async with (await supervisors(workers)).connect(uuid.uuid4().hex) as client:
        yield client
