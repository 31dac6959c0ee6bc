"""`Policy.worker_memory`, on real processes."""

import asyncio
import os
import subprocess
import sys

import pytest

import remoor
from remoor.protocol.policy import MIB
from tests.supervisor.support import error_of, serving
from tests.support.agents import WHO, Scripted, forever, script
from tests.support.checks import run
from tests.support.processes import alive, until_dead

LIMIT = 120 * MIB


async def use_too_much(turn):
    turn.session.ballast = b"x" * LIMIT
    await forever(turn)


async def test_a_worker_over_the_limit_is_killed_and_no_other_is(gate):
    async with serving(workers="per-session", worker_memory=LIMIT) as client:
        neighbour = await (await client.open()).submit(script(gate.wait))
        session = await client.open()
        pid = (await run(session, WHO))["pid"]
        error = await error_of(session, script(use_too_much))
        assert "MiB of memory, which is over worker_memory (120.0 MiB)" in error
        assert not alive(pid)
        assert await run(session, "again") == "again"
        gate.open()
        assert await neighbour.result() is None


async def test_descendants_count_together_even_if_they_have_become_daemons(journal):
    async def agent(turn):
        program = f"import time; ballast = b'x' * {LIMIT // 2}; time.sleep(600)"
        for _ in range(2):
            line = 'setsid "$@" >/dev/null & echo $!'
            started = subprocess.check_output(["sh", "-c", line, "", sys.executable, "-c", program])
            journal.write(int(started))
        await forever(turn)

    async with serving(worker_memory=LIMIT) as client:
        assert "worker_memory" in await error_of(await client.open(), script(agent))
        assert len(journal.read()) == 2 and not any(map(alive, journal.read()))


async def test_pages_that_forked_children_share_count_once():
    async def agent(turn):
        turn.session.ballast = b"x" * (LIMIT // 3)
        for _ in range(4):
            if os.fork() == 0:
                while True:
                    os.read(os.pipe()[0], 1)
        return os.getpid()

    policy = remoor.Policy(worker_memory=LIMIT)
    async with (
        remoor.Supervisor(Scripted, workers=1, policy=policy) as supervisor,
        supervisor.connect() as client,
    ):
        session = await client.open()
        pid = await run(session, script(agent))
        await supervisor._server.pool._memory_limit.check()
        assert (await run(session, WHO))["pid"] == pid


async def test_an_adopted_worker_is_held_to_its_new_supervisors_limit(socket_folder, gate):
    async def agent(turn):
        await turn.emit(os.getpid())
        await gate.wait()
        await use_too_much(turn)

    options = {"workers": 1, "store": socket_folder / "s.db", "listen": f"ipc://{socket_folder}/s"}
    policy = remoor.Policy(worker_memory=LIMIT)
    async with (
        remoor.Supervisor(Scripted, **options) as old,
        remoor.connect(options["listen"], timeout=30) as client,
    ):
        turn = await (await client.open()).submit(script(agent))
        pid = await anext(turn.outputs())
        async with remoor.Supervisor(Scripted, policy=policy, handoff=True, **options):
            await old.wait()
            gate.open()
            with pytest.raises(remoor.TurnError, match="worker_memory"):
                await turn.result()
            await until_dead(pid)


async def test_a_limit_that_the_import_alone_exceeds_is_refused_at_the_start():
    tasks = asyncio.all_tasks()
    with pytest.raises(remoor.RemoorError, match=r"cannot be loaded.*worker_memory \(1.0 MiB\)"):
        async with serving(worker_memory=MIB):
            pass
    assert all(task.cancelling() for task in asyncio.all_tasks() - tasks)


async def test_without_worker_processes_a_warning_says_that_there_is_no_limit(caplog):
    async with serving(workers=0, worker_memory=1) as client:
        assert await run(await client.open(), "hello") == "hello"
    assert "worker_memory is not enforced" in caplog.text
