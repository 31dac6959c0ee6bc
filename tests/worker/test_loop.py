"""Code that was written for asyncio's loop gets the same results from a worker's loop."""

import asyncio
import os
import signal
import subprocess
import sys

import anyio
import psutil
import pytest

from remoor._loop import EventLoop
from tests.support.agents import script
from tests.support.checks import run
from tests.support.processes import descendants
from tests.support.waiting import PATIENCE, until

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
USES_DEV = "echo out >/dev/stdout; echo err >/dev/stderr; cat /dev/stdin"


async def a_command_opens_its_streams_by_name():
    process = await asyncio.create_subprocess_shell(USES_DEV, **PIPES)
    assert await process.communicate(b"in") == (b"out\nin", b"err\n")


async def a_command_takes_the_options_of_popen():
    options = {"umask": 0o077, "user": os.getuid(), "process_group": 0}
    assert (await anyio.run_process("umask", umask=0o027)).stdout == b"0027\n"
    process = await asyncio.create_subprocess_shell("umask; cat", **PIPES, **options)
    assert os.getpgid(process.pid) == process.pid
    assert await process.communicate(b"") == (b"0077\n", b"")


async def starting_a_command_runs_no_fork_hook():
    forks = []
    os.register_at_fork(before=lambda: forks.append("forked"))
    assert await (await asyncio.create_subprocess_shell("exit 3")).wait() == 3
    assert forks == []


async def a_missing_program_is_named():
    with pytest.raises(FileNotFoundError, match="no-such-program"):
        await asyncio.create_subprocess_exec("no-such-program", **PIPES)


async def streams_carry_more_than_their_buffers_hold():
    data = os.urandom(3_000_000)
    process = await asyncio.create_subprocess_exec("cat", **PIPES)
    assert await process.communicate(data) == (data, b"")


async def writing_to_a_command_that_has_stopped_reading_fails():
    process = await asyncio.create_subprocess_exec("head", "-c1", **PIPES)
    process.stdin.write(bytes(3_000_000))
    with pytest.raises(ConnectionError):
        await process.stdin.drain()
        await process.stdin.drain()
    assert await process.communicate() == (b"\0", b"")


async def a_killed_command_gives_its_signal():
    process = await asyncio.create_subprocess_exec("cat", **PIPES)
    process.terminate()
    assert await process.wait() == -signal.SIGTERM


async def a_cancelled_start_leaves_no_process():
    before = descendants()
    starting = asyncio.create_task(asyncio.create_subprocess_exec("cat", **PIPES))
    await asyncio.sleep(0)
    starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting
    assert descendants() <= before


async def a_connection_takes_the_options_for_racing_addresses():
    async def greet(reader, writer):
        writer.write(b"hello")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        address = server.sockets[0].getsockname()
        reader, writer = await asyncio.open_connection(*address, happy_eyeballs_delay=0.25)
        assert await reader.read() == b"hello"
        writer.close()


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, EventLoop], ids=["asyncio", "ours"])
@pytest.mark.parametrize(
    "behaviour",
    [
        a_command_opens_its_streams_by_name,
        a_command_takes_the_options_of_popen,
        starting_a_command_runs_no_fork_hook,
        a_missing_program_is_named,
        streams_carry_more_than_their_buffers_hold,
        writing_to_a_command_that_has_stopped_reading_fails,
        a_killed_command_gives_its_signal,
        a_cancelled_start_leaves_no_process,
        a_connection_takes_the_options_for_racing_addresses,
    ],
)
def test_on_both_loops(behaviour, new_loop):
    with asyncio.Runner(loop_factory=new_loop, debug=True) as runner:
        runner.run(asyncio.wait_for(behaviour(), PATIENCE))


def test_a_command_that_has_exited_leaves_no_descriptor_open():
    async def main():
        def descriptors():
            return set(os.listdir("/dev/fd"))

        before = descriptors()
        process = await asyncio.create_subprocess_exec("true", **PIPES)
        await process.wait()
        await until(lambda: len(descriptors()) <= len(before))

    with asyncio.Runner(loop_factory=EventLoop) as runner:
        runner.run(main())


def test_waiting_for_a_command_does_not_wait_for_its_background_job():
    async def main():
        process = await asyncio.create_subprocess_shell("sleep 60 & echo $!", **PIPES)
        job = psutil.Process(int(await process.stdout.readline()))
        try:
            assert await asyncio.wait_for(process.wait(), PATIENCE) == 0
        finally:
            job.kill()
            await process.communicate()

    with asyncio.Runner(loop_factory=EventLoop) as runner:
        runner.run(main())


async def test_an_agents_commands_can_open_their_streams_by_name(client):
    async def agent(turn):
        own = await asyncio.create_subprocess_shell(USES_DEV, **PIPES)
        spawned = await turn.session.spawn(USES_DEV, shell=True, **PIPES)
        return [await own.communicate(b"in"), await spawned.communicate(b"in")]

    assert await run(await client.open(), script(agent)) == [[b"out\nin", b"err\n"]] * 2


async def test_an_agent_sees_the_hosts_command_line(client):
    async def agent(turn):
        return sys.argv

    assert await run(await client.open(), script(agent)) == sys.argv
