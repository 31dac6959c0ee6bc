"""What one session's code does to a shared process costs the other sessions nothing."""

import asyncio
import logging
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from remoor._worker.errors import MAX_DESCRIPTION, describe
from tests.support.agents import script
from tests.support.checks import first, raises, run
from tests.worker.support import serving


@pytest.mark.parametrize("where", ["task", "group", "wait_for", "thread"])
async def test_sys_exit_fails_only_its_own_turn(client, where):
    async def tool():
        sys.exit(2)

    async def agent(turn):
        if where == "group":
            async with asyncio.TaskGroup() as group:
                group.create_task(tool())
        elif where == "wait_for":
            await asyncio.wait_for(tool(), 60)
        elif where == "task":
            await asyncio.create_task(tool())
        else:
            await asyncio.to_thread(sys.exit, 2)

    neighbour = await client.open()
    waiting = await neighbour.submit(script(lambda turn: turn.ask("still there?")))
    question = await first(aiter(waiting), "question")
    with raises("failed", match="SystemExit: 2"):
        await run(await client.open(), script(agent))
    await neighbour.answer(question.data["id"], "yes")
    assert await waiting.result() == "yes"


@pytest.mark.parametrize("library", ["asyncio", "anyio"])
async def test_tools_that_wait_on_threads_hold_up_no_other_session(client, library):
    def on_thread(*call):
        if library == "asyncio":
            return asyncio.to_thread(*call)
        import anyio.to_thread

        return anyio.to_thread.run_sync(*call, abandon_on_cancel=True)

    async def asking(turn):
        await asyncio.gather(*(on_thread(turn.ask, number) for number in range(70)))

    session = await client.open()
    events = aiter(await session.submit(script(asking)))
    for _ in range(64):
        await first(events, "question")
    assert await run(await client.open(), script(lambda turn: on_thread(abs, -1))) == 1
    await session.close()


async def test_a_default_executor_that_an_agent_sets_is_used():
    async def agent(turn):
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1, "chosen"))
        return await asyncio.to_thread(lambda: threading.current_thread().name)

    async def host():
        async with serving(agent) as client:
            return await run(await client.open(), None)

    assert (await asyncio.to_thread(asyncio.run, host())).startswith("chosen")


async def test_the_hosts_loop_and_logging_are_left_as_they_were():
    async def host():
        def hooks():
            return loop.get_task_factory(), loop.run_in_executor, logging.getLogRecordFactory()

        def own_factory(loop, work, **options):
            made.append(work)
            return asyncio.Task(work, loop=loop, **options)

        loop, made = asyncio.get_running_loop(), []
        loop.set_task_factory(own_factory)
        before = hooks()
        one, two = serving(abs), serving(abs)
        await one.__aenter__()
        await two.__aenter__()
        work = asyncio.to_thread(lambda: threading.current_thread().name)
        assert (await asyncio.create_task(work)).startswith("asyncio") and made[-1] is work
        await one.__aexit__(None, None, None)
        await two.__aexit__(None, None, None)
        assert hooks() == before

    await asyncio.to_thread(asyncio.run, host())


async def test_spawn_takes_the_options_of_popen(client):
    async def agent(turn):
        options = {"umask": 0o077, "user": os.getuid(), "group": os.getgid(), "process_group": 0}
        process = await turn.session.spawn(
            "umask; id -u", shell=True, stdout=subprocess.PIPE, text=False, pipesize=-1, **options
        )
        return (await process.communicate())[0].split()

    assert await run(await client.open(), script(agent)) == [b"0077", b"%d" % os.getuid()]


async def test_spawn_changes_the_user_if_popen_could(client):
    async def agent(turn):
        options = {"user": "nobody", "group": 1, "extra_groups": [2], "cwd": "/"}
        process = await turn.session.spawn("sh", "-c", "id -un; id -G", stdout=-1, **options)
        return (await process.communicate())[0].split()

    session = await client.open()
    if os.getuid() == 0:
        assert await run(session, script(agent)) == [b"nobody", b"1", b"2"]
    else:
        with raises("failed", match="PermissionError"):
            await run(session, script(agent))


async def test_a_turns_error_names_its_root_cause():
    async def tool():
        try:
            raise ConnectionRefusedError("port 5432")
        except OSError as exc:
            raise RuntimeError("the tool failed") from exc

    async def agent(turn):
        async with asyncio.TaskGroup() as group:
            group.create_task(tool())

    async with serving(agent) as client:
        with raises("failed", match=r"ExceptionGroup.*caused by ConnectionRefusedError: port 5432"):
            await run(await client.open(), None)


def chained(outer, *, cause=None, context=None, suppressed=False):
    outer.__cause__, outer.__context__ = cause, context
    outer.__suppress_context__ = suppressed or cause is not None
    return outer


def test_a_description_follows_the_chain_that_a_traceback_would_show():
    root = KeyError("k")
    assert describe(chained(OSError("a"), context=root)) == "OSError: a (caused by KeyError: 'k')"
    assert describe(chained(OSError("a"), context=root, suppressed=True)) == "OSError: a"
    assert describe(chained(TimeoutError(), cause=asyncio.CancelledError())) == "TimeoutError"
    looped = chained(OSError("a"), cause=root)
    root.__cause__ = looped
    assert describe(looped) == "OSError: a (caused by KeyError: 'k')"


def test_a_description_is_bounded_and_keeps_its_causes():
    long = describe(chained(OSError("x" * 10**6), cause=ValueError("the root")))
    assert len(long) <= MAX_DESCRIPTION and "the root" in long
    many = describe(ExceptionGroup("all", [ValueError(n) for n in range(5000)]))
    assert "ValueError: 0; ValueError: 1;" in many and many.endswith(" more)")
    deep = ValueError("the root")
    for _ in range(400):
        deep = ExceptionGroup("layer", [chained(OSError(), cause=deep)])
    assert "the root" in describe(deep)
