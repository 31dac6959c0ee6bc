import pytest

from tests.cluster.rig import Cluster, Machines
from tests.durability.rig import Launcher
from tests.support import postgres


@pytest.fixture
def server():
    return postgres.shared()


@pytest.fixture
def url(server):
    with server.database() as url:
        yield url


@pytest.fixture
async def cluster(url):
    async with Cluster(url) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def launcher():
    with Launcher() as launcher:
        yield launcher


@pytest.fixture
async def machines(launcher, socket_folder, url):
    async with Machines(launcher, socket_folder, url) as machines:
        yield machines
    for node in machines.servers:
        print(f"{node.addresses}:\n{node.log[-3000:]}")
