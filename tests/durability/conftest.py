import contextlib
import itertools

import pytest

from tests.durability.rig import Embedded, Launcher, Site
from tests.support import postgres


@pytest.fixture(params=["sqlite", "postgres"])
def new_store(request, socket_folder):
    """Returns the location of a new, empty store. Tests that use it run on every kind."""
    if request.param == "sqlite":
        numbers = itertools.count()
        yield lambda: str(socket_folder / f"store-{next(numbers)}.db")
    else:
        server = postgres.shared()
        with contextlib.ExitStack() as databases:
            yield lambda: databases.enter_context(server.database())


@pytest.fixture
def store(new_store):
    return new_store()


@pytest.fixture
def file(socket_folder):
    """The path of a SQLite file, for tests that apply only to SQLite."""
    return socket_folder / "store.db"


@pytest.fixture
async def here(socket_folder, request):
    if "new_store" in request.fixturenames:
        request.getfixturevalue("new_store")  # Set it up first, to outlast the supervisor.
    here = Embedded(socket_folder)
    yield here
    await here.stop()


@pytest.fixture(scope="module")
def launcher():
    with Launcher() as launcher:
        yield launcher


@pytest.fixture
def site(launcher, socket_folder):
    site = Site(launcher, socket_folder)
    yield site
    launcher.ask("sweep")
    for number, server in enumerate(site.servers):
        print(f"supervisor {number}:\n{server.log[-4000:]}")
    assert not any("session crashed" in server.log for server in site.servers)
