"""Which workers the pool starts and kills, on real processes."""

import ctypes
import os
import resource
import signal
import sys
import time

import pytest

from remoor.supervisor.workers import pool, worker
from tests.supervisor.support import error_of, serving
from tests.support.agents import WHO, Gate, Journal, die, script, swallow_cancellation
from tests.support.checks import raises, run
from tests.support.processes import alive, until_dead
from tests.support.waiting import until


async def exit_with_3(_turn):
    os._exit(3)


async def segfault(_turn):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


async def terminate(_turn):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)


async def close_the_link_and_then_exit(_turn):
    os.closerange(3, 1024)
    time.sleep(0.1)
    os._exit(4)


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        (exit_with_3, "exited with status 3"),
        (segfault, "killed by SIGSEGV"),
        (terminate, "killed by SIGTERM"),
        (close_the_link_and_then_exit, "exited with status 4"),
    ],
)
async def test_a_dead_workers_turn_gets_its_real_status_or_signal(how, cause, monkeypatch):
    monkeypatch.setattr(worker, "EXIT_SECONDS", 30)
    async with serving() as client:
        assert f"its worker died ({cause})" in await error_of(await client.open(), script(how))


async def test_a_worker_that_closes_its_link_and_stays_is_killed(monkeypatch):
    async def agent(_turn):
        os.closerange(3, 1024)
        time.sleep(600)

    monkeypatch.setattr(worker, "EXIT_SECONDS", 0.01)
    async with serving() as client:
        assert "its link had closed" in await error_of(await client.open(), script(agent))


class SlowImport:
    """An agent's module whose import, once `hold` is called, waits for a gate."""

    name = "slow_import:Scripted"

    def __init__(self, folder):
        self.gate, self.journal = Gate(folder / "import"), Journal(folder / "imports")
        self._held = folder / "held"
        (folder / "slow_import.py").write_text(
            "import os\n"
            "from tests.support.agents import Gate, Journal, Scripted\n"
            f"if os.path.exists({str(self._held)!r}):\n"
            f"    Journal({self.journal.path!r}).write(os.getpid())\n"
            f"    Gate({str(folder / 'import')!r}).block()\n"
        )

    def hold(self):
        self._held.touch()


@pytest.fixture
def slow_import(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    return SlowImport(tmp_path)


@pytest.mark.parametrize("workers", [1, "per-session"])
async def test_sessions_that_come_and_go_do_not_disturb_an_import(slow_import, workers, journal):
    async with serving(slow_import.name, workers, kill_after=0.05) as client:
        slow_import.hold()
        for _ in range(pool.SPARES if workers == "per-session" else 1):
            await error_of(await client.open(), script(die))
        await slow_import.gate.reached()
        for _ in range(10):
            session = await client.open(config={"journal": journal.path})
            await session.submit("never runs")
            await session.close()
        importing = slow_import.journal.read()
        assert all(map(alive, importing))
        session = await client.open()
        waiting = await session.submit(WHO)
        slow_import.gate.open()
        assert (await waiting.result())["pid"] in slow_import.journal.read()[: pool.SPARES + 1]
        assert journal.read() == [], "the agent of a closed session was started"


async def test_a_replacement_whose_import_hangs_is_killed_and_replaced(slow_import, monkeypatch):
    async with serving(slow_import.name, start_timeout=1) as client:
        session = await client.open()
        await run(session, WHO)
        monkeypatch.setattr(pool, "MIN_IMPORT_SECONDS", 0)
        slow_import.hold()
        await error_of(session, script(die))
        await until(lambda: len(slow_import.journal.read()) >= 2)
        await until_dead(slow_import.journal.read()[0])


async def get_an_agent_stuck_beside(client, gate):
    """Return a neighbour's turn that waits at `gate`, and the pid of the worker of both."""
    neighbour = await (await client.open()).submit(script(gate.wait))
    await gate.reached()
    stuck = await (await client.open()).submit(script(swallow_cancellation))
    pid = await anext(stuck.outputs())
    await stuck.cancel()
    with raises("cancelled"):
        await stuck.result()
    return neighbour, pid


@pytest.fixture
def one_retiring(monkeypatch):
    monkeypatch.setattr(pool, "MAX_RETIRING", 1)
    monkeypatch.setattr(worker, "PING_SECONDS", 30)


async def test_beyond_the_bound_a_worker_waits_for_room_to_retire(one_retiring, new_gate):
    gates = [new_gate() for _ in range(4)]
    async with serving(kill_after=0.05) as client:
        rounds = [await get_an_agent_stuck_beside(client, gate) for gate in gates]
        neighbours, (first, second, *later) = zip(*rounds, strict=True)
        assert first != second and later == [second, second]

        gates[0].open()
        await until_dead(first)

        async def new_agents_go_elsewhere():
            return (await run(await client.open(), WHO))["pid"] != second

        await until(new_agents_go_elsewhere)
        for gate, neighbour in zip(gates, neighbours, strict=True):
            gate.open()
            assert await neighbour.result() is None
        await until_dead(second)


async def test_a_worker_that_cannot_retire_is_killed_once_too_many_agents_are_stuck_in_it(
    one_retiring, new_gate, monkeypatch
):
    monkeypatch.setattr(pool, "MAX_RETIRING", 0)
    monkeypatch.setattr(worker, "MAX_ABANDONED", 3)
    async with serving(kill_after=0.05, max_restarts=0) as client:
        rounds = [await get_an_agent_stuck_beside(client, new_gate()) for _ in range(3)]
        (pid,) = {pid for _, pid in rounds}
        await until_dead(pid)
        with raises("interrupted"):
            await rounds[0][0].result()


async def test_suspects_are_isolated_up_to_their_own_bound_while_workers_retire(
    one_retiring, new_gate, monkeypatch
):
    monkeypatch.setattr(pool, "MAX_ISOLATED", 1)
    first = new_gate()
    async with serving(kill_after=0.05) as client:
        _, retiring = await get_an_agent_stuck_beside(client, first)
        bystander, culprit = await client.open(), await client.open()
        for gate in (new_gate(), new_gate()):
            turn = await bystander.submit(script(gate.wait))
            await gate.reached()
            await error_of(culprit, script(die))
            with raises("interrupted"):
                await turn.result()
        pids = [(await run(s, WHO))["pid"] for s in (culprit, bystander, await client.open())]
        assert alive(retiring)
        assert pids[0] != pids[1] == pids[2]
        first.open()
