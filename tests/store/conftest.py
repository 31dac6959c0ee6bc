import contextlib

import pytest

from tests.store.rig import Store
from tests.support import postgres


@pytest.fixture
def sqlite(tmp_path):
    with contextlib.closing(Store(tmp_path / "store.db")) as store:
        yield store


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.long)])
def store(request):
    if request.param == "sqlite":
        yield request.getfixturevalue("sqlite")
        return
    with postgres.shared().database() as url, contextlib.closing(Store(url)) as store:
        yield store
