"""What a purge leaves in the store, and a purge that is cut short."""

import asyncio
import contextlib
import sqlite3
import subprocess

import pytest

from tests.support.agents import script
from tests.support.checks import history, logged, raises, run

SECRET = "s3cret-of-ann"


async def chat_at_length(session, text):
    """Put the text wherever a session keeps any: in small and large values, of every kind."""

    async def reply(turn):
        turn.session.state["notes"] = turn.session.state.get("notes", "") + text * 900
        for size in (1, 5000, 1):
            await turn.emit(text * size)
        return await turn.ask(text)

    for number in range(3):
        turn = await session.submit(script(reply), id=f"{text}-{number}")
        async for event in turn:
            if event.kind == "question":
                await session.answer(event.data["id"], text)
    await session.report(title=text)


def files_with(text, store):
    """Another process searches, since closing a file here would drop SQLite's locks on it."""
    command = ["grep", "-rlF", "--devices=skip", text, *store.parent.glob("store.db*")]
    search = subprocess.run(command, capture_output=True, text=True)
    assert search.stderr == ""
    return search.stdout.split()


async def test_purged_text_is_in_none_of_the_files(here, file):
    async def ask(turn):
        await turn.ask(SECRET)

    await here.start(file)
    async with here.connect() as client:
        await chat_at_length(await client.open(f"ann/asleep {SECRET}"), SECRET)
        await here.replace(file)
        kept = await client.open("bob/chat")
        await chat_at_length(kept, "words-of-bob")
        closed = await client.open("ann/closed")
        await chat_at_length(closed, SECRET)
        await closed.close()
        busy = await client.open("ann/busy", config={"key": SECRET})
        await chat_at_length(await client.open("helper", parent=busy), SECRET)
        await client.bind(f"tab {SECRET}", "ann/busy")
        await client.bind(f"old tab {SECRET}", "ann/busy")
        await client.unbind(f"old tab {SECRET}")
        await busy.submit(script(ask))
        await busy.submit(SECRET)
        await logged(busy, "question")
        await run(kept, "last words of bob")
        assert files_with(SECRET, file)

        assert await client.purge("ann/") == 2

        assert files_with(SECRET, file) == files_with("ann/", file) == []
        await here.replace(file)
        assert await kept.turn("words-of-bob-0").result() == "words-of-bob"
        assert (await history(kept))[-1].data["value"] == "last words of bob"


async def test_a_purge_is_unavailable_while_a_program_reads_the_file(here, file):
    await here.start(file)
    async with here.connect() as client:
        await run(await client.open("ann/chat"), SECRET)
        with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as backup:
            backup.execute("BEGIN")
            backup.execute("SELECT * FROM sessions").fetchall()
            with raises("unavailable", match="another program is reading it.*purge again"):
                await client.purge("ann/")
            assert files_with(SECRET, file)
            assert await run(await client.open("bob/chat"), "unharmed") == "unharmed"
        assert await client.purge("ann/") == 0
        assert files_with(SECRET, file) == []


@pytest.mark.long
async def test_a_purge_goes_on_after_its_supervisor_is_killed(site, gate):
    server = await site.serve()
    async with site.connect() as client:
        for number in range(5):
            await run(await client.open(f"ann/{number}"), SECRET)
        await run(await client.open("ann/slow", config={"close": script(gate.wait)}), SECRET)
        purging = asyncio.create_task(client.purge("ann/"))
        await gate.reached()
        await server.kill()
        await site.serve()
        gate.open()
        assert await purging == 6
        assert await client.sessions() == []
        assert files_with(SECRET, site.folder / "store.db") == []
