"""The supervisor as a guest in its host: starting, stopping, and leaving no trace."""

import asyncio
import dataclasses
import sys
import textwrap

import psutil
import pytest

import remoor
from tests.contract.rig import KEY, address_of
from tests.support.agents import Scripted, echo, forever, script
from tests.support.checks import collect, first, kinds, raises, run
from tests.support.processes import descendants, environment, thread_count, until_dead
from tests.support.waiting import until

MIB = 1024 * 1024


async def test_the_policys_defaults():
    assert (
        dataclasses.asdict(remoor.Policy()).items()
        >= {
            "grace": 20,
            "ttl": 21600,
            "stall": 600,
            "max_turn": 14400,
            "kill_after": 10,
            "start_timeout": 120,
            "question_timeout": 300,
            "client_timeout": 30,
            "reader_timeout": 30,
            "drain": 10,
            "successor_timeout": 60,
            "retention": None,
            "max_sessions": 10000,
            "max_tenant_sessions": None,
            "max_queue": 64,
            "max_restarts": 3,
            "restart_window": 300,
            "replay_bytes": 4 * MIB,
            "log_bytes": 1024 * MIB,
            "max_message_bytes": 16 * MIB,
        }.items()
    )


async def test_a_bad_policy_value_names_its_field():
    for field, value in (("grace", -1), ("ttl", "6h"), ("stall", float("nan")), ("max_queue", 1.5)):
        with raises("invalid", match=field):
            remoor.Policy(**{field: value})


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"agent": "no_such_module:agent"}, "no_such_module"),
        ({"agent": "tests.support.agents:nobody"}, "nobody"),
        ({"agent": "tests.support.agents"}, "module:name"),
        ({"agent": "tests.support.agents:nobody", "workers": 1}, "nobody"),
        ({"agent": "tests.support.agents:WHO"}, "agent"),
        ({"agent": 7}, "agent"),
        ({"agent": dict}, "turn"),
        ({"workers": -1}, "workers"),
        ({"workers": "many"}, "workers"),
        ({"listen": ["udp://127.0.0.1:0"]}, "udp"),
        ({"listen": ["ipc:///tmp/" + "x" * 200]}, "107"),
        ({"policy": {"grace": 1}}, "Policy"),
        ({"auth": "token"}, "auth"),
    ],
    ids=lambda value: str(value)[:50],
)
async def test_a_bad_argument_is_refused_by_name_and_leaves_nothing_running(options, named):
    # Other tests' supervisors share this loop, and may be about to start a spare worker. Blocking
    # the loop keeps them from it. Only children are compared, since their keepers may still fork.
    before = set(psutil.Process().children())
    with (
        raises("invalid", match=named),
        remoor.blocking.Supervisor(**{"agent": echo} | options),
    ):
        pass
    await until_dead(*(child.pid for child in set(psutil.Process().children()) - before))


async def test_addresses_lists_what_was_bound(socket_folder):
    listen = [f"ipc://{socket_folder}/s", "tcp://127.0.0.1:0", "http://127.0.0.1:0"]
    async with remoor.Supervisor(echo, listen=listen, auth={"t": "default"}) as server:
        assert server.addresses[0] == listen[0]
        for transport in ("ipc", "tcp", "ws"):
            async with remoor.connect(address_of(server, transport), token="t") as client:
                await client.open(transport)
        async with server.connect() as client:
            assert len(await client.sessions()) == 3
    assert not (socket_folder / "s").exists()


async def test_several_supervisors_in_one_process_share_nothing():
    async with (
        remoor.Supervisor(lambda _: "one") as one,
        one.connect() as first_client,
    ):
        session = await first_client.open(KEY)
        async with remoor.Supervisor(lambda _: "two") as two, two.connect() as second_client:
            namesake = await second_client.open(KEY)
            assert (namesake.created, await run(namesake, None)) == (True, "two")
        assert await run(session, None) == "one"


async def test_leaving_refuses_submits_and_lets_running_turns_finish(
    workers, gate, journal, socket_folder
):
    address, before = f"ipc://{socket_folder}/s", descendants()
    server = remoor.Supervisor(
        Scripted, workers=workers, listen=[address], policy=remoor.Policy(drain=600)
    )
    await server.__aenter__()
    async with remoor.connect(address, reconnect=0) as client:
        session = await client.open(KEY, config={"journal": journal.path})
        turn = await session.submit(script(gate.wait))
        result, events = asyncio.create_task(turn.result()), session.events()
        await first(events, "turn_started")
        started = descendants() - before
        leaving = asyncio.create_task(server.__aexit__(None, None, None))
        await until(lambda: not server.ready)
        with raises("unavailable"):
            await session.submit("too late")
        gate.open()
        assert await result is None
        await leaving
        assert journal.steps()[-1] == "closed"
        assert not descendants() & started
        assert (await anext(events)).kind == "turn_ended"
        with raises("unavailable"):
            await anext(events)


async def test_turns_that_outlast_the_drain_are_interrupted(workers, socket_folder):
    address = f"ipc://{socket_folder}/s"
    policy = remoor.Policy(drain=0.05)
    async with remoor.Supervisor(forever, workers=workers, listen=[address], policy=policy):
        client = await remoor.connect(address, reconnect=0)
        session = await client.open(KEY)
        turns = [await session.submit(number) for number in range(2)]
        logs = [asyncio.create_task(collect(turn)) for turn in turns]
        await first(session.events(), "turn_started")
    for events in await asyncio.gather(*logs):
        assert kinds(events)[-1] == "turn_ended"
        assert events[-1].data["status"] == "interrupted"
    await client.aclose()


async def test_with_a_store_a_shutdown_hibernates_and_queued_turns_wait(tmp_path, journal):
    options = {"store": tmp_path / "store.db", "policy": remoor.Policy(drain=0)}
    async with remoor.Supervisor(Scripted, **options) as server, server.connect() as client:
        session = await client.open(KEY, config={"journal": journal.path})
        await session.submit(script(forever), id="running")
        await session.submit("waited", id="queued")
        await first(session.events(), "turn_started")
    assert journal.read()[-1]["reason"] == "hibernate"
    async with remoor.Supervisor(Scripted, **options) as server, server.connect() as client:
        session = await client.open(KEY, create=False)
        assert await session.turn("queued").result() == "waited"
        with raises("interrupted"):
            await session.turn("running").result()


@pytest.mark.parametrize("pool", [0, 1])
async def test_the_thread_count_does_not_grow_with_sessions(pool, socket_folder):
    async def threads_after(sessions):
        opened = await asyncio.gather(*(client.open() for _ in range(sessions)))
        await asyncio.gather(*(run(session, "hello") for session in opened))
        await asyncio.gather(*(session.submit(script(forever)) for session in opened[::2]))
        await asyncio.gather(*(session.detach() for session in opened[1::2]))
        return thread_count(), thread_count((await client.inspect(opened[0].key)).pid)

    address, policy = f"ipc://{socket_folder}/s", remoor.Policy(drain=0, grace=600)
    async with (
        remoor.Supervisor(Scripted, workers=pool, listen=[address], policy=policy),
        remoor.connect(address) as client,
    ):
        few, many = await threads_after(4), await threads_after(500)
    assert many[0] <= few[0]
    assert many[1] <= few[1]


async def python(source, folder, *, from_stdin=False):
    """Run a program from a file or from stdin, and return what it printed."""
    source = textwrap.dedent(source)
    (folder / "program.py").write_text(source)
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-W", "default", "-" if from_stdin else "program.py"),
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        cwd=folder,
        env=environment(),
    )
    out, err = await process.communicate(source.encode() if from_stdin else b"")
    assert (process.returncode, err.decode()) == (0, "")
    return out.decode()


@pytest.mark.parametrize("from_stdin", [False, True], ids=["file", "stdin"])
async def test_a_script_with_no_main_guard_runs_once_and_its_agent_reaches_workers(
    tmp_path, from_stdin
):
    (tmp_path / "sibling.py").write_text("def decorate(text): return f'<{text}>'")
    source = """
        import asyncio, remoor, sibling
        print("top level")
        GREETING = "hello"

        class Greeter:
            def __init__(self, session): pass
            async def turn(self, turn): return sibling.decorate(f"{GREETING} {turn.input}")

        async def main():
            for workers in (1, "per-session"):
                async with remoor.Supervisor(Greeter, workers=workers) as s, s.connect() as client:
                    print(await (await (await client.open()).submit(workers)).result())

        asyncio.run(main())
    """
    printed = await python(source, tmp_path, from_stdin=from_stdin)
    assert printed == "top level\n<hello 1>\n<hello per-session>\n"


async def test_embedded_it_leaves_the_hosts_signals_logging_loop_and_resources_alone(socket_folder):
    source = """
        import asyncio, logging, os, signal, structlog

        def settings():
            root, own = logging.getLogger(), logging.getLogger("remoor")
            return (
                [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM,
                                                         signal.SIGCHLD, signal.SIGHUP)],
                root.level, root.handlers[:], own.level, own.propagate, structlog.is_configured(),
                type(asyncio.get_event_loop_policy()),
            )

        def resources():
            return len(os.listdir("/proc/self/fd")), len(asyncio.all_tasks())

        async def serve(remoor, before):
            listen = [f"ipc://{os.getcwd()}/s", "http://127.0.0.1:0"]
            async with (
                remoor.Supervisor(lambda turn: turn.input, workers=1, listen=listen,
                                  auth={"t": "default"}, store="store.db"),
                remoor.connect(listen[0]) as client,
            ):
                await (await (await client.open()).submit(1)).result()
                assert settings() == before, (settings(), before)

        async def main():
            before = settings()
            import remoor
            await serve(remoor, before)
            once = resources()
            await serve(remoor, before)
            for _ in range(3000):
                if resources() <= once and resources()[1] == 1:
                    return print("untouched")
                await asyncio.sleep(0.01)
            print(once, resources(), asyncio.all_tasks())

        asyncio.run(main())
    """
    assert await python(source, socket_folder) == "untouched\n"
