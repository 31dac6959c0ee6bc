"""What the tests of the worker pool share."""

import contextlib

import pytest

import remoor
from tests.support.agents import Scripted
from tests.support.checks import run


@contextlib.asynccontextmanager
async def serving(agent=Scripted, workers=1, **policy):
    async with (
        remoor.Supervisor(agent, workers=workers, policy=remoor.Policy(**policy)) as supervisor,
        supervisor.connect() as client,
    ):
        yield client


async def error_of(session, input, code="interrupted"):
    with pytest.raises(remoor.TurnError) as raised:
        await run(session, input)
    assert raised.value.code == code
    return raised.value.message
