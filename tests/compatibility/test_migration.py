"""The change of format: when it happens, what it survives, and whom it shuts out."""

import asyncio
import signal
import socket

import httpx
import pytest

from tests.compatibility.test_store import filled
from tests.compatibility.versions import PROGRAMS, version_of
from tests.support import postgres
from tests.support.checks import collect, first, run
from tests.support.waiting import PATIENCE, until


def stumbling(machine, how, store, *options):
    return machine.start(
        "new", PROGRAMS / "stumble.py", how, *machine.serve_command(store, *options)[2:]
    )


def logged(machine, words):
    return any(words in log.read_text() for log in machine.folder.glob("*.log"))


async def test_a_store_opens_whole_after_kills_in_the_middle_of_its_migration(machine, store):
    server, sessions = await filled(machine, store, "--lease", "1")
    async with sessions.unread_answer():
        await server.kill_with_workers()
    for _ in range(4):
        process = await stumbling(machine, "die", store, "--workers", "0")
        assert await asyncio.wait_for(process.wait(), PATIENCE) == -signal.SIGKILL
    await machine.run("released", *machine.serve_command(store), status=1)
    assert logged(machine, "has the newer format 2, not 1; upgrade remoor")

    await machine.serve("new", store)
    assert logged(machine, "migrating the store")
    await sessions.check_what_had_finished()
    await sessions.check_that_running_turns_were_interrupted()
    await sessions.check_the_restart_history()


@pytest.mark.parametrize("workers", ["1", "0"])
async def test_a_turn_outlives_a_migration_that_is_longer_than_successor_timeout(machine, workers):
    store, stop, go_on = (machine.folder / name for name in ("store.db", "stop", "go on"))
    old = await machine.serve("released", store, "--workers", workers, "--successor-timeout", "1")
    session = await (await machine.connect()).open("chat")
    for number in range(5):
        await run(session, ["say", number])
    counting = await session.submit(["count", str(stop)])
    outputs = asyncio.create_task(collect(counting.outputs()))
    await first(session.events(), "output")

    old.remember_descendants()
    new = await stumbling(machine, go_on, store, "--handoff", "--workers", "0")
    assert await asyncio.wait_for(new.stdout.readline(), PATIENCE) == b"migrating\n"
    await asyncio.sleep(2)  # The keepers' clocks are real, and this time must pass on them.
    go_on.touch()
    stop.touch()
    assert await outputs == list(range(await counting.result()))
    assert await run(session, ["say"]) == list(range(5))
    assert await old.exit_status() == 0


async def test_the_release_takes_back_a_store_that_its_successor_had_opened(machine):
    store = machine.folder / "store.db"
    old = await machine.serve("released", store)
    session = await (await machine.connect()).open("chat")
    turn = await session.submit(["ask", "proceed?"])
    question = await first(turn, "question")

    with socket.create_server(("127.0.0.1", 0)) as busy:
        taken = ("--listen", f"tcp://127.0.0.1:{busy.getsockname()[1]}", "--token", "secret")
        await machine.run("new", *machine.serve_command(store, "--handoff", *taken), status=1)
    await session.answer(question.data["id"], "yes")
    assert await collect(turn.outputs()) == ["yes"]
    assert logged(machine, "handoff failed")
    await old.stop()
    await machine.serve("released", store)
    assert version_of(await run(session, ["where"])) == "released"


async def test_nodes_are_replaced_one_by_one(machine):
    async def node(version, name):
        machine.address = f"ipc://{machine.folder}/{name}.sock"
        web = ("--listen", "http://127.0.0.1:0", "--token", "secret")
        return await machine.serve(version, url, *web, "--drain", "1h")

    async def probe(server, path):
        async with httpx.AsyncClient(trust_env=False) as http:
            return (await http.get(server.addresses[1] + path)).status_code

    with postgres.shared().database() as url:
        old = [await node("released", name) for name in "ab"]
        client = await machine.connect([f"ipc://{machine.folder}/{name}.sock" for name in "abcd"])
        session, stop = await client.open("chat"), machine.folder / "stop"
        await run(session, ["say", "before"])

        new = [await node("new", "c")]
        await until(lambda: logged(machine, "waiting to migrate the store"))
        assert [await probe(new[0], path) for path in ("/healthz", "/readyz")] == [200, 503]
        await old[0].stop()
        assert version_of(await run(session, ["where"])) == "released"

        new.append(await node("new", "d"))
        counting = await session.submit(["count", str(stop)])
        queued = await session.submit(["say", "after"])
        await first(counting, "output")
        old[1].process.terminate()
        await until(lambda: postgres.query(url, "SELECT 1 FROM nodes WHERE draining"))
        stop.touch()
        assert await old[1].exit_status() == 0
        assert await queued.result() == ["before", "after"]
        assert await collect(session.turn(counting.id).outputs()) == [
            *range(await counting.result())
        ]
        assert version_of(await run(session, ["where"])) == "new"
        await until(lambda: len(postgres.query(url, "SELECT 1 FROM nodes")) == 2)

        # An old node that had checked the format just before the migration cannot join either.
        join = "INSERT INTO nodes (address, public_key, secret, expires) VALUES ('', '', '', now())"
        with pytest.raises(Exception, match='null value in column "format"'):
            postgres.query(url, join)
        for server in new:
            await server.stop()
