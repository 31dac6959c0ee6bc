"""Each test runs on both event loops, since they start subprocesses in different ways."""

import asyncio
import functools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import psutil
import pytest
import uvloop

from remoor import RemoorError
from remoor._worker.spawn import Subprocesses
from tests.keeper.trees import FAMILY, WAITING_FAMILY
from tests.support.processes import alive, until_dead
from tests.support.waiting import block_until, until


def on_both_loops(test):
    async def main():
        spawner = Subprocesses()
        try:
            await test(spawner)
        finally:
            await spawner.kill()

    @pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
    def wrapper(run):
        run(main())

    return wrapper


async def pids_of(process, count=4):
    return [int(await process.stdout.readline()) for _ in range(count)]


@on_both_loops
async def test_the_process_has_the_commands_streams_folder_and_status(spawner):
    script = "cat; pwd; echo $1 >&2; exit 7"
    process = await spawner.spawn(
        "sh", "-c", script, "sh", "--", stdin=PIPE, stdout=PIPE, stderr=PIPE, cwd="/usr"
    )
    assert await process.communicate(b"in\n") == (b"in\n/usr\n", b"--\n")
    assert process.returncode == 7


@on_both_loops
async def test_the_environment_is_exactly_the_one_given(spawner):
    for env in ({"A": "1"}, {"LC_CTYPE": "C"}):
        process = await spawner.spawn("env", env=env, stdout=PIPE)
        [(name, value)] = env.items()
        assert (await process.communicate())[0].decode() == f"{name}={value}\n"


@on_both_loops
async def test_a_program_that_cannot_run_raises_as_usual(spawner):
    with pytest.raises(FileNotFoundError, match="no-such-program"):
        await spawner.spawn("no-such-program", stdin=PIPE, stdout=PIPE)
    with pytest.raises(PermissionError):
        await asyncio.to_thread(spawner.popen, "/etc/passwd", stdout=PIPE)
    with pytest.raises(FileNotFoundError):
        await spawner.spawn("true", cwd="/no/such/folder")
    with pytest.raises(ValueError, match="null byte"):
        await spawner.spawn("echo", "cut\0short")
    await until(lambda: not spawner._trees)


@on_both_loops
async def test_signals_reach_the_command_and_come_back_as_its_status(spawner):
    script = "trap 'echo caught' USR1; echo $$; while :; do sleep 0.01; done"
    process = await spawner.spawn("sh", "-c", script, stdout=PIPE)
    [pid] = await pids_of(process, 1)
    for send in (process.send_signal, functools.partial(os.kill, process.pid)):
        send(signal.SIGUSR1)
        assert await process.stdout.readline() == b"caught\n"
    process.terminate()
    assert await process.wait() == -signal.SIGTERM
    assert not alive(pid)


@on_both_loops
async def test_the_command_can_be_stopped(spawner):
    process = await spawner.spawn("sh", "-c", "echo $$; exec sleep 100", stdout=PIPE)
    command = psutil.Process(*await pids_of(process, 1))
    process.send_signal(signal.SIGSTOP)
    await until(lambda: command.status() == psutil.STATUS_STOPPED)


@on_both_loops
async def test_killing_the_process_takes_its_tree(spawner):
    process = await spawner.spawn("sh", "-c", WAITING_FAMILY, stdout=PIPE)
    pids = await pids_of(process)
    process.kill()
    assert await process.wait() == -signal.SIGKILL
    assert not any(map(psutil.pid_exists, pids))


@on_both_loops
async def test_the_tree_dies_if_its_proxy_or_its_keeper_is_killed(spawner):
    for victim in ("front", "keeper"):
        process = await spawner.spawn("sh", "-c", WAITING_FAMILY, stdout=PIPE)
        pids = await pids_of(process)
        keeper = psutil.Process(pids[-1]).ppid()
        os.kill(process.pid if victim == "front" else keeper, signal.SIGKILL)
        assert await process.wait() == -signal.SIGKILL
        await until_dead(keeper, *pids)


@on_both_loops
async def test_background_jobs_live_until_the_agent_stops(spawner):
    process = await spawner.spawn("sh", "-c", FAMILY, stdout=PIPE)
    *jobs, _ = map(int, (await process.communicate())[0].split())
    assert process.returncode == 0
    assert len(jobs) == 3 and all(map(alive, jobs))
    await spawner.kill()
    assert not any(map(psutil.pid_exists, jobs))
    with pytest.raises(RemoorError, match="has stopped"):
        await spawner.spawn("true")
    with pytest.raises(RemoorError, match="has stopped"):
        spawner.popen("true")


@on_both_loops
async def test_a_command_outlives_the_thread_that_started_it(spawner):
    with ThreadPoolExecutor(1) as thread:
        options = {"shell": True, "text": True, "stdin": PIPE, "stdout": PIPE}
        process = thread.submit(spawner.popen, "cat | tr a b", **options).result()
    assert process.communicate("aa") == ("bb", None)
    assert process.returncode == 0


@on_both_loops
async def test_only_the_command_holds_a_passed_descriptor(spawner):
    outlet, inlet = os.pipe()
    script = f"import os, time; os.write({inlet}, b'hi'); os.close({inlet}); time.sleep(100)"
    process = await spawner.spawn(sys.executable, "-S", "-c", script, pass_fds=[inlet])
    os.close(inlet)
    with open(outlet, "rb") as pipe:
        assert pipe.read() == b"hi"
    assert process.returncode is None


@on_both_loops
async def test_finished_and_abandoned_trees_leave_nothing(spawner):
    me = psutil.Process()
    # A loop opens some descriptors of its own on first use.
    await (await spawner.spawn("true", stdout=PIPE)).communicate()
    await until(lambda: not spawner._trees)
    descriptors, children = me.num_fds(), set(me.children())

    await (await spawner.spawn("sh", "-c", "sleep 0.05 &", stdout=PIPE)).communicate()
    spawner.popen("true")
    for passes in (1, 4):
        starting = asyncio.create_task(spawner.spawn("sleep", "100", stdout=PIPE))
        for _ in range(passes):
            await asyncio.sleep(0)
        if not starting.cancel():
            starting.result().kill()
    await until(lambda: not spawner._trees)
    await until(lambda: me.num_fds() <= descriptors and set(me.children()) <= children)


def test_trees_die_with_the_process_that_spawned_them():
    host = f"""
import asyncio
from remoor._worker.spawn import Subprocesses

async def main():
    await (await Subprocesses().spawn("sh", "-c", {FAMILY!r})).wait()
    print("waiting", flush=True)
    await asyncio.sleep(100)

asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", host], stdout=PIPE) as process:
        *jobs, _ = map(int, iter(process.stdout.readline, b"waiting\n"))
        assert all(map(alive, jobs))
        process.kill()
    block_until(lambda: not any(map(alive, jobs)))
