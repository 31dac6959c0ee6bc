"""Odd but ordinary places: for the current folder, for `REMOOR_HOME`, and for the store."""

import os
import stat

import psutil
import pytest

import remoor
from remoor import _home
from tests.support.agents import Scripted
from tests.support.checks import raises, run
from tests.support.waiting import block_until

IN_A_REMOVED_FOLDER = ["sh", "-ec", 'cd "$(mktemp -d -p .)"; rmdir "$PWD"; exec "$@"', "sh"]
TALKER = "tests.cli.agents:talker"
LOCAL_AGENT = "async def agent(turn):\n    yield turn.input\n"
NAMES = {
    "long": "x" * 150,
    "not UTF-8": os.fsdecode(b"caf\xe9"),
    "not printable": "no\N{NO-BREAK SPACE}break\n",
    "special in a URL": "a b?c#d%41,e:f",
}


@pytest.mark.parametrize("name", NAMES)
def test_any_name_will_do_for_the_current_folder_and_the_home(user, name):
    user.folder /= NAMES[name]
    user.folder.mkdir()
    (user.folder / "local.py").write_text(LOCAL_AGENT)
    user.env["REMOOR_HOME"] = "home"
    user.serve("local:agent", "--workers", "1")
    assert user.run("send", "a", "hello").stdout.strip() == "hello"
    assert (user.folder / "home/remoor.db").exists()


@pytest.mark.parametrize("mode", [0o775, 0o1777])
def test_a_home_that_others_can_write_to_gets_a_private_folder_for_its_socket(user, mode):
    (home := user.folder / "home").mkdir()
    home.chmod(mode)
    server = user.serve(TALKER, "--workers", "0")
    assert server.address == f"ipc://{home}/remoor-{os.geteuid()}/remoor.sock"
    assert user.run("send", "a", "hello").stdout.strip() == "HELLO"


def test_a_removed_current_folder_matters_only_to_what_is_relative_to_it(user):
    removed = {"before": IN_A_REMOVED_FOLDER}
    user.serve(f"talk={TALKER}", "sh=remoor.agents:Shell", "--workers", "1", **removed)
    assert user.run("send", "a", "hello", **removed).stdout.strip() == "HELLO"
    for cause in (
        user.run("send", "b", "ls", "--agent", "sh", status=1).stderr,
        user.refused("serve", "--store", "s.db", **removed),
        user.refused("serve", TALKER, "--reload", **removed),
        user.refused("ls", env={"REMOOR_HOME": "home"}, **removed),
    ):
        assert "the current folder has been removed" in cause


def test_a_new_worker_finds_the_agent_after_the_current_folder_has_been_moved(user):
    (user.folder / "app").mkdir()
    (user.folder / "app/local.py").write_text(LOCAL_AGENT)
    in_app = ["sh", "-ec", 'cd app; exec "$@"', "sh"]
    server = user.serve("local:agent", "--workers", "1", before=in_app)
    (user.folder / "app").rename(user.folder / "moved")
    [keeper] = psutil.Process(server.pid).children()
    keeper.terminate()
    block_until(lambda: not keeper.is_running())
    assert user.run("send", "a", "hello").stdout.strip() == "hello"


def test_a_home_that_cannot_be_made_is_named(user):
    (user.folder / "home").touch()
    assert f"{user.folder}/home (File exists); set REMOOR_HOME" in user.refused("serve")


def test_a_user_with_no_home_is_told_what_to_set(monkeypatch):
    for name in ("HOME", "REMOOR_HOME", "REMOOR_ADDRESS", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_RUNTIME_DIR", "/run/user/missing")
    monkeypatch.setattr(os, "getuid", lambda: 1_000_123_456)  # The system does not know this one.
    with raises("invalid", match="no home folder; set REMOOR_HOME"):
        _home.default_address()


async def test_a_volume_that_has_been_opened_to_a_group_is_made_private_again(
    tmp_path, monkeypatch
):
    store, run_folder = tmp_path / "s.db", tmp_path / "s.db-run"
    run_folder.mkdir()
    run_folder.chmod(0o2770)
    async with (
        remoor.Supervisor(Scripted, store=store) as supervisor,
        supervisor.connect() as client,
    ):
        assert await run(await client.open(), "hello") == "hello"
    assert stat.S_IMODE(run_folder.stat().st_mode) == 0o700

    def as_if_the_lock_were_anothers(path, original=os.lstat):
        found = list(original(path))
        found[stat.ST_UID] += str(path).endswith("/lock")
        return os.stat_result(found)

    monkeypatch.setattr(os, "lstat", as_if_the_lock_were_anothers)
    with raises("unsafe_socket", match="only your own files"):
        await remoor.Supervisor(Scripted, store=store).__aenter__()
