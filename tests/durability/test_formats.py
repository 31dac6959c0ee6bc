"""Every version opens the stores of every format so far."""

import contextlib
import shutil
import sqlite3

import pytest

import remoor
from tests.durability.sample import FORMATS, agent, make
from tests.support.checks import collect, data, history, kinds, raises, run

CHAT = """turn_started output output output turn_ended reloaded
    turn_started question turn_queued question_settled output steered turn_ended turn_ended"""
MAY_BE_EMPTY = ("erasures", "outbox", "steps")


@pytest.fixture(params=[*sorted(path.stem for path in FORMATS.iterdir()), "just written"])
async def sample(request, file):
    if request.param == "just written":
        await make(file)
    else:
        shutil.copy(FORMATS / f"{request.param}.db", file)
    return file


async def test_a_sample_opens_whole(sample):
    with contextlib.closing(sqlite3.connect(sample)) as store:
        for (table,) in store.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            assert table in MAY_BE_EMPTY or store.execute(f"SELECT * FROM {table}").fetchall(), (
                table
            )

    async with remoor.Supervisor(agent, store=sample) as supervisor, supervisor.connect() as client:
        infos = {info.key: info for info in await client.sessions()}
        assert list(infos) == ["busy", "chat", "helper"]
        info = infos["chat"]
        assert (info.state, info.names, info.children) == ("hibernated", ["tab"], ["helper"])
        assert (info.config, info.report) == ({"model": "small", "effort": 2}, {"title": "Plan"})
        assert infos["helper"].parent == "chat"

        chat = await client.open(name="tab", create=False)
        log = await history(chat)
        assert kinds(log) == CHAT.split()
        assert data(log, "output") == ["one", "two", "three", "yes"]
        assert await collect(chat.turn("first").outputs()) == ["one", "two", "three"]
        assert await run(chat, "one two three", id="first") == 1
        assert await chat.turn("steer").result() == 2
        with raises("conflict"):
            await chat.answer(data(log, "question")[0]["id"], "no")
        assert await run(chat, "again") == 3

        busy = await client.open("busy")
        with raises("interrupted"):
            await busy.turn("running").result()
        assert await collect(busy.turn("queued").outputs()) == ["later"]
        assert [settled["how"] for settled in data(await history(busy), "question_settled")] == [
            "withdrawn"
        ]
        assert (await client.inspect("busy")).holds == []

        async with supervisor.connect("acme") as other:
            assert data(await history(await other.open("chat")), "output") == ["日本語"]
