import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

from remoor import _keeper
from remoor.supervisor.workers.keeper import Keeper
from tests.keeper.trees import FAMILY, WAITING_FAMILY
from tests.support.processes import alive, until_dead
from tests.support.waiting import block_until, until


class Watcher:
    """Collects the output and the exit that a keeper reports."""

    def __init__(self):
        self.lines, self.reasons = [], []
        self.callbacks = {"on_output": self.lines.append, "on_exit": self.reasons.append}

    def start(
        self, script, *, program="sh", pass_fds=(), listener=None, successor_timeout=None, **more
    ):
        argv = [program, "-c", script]
        self.keeper = Keeper.start(
            argv,
            pass_fds=pass_fds,
            listener=listener,
            successor_timeout=successor_timeout,
            **more,
            **self.callbacks,
        )
        return self

    def adopt(self, path):
        connected = socket.socket(socket.AF_UNIX)
        connected.connect(str(path))
        self.keeper = Keeper.adopt(connected, **self.callbacks)
        return self

    async def pids(self, count=4):
        await until(lambda: len(self.lines) >= count)
        return [int(line) for line in self.lines[:count]]

    async def reason(self):
        await until(lambda: self.reasons)
        [reason] = self.reasons
        return reason


@pytest.fixture
def listener(socket_folder):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(socket_folder / "keeper.sock"))
        listener.listen()
        yield listener


def keeper_of(pid):
    return psutil.Process(pid).ppid()


async def test_output_arrives_by_line_and_the_exit_comes_last():
    watcher = Watcher().start(r"echo out; echo err >&2; echo; cat; printf 'a\377b'; exit 3")
    assert await watcher.reason() == "exited with status 3"
    assert watcher.lines == ["out", "err", "", "a\ufffdb"]


async def test_a_long_line_is_split_and_nothing_of_it_is_lost():
    watcher = Watcher().start("head -c 100000 /dev/zero | tr '\\0' x; echo")
    await watcher.reason()
    assert "".join(watcher.lines) == "x" * 100_000
    assert max(map(len, watcher.lines)) == _keeper.MAX_LINE_BYTES


async def test_a_missing_program_is_named():
    watcher = Watcher().start("", program="/no/such/program")
    assert await watcher.reason() == "could not run '/no/such/program': No such file or directory"


async def test_what_the_command_leaves_is_dead_before_the_exit_is_told():
    survivors = asyncio.get_running_loop().create_future()
    watcher = Watcher()
    watcher.callbacks["on_exit"] = lambda _: survivors.set_result(
        [pid for pid in watcher.lines if psutil.pid_exists(int(pid))]
    )
    watcher.start(FAMILY + "echo $PPID")
    assert await survivors == []
    assert len(watcher.lines) == 5


async def test_kill_takes_the_tree_and_nothing_else():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        watcher = Watcher().start(WAITING_FAMILY)
        pids = await watcher.pids()
        assert all(map(alive, pids))
        watcher.keeper.kill()
        assert await watcher.reason() == "killed by SIGKILL"
        assert not any(map(psutil.pid_exists, pids))
        assert bystander.poll() is None
        watcher.keeper.kill()


async def test_kill_right_after_start_is_not_lost(listener):
    watcher = Watcher().start("exec sleep 100", listener=listener)
    watcher.keeper.kill()
    assert await watcher.reason() == "killed by SIGKILL"


async def test_kill_reaches_a_stopped_keeper():
    watcher = Watcher().start("echo $PPID; exec sleep 100")
    os.kill(*await watcher.pids(1), signal.SIGSTOP)
    watcher.keeper.kill()
    assert await watcher.reason() == "killed by SIGKILL"


async def test_sigterm_to_the_keeper_takes_the_tree():
    watcher = Watcher().start(WAITING_FAMILY)
    pids = await watcher.pids()
    os.kill(keeper_of(pids[-1]), signal.SIGTERM)
    assert "SIGTERM" in await watcher.reason()
    assert not any(map(alive, pids))


async def test_a_killed_keeper_takes_the_command_and_its_group(tmp_path):
    (leftover := tmp_path / "leftover").touch()
    script = "sleep 100 & echo $!; echo $$; exec sleep 100"
    watcher = Watcher().start(script, leftovers=[str(leftover)])
    pids = await watcher.pids(2)
    os.kill(keeper_of(pids[-1]), signal.SIGKILL)
    assert await watcher.reason() == "killed by SIGKILL"
    await until_dead(*pids)
    assert not leftover.exists()


async def test_a_command_that_left_the_group_still_dies_with_its_keeper():
    watcher = Watcher().start("exec setsid sh -c 'echo $$; exec sleep 100'")
    [pid] = await watcher.pids(1)
    os.kill(keeper_of(pid), signal.SIGKILL)
    await until_dead(pid)
    assert await watcher.reason() == "killed by SIGKILL"


async def test_only_the_command_holds_a_passed_descriptor_and_it_holds_no_other(listener):
    ours, theirs = socket.socketpair()
    fd = theirs.fileno()
    script = f"import os, time; print(os.getpid(), flush=True); os.close({fd}); time.sleep(100)"
    with ours, theirs:
        watcher = Watcher().start(script, program=sys.executable, pass_fds=[fd], listener=listener)
        theirs.close()
        ours.setblocking(False)
        assert await asyncio.get_running_loop().sock_recv(ours, 1) == b""
    [pid] = await watcher.pids(1)
    assert sorted(os.listdir(f"/proc/{pid}/fd")) == ["0", "1", "2"]
    assert os.getsid(pid) != os.getsid(0)
    watcher.keeper.kill()
    await watcher.reason()


async def test_a_flood_does_not_wait_for_a_frozen_supervisor_and_drops_are_counted(tmp_path):
    done = tmp_path / "done"
    watcher = Watcher().start(f"seq 500000; touch {done}")
    block_until(done.exists)
    assert await watcher.reason() == "exited with status 0"
    dropped = [int(n) for n in re.findall(r"\[(\d+) lines", "\n".join(watcher.lines))]
    assert dropped
    assert len(watcher.lines) - len(dropped) + sum(dropped) == 500_000


@pytest.mark.parametrize("has_listener", [False, True])
async def test_with_no_successor_the_tree_dies_and_its_files_go(listener, has_listener):
    path = listener.getsockname()
    watcher = Watcher().start(
        WAITING_FAMILY,
        listener=listener if has_listener else None,
        successor_timeout=0.1,
        leftovers=[path],
    )
    pids = await watcher.pids()
    keeper = keeper_of(pids[-1])
    watcher.keeper.release()
    await until(lambda: not psutil.pid_exists(keeper))  # not even as a zombie
    assert not any(map(alive, pids))
    assert not os.path.exists(path)
    assert watcher.reasons == []


async def test_a_successor_gets_what_was_said_meanwhile_and_can_kill(listener, tmp_path):
    go, said = tmp_path / "go", tmp_path / "said"
    script = f"echo $$; until [ -e {go} ]; do sleep .01; done; echo meanwhile; >{said}; sleep 100"
    path = listener.getsockname()
    first = Watcher().start(script, listener=listener)
    listener.close()
    [pid] = await first.pids(1)
    first.keeper.release()
    go.touch()
    await until(said.exists)

    second = Watcher().adopt(path)
    await until(lambda: second.lines == ["meanwhile"])
    third = Watcher().adopt(path)
    await second.reason()
    assert alive(pid)
    third.keeper.kill()
    assert await third.reason() == "killed by SIGKILL"
    assert not alive(pid)


async def test_a_lease_runs_out_while_the_supervisor_is_frozen():
    watcher = Watcher().start(WAITING_FAMILY)
    pids = await watcher.pids()
    watcher.keeper.lease(time.monotonic() + 1000)
    deadline = time.monotonic() + 0.2
    watcher.keeper.lease(deadline)
    block_until(lambda: not any(map(alive, pids)))
    assert time.monotonic() >= deadline
    assert "lease" in await watcher.reason()


async def test_a_renewed_lease_holds():
    watcher = Watcher().start("echo $PPID; sleep 0.3")
    [keeper] = await watcher.pids(1)
    os.kill(keeper, signal.SIGSTOP)  # so that no slow test runner can let the first run out
    watcher.keeper.lease(time.monotonic() + 0.05)
    watcher.keeper.lease(time.monotonic() + 1000)
    os.kill(keeper, signal.SIGCONT)
    assert await watcher.reason() == "exited with status 0"


def test_without_a_subreaper_the_process_group_is_killed():
    script = (
        "import sys; from remoor import _keeper; _keeper.prctl = lambda *_: False;"
        "_keeper.main(*sys.argv[1:])"
    )
    ours, theirs = socket.socketpair()
    with ours, theirs:
        command = ["sh", "-c", "sleep 100 & echo $!; echo $$; wait"]
        arguments = ["worker", f"control={theirs.fileno()}", "--", *command]
        keeper = subprocess.Popen(
            [sys.executable, "-c", script, *arguments], pass_fds=[theirs.fileno()]
        )
        with ours.makefile() as lines:
            pids = [int(lines.readline()[1:]) for _ in range(2)]
    assert keeper.wait() == -signal.SIGKILL
    block_until(lambda: not any(map(alive, pids)))
