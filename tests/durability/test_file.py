"""The SQLite file: who may use it, which files are refused, and what a start reads of it."""

import asyncio
import contextlib
import os
import random
import shutil
import sqlite3
import stat

import pytest

import remoor
from remoor.supervisor.lifecycle import sqlite_server
from remoor.supervisor.store.schema import SQLITE_TABLES, TABLES
from tests.durability.agents import flood, halves, tally
from tests.support.agents import Scripted, script
from tests.support.checks import collect, data, history, raises, run
from tests.support.waiting import until


def sql(path, *statements):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return [connection.execute(statement).fetchall() for statement in statements][-1]


async def populate(path, sessions=1, outputs=100):
    async def one(client, number):
        await run(await client.open(f"chat-{number}"), script(flood(outputs)))

    async with (
        remoor.Supervisor(Scripted, store=path) as supervisor,
        supervisor.connect() as client,
    ):
        await asyncio.gather(*(one(client, number) for number in range(sessions)))


def foreign(path):
    path.unlink()
    sql(path, "CREATE TABLE recipes (name)")


def overwrite(path, start, end):
    content = bytearray(path.read_bytes())
    content[start:end] = random.Random(1).randbytes(len(content[start:end]))
    path.write_bytes(content)


HARMS = {
    "empty": (lambda path: path.write_bytes(b""), "is empty"),
    "text": (lambda path: path.write_text("my notes\n" * 1000), "damaged"),
    "foreign": (foreign, "another program"),
    "newer": (lambda path: sql(path, "PRAGMA user_version = 1000"), "newer format 1000"),
    "torn in the header": (lambda path: os.truncate(path, 50), "damaged"),
    "torn at a page": (lambda path: os.truncate(path, path.stat().st_size - 4096), "damaged"),
    "torn in a page": (lambda path: os.truncate(path, path.stat().st_size - 1000), "damaged"),
    "overwritten": (lambda path: overwrite(path, 4096, None), "damaged"),
    "a table short": (lambda path: sql(path, "DROP TABLE outcomes"), "damaged"),
}


@pytest.mark.parametrize("harm", HARMS)
async def test_a_bad_file_is_refused_by_name_and_left_untouched(file, harm):
    await populate(file, outputs=20)
    damage, words = HARMS[harm]
    damage(file)
    file.chmod(0o644)
    before = file.read_bytes(), file.stat().st_mtime_ns, file.stat().st_mode
    with raises("invalid", match=words) as caught:
        async with remoor.Supervisor(Scripted, store=file):
            pass
    assert str(file) in str(caught.value)
    assert (file.read_bytes(), file.stat().st_mtime_ns, file.stat().st_mode) == before


async def test_serve_refuses_a_bad_file_in_one_line(site, file):
    file.write_text("my notes")
    server = site.launch()
    assert await server.exited() == 1
    (line,) = server.log.splitlines()
    assert str(file) in line
    assert not site.processes()


async def test_a_folder_or_a_path_below_a_file_is_refused(file):
    file.mkdir()
    (file / "note").touch()
    for path in (file, file / "note" / "store.db"):
        with raises("invalid", match=str(path)):
            async with remoor.Supervisor(Scripted, store=path):
                pass


async def test_any_path_will_do(socket_folder):
    path = socket_folder / "new ?#%20 ü" / ("long" * 40) / "store.db"
    for count in (1, 2):
        async with (
            remoor.Supervisor(Scripted, store=path) as supervisor,
            supervisor.connect() as client,
        ):
            assert await run(await client.open("chat"), script(tally)) == count


async def test_one_damaged_session_costs_no_other(file):
    await populate(file, sessions=2, outputs=1)
    sql(file, "UPDATE sessions SET record = x'c1', state = 'active' WHERE key = x'636861742d30'")
    async with (
        remoor.Supervisor(Scripted, store=file) as supervisor,
        supervisor.connect() as client,
    ):
        with raises("unavailable", match="chat-0"):
            await client.open("chat-0")
        assert [info.key for info in await client.sessions()] == ["chat-1"]
        assert await run(await client.open("chat-1"), "hello") == "hello"


async def test_a_torn_write_ahead_log_costs_only_its_last_commits(site):
    """A power cut can tear the log like this when `fsync` is off."""
    server = await site.serve(workers=0)
    async with site.connect() as client:
        session = await client.open("chat")
        for number in range(20):
            await run(session, number)
        await server.kill()
    os.truncate(f"{site.store}-wal", os.path.getsize(f"{site.store}-wal") // 2 + 7)
    await site.serve(workers=0)
    async with site.connect() as client:
        session = await client.open("chat")
        await run(session, "next")
        *kept, last = data(await history(session), "output")
        assert (kept, last) == (list(range(len(kept))), "next")
        assert 0 < len(kept) < 20


async def test_a_second_supervisor_on_the_file_or_the_socket_is_refused(site, gate):
    await site.serve()
    (site.folder / "link.db").symlink_to(site.store)
    async with site.connect() as client:
        turn = await (await client.open("chat")).submit(script(halves(gate)))
        await gate.reached()
        elsewhere = f"ipc://{site.folder}/other.sock"
        for options in (
            {},
            {"listen": elsewhere, "store": "link.db"},
            {"store": "other.db"},
            {"store": "other.db", "handoff": True},
        ):
            second = site.launch(workers=0, **options)
            assert await second.exited() == 1
            assert "another supervisor" in second.log
        gate.open()
        assert await collect(turn.outputs()) == list(range(20))
    async with site.connect() as client:
        assert await run(await client.open("chat"), "hello") == "hello"


async def test_of_several_supervisors_that_start_at_once_on_a_new_file_one_serves(site):
    servers = [site.launch(workers=0, listen=f"ipc://{site.folder}/{n}.sock") for n in range(4)]
    await until(lambda: all(server.addresses or server.status == 1 for server in servers))
    assert [server.status for server in servers].count(None) == 1


async def test_all_that_is_stored_is_private_whatever_the_umask(socket_folder):
    folder, umask = socket_folder / "new", os.umask(0)
    try:
        async with (
            remoor.Supervisor(Scripted, store=folder / "store.db") as supervisor,
            supervisor.connect() as client,
        ):
            await run(await client.open("chat"), "secret")
            modes = {p.name: stat.S_IMODE(p.stat().st_mode) for p in (folder, *folder.iterdir())}
    finally:
        os.umask(umask)
    files = dict.fromkeys(("store.db", "store.db-wal", "store.db-shm"), 0o600)
    assert modes == {"new": 0o700, "store.db-run": 0o700, **files}


async def test_a_restored_file_is_made_private_and_so_is_its_log(file):
    await populate(file, outputs=1)
    file.chmod(0o644)
    async with (
        remoor.Supervisor(Scripted, store=file) as supervisor,
        supervisor.connect() as client,
    ):
        await run(await client.open("chat"), "secret")
        modes = [os.stat(f"{file}{end}").st_mode & 0o777 for end in ("", "-wal", "-shm")]
    assert modes == [0o600] * 3


@pytest.fixture
def spy(monkeypatch):
    """Sees every SQLite connection made: its statements, and a tick for each step they take."""

    def connect(*arguments, **options):
        connection = original(*arguments, **options)
        connection.set_trace_callback(seen.append)
        connection.set_progress_handler(lambda: seen.append("step"), 1)
        return connection

    seen, original = [], sqlite3.connect
    return lambda: monkeypatch.setattr(sqlite3, "connect", connect) or seen


async def test_the_work_of_a_start_does_not_grow_with_what_is_stored(socket_folder, spy):
    small, large = socket_folder / "small.db", socket_folder / "large.db"
    await populate(small, sessions=2, outputs=1)
    await populate(large, sessions=200, outputs=10)
    seen, work = spy(), []
    for path in (small, large):
        policy = remoor.Policy(retention=3600)
        async with (
            remoor.Supervisor(Scripted, store=path, policy=policy) as supervisor,
            supervisor.connect() as client,
        ):
            await client.inspect("chat-0")
            work.append(seen.count("step"))
            assert sum(supervisor.stats().sessions.values()) <= 1
        seen.clear()
    assert 0 < work[1] < work[0] + 50


@pytest.mark.parametrize("fsync, level", [(False, "NORMAL"), (True, "FULL")])
async def test_fsync_makes_sqlite_sync_each_commit(file, spy, fsync, level):
    seen = spy()
    async with remoor.Supervisor(Scripted, store=file, policy=remoor.Policy(fsync=fsync)):
        assert f"PRAGMA synchronous = {level}" in seen
        assert "PRAGMA fullfsync = ON" in seen  # Without it, macOS does not flush the drive.


async def test_closed_sessions_leave_no_row(file):
    async with (
        remoor.Supervisor(Scripted, store=file) as supervisor,
        supervisor.connect() as client,
    ):
        session = await client.open(name="tab")
        await run(session, script(tally))
        await run(await client.open("child", parent=session.key), script(tally))
        await session.close()
    for table in (TABLES | SQLITE_TABLES).keys() - {"meta"}:
        assert sql(file, f"SELECT * FROM {table}") == []


async def test_a_backup_of_a_live_store_can_be_restored(here, file, gate, journal):
    backup = file.with_name("backup.db")
    await here.start(file, drain=0)
    async with here.connect() as client:
        session = await client.open("chat")
        await run(session, script(tally))
        await session.submit(script(halves(gate, journal)), id="running")
        await gate.reached()
        sql(file, f"VACUUM INTO '{backup}'")
    await here.stop()
    shutil.move(backup, file)
    await here.start(file)
    async with here.connect() as client:
        session = await client.open("chat")
        with raises("interrupted"):
            await session.turn("running").result()
        assert await run(session, script(tally)) == 2
    assert journal.read() == ["running"]


@pytest.mark.parametrize("busy", [True, False], ids=["at a commit", "while idle"])
@pytest.mark.parametrize("gone", ["", "-wal", "-run/lock"])
async def test_nothing_is_acknowledged_once_a_file_is_gone(here, file, monkeypatch, gone, busy):
    monkeypatch.setattr(sqlite_server, "CHECK_FILES_EVERY", 3600 if busy else 0.01)
    await here.start(file)
    async with here.connect() as client:
        session = await client.open("chat")
        os.unlink(f"{file}{gone}")
        if not busy:
            await until(lambda: not here.supervisor.ready)
        with raises("unavailable", match=f"store.db{gone} has been deleted"):
            await session.report(title="lost")
        assert not here.supervisor.ready


async def test_a_sqlite_that_is_too_old_is_refused(file, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    with raises("unavailable", match=r"needs SQLite 3\.25"):
        await remoor.Supervisor(Scripted, store=file).__aenter__()


async def test_a_sqlite_with_the_old_limit_on_values_and_no_temporary_files_works(
    file, monkeypatch
):
    def connect(*arguments, **options):
        connection = original(*arguments, **options)
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        connection.set_trace_callback(statements.append)
        return connection

    original, statements = sqlite3.connect, []
    monkeypatch.setattr(sqlite3, "connect", connect)
    await populate(file, sessions=120, outputs=1)
    assert sql(file, "SELECT count(*) FROM turns") == [(120,)]
    assert "PRAGMA temp_store = MEMORY" in statements


async def test_a_value_that_no_row_can_hold_is_refused_even_with_no_limit(file, monkeypatch):
    monkeypatch.setattr("remoor._embed.supervisor.MAX_VALUE_BYTES", 1000)
    policy = remoor.Policy(max_message_bytes=None)
    async with remoor.Supervisor(Scripted, store=file, policy=policy) as s, s.connect() as client:
        with raises("too_large"):
            await (await client.open()).submit(bytes(2000))
