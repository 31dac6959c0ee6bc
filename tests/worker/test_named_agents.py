"""Loading several agents, of which one may fail."""

import importlib
import os
import signal
import sys

import pytest

import remoor
from remoor.supervisor.workers import pool
from tests.support.checks import raises, run
from tests.support.processes import until_dead
from tests.support.waiting import until
from tests.worker.support import printed_by, serving

SOURCE = """\
import os
if os.path.exists({switch!r}):
    raise KeyError("API_KEY")
def agent(turn):
    return os.getpid()
"""
CAUSE = r"importing 'fragile:agent' raised KeyError: 'API_KEY'.*fragile\.py.*3"


class Steady:
    def __init__(self, session):
        self.turns = 0

    async def turn(self, turn):
        self.turns += 1
        return [os.getpid(), self.turns]


@pytest.fixture
def broken(tmp_path, monkeypatch):
    """A file. While it exists, the module `fragile` cannot be imported."""
    switch = tmp_path / "broken"
    (tmp_path / "fragile.py").write_text(SOURCE.format(switch=str(switch)))
    monkeypatch.syspath_prepend(tmp_path)
    yield switch
    sys.modules.pop("fragile", None)


@pytest.mark.parametrize(
    ("agents", "why"),
    [
        ({}, "the dict of agents is empty"),
        ({"": Steady}, "an agent's name"),
        ({1: Steady}, "an agent's name"),
        ({"a": Steady, "b": None}, "for 'b': an agent is a function or a class, not None"),
    ],
)
def test_a_bad_dict_of_agents_is_refused(agents, why):
    with raises("invalid", match=why):
        remoor.Supervisor(agents)


async def test_a_supervisor_does_not_start_with_an_agent_missing(workers, broken):
    broken.touch()
    with raises("invalid", match=f"^invalid: the agent 'b' cannot be loaded: {CAUSE}"):
        async with serving({"a": Steady, "b": "fragile:agent"}, workers=workers):
            pass


async def test_a_later_worker_that_lacks_one_agent_runs_the_others(broken, monkeypatch):
    monkeypatch.setattr(pool, "RETRY_IMPORT_SECONDS", 0)
    agents = {"fragile": importlib.import_module("fragile").agent, "steady": Steady}
    async with serving(agents, workers=1) as client:
        fragile, steady = await client.open(), await client.open(agent="steady")
        first = await run(fragile, None)
        broken.touch()
        os.kill(first, signal.SIGKILL)

        async def is_lost():
            return (await client.inspect(fragile.key)).pid is None

        await until(is_lost)
        lacking, _ = await run(steady, None)
        with raises("failed", match=CAUSE):
            await run(fragile, None)
        assert await run(await client.open(agent="steady"), None) == [lacking, 1]

        broken.unlink()
        whole = await run(fragile, None)
        assert await run(await client.open(agent="steady"), None) == [whole, 1]
        assert await run(steady, None) == [lacking, 2], "its agent was not disturbed"
        for info in await client.sessions():
            if info.pid == lacking:
                await (await client.open(info.key)).close()
        await until_dead(lacking)


async def test_agents_and_a_lifespan_of_one_script_share_its_globals(tmp_path):
    program = """
        import contextlib, remoor.blocking

        seen = []

        @contextlib.contextmanager
        def lifespan():
            seen.append("lifespan")
            yield

        def a(turn):
            seen.append("a")

        def b(turn):
            return seen

        with remoor.blocking.Supervisor({"a": a, "b": b}, workers=1, lifespan=lifespan) as server:
            with server.connect() as client:
                client.open().submit(None).result()
                print(*client.open(agent="b").submit(None).result())
    """
    assert await printed_by(program, tmp_path) == ["lifespan a"]


@pytest.mark.long
@pytest.mark.parametrize("size", [1, "per-session"])
async def test_an_agent_that_stays_broken_leaves_no_extra_workers(
    size, broken, caplog, monkeypatch
):
    monkeypatch.setattr(pool, "RETRY_IMPORT_SECONDS", 3600)
    supervisor = remoor.Supervisor({"fragile": "fragile:agent", "steady": Steady}, workers=size)
    async with supervisor, supervisor.connect() as client:
        broken.touch()
        workers = supervisor._server.pool.workers
        for worker in workers.values():
            worker.tree.kill()

        def imports_failed():
            return sum("worker lacks an agent" in record.getMessage() for record in caplog.records)

        wanted = pool.SPARES if size == "per-session" else 1
        await until(lambda: imports_failed() == wanted)
        for _ in range(3):
            async with await client.open(on_disconnect="close") as session:
                with raises("failed", match=CAUSE):
                    await run(session, None)
        assert imports_failed() == wanted + (3 if size == "per-session" else 1)
        await until(lambda: len(workers) == wanted)
        assert (await run(await client.open(agent="steady"), None))[1] == 1
