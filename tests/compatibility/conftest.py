import contextlib

import pytest

from tests.compatibility.versions import Machine
from tests.support import postgres


@pytest.fixture
async def machine(socket_folder):
    async with Machine(socket_folder) as machine:
        yield machine


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, socket_folder):
    """The `--store` of an empty store of each kind."""
    with contextlib.ExitStack() as stack:
        if request.param == "postgres":
            yield stack.enter_context(postgres.shared().database())
        else:
            yield str(socket_folder / "store.db")
