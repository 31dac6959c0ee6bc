import pytest

from tests.durability.conftest import launcher, new_store, site, store
from tests.durable.rig import Rig

__all__ = ["launcher", "new_store", "site", "store"]


@pytest.fixture(params=["no store", "sqlite"])
async def rig(request, socket_folder):
    async with Rig(socket_folder / "store.db" if request.param == "sqlite" else None) as rig:
        yield rig


@pytest.fixture
async def stored(store):
    """A rig on each kind of store, for tests that restart the supervisor."""
    async with Rig(store) as rig:
        yield rig
