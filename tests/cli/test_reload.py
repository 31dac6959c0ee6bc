"""`remoor serve --reload`, with real saves to real files."""

import os
import sys

import pytest

import remoor
from remoor._cli.reload import source_folders
from remoor.supervisor.workers import pool
from tests.support.agents import WHO, Scripted, script
from tests.support.checks import raises, run
from tests.support.processes import alive, until_dead
from tests.support.waiting import until

AGENT = """
import os
from tests.support.agents import Gate
from version import VERSION

async def agent(turn):
    if turn.input:
        await Gate(turn.input).wait()
    state = turn.session.state
    state["turns"] = state.get("turns", 0) + 1
    return {"version": VERSION, "turns": state["turns"], "pid": os.getpid()}
"""


class Project:
    """A folder of source, and a supervisor that watches it."""

    def __init__(self, user, workers, *agents):
        self._file = user.folder / "version.py"
        (user.folder / "app.py").write_text(AGENT)
        self._write("VERSION = 1")
        self.server = user.serve(*agents or ["app:agent"], "--reload", "--workers", workers)

    def _write(self, source):
        """Every version has the same time, like saves within one second."""
        draft = self._file.with_suffix(".tmp")
        draft.write_text(source)
        os.utime(draft, (1e9, 1e9))
        draft.replace(self._file)

    async def save(self, source, *, expect):
        """Save, and return the rest of the log from the next line that has `expect`."""
        start = len(self.server.log.read_text())
        self._write(source)
        await until(lambda: expect in self.server.log.read_text()[start:])
        return self.server.log.read_text()[start:].partition(expect)[2]


@pytest.mark.parametrize("workers", [1, "per-session"])
async def test_running_turns_finish_on_the_old_code_and_later_ones_run_the_new(user, workers):
    project, gate = Project(user, workers), user.folder / "gate"
    async with remoor.connect(project.server.address, timeout=30, reconnect=0) as client:
        idle, busy = await client.open(), await client.open()
        await run(idle, None)
        running, queued = await busy.submit(str(gate)), await busy.submit(None)
        await until(gate.with_suffix(".reached").exists)

        await project.save("VERSION = 2", expect="reloaded")
        assert (await run(idle, None)).items() >= {"version": 2, "turns": 2}.items()
        gate.with_suffix(".open").touch()
        old = await running.result()
        assert old["version"] == 1
        assert (await queued.result()).items() >= {"version": 2, "turns": 2}.items()
        await until_dead(old["pid"])
    project.server.terminate()
    assert project.server.wait() == 0
    assert "Traceback" not in project.server.log.read_text()


async def test_a_broken_save_is_named_and_costs_nothing_and_the_next_one_recovers(user, gate):
    project = Project(user, 1)
    async with remoor.connect(project.server.address, timeout=30, reconnect=0) as client:
        session = await client.open()
        before = await run(session, None)

        logged = await project.save("\nVERSION = = 2", expect="reload failed")
        assert all(part in logged for part in ("SyntaxError", "version.py", "line 2"))
        assert await run(session, None) == before | {"turns": 2}

        hang = "import os, time; print('hanging', os.getpid(), 'now'); time.sleep(600)"
        hung = int((await project.save(hang, expect="text='hanging ")).split()[0])
        await project.save("VERSION = 3", expect="reloaded")
        assert (await run(session, None)).items() >= {"version": 3, "turns": 3}.items()
        await until_dead(hung, before["pid"])


async def test_only_so_many_workers_are_left_running_old_code(monkeypatch, new_gate):
    monkeypatch.setattr(pool, "MAX_OUTDATED", 1)
    gates, turns, pids = [new_gate() for _ in range(3)], [], []
    async with remoor.Supervisor(Scripted, workers=1) as supervisor, supervisor.connect() as client:
        for gate in gates:
            session = await client.open()
            pids.append((await run(session, WHO))["pid"])
            turns.append(await session.submit(script(gate.wait)))
            await gate.reached()
            await supervisor._replace_workers()
        with raises("interrupted"):
            await turns[0].result()
        assert list(map(alive, pids)) == [False, True, True]
        for gate, turn in zip(gates[1:], turns[1:], strict=True):
            gate.open()
            assert await turn.result() is None


def test_the_agents_package_is_watched_wherever_it_is_and_is_not_imported(tmp_path, monkeypatch):
    here, elsewhere = tmp_path / "here", tmp_path / "elsewhere"
    for file in (here / "near" / "__init__.py", elsewhere / "far" / "__init__.py"):
        file.parent.mkdir(parents=True)
        file.write_text("raise AssertionError('imported')")
    (elsewhere / "lone.py").touch()
    monkeypatch.chdir(here)
    monkeypatch.setattr(sys, "path", [str(here), str(elsewhere)])
    assert source_folders(["near.a:b", "missing:a", ":", ".a:b"]) == [here]
    assert source_folders(["far.a:b", "lone:a"]) == [here, elsewhere, elsewhere / "far"]


def test_reload_says_what_it_needs(user):
    assert "--workers cannot be 0" in user.refused("serve", "--reload", "--workers", "0", status=2)
    (user.folder / "watchfiles.py").write_text("raise ImportError")
    assert "pip install 'remoor[reload]'" in user.refused("serve", "--reload")


@pytest.mark.long
async def test_a_save_that_breaks_one_of_several_agents_leaves_all_on_the_old_code(user):
    project = Project(user, 1, "other=tests.cli.agents:talker", "app=app:agent")
    async with remoor.connect(project.server.address, timeout=30, reconnect=0) as client:
        app, other = await client.open(agent="app"), await client.open()
        report = await project.save("VERSION = 1 / 0", expect="reload failed")
        assert "the agent 'app' cannot be loaded" in report and "version.py" in report
        assert (await run(app, None))["version"] == 1
        assert await run(other, "number") == 42

        await project.save("VERSION = 2", expect="reloaded")
        assert (await run(app, None))["version"] == 2
