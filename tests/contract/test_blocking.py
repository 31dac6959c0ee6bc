"""`remoor.blocking`: the same interface without `await`, from any thread."""

import asyncio
import functools
from concurrent.futures import ThreadPoolExecutor

import remoor
import remoor.blocking
from tests.contract.rig import KEY, address_of, authenticate
from tests.support.agents import WHO, Scripted, fail, forever, script
from tests.support.checks import data, kinds, raises
from tests.support.processes import thread_count
from tests.support.waiting import block_until


def threaded(test):
    """Run a test on a thread that has no event loop, as a threaded host would."""

    @functools.wraps(test)
    async def on_a_thread(**fixtures):
        await asyncio.to_thread(test, **fixtures)

    return on_a_thread


async def test_every_object_has_the_members_of_its_async_twin():
    for name in ("Supervisor", "Client", "Session", "Turn"):
        wanted = {member for member in dir(getattr(remoor, name)) if member[0] != "_"}
        wanted = {"close" if member == "aclose" else member for member in wanted}
        assert wanted - set(dir(getattr(remoor.blocking, name))) == set(), name


@threaded
def test_a_whole_conversation_needs_no_await(workers):
    async def asks(turn):
        return await turn.ask("may I?")

    with (
        remoor.blocking.Supervisor(Scripted, workers=workers) as server,
        server.connect() as client,
    ):
        session = client.open(KEY, config={"model": "a"})
        assert (session.key, session.created, client.tenant) == (KEY, True, "default")
        turn = session.submit("hello", id="t1")
        assert list(turn.outputs()) == ["hello"]
        assert kinds(session.turn("t1")) == ["turn_started", "output", "turn_ended"]
        assert turn.status()["status"] == "completed"

        turn = session.submit(script(asks))
        for event in turn:
            if event.kind == "question":
                session.answer(event.data["id"], "yes")
        assert turn.result() == "yes"

        with raises("failed"):
            session.submit(script(fail)).result()
        turn = session.submit(script(forever))
        with raises("busy"):
            session.reload()
        turn.cancel()
        session.cancel()
        session.reconfigure({"effort": 1}, merge=True, if_busy="queue")
        assert session.submit(WHO).result()["config"] == {"model": "a", "effort": 1}

        client.bind("tab", KEY)
        session.report(title="Plan")
        with session.hold("upload"):
            (info,) = client.sessions()
        assert (info.names, info.report, info.holds) == (["tab"], {"title": "Plan"}, ["upload"])
        assert client.inspect(KEY).holds == []
        client.open(name="tab").detach()
        client.unbind("tab")
        assert data(session.events("start", follow=False), "output") == ["hello"]
        session.close()
        assert client.sessions() == []


@threaded
def test_many_threads_share_one_client_and_one_session(socket_folder):
    listen = [f"ipc://{socket_folder}/s", "tcp://127.0.0.1:0", "http://127.0.0.1:0"]
    with remoor.blocking.Supervisor(Scripted, listen=listen, auth=authenticate) as server:
        for transport in ("ipc", "tcp", "ws"):
            address = address_of(server, transport)
            with (
                remoor.blocking.connect(address, token="default/False/True") as client,
                ThreadPoolExecutor(8) as threads,
            ):
                session = client.open()
                turns = threads.map(session.submit, range(60))
                outputs = threads.map(lambda turn: list(turn.outputs()), turns)
                assert list(outputs) == [[number] for number in range(60)]


@threaded
def test_closing_a_client_wakes_a_thread_that_is_blocked_on_it():
    policy = remoor.Policy(drain=0)
    with remoor.blocking.Supervisor(forever, policy=policy) as server, ThreadPoolExecutor() as pool:
        with server.connect() as client:
            session = client.open()
            waiting = [pool.submit(session.submit(1).result), pool.submit(list, session.events())]
            block_until(lambda: all(future.running() for future in waiting))
        for future in waiting:
            with raises("unavailable"):
                future.result()
        with raises("unavailable"):
            client.sessions()


@threaded
def test_breaking_out_of_a_loop_stops_pacing_the_agent():
    async def flood(turn):
        for _ in range(400):
            yield bytes(32 * 1024)

    policy = remoor.Policy(replay_bytes=64 * 1024, reader_timeout=None)
    with remoor.blocking.Supervisor(flood, policy=policy) as server, server.connect() as client:
        turn = client.open().submit(None)
        for _ in turn.outputs():
            break
        assert turn.result() is None


@threaded
def test_failing_to_start_or_to_connect_raises_and_threads_do_not_pile_up(socket_folder):
    def attempt():
        with raises("invalid"), remoor.blocking.Supervisor("no_such_module:agent"):
            pass
        with raises("unavailable"), remoor.blocking.connect(f"ipc://{socket_folder}/s", timeout=0):
            pass
        with remoor.blocking.Supervisor(Scripted) as server, server.connect() as client:
            client.open().submit("hello").result()

    attempt()
    threads = thread_count()
    for _ in range(5):
        attempt()
    block_until(lambda: thread_count() <= threads)


async def test_it_works_from_a_thread_that_runs_a_loop_of_its_own():
    with remoor.blocking.Supervisor(Scripted) as server, server.connect() as client:
        assert client.open().submit("hello").result() == "hello"
