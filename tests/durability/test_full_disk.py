"""The disk fills under a running supervisor, and later has room again."""

import asyncio
import contextlib
import resource
import subprocess
from pathlib import Path

import pytest

import remoor
from tests.durability.agents import flood, halves, tally
from tests.durability.rig import Launcher, Site
from tests.support.agents import script
from tests.support.checks import collect, data, history, raises, run
from tests.support.waiting import until

STALL = 1.2


class Tmpfs:
    """A small file system, in a mount namespace that ends with the launcher."""

    def __init__(self, folder):
        self._folder = folder
        mount = 'mount -t tmpfs -o size=16m,mode=700 tmpfs "$0" && exec "$@"'
        self.prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(folder)]

    def is_possible(self):
        with contextlib.suppress(FileNotFoundError):
            return not subprocess.run([*self.prefix, "true"], capture_output=True).returncode
        return False

    def fill(self, site, spare=0):
        with open(self._ballast(site), "ab", 0) as ballast:
            with contextlib.suppress(OSError):
                while True:
                    ballast.write(bytes(64 * 1024))
            ballast.truncate(ballast.tell() - spare)

    def free(self, site):
        self._ballast(site).unlink()

    def _ballast(self, site):
        return Path(f"/proc/{site.launcher.pid}/root{self._folder}/ballast")


class SizeLimit:
    """Where nothing can be mounted: no file of the supervisor's may grow past its present size."""

    prefix = ()

    def fill(self, site, spare=0):
        self._limit(site, Path(f"{site.store}-wal").stat().st_size + spare)

    def free(self, site):
        self._limit(site, resource.RLIM_INFINITY)

    def _limit(self, site, size):
        pid = site.servers[-1].pid
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@pytest.fixture
def disk(socket_folder):
    (socket_folder / "disk").mkdir()
    tmpfs = Tmpfs(socket_folder / "disk")
    return tmpfs if tmpfs.is_possible() else SizeLimit()


@pytest.fixture
def site(disk, socket_folder):
    with Launcher(disk.prefix) as launcher:
        site = Site(launcher, socket_folder, socket_folder / "disk" / "store.db")
        yield site
    for server in site.servers:
        print(server.log[-4000:])


async def accepted(session, value):
    """Submit until it is accepted, and return the result."""

    async def attempt():
        with contextlib.suppress(remoor.RemoorError):
            return await session.submit(value)

    return await (await until(attempt)).result()


async def test_a_full_disk_refuses_new_work_and_loses_nothing(site, disk):
    server = await site.serve()
    async with site.connect() as client:
        session = await client.open("chat")
        await run(session, "kept")
        assert await run(session, script(tally)) == 1
        before = await history(session)

        disk.fill(site)
        for call in (
            lambda: session.submit(script(tally)),
            lambda: session.report(title="lost"),
            lambda: client.open("newcomer"),
            lambda: client.bind("tab", "chat"),
        ):
            with raises("unavailable", match="store"):
                await call()
        assert await history(session) == before
        assert [info.key for info in await client.sessions()] == ["chat"]

        disk.free(site)
        assert await accepted(session, script(tally)) == 2
        info = await client.inspect("chat")
        assert (info.report, info.names) == ({}, [])
    assert server.log.count("store failed") == server.log.count("store recovered") == 1
    await server.stop()


@pytest.mark.parametrize("workers", [0, 1])
async def test_a_stream_waits_for_room_and_then_goes_on(site, disk, gate, journal, workers):
    pour = flood(500)

    async def work(turn):
        journal.write("ran")
        await turn.emit([-1, b""])
        await gate.wait()
        return await pour(turn)

    server = await site.serve(workers=workers)
    async with site.connect() as client:
        session = await client.open("chat")
        turn, queued = await session.submit(script(work)), await session.submit("queued")
        outputs = asyncio.create_task(collect(turn.outputs()))
        await gate.reached()
        disk.fill(site)
        gate.open()
        await until(lambda: "store failed" in server.log)
        with raises("unavailable"):
            await client.open("newcomer")
        assert not outputs.done()

        disk.free(site)
        assert [number for number, _ in await outputs] == list(range(-1, 500))
        assert await queued.result() == "queued"
        assert journal.read() == ["ran"]


async def test_a_turn_does_not_stall_while_its_output_does_not_fit(site, disk, gate):
    """On the supervisor's own loop, no load can hold the heartbeats up for a whole `stall`."""

    async def work(turn):
        async def beat():
            while True:
                turn.heartbeat()
                await asyncio.sleep(0.05)

        turn.session.beating = asyncio.create_task(beat())
        await gate.wait()
        await turn.emit(bytes(2_000_000))
        return "done"

    server = await site.serve(workers=0, stall=STALL)
    async with site.connect() as client:
        turn = await (await client.open("chat")).submit(script(work))
        await gate.reached()
        disk.fill(site, spare=700_000)
        gate.open()
        await until(lambda: "store failed" in server.log)
        await asyncio.sleep(STALL + 0.1)
        assert "store recovered" not in server.log
        disk.free(site)
        assert await turn.result() == "done"


@pytest.mark.parametrize("end", ["kill", "stop"])
async def test_a_supervisor_that_ends_on_a_full_disk_loses_nothing(site, disk, gate, end):
    server = await site.serve()
    async with site.connect() as client:
        session = await client.open("chat")
        await run(session, "kept")
        turn, queued = await session.submit(script(halves(gate))), await session.submit("queued")
        await gate.reached()
        disk.fill(site)
        with raises("unavailable"):
            await client.open("newcomer")
        await getattr(server, end)()

        await site.serve()
        assert data(await history(session), "output")[0] == "kept"
        disk.free(site)
        gate.open()
        assert await queued.result() == "queued"
        status = "completed" if end == "kill" else "interrupted"
        assert (await turn.status())["status"] == status
        assert data(await history(session), "output")[0] == "kept"


async def test_a_start_on_a_full_disk_blames_the_disk_and_not_the_file(site, disk):
    if not isinstance(disk, Tmpfs):
        pytest.skip("needs a mount namespace")
    server = await site.serve(workers=0)
    async with site.connect() as client:
        await run(await client.open("chat"), script(tally))
    await server.stop()
    disk.fill(site)
    for store in (site.store, f"{site.store}.new"):
        refused = site.launch(workers=0, store=store)
        assert await refused.exited() == 1
        (line,) = refused.log.splitlines()
        assert store in line and "space" in line and "damaged" not in line
    disk.free(site)
    await site.serve(workers=0)
    async with site.connect() as client:
        assert await run(await client.open("chat"), script(tally)) == 2
