"""`remoor serve` in real namespaces: as PID 1, with little that is writable, and with a quota."""

import asyncio
import os
import re
import shlex
import signal
import subprocess
import time

import psutil
import pytest

import remoor
from remoor._cli import container
from tests.cli.running import ROOT
from tests.cli.test_serve import WAIT_FOR_GO
from tests.deployment.namespaces import as_pid_1, pid_1, with_mounts
from tests.support.agents import script
from tests.support.checks import collect, run
from tests.support.processes import alive, descendants
from tests.support.waiting import PATIENCE, until

AGENTS = ("ordinary=tests.support.agents:Scripted", "durable=tests.deployment.agents:Durable")


def connect(server):
    return remoor.connect(server.address, timeout=PATIENCE)


async def test_orphans_are_reaped_and_an_agent_still_gets_its_childs_status(start_container):
    async def leave_orphans(turn):
        command = "for n in 1 2 3 4 5; do sleep 1000 & done; exit 3"
        return await asyncio.to_thread(subprocess.call, command, shell=True)

    server = start_container(*AGENTS, "--workers", "0")
    async with connect(server) as client:
        assert await run(await client.open(), script(leave_orphans)) == 3
    init = pid_1(server)
    await until(lambda: [child.name() for child in init.children()].count("sleep") == 5)
    for orphan in init.children():
        if orphan.name() == "sleep":
            orphan.kill()
    await until(lambda: len(init.children()) == 1)


def test_pid_1_refuses_a_handoff_and_serves_on(user, start_container):
    server = start_container("--workers", "1")
    assert "runs as PID 1" in user.refused("serve", "--workers", "0", "--handoff")
    assert user.run("send", "chat", "echo hello").stdout == "hello\n"
    assert "handing over" not in server.log.read_text()


def test_the_container_ends_with_the_supervisors_status(start_container):
    server = start_container("--workers", "0")
    [supervisor] = pid_1(server).children()
    supervisor.kill()
    assert server.wait(PATIENCE) == 128 + signal.SIGKILL


def test_one_ctrl_c_at_a_terminal_counts_once(user):
    terminal = user.terminal("serve", "--workers", "1", "--drain", "never", before=as_pid_1())
    terminal.expect("listening on")
    client = user.start("send", "a", f"echo started; {WAIT_FOR_GO}; echo done")
    assert client.stdout.readline() == "started\n"
    terminal.type("\x03")
    terminal.expect("draining")
    (user.folder / "go").touch()
    assert (client.stdout.read(), terminal.status()) == ("done\n", 0)


@pytest.mark.parametrize("moment", ["draining", "stopping agents", "never"])
async def test_what_is_stored_is_right_whenever_the_kill_follows_the_stop(
    start_container, gate, journal, moment
):
    async def stubborn(turn):
        await turn.emit("begun")
        try:
            await asyncio.Event().wait()
        finally:
            journal.write("cancelled")
            time.sleep(1000)

    async def in_steps(turn):
        await turn.step("first", journal.write, "first step")
        await turn.emit("begun")
        await turn.step("second", gate.wait)
        return "done"

    page = (ROOT / "docs/containers.md").read_text()
    flags = re.search(r"`(--drain .*?)`", page)[1].split() if moment == "never" else []
    flags += {"draining": ["--drain=never"], "stopping agents": ["--drain=0"]}.get(moment, [])
    server = start_container(*AGENTS, "--workers", "per-session", *flags)
    async with connect(server) as client:
        chat, job = await client.open("chat"), await client.open("job", agent="durable")
        ordinary, queued = await chat.submit(script(stubborn)), await chat.submit("queued")
        durable = await job.submit(script(in_steps))
        assert await anext(chat.turn(ordinary.id).outputs()) == "begun"
        await gate.reached()

        init, processes = pid_1(server), descendants(server.pid)
        init.terminate()
        await until(lambda: "shutting down" in server.log.read_text())
        if moment == "stopping agents":
            await until(lambda: "cancelled" in journal.read())
        if moment == "never":
            await until(lambda: server.poll() is not None)
            assert server.returncode == 0
        else:
            init.kill()
        await until(lambda: not any(map(alive, processes)))

        gate.open()
        start_container(*AGENTS, "--workers", "1")
        assert await queued.result() == "queued"
        assert (await ordinary.status())["status"] == "interrupted"
        assert await durable.result() == "done"
        assert await collect(job.turn(durable.id).outputs()) == ["begun"]
        assert journal.read().count("first step") == 1


async def test_only_the_stores_folder_has_to_be_writable(user):
    async def grow(turn):
        turn.session.state[turn.id] = os.urandom(1_000_000)
        return [os.access(folder, os.W_OK) for folder in ("/", "/tmp", "/var/tmp", ".")]

    here = shlex.quote(str(user.folder))
    read_only = f"""
        mount --bind {here} {here}
        for folder in /tmp /var/tmp /dev/shm; do
            mount --rbind $folder $folder
            mount -o remount,bind,ro $folder
        done
        mount -o remount,bind,ro /
        cd /
    """
    server = user.serve(*AGENTS, "--workers", "1", before=with_mounts(read_only))
    async with connect(server) as client:
        session = await client.open("chat")
        for _ in range(5):
            assert await run(session, script(grow)) == [False] * 4
        assert await client.purge("") == 1


def test_there_is_one_worker_for_each_core_of_the_quota(user):
    half_a_core = """
        mount -t tmpfs tmpfs /sys/fs/cgroup
        cd /sys/fs/cgroup
        echo 50000 100000 >cpu.max
        mkdir cpu
        echo 50000 >cpu/cpu.cfs_quota_us
        echo 100000 >cpu/cpu.cfs_period_us
        cd /
    """
    server = user.serve(before=with_mounts(half_a_core))
    assert len(psutil.Process(server.pid).children()) == 1


@pytest.mark.parametrize(
    ("cgroups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/pod/app", {"pod/cpu.max": "250000 100000", "pod/app/cpu.max": "max 100000"}, 3),
        ("0::/pod/app", {"other/cpu.max": "100000 100000"}, 64),
        (
            "5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n0::/",
            {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        (None, {}, 64),
    ],
)
def test_the_tightest_quota_counts(tmp_path, monkeypatch, cgroups, files, cores):
    for name, text in (files | {"own": cgroups} if cgroups else files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(container, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(container, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    assert container.usable_cores() == cores
