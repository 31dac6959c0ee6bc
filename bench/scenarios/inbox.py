"""What the first page of the inbox costs as the open questions grow."""

import contextlib
import os
import sqlite3
from collections.abc import Awaitable, Callable
from pathlib import Path

from msgspec.msgpack import decode, encode

import remoor
from bench.results import Sample, sample
from bench.scenarios import growth, keys
from bench.systems.remoor import client_of, serve
from bench.trial import Trial, each
from bench.verify import require

_AGENT = f"{__name__}:agent"
PAGE = 50
READERS = {
    "all": ("user=bob", "many/"),
    "own": ("user=ann", "few/"),
    "few": ("user=bob prefix=few/", "few/"),
    "many": ("user=bob prefix=many/", "many/"),
}
"""For each token: its grant, and the prefix of the sessions that its first page must have.

Bob may answer every question. Ann may answer only the 50 under `few/`, which are the newest.
"""


@remoor.durable
async def agent(turn: remoor.AgentTurn) -> None:
    await turn.ask({"refund": 20}, choices=[True, False], users=turn.input)


async def first_page(trial: Trial) -> Sample:
    """Two servers run side by side, and are asked in turn, so that a drift touches both alike."""
    stores = {trial.folder / "small.db": 1000, trial.folder / "large.db": trial.size(100_000, 1000)}
    tokens = [f"--token=default:{token} {grant}" for token, (grant, _) in READERS.items()]
    figures, addresses = {}, []
    async with contextlib.AsyncExitStack() as stack:
        for store, count in stores.items():
            await _fill(trial, store, count)
            server = serve(trial, *tokens, name=store.stem, agent=_AGENT, store=str(store))
            addresses.append((await stack.enter_async_context(server)).address)
        with trial.measure() as usage:
            for token, (_, prefix) in READERS.items():
                clients = [
                    await stack.enter_async_context(client_of(address, token=token))
                    for address in addresses
                ]
                figures |= await growth(token, [_page_of(client, prefix) for client in clients])
    return sample(usage, **figures)


def _page_of(client: remoor.Client, prefix: str) -> Callable[[], Awaitable[None]]:
    async def page() -> None:
        questions = await client.questions(limit=PAGE)
        found = sum(question["session"].startswith(prefix) for question in questions)
        require(found == PAGE, "a page did not have the expected questions")

    return page


async def _fill(trial: Trial, store: Path, count: int) -> None:
    """Have 51 turns ask and be suspended. The other questions are copies of the first one's."""
    async with (
        serve(trial, agent=_AGENT, store=str(store), grace="0", suspend_after="0") as server,
        client_of(server.address) as client,
    ):

        async def ask(key: str) -> None:
            async with await client.open(key) as session:
                turn = await session.submit(["ann", "bob"] if key.startswith("few/") else ["bob"])
                await anext(event async for event in turn if event.kind == "turn_suspended")

        await ask("many/original")
        await each(keys(PAGE, "few/"), ask)
    with contextlib.closing(sqlite3.connect(store)) as database, database:
        _copy_rows(database, b"many/original", keys(count - PAGE - 1, "many/"))
        ((stored,),) = database.execute("SELECT count(DISTINCT session) FROM inbox")
    require(stored == count, "the store does not have all the questions")


def _copy_rows(database: sqlite3.Connection, original: bytes, copies: list[str]) -> None:
    """Copy the rows that the inbox reads. The copies can be listed, but could not be loaded."""
    database.row_factory = sqlite3.Row
    session = dict(database.execute("SELECT * FROM sessions WHERE key = ?", [original]).fetchone())
    entry = dict(database.execute("SELECT * FROM inbox WHERE key = ?", [original]).fetchone())
    name = b"question:" + entry["question"]
    part = dict(database.execute("SELECT * FROM parts WHERE name = ?", [name]).fetchone())
    question = decode(part["data"])
    for age, key in enumerate(copies, 1):
        id = os.urandom(8).hex()
        rows = {
            "sessions": session | {"id": id, "key": key.encode(), "root": key.encode()},
            "inbox": entry | {"session": id, "key": key.encode(), "asked": entry["asked"] - age},
            "parts": part | {"session": id, "data": encode(question | {"session": key})},
        }
        for table, row in rows.items():
            database.execute(f"INSERT INTO {table} VALUES (:{', :'.join(row)})", row)
