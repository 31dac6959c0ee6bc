"""Schedules and `--on-event` in a supervisor that is killed again and again."""

import asyncio
from collections import Counter
from pathlib import Path

import pytest

from tests.support.checks import history
from tests.support.waiting import until

SCHEDULES = 40


async def echo(turn):
    return turn.input


def note_in_a_file(tenant, key, event):
    with open("notified", "a") as file:
        print(event.turn, file=file)


@pytest.mark.long
async def test_each_schedule_fires_once_and_each_end_is_notified_across_kills(site):
    def serve():
        return site.serve(f"{__name__}:echo", on_event=f"{__name__}:note_in_a_file", grace=0)

    notified = Path(site.folder, "notified")
    notified.touch()
    server = await serve()
    async with site.connect() as client:
        for number in range(SCHEDULES):
            async with await client.open(str(number % 4)) as session:
                await session.schedule(number, after=1 + number / 8)
    for _ in range(4):
        await asyncio.sleep(1.1)
        await server.kill()
        server = await serve()
    await until(lambda: len(set(notified.read_text().split())) == SCHEDULES)
    async with site.connect() as client:
        events = [e for key in "0123" for e in await history(await client.open(key))]
        assert [info.schedules for info in await client.sessions()] == [[]] * 4
    started = Counter(event.data["input"] for event in events if event.kind == "turn_started")
    assert started == Counter(range(SCHEDULES))
    assert {e.turn for e in events if e.kind == "turn_ended"} == set(notified.read_text().split())
