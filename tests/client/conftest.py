import pytest

import remoor
from tests.support.agents import Scripted


@pytest.fixture
async def client():
    policy = remoor.Policy(drain=0, replay_bytes=64 * 1024, reader_timeout=None)
    async with remoor.Supervisor(Scripted, policy=policy) as server, server.connect() as client:
        yield client
