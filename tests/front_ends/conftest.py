import pytest

from tests.frameworks.script import Probe
from tests.front_ends.agent import agent
from tests.web.conftest import http, url  # noqa: F401
from tests.web.support import supervise


@pytest.fixture
async def supervisor():
    async with supervise(agent) as supervisor:
        yield supervisor


@pytest.fixture
def probe(tmp_path):
    return Probe(tmp_path)
