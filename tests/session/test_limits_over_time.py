"""Limits that must hold across a hibernation, or over several turns."""

import pytest

import remoor
from remoor.testing import Supervisor


class Broken:
    def __init__(self, session):
        raise RuntimeError("no start")

    async def turn(self, turn): ...


async def asking(turn):
    return await turn.ask("done?")


async def test_hibernating_neither_forgets_crashes_nor_lifts_the_bar(tmp_path):
    async with (
        Supervisor(Broken, store=tmp_path / "s.db") as supervisor,
        supervisor.connect() as client,
    ):

        async def attempt():
            session = await client.open("a")
            with pytest.raises(remoor.RemoorError) as refusal:
                await (await session.submit(None)).result()
            await session.detach()
            await supervisor.advance(30)
            assert (await client.inspect("a")).state == "hibernated"
            return refusal.value.code

        assert [await attempt() for _ in range(5)] == [*["failed"] * 4, "unavailable"]
        await supervisor.advance(300)
        assert await attempt() == "failed"


async def test_a_parent_waits_for_each_turn_of_a_child_and_not_only_for_the_first():
    policy = remoor.Policy(max_turn=100)
    async with Supervisor(asking, policy=policy) as supervisor, supervisor.connect() as client:
        parent = await client.open("parent")
        child = await client.open("child", parent="parent")
        turns = [await child.submit(None) for _ in range(3)]
        await parent.detach()
        for number, turn in enumerate(turns):
            await supervisor.advance(90)
            (question,) = (await client.inspect("child")).questions
            await child.answer(question["id"], number)
            assert await turn.result() == number
