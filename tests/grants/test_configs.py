"""A grant with `configure=False`: the ways to a config that the matrix does not reach."""

import pytest

import remoor
from remoor.protocol.client import Facts, Open, Resume
from remoor.protocol.values import EMPTY
from tests.grants.scene import AGENTS, KEY, POLICY

CONFIG = {"tools": ["search"]}


@pytest.mark.parametrize(("configure", "expected"), [(True, {}), (False, CONFIG)])
async def test_a_returning_owner_clears_a_config_only_if_it_may_set_one(
    configure, expected, tmp_path
):
    def supervisor():
        return remoor.Supervisor(AGENTS, store=tmp_path / "store.db", policy=POLICY)

    async with supervisor() as first, first.connect() as admin:
        id = (await admin.open(KEY, config=CONFIG)).id
    grant = remoor.Grant("default", configure=configure)
    async with supervisor() as second, second.connect(grant) as client:
        newer_copy = Facts(99, EMPTY, {}, {}, "detach", None)
        resume, number = Resume("another store", id, id, 0, newer_copy), 10**6
        await client._open(Open(number, False, number, KEY, resume=resume))
        assert (await client.inspect(KEY)).config == expected
