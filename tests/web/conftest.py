import pytest

from tests.web.support import http_client, supervise


@pytest.fixture
async def supervisor():
    async with supervise() as supervisor:
        yield supervisor


@pytest.fixture
def url(supervisor):
    return supervisor.addresses[0]


@pytest.fixture
async def http(url):
    async with http_client(url) as http:
        yield http


@pytest.fixture
async def client(supervisor):
    async with supervisor.connect("acme") as client:
        yield client
