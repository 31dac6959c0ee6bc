"""A worker's import, its lifespan, and its exit."""

import asyncio
import atexit
import contextlib
import contextvars
import itertools
import logging
import os
import sqlite3
import textwrap
import threading
import time

import pytest

import remoor
import remoor.blocking
import remoor.testing
from tests.cli.running import User
from tests.support.checks import first, raises, run
from tests.support.processes import alive
from tests.worker.support import serving

_numbers = itertools.count()


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a module that nothing has imported yet, and returns its name."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(source):
        name = f"written_{next(_numbers)}"
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source).lstrip())
        return name

    return write


async def resources(turn):
    return turn.session.resources


async def test_agents_live_inside_the_import_and_the_lifespan(workers, module, journal, caplog):
    name = module(f"""
        import asyncio, contextlib, contextvars, decimal, logging
        from tests.support.agents import Journal

        journal, variable = Journal({journal.path!r}), contextvars.ContextVar("variable")
        journal.write(asyncio.run(asyncio.sleep(0, "imported")))
        decimal.getcontext().prec = 50

        @contextlib.asynccontextmanager
        async def lifespan():
            async with asyncio.timeout(None):
                variable.set("from the lifespan")
                journal.write("entered")
                yield []
                logging.getLogger("app").error("leaving")
            journal.write("left")

        class Agent:
            def __init__(self, session):
                session.resources.append(session.key)

            def turn(self, turn):
                return turn.session.resources, variable.get(), decimal.getcontext().prec

            def close(self):
                journal.write("closed")
    """)
    async with serving(f"{name}:Agent", workers=workers, lifespan=f"{name}:lifespan") as client:
        assert journal.read() == ["imported", "entered"]
        await run(await client.open("a"), None)
        assert await run(await client.open("b"), None) == [["a", "b"], "from the lifespan", 50]
    assert journal.read()[2:] == ["closed", "closed", "left"]
    assert ("app", logging.ERROR, "leaving") in caplog.record_tuples


async def test_a_plain_lifespan_shares_its_thread_and_context_with_async_agents():
    variable, left = contextvars.ContextVar("variable"), []

    @contextlib.contextmanager
    def lifespan():
        token = variable.set(asyncio.run(asyncio.sleep(0, 7)))
        with contextlib.closing(sqlite3.connect(":memory:")) as db:
            yield db
        variable.reset(token)
        left.append(True)

    async def agent(turn):
        return turn.session.resources.execute("select ?", [variable.get()]).fetchone()[0]

    async with serving(agent, lifespan=lifespan) as client:
        assert await run(await client.open(), None) == 7
    assert left


async def test_every_kind_of_supervisor_takes_a_lifespan_and_has_none_by_default():
    def lifespan():
        return contextlib.nullcontext("pool")

    def blocking():
        supervisor = remoor.blocking.Supervisor(resources, lifespan=lifespan)
        with supervisor, supervisor.connect() as client:
            return client.open().submit(None).result()

    assert await asyncio.to_thread(blocking) == "pool"
    for given, expected in ((lifespan, "pool"), (None, None)):
        supervisor = remoor.testing.Supervisor(resources, lifespan=given)
        async with supervisor, supervisor.connect() as client:
            assert await run(await client.open(), None) == expected


async def test_serve_takes_a_lifespan_from_its_file(socket_folder):
    (socket_folder / "app.py").write_text(
        "import contextlib\n"
        "lifespan = lambda: contextlib.nullcontext('pool')\n"
        "agent = lambda turn: turn.session.resources\n"
    )
    (socket_folder / "remoor.toml").write_text('agent = "app:agent"\nlifespan = "app:lifespan"')
    with User(socket_folder) as user:
        server = user.serve("--config", "remoor.toml", "--workers", 0, "--store", "none")
        async with remoor.connect(server.address) as client:
            assert await run(await client.open(), None) == "pool"


async def undecorated():
    yield


@pytest.mark.parametrize(
    ("lifespan", "said"),
    [
        (7, "a lifespan is a function"),
        (contextlib.contextmanager(iter)([]), "a lifespan is a function"),
        (undecorated, "must return a context manager, not async_generator"),
        ("tests.support.agents:nothing", "no attribute 'nothing'"),
        ("tests.support.agents", "module:name"),
    ],
    ids=["a number", "a manager", "undecorated", "missing", "no colon"],
)
async def test_something_that_is_no_lifespan_is_refused(lifespan, said):
    with raises("invalid", match=said):
        async with serving(resources, lifespan=lifespan):
            pass


async def test_a_failed_import_or_lifespan_names_the_cause_and_the_place(module):
    broken = module("import json\njson.loads('{')\n")
    with raises("invalid", match=rf"JSONDecodeError: .*, at .*{broken}.py:2$"):
        async with serving(f"{broken}:agent"):
            pass
    name = module("""
        import sys
        def lifespan():
            sys.exit("DATABASE_URL is not set")
    """)
    with raises("invalid", match=rf"lifespan raised SystemExit: DATABASE_URL .*{name}.py:3$"):
        async with serving(resources, lifespan=f"{name}:lifespan"):
            pass


async def test_a_lifespan_that_fails_in_a_later_worker_costs_other_sessions_nothing(gate):
    @contextlib.contextmanager
    def lifespan():
        if gate.is_open():
            raise ConnectionRefusedError("the database is down")
        yield

    async def agent(turn):
        return await turn.ask("still there?")

    async with serving(agent, workers="per-session", lifespan=lifespan) as client:
        gate.open()
        sessions = [await client.open() for _ in range(3)]
        turns = [await session.submit(None) for session in sessions]
        with raises("failed", match=r"the database is down, at .*test_lifespan.py:\d+"):
            await turns[2].result()
        question = await first(aiter(turns[0]), "question")
        await sessions[0].answer(question.data["id"], "yes")
        assert await turns[0].result() == "yes"


async def test_a_task_that_fails_in_the_lifespan_ends_its_worker_and_says_why():
    async def watch(trouble):
        await trouble.wait()
        raise ConnectionResetError("the broker went away")

    @contextlib.asynccontextmanager
    async def lifespan():
        async with asyncio.TaskGroup() as group:
            watcher = group.create_task(watch(trouble := asyncio.Event()))
            yield trouble
            watcher.cancel()

    async def agent(turn):
        if turn.input == "break":
            turn.session.resources.set()
            await asyncio.Event().wait()
        return turn.session.resources.is_set()

    async with serving(agent, lifespan=lifespan) as client:
        session = await client.open()
        with raises("interrupted", match="the broker went away"):
            await run(session, "break")
        assert await run(session, None) is False


async def test_exit_handlers_run_and_files_are_flushed_at_an_orderly_stop(journal, tmp_path):
    async def agent(turn):
        atexit.register(journal.write, "flushed")
        logging.unflushed = open(tmp_path / "buffered", "w")  # noqa: SIM115
        logging.unflushed.write("kept")

    async with serving(agent, workers=1) as client:
        await run(await client.open(), None)
    assert (journal.read(), (tmp_path / "buffered").read_text()) == (["flushed"], "kept")


async def test_a_worker_waits_at_its_exit_for_a_thread_that_a_plain_agent_started(journal):
    def finish():
        threading.main_thread().join()
        time.sleep(0.05)  # The process is gone by then, unless it waits for this thread.
        journal.write("finished")

    async with serving(lambda turn: threading.Thread(target=finish).start(), workers=1) as client:
        await run(await client.open(), None)
    assert journal.read() == ["finished"]


async def test_a_worker_runs_on_the_loop_that_its_import_asked_for(module):
    name = module("""
        import asyncio
        loop = asyncio.get_event_loop()
        answer = loop.create_future()
        loop.call_later(0.01, answer.set_result, "same loop")
        async def agent(turn):
            return [await answer, type(loop).__module__]
    """)
    async with serving(f"{name}:agent", workers=1) as client:
        assert await run(await client.open(), None) == ["same loop", "asyncio.unix_events"]


async def test_serve_keeps_its_options_from_a_module_that_parses_the_command_line(socket_folder):
    (socket_folder / "app.py").write_text(
        "import argparse\n"
        "options = argparse.ArgumentParser().parse_args()\n"
        "agent = lambda turn: vars(options)\n"
    )
    with User(socket_folder) as user:
        server = user.serve("app:agent", "--workers", 0, "--store", "none")
        async with remoor.connect(server.address) as client:
            assert await run(await client.open(), None) == {}


async def test_a_stuck_thread_does_not_keep_exit_handlers_from_running(journal):
    async def agent(turn):
        atexit.register(journal.write, "flushed")
        threading.Thread(target=threading.Event().wait).start()

    async with serving(agent, workers=1, kill_after=2) as client:
        await run(await client.open(), None)
    assert journal.read() == ["flushed"]


async def test_a_lifespan_that_never_ends_is_given_up_on(workers, caplog):
    @contextlib.asynccontextmanager
    async def lifespan():
        yield os.getpid()
        await asyncio.Event().wait()

    async def agent(turn):
        if workers:
            atexit.register(threading.Event().wait)
        return turn.session.resources

    async with serving(agent, workers=workers, lifespan=lifespan, kill_after=0.2) as client:
        pid = await run(await client.open(), None)
    assert "within kill_after" in caplog.text
    assert alive(pid) == (workers == 0)
