"""`python -m tests.durability.sample` writes a small store of the present format to `formats/`.

Run it when a new format is released. A sample that has been released is never made again.
"""

import asyncio
import contextlib
import sqlite3
import tempfile
from pathlib import Path

import remoor
from remoor.supervisor.store.schema import FORMAT
from tests.support.checks import logged, run

FORMATS = Path(__file__).with_name("formats")


async def agent(turn):
    """Emits each word, or asks it if it is a question. Returns the count of its turns."""
    for word in turn.input.split():
        if word.endswith("?"):
            with turn.session.hold("an approval"):
                word = await turn.ask(word)
        await turn.emit(word)
    turn.steering()
    turn.session.state["notes"] = "long enough to be stored in chunks " * 300
    turn.session.state["turns"] = turn.session.state.get("turns", 0) + 1
    return turn.session.state["turns"]


async def fill(supervisor, client):
    chat = await client.open("chat", config={"model": "small"}, on_disconnect="keep")
    await run(chat, "one two three", id="first")
    await chat.reconfigure({"effort": 2}, merge=True)
    second = await chat.submit("proceed?", id="second")
    question = await logged(chat, "question")
    await chat.submit("and quickly", id="steer", if_busy="steer")
    await chat.answer(question.data["id"], "yes")
    await second.result()
    await chat.report(title="Plan")
    await client.bind("tab", "chat")
    await run(await client.open("helper", parent="chat"), "helping")

    async with supervisor.connect("acme") as other:
        await run(await other.open("chat"), "日本語")


async def leave_at_work(client):
    busy = await client.open("busy")
    await busy.submit("really?", id="running")
    await logged(busy, "question")
    await busy.submit("later", id="queued")


async def make(target):
    with tempfile.TemporaryDirectory() as folder:
        live, policy = f"{folder}/store.db", remoor.Policy(drain=0)
        async with remoor.Supervisor(agent, store=live) as first, first.connect() as client:
            await fill(first, client)
        second = remoor.Supervisor(agent, store=live, policy=policy)
        async with second, second.connect() as client:
            await leave_at_work(client)
            with contextlib.closing(sqlite3.connect(live)) as store:
                store.execute("VACUUM INTO ?", (str(target),))  # It refuses to overwrite.


if __name__ == "__main__":
    FORMATS.mkdir(exist_ok=True)
    asyncio.run(make(FORMATS / f"{FORMAT}.db"))
