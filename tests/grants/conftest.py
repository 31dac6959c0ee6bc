import contextlib

import pytest
import pytest_asyncio

from tests.grants.scene import Scene, serving


def pytest_itemcollected(item):
    """Shared supervisors need one loop for all tests."""
    if item.get_closest_marker("asyncio"):
        item.add_marker(pytest.mark.asyncio(loop_scope="session"), append=False)


@pytest_asyncio.fixture(scope="package", loop_scope="session")
async def supervisor_with():
    """Gives one supervisor for each `setup` of `serving`, started when it is first asked for."""
    running = {}
    async with contextlib.AsyncExitStack() as stack:

        async def get(setup):
            if setup not in running:
                running[setup] = await stack.enter_async_context(serving(setup))
            return running[setup]

        yield get


@pytest_asyncio.fixture(
    loop_scope="session",
    params=[None, "sqlite", pytest.param("forwarded", marks=pytest.mark.long)],
)
async def scene(request, supervisor_with):
    async with Scene(await supervisor_with(request.param)) as scene:
        yield scene
