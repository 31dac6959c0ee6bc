"""`remoor serve --handoff` takes over from the release in the middle of a turn."""

import asyncio

import pytest

from tests.compatibility.versions import PROGRAMS, version_of
from tests.support.checks import collect, first, run
from tests.support.waiting import PATIENCE


@pytest.mark.parametrize("workers", ["1", "per-session", "0"])
async def test_clients_of_both_versions_get_every_output_once(machine, workers):
    store, stop = machine.folder / "store.db", machine.folder / "stop counting"
    old = await machine.serve("released", store, "--workers", workers, "--drain", "1h")
    session = await (await machine.connect()).open("chat")
    assert version_of(await run(session, ["where"])) == "released"
    counting = await session.submit(["count", str(stop)], id="counting")
    queued = await session.submit(["where"])
    new_reader = asyncio.create_task(collect(counting.outputs()))
    follow = (PROGRAMS / "follow.py", machine.address, "chat", "counting")
    old_reader = await machine.start("released", *follow)
    assert await old_reader.stdout.readline() == b"0\n"

    await machine.serve("new", store, "--workers", workers, "--handoff")
    assert (await counting.status())["status"] == "running"
    stop.touch()

    count = await counting.result()
    assert await new_reader == list(range(count))
    printed, _ = await asyncio.wait_for(old_reader.communicate(), PATIENCE)
    assert [int(line) for line in printed.split()] == [*range(1, count), count]
    assert version_of(await queued.result()) == "new"
    assert await old.exit_status() == 0


async def test_an_old_agents_own_client_goes_on(machine):
    store, stop = machine.folder / "store.db", machine.folder / "stop counting"
    await machine.serve("released", store)
    client = await machine.connect()
    parent = await client.open("parent")
    child = await client.open("child", parent=parent)
    delegating = await parent.submit(["delegate", "child", str(stop)])
    counting = await first(child.events(), "output")

    await machine.serve("new", store, "--handoff")
    stop.touch()
    assert await delegating.result() == len(await collect(child.turn(counting.turn).outputs()))


async def test_the_release_serves_on_if_its_successor_cannot_start(machine):
    store = machine.folder / "store.db"
    old = await machine.serve("released", store)
    session = await (await machine.connect()).open("chat")
    turn = await session.submit(["ask", "proceed?"])
    question = await first(turn, "question")

    await machine.run("new", *machine.serve_command(store, "--handoff", agent="no:Such"), status=1)
    await session.answer(question.data["id"], "yes")
    assert await collect(turn.outputs()) == ["yes"]

    await old.stop()
    await machine.serve("released", store)  # The failed successor left the format as it was.
    assert version_of(await run(session, ["where"])) == "released"
