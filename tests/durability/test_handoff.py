"""`remoor serve --handoff`: new code takes over, and nobody's call fails."""

import asyncio
import contextlib
import fcntl
import signal
import socket

import psutil
import pytest

import remoor
from remoor.supervisor.lifecycle import handoff
from remoor.supervisor.workers.run_folder import RunFolder
from tests.durability.agents import halves, tally
from tests.support.agents import Scripted, script
from tests.support.checks import collect, logged, raises, run
from tests.support.processes import descendants
from tests.support.waiting import PATIENCE, until

RELEASE = """
from tests.support.agents import Scripted

class Agent(Scripted):
    async def turn(self, turn):
        return [{version!r}, await super().turn(turn)]
"""


def install(site, version):
    """Versions differ in length, or Python could take the old one's bytecode for current."""
    (site.folder / "app.py").write_text(RELEASE.format(version=version))


@contextlib.asynccontextmanager
async def traffic(client):
    """Makes calls of several kinds without a pause, and fails if one fails or acts twice."""
    going = True

    async def call():
        session, count = await client.open("traffic"), 0
        while going:
            count += 1
            result = await run(session, script(tally))
            assert count == (result[1] if isinstance(result, list) else result)
            await session.report(count=count)
            await (await client.open(name=f"tab-{count}", role="caller")).close()
            await asyncio.sleep(0.01)

    calling = asyncio.create_task(call())
    try:
        yield
    finally:
        going = False
        await calling


@contextlib.asynccontextmanager
async def unharmed(site, gate):
    """Asserts that a running turn and other calls survive whatever the block does."""
    async with site.connect() as client, traffic(client):
        turn = await (await client.open("chat")).submit(script(halves(gate)))
        await gate.reached()
        yield client
        gate.open()
        assert await collect(turn.outputs()) == list(range(20))


@pytest.mark.parametrize("workers", [0, 1, "per-session"])
async def test_running_turns_finish_on_the_old_code_and_later_ones_run_the_new(site, gate, workers):
    async def ask(turn):
        return await turn.ask("proceed?")

    install(site, "old")
    old = await site.serve("app:Agent", workers=workers)
    async with site.connect() as client, traffic(client):
        busy, asking = await client.open("busy", on_disconnect="close"), await client.open("asking")
        running = await busy.submit(script(halves(gate)))
        queued = await busy.submit("queued")
        waiting = await asking.submit(script(ask))
        question = await logged(asking, "question")
        await gate.reached()

        install(site, "newer")
        old_processes = descendants(old.pid)
        new = await site.serve("app:Agent", workers=workers, handoff=True)
        assert await run(await client.open("fresh"), "hello") == ["newer", "hello"]
        await asking.answer(question.data["id"], "yes")
        gate.open()
        assert await collect(running.outputs()) == list(range(20))
        assert await running.result() == ["old", "done"]
        assert await waiting.result() == ["old", "yes"]
        assert await queued.result() == ["newer", "queued"]
        assert await old.exited() == 0
        await until(lambda: not old_processes & site.processes())
    await new.stop()
    assert not site.processes()


@pytest.mark.parametrize("scheme", ["tcp", "http"])
async def test_a_port_moves_to_the_successor(file, scheme):
    options = {"store": file, "auth": {"secret": "default"}}
    async with remoor.Supervisor(Scripted, listen=f"{scheme}://127.0.0.1:0", **options) as old:
        (address,) = old.addresses
        way_in = address.replace("http://", "ws://")
        async with remoor.connect(way_in, token="secret", timeout=PATIENCE) as client:
            session = await client.open("chat")
            await run(session, script(tally))
            async with remoor.Supervisor(Scripted, listen=address, handoff=True, **options):
                assert await run(session, script(tally)) == 2


async def test_a_successor_may_use_the_ports_and_sockets_differently(file, socket_folder):
    options = {"store": file, "auth": {"secret": "default"}}
    listen = ["http://127.0.0.1:0", "tcp://127.0.0.1:0", f"ipc://{socket_folder}/old.sock"]
    async with remoor.Supervisor(Scripted, listen=listen, **options) as old:
        http, tcp, _ = old.addresses
        swapped = [http.replace("http", "tcp"), tcp.replace("tcp", "http")]
        async with remoor.Supervisor(Scripted, listen=swapped, handoff=True, **options):
            for address in (swapped[0], swapped[1].replace("http", "ws")):
                async with remoor.connect(address, token="secret", timeout=PATIENCE) as client:
                    assert await run(await client.open(), "hello") == "hello"
            assert not (socket_folder / "old.sock").exists()


async def test_a_successor_that_comes_while_no_descriptor_is_free_is_served_afterwards(site):
    old = await site.serve(workers=0)
    process = psutil.Process(old.pid)
    limits = process.rlimit(psutil.RLIMIT_NOFILE)
    async with site.connect() as client:
        await client.sessions()
        process.rlimit(psutil.RLIMIT_NOFILE, (3, limits[1]))
        with RunFolder(str(site.store)).connect(handoff.SOCKET_NAME):
            for _ in range(2):  # The supervisor has tried to accept by the second reply.
                await client.sessions()
        process.rlimit(psutil.RLIMIT_NOFILE, limits)
    await site.serve(workers=0, handoff=True)
    assert await old.exited() == 0


async def test_a_handoff_with_nobody_running_just_starts(site):
    await site.serve(handoff=True, workers=0)
    async with site.connect() as client:
        assert await run(await client.open("chat"), "hello") == "hello"


@pytest.mark.parametrize("workers", [0, 1])
async def test_a_successor_that_cannot_start_leaves_the_old_one_serving(site, gate, workers):
    (site.folder / "broken.py").write_text("raise ImportError('a bad release')")
    old = await site.serve(workers=workers)
    async with unharmed(site, gate):
        bad_agent = site.launch("broken:Agent", workers=workers, handoff=True)
        assert await bad_agent.exited() == 1
        assert "a bad release" in bad_agent.log
        assert "handing over" not in old.log

        with socket.create_server(("127.0.0.1", 0)) as busy:
            port = f"tcp://127.0.0.1:{busy.getsockname()[1]}"
            bad_port = site.launch(
                listen=[site.address, port], token="secret", workers=workers, handoff=True
            )
            assert await bad_port.exited() == 1
        assert port in bad_port.log
    assert old.status is None
    await old.stop()
    assert not site.processes()


DIE_IN = """
import os, signal
import remoor.supervisor.node, remoor.supervisor.store.sqlite

remoor.supervisor.{} = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
"""

STAGES = {
    "before it asks": "lifecycle.handoff.Predecessor.ask",
    "as it opens the store": "store.sqlite.connect",
    "as it binds": "transport.zmq_listener.Listener.__init__",
    "after it has adopted the workers": "node.Node.__init__",
}


@pytest.mark.parametrize("workers", [0, 1])
async def test_a_successor_that_is_killed_midway_leaves_the_old_one_serving(site, gate, workers):
    old = await site.serve(workers=workers)
    async with unharmed(site, gate) as client:
        for stage, function in STAGES.items():
            successor = site.launch(prelude=DIE_IN.format(function), workers=0, handoff=True)
            assert await successor.exited() == -signal.SIGKILL, stage
            await client.sessions()
        assert old.log.count("handoff failed") == len(STAGES) - 1
        new = await site.serve(workers=0, handoff=True)
    assert await old.exited() == 0
    await new.stop()
    await until(lambda: not site.processes())


@pytest.mark.long
async def test_after_a_failed_handoff_the_old_one_has_all_its_workers_again(site):
    async def processes_of_new_sessions():
        sessions = [await client.open() for _ in range(2)]
        for session in sessions:
            await run(session, "hello")
        return {(await client.inspect(session.key)).pid for session in sessions}

    old = await site.serve(workers=2)
    site.launch(prelude=DIE_IN.format(STAGES["as it opens the store"]), workers=0, handoff=True)
    await until(lambda: "handoff failed" in old.log)
    async with site.connect() as client, asyncio.timeout(PATIENCE):
        while len(await processes_of_new_sessions()) < 2:
            await asyncio.sleep(0.1)


FREEZE_IN = """
import os, signal
import remoor.supervisor.node, remoor.supervisor.store.sqlite

def freeze(*arguments, original=remoor.supervisor.{0}, **options):
    os.kill(os.getpid(), signal.SIGSTOP)
    return original(*arguments, **options)

remoor.supervisor.{0} = freeze
"""
IMPATIENT = "from remoor.supervisor.lifecycle import handoff; handoff.CONFIRM_TIMEOUT = 2"


@pytest.mark.long
@pytest.mark.parametrize("stage", list(STAGES)[1:])
async def test_a_successor_that_hangs_leaves_the_old_one_serving_also_when_it_wakes(
    site, gate, stage
):
    options = {"listen": [site.address, "tcp://127.0.0.1:0"], "token": "secret"}
    old = await site.serve(prelude=IMPATIENT, **options)
    options["listen"] = old.addresses
    async with unharmed(site, gate) as client:
        successor = site.launch(prelude=FREEZE_IN.format(STAGES[stage]), handoff=True, **options)
        await until(lambda: "handoff failed" in old.log)
        async with remoor.connect(old.addresses[1], token="secret", timeout=PATIENCE) as over_tcp:
            assert await run(await over_tcp.open(), "hello") == "hello"

        await until(lambda: successor.signal(signal.SIGCONT) or successor.status is not None)
        assert successor.status == 1 and "not ready in 2s" in successor.log
        await client.sessions()
        another = site.launch()  # The lock has stayed with the old one.
        assert await another.exited() == 1 and "another supervisor runs" in another.log
    await old.stop()


@pytest.mark.parametrize("workers", [0, 1])
async def test_of_two_successors_at_once_one_ends_up_serving(site, gate, workers):
    await site.serve(workers=1)
    async with unharmed(site, gate):
        for _ in range(2):
            site.launch(workers=workers, handoff=True)
        await until(lambda: [server.status for server in site.servers].count(None) == 1)
    assert site.servers[0].status == 0


async def test_an_embedded_supervisor_hands_over_and_its_wait_returns(here, file, gate):
    await here.start(file)
    old = here.supervisor
    async with here.connect() as client:
        turn = await (await client.open("chat")).submit(script(halves(gate)))
        await gate.reached()
        async with remoor.Supervisor(
            Scripted, listen=here.address, store=file, handoff=True
        ) as new:
            assert (old.ready, new.ready) == (False, True)
            gate.open()
            await asyncio.wait_for(old.wait(), PATIENCE)
            await here.stop()
            assert await collect(turn.outputs()) == list(range(20))
            assert await run(await client.open("chat"), "hello") == "hello"


async def test_an_old_host_that_leaves_after_a_handoff_lets_its_turns_finish(here, file, gate):
    await here.start(file)
    async with here.connect() as client:
        turn = await (await client.open("chat")).submit(script(halves(gate)))
        await gate.reached()
        async with remoor.Supervisor(Scripted, listen=here.address, store=file, handoff=True):
            leaving = asyncio.create_task(here.stop())
            await client.sessions()
            gate.open()
            assert await collect(turn.outputs()) == list(range(20))
            await leaving


async def test_a_holder_of_the_lock_that_does_not_answer_is_not_pushed_aside(file, monkeypatch):
    monkeypatch.setattr(handoff, "STEP_TIMEOUT", 0.1)
    async with remoor.Supervisor(Scripted, store=file):
        pass
    with open(f"{file}-run/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with raises("unavailable", match="did not hand over"):
            async with remoor.Supervisor(Scripted, store=file, handoff=True):
                pass


def test_a_handoff_needs_a_store():
    with raises("invalid", match="SQLite"):
        remoor.Supervisor(Scripted, handoff=True)
