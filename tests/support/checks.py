"""Reading events, and expecting errors."""

import asyncio
import contextlib

import pytest

import remoor
from tests.support.waiting import PATIENCE


@contextlib.contextmanager
def raises(*codes, match=None):
    """Expect a `RemoorError` with one of these codes."""
    with pytest.raises(remoor.RemoorError, match=match) as caught:
        yield caught
    assert caught.value.code in codes, caught.value


async def collect(iterable):
    async with asyncio.timeout(PATIENCE):
        return [item async for item in iterable]


async def history(session):
    """The session's whole log, up to the present."""
    return await collect(session.events("start", follow=False))


async def first(events, kind):
    """Read on to the next event of this kind. The iterator can be read further."""
    async with asyncio.timeout(PATIENCE):
        async for event in events:
            if event.kind == kind:
                return event
    raise AssertionError(f"the events ended with no {kind}")


async def logged(session, kind):
    """The first event of this kind in the session's log, as soon as there is one."""
    async with contextlib.aclosing(session.events("start")) as events:
        return await first(events, kind)


async def run(session, value, **options):
    """Submit a turn and return its result."""
    async with asyncio.timeout(PATIENCE):
        turn = await session.submit(value, **options)
        return await turn.result()


def kinds(events):
    return [event.kind for event in events]


def data(events, kind):
    return [event.data for event in events if event.kind == kind]
