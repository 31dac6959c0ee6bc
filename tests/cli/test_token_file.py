"""`remoor serve` follows its token file."""

import asyncio
import os

import pytest

import remoor
from remoor._cli import token_table
from tests.support.waiting import until


@pytest.fixture
async def follow(monkeypatch):
    monkeypatch.setattr(token_table, "POLL_SECONDS", 0.001)
    tasks = []

    def follow(file):
        settings = {"token": ["flag"], "readonly_token": [], "token_file": str(file)}
        table = token_table.TokenTable(settings)
        tasks.append(asyncio.create_task(table.follow_file()))
        return table.grants, tasks[-1]

    yield follow
    for task in tasks:
        task.cancel()


def replace(file, text):
    file.with_suffix(".new").write_text(text)
    file.with_suffix(".new").replace(file)


async def test_tokens_come_change_and_go_even_the_last(follow, tmp_path):
    replace(file := tmp_path / "tokens", "acme:one\n")
    grants, _ = follow(file)
    replace(file, "acme:one readonly=true\nacme:two\n")
    await until(lambda: "two" in grants)
    assert grants["one"] == remoor.Grant("acme", readonly=True)
    replace(file, "#acme:one\n#acme:two\n")
    await until(lambda: list(grants) == ["flag"])


@pytest.mark.parametrize("text", [None, "acme:two s3cret\n", "acme:one\nrival:one\n"])
async def test_a_missing_or_bad_file_changes_nothing_until_it_is_mended(
    follow, tmp_path, caplog, text
):
    replace(file := tmp_path / "tokens", "acme:one\n")
    grants, _ = follow(file)
    file.unlink() if text is None else replace(file, text)
    await until(lambda: "ignored until it is mended" in caplog.text)
    assert sorted(grants) == ["flag", "one"]
    replace(file, "acme:two\n")
    await until(lambda: sorted(grants) == ["flag", "two"])
    assert len([record for record in caplog.records if record.levelname == "ERROR"]) == 1
    assert "s3cret" not in caplog.text


async def test_a_file_that_is_caught_while_it_is_saved_revokes_nothing(
    follow, tmp_path, monkeypatch
):
    replace(file := tmp_path / "tokens", "acme:one\n")
    readings, sizes = [(1, ""), (2, "acme:one\n"), (3, "")], []

    def read(_):
        sizes.append(len(grants))
        return readings.pop(0) if readings else (4, "acme:one\nacme:two\n")

    monkeypatch.setattr(token_table, "_read", read)
    grants, _ = follow(file)
    await until(lambda: "two" in grants)
    assert min(sizes) == 2


async def test_a_pipe_is_read_only_once(follow):
    reading, writing = os.pipe()
    with open(reading), open(writing, "w") as pipe:
        pipe.write("acme:one\n")
        pipe.close()
        grants, following = follow(f"/dev/fd/{reading}")
        await following
    assert "one" in grants


@pytest.mark.long
async def test_commenting_a_token_out_ends_its_connection(user):
    (file := user.folder / "tokens").write_text("acme:old\n")
    options = "--listen tcp://127.0.0.1:0 --token-file tokens --reauth 0.1s --workers 0"
    server = user.serve("tests.web.agents:talk", *options.split())
    async with remoor.connect(server.address, token="old") as client:
        turn = await (await client.open("chat")).submit("wait")
        file.write_text("#acme:old\nacme:new\n")
        with pytest.raises(remoor.RemoorError, match="unauthorized"):
            await turn.result()
    async with remoor.connect(server.address, token="new") as client:
        assert (await client.inspect("chat")).turn == turn.id
