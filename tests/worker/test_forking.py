"""A forked child holds nothing of remoor's, whether an agent forked it or the host."""

import multiprocessing
import signal
import time

import remoor
from tests.cli.running import User
from tests.support.checks import run
from tests.worker.support import printed_by


async def test_a_child_ends_where_it_leaves_the_agents_code(tmp_path):
    source = """
        import asyncio, os, sys, remoor

        def fork(turn):
            if child := os.fork():
                return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if turn.input == "exit":
                sys.exit(7)
            if turn.input == "ask":
                turn.ask("from the child?")

        async def in_turn(turn):
            return fork(turn)

        class Agent:
            def __init__(self, session): pass

            async def turn(self, turn):
                if (status := await in_turn(turn)) is None:
                    return None
                on_thread = await asyncio.to_thread(fork, turn)
                return status, on_thread, await asyncio.create_task(in_turn(turn))

        async def main():
            for agent, workers in (Agent, 0), (Agent, 1), (fork, 0):
                async with remoor.Supervisor(agent, workers=workers) as s, s.connect() as client:
                    session = await client.open()
                    ways = "exit", "return", "ask"
                    print([await (await session.submit(way)).result() for way in ways], flush=True)

        asyncio.run(main())
    """
    by_class = "[[7, 7, 7], [0, 0, 0], [1, 1, 1]]"
    assert await printed_by(source, tmp_path) == [by_class, by_class, "[7, 0, 1]"]


async def test_multiprocessing_finds_the_functions_and_globals_of_the_script(tmp_path):
    source = """
        import asyncio, contextlib, multiprocessing, remoor

        METHODS = []

        @contextlib.contextmanager
        def lifespan():
            METHODS.extend(["fork", "spawn"])
            yield

        def square(number):
            return number * number

        def agent(turn):
            for method in METHODS:
                with multiprocessing.get_context(method).Pool(1) as pool:
                    yield pool.map(square, [2, 3])

        async def main():
            async with remoor.Supervisor(agent, workers=1, lifespan=lifespan) as supervisor:
                async with supervisor.connect() as client:
                    async for output in (await (await client.open()).submit(None)).outputs():
                        print(output)

        if __name__ == "__main__":
            asyncio.run(main())
    """
    assert await printed_by(source, tmp_path) == ["[4, 9]"] * 2


async def terminates_a_child(turn):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
    child.start()
    child.terminate()
    child.join(20)
    child.kill()
    return child.exitcode


async def test_terminating_a_child_of_serve_ends_the_child_and_not_the_server(socket_folder):
    with User(socket_folder) as user:
        server = user.serve(f"{__name__}:terminates_a_child", "--workers", 0, "--store", "none")
        async with remoor.connect(server.address, reconnect=0) as client:
            session = await client.open()
            assert [await run(session, None) for _ in range(2)] == [-signal.SIGTERM] * 2
        assert "draining" not in server.log.read_text()


async def test_a_child_of_the_host_has_none_of_our_sockets_and_cannot_stop_us(socket_folder):
    source = """
        import asyncio, contextlib, gc, os, socket, stat, sys, remoor, remoor.blocking

        def held():
            found = set()
            for number in map(int, os.listdir("/dev/fd")):
                with contextlib.suppress(OSError):
                    lock = os.path.samestat(os.fstat(number), os.stat("s.db-run/lock"))
                    if lock or stat.S_ISSOCK(os.fstat(number).st_mode):
                        found.add(number)
            loops = [each for each in gc.get_objects() if isinstance(each, asyncio.BaseEventLoop)]
            return found - {end.fileno() for loop in loops for end in (loop._ssock, loop._csock)}

        def refusal(call):
            try:
                call()
            except remoor.RemoorError as error:
                return "forked" in error.message

        listen = [f"ipc://{os.getcwd()}/s", "tcp://127.0.0.1:0", "http://127.0.0.1:0"]
        options = {"listen": listen, "auth": {"t": "default"}, "store": "s.db", "workers": 1}
        own = socket.create_server(("127.0.0.1", 0))
        with contextlib.ExitStack() as stack:
            supervisor = stack.enter_context(remoor.blocking.Supervisor(lambda t: 1, **options))
            addresses = [address.replace("http", "ws") for address in supervisor.addresses]
            clients = [remoor.blocking.connect(address, token="t") for address in addresses]
            clients = [stack.enter_context(client) for client in (*clients, supervisor.connect())]
            if not (child := os.fork()):
                print(held() == {own.fileno()}, [refusal(client.sessions) for client in clients])
                with remoor.blocking.connect(addresses[0]) as fresh:
                    print(fresh.open().submit(None).result())
                sys.exit(7)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            print([client.open().submit(None).result() for client in clients])
    """
    printed = await printed_by(source, socket_folder)
    assert printed == [f"True {[True] * 4}", "1", "7", str([1] * 4)]


async def test_a_child_that_unwinds_an_async_host_leaves_its_parents_sessions_alone(socket_folder):
    source = """
        import asyncio, os, sys, remoor

        class Agent:
            def __init__(self, session): pass
            async def turn(self, turn): return await turn.ask("well?")
            async def close(self): print("closed", flush=True)

        async def main():
            address = f"ipc://{os.getcwd()}/s"
            async with remoor.Supervisor(Agent, listen=address, store="s.db"):
                async with remoor.connect(address) as client:
                    session = await client.open()
                    turn = await session.submit(None)
                    question = await anext(e async for e in turn if e.kind == "question")
                    files = os.listdir("s.db-run")
                    if not (child := os.fork()):
                        try:
                            await client.sessions()
                        except (remoor.RemoorError, RuntimeError):
                            sys.exit(7)
                    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
                    print(status, os.listdir("s.db-run") == files, flush=True)
                    await session.answer(question.data["id"], "yes")
                    print(await turn.result(), flush=True)

        # Closing this loop in the child would take its wake-up socket out of the shared poll set.
        loop = asyncio.new_event_loop()
        try:
            loop.run_until_complete(main())
        finally:
            tasks = [task for task in asyncio.all_tasks(loop) if task.cancel()]
            loop.run_until_complete(asyncio.wait(tasks)) if tasks else None
        os._exit(0)
    """
    assert await printed_by(source, socket_folder) == ["7 True", "yes", "closed"]
