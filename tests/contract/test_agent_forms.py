"""Every way to write an agent, and to hand it to a supervisor."""

import asyncio
import contextvars
import functools
import os
import subprocess
import threading

import pytest

import remoor
from tests.contract.rig import serving, shared_workers
from tests.support.agents import forever, plain_scripted, script
from tests.support.checks import collect, data, first, history, logged, raises, run
from tests.support.processes import until_dead
from tests.support.waiting import block_until, until

plain = serving(plain_scripted)


def forms():
    """Name: (agent, outputs, result) for the input 2. All local, so no worker can import them."""
    offset = 40

    async def async_function(turn):
        await turn.emit(turn.input)
        return "done"

    async def async_generator(turn):
        for number in range(turn.input):
            yield number

    def plain_generator(turn):
        yield from range(turn.input)
        return "done"

    def plain_closure(turn):
        turn.emit(turn.input)
        return turn.input + offset

    async def scaled(factor, turn):
        yield turn.input * factor

    class AsyncGeneratorClass:
        def __init__(self, session):
            self.key = session.key

        async def turn(self, turn):
            yield self.key

    class Callable:
        async def __call__(self, turn):
            return turn.input

    return {
        "async function": (async_function, [2], "done"),
        "async generator": (async_generator, [0, 1], None),
        "plain generator": (plain_generator, [0, 1], "done"),
        "plain closure": (plain_closure, [2], 42),
        "lambda": (lambda turn: -turn.input, [], -2),
        "partial": (functools.partial(scaled, 3), [6], None),
        "class": (AsyncGeneratorClass, ["chat"], None),
        "callable object": (Callable(), [], 2),
        "path": ("tests.support.agents:count", [0, 1], None),
    }


@pytest.mark.parametrize("form", forms())
async def test_what_an_agent_yields_is_output_and_what_it_returns_is_the_result(workers, form):
    agent, outputs, result = forms()[form]
    async with remoor.Supervisor(agent, workers=workers) as server, server.connect() as client:
        turn = await (await client.open("chat")).submit(2)
        assert await collect(turn.outputs()) == outputs
        assert await turn.result() == result


async def test_a_plain_class_is_built_at_the_first_turn_then_kept_and_closed(workers, journal):
    class Counter:
        def __init__(self, session):
            self.session, self.turns = session, 0
            journal.write("built")

        def start(self):
            self.session.report(title="started")
            journal.write("start")

        def turn(self, turn):
            self.turns += 1
            yield self.turns

        def close(self):
            journal.write(f"close: {self.session.stop_reason}")

    async with remoor.Supervisor(Counter, workers=workers) as server, server.connect() as client:
        session = await client.open("chat")
        assert (await client.inspect("chat")).pid is None
        assert journal.read() == []
        for number in (1, 2):
            assert await collect((await session.submit(None)).outputs()) == [number]
        assert (await client.inspect("chat")).report == {"title": "started"}
        await session.close()
        assert journal.read() == ["built", "start", "close: requested"]


async def test_agents_inherit_no_context_variables_from_the_host_or_each_other():
    secret = contextvars.ContextVar("secret", default=None)

    def swap(turn):
        seen = secret.get()
        secret.set(turn.session.key)
        return seen

    async def swap_async(turn):
        return swap(turn)

    secret.set("the host's")
    for agent in (swap, swap_async):
        async with remoor.Supervisor(agent) as server, server.connect() as client:
            assert [await run(await client.open(), None) for _ in range(5)] == [None] * 5


@plain
async def test_a_plain_agent_runs_on_a_thread_and_blocks_no_other_session(rig, gate):
    blocked = await (await rig.open()).submit(script(gate.block))
    await gate.reached()
    on_main_thread = script(lambda _: threading.current_thread() is threading.main_thread())
    assert await run(await rig.open("other"), on_main_thread) is False
    gate.open()
    await blocked.result()


@plain
@shared_workers
async def test_many_blocked_plain_agents_do_not_wait_for_each_other(rig, gate, journal):
    def arrive(turn):
        journal.write(turn.session.key)
        gate.block()

    turns = [await (await rig.open(f"s{n}")).submit(script(arrive)) for n in range(70)]
    await until(lambda: len(journal.read()) == len(turns))
    gate.open()
    await asyncio.gather(*(turn.result() for turn in turns))


@plain
async def test_a_plain_agents_calls_block_and_work_from_any_thread(rig):
    def agent(turn):
        session, got = turn.session, {}

        def elsewhere():
            turn.emit("from a thread")
            turn.heartbeat()
            got["answer"] = turn.ask("may I?")
            session.emit("aside")
            session.report(title="threaded")
            session.state["n"] = 1
            session.save()
            with session.hold("busy"):
                child = session.client.open("child", parent=session.key)
                got["child"] = child.key
            got["next"] = session.submit(script(lambda turn: turn.session.state))

        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
        return got

    session = await rig.open()
    turn = await session.submit(script(agent))
    await session.answer((await logged(session, "question")).data["id"], "yes")
    got = await turn.result()
    assert (got["answer"], got["child"]) == ("yes", "child")
    assert await session.turn(got["next"]).result() == {"n": 1}
    assert data(await history(session), "output") == ["from a thread", "aside"]
    assert (await rig.info()).report == {"title": "threaded"}


@plain
async def test_a_plain_agent_is_cancelled_at_its_next_emit_or_ask(rig, journal):
    def agent(turn):
        turn.emit("running")
        block_until(lambda: turn.cancelled)
        for call in (turn.emit, turn.ask):
            try:
                call("too late")
            except asyncio.CancelledError:
                journal.write(call.__name__)
        return "finished anyway"

    session = await rig.open()
    turn = await session.submit(script(agent))
    await logged(session, "output")
    await turn.cancel()
    with raises("cancelled"):
        await turn.result()
    assert journal.read() == ["emit", "ask"]


@plain
async def test_cancelling_wakes_a_plain_agent_that_waits_for_an_answer(rig):
    session = await rig.open()
    turn = await session.submit(script(lambda turn: turn.ask("may I?")))
    await logged(session, "question")
    await session.cancel()
    with raises("cancelled"):
        await turn.result()


async def test_a_plain_generator_is_cancelled_at_its_next_yield(workers, journal):
    def agent(turn):
        try:
            yield "running"
            block_until(lambda: turn.cancelled)
            yield "too late"
            journal.write("went on")
        except asyncio.CancelledError:
            journal.write("cancelled")

    async with remoor.Supervisor(agent, workers=workers) as server, server.connect() as client:
        turn = await (await client.open()).submit(None)
        await first(aiter(turn), "output")
        await turn.cancel()
        with raises("cancelled"):
            await turn.result()
        assert journal.read() == ["cancelled"]


@plain
async def test_a_plain_agent_spawns_something_like_a_popen(rig):
    def agent(turn):
        cat = turn.session.spawn("cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        echoed, _ = cat.communicate(b"purr")
        return [echoed, cat.returncode, turn.session.spawn("sleep", "600").pid]

    session = await rig.open()
    echoed, status, sleeper = await run(session, script(agent))
    assert (echoed, status) == (b"purr", 0)
    await session.close()
    await until_dead(sleeper)


@pytest.mark.parametrize(("mode", "processes"), [(0, 1), (2, 2), ("per-session", 3)])
async def test_the_worker_mode_decides_which_process_hosts_an_agent(mode, processes):
    async def agent(turn):
        await turn.emit(os.getpid())
        await forever(turn)

    policy = remoor.Policy(drain=0)
    async with (
        remoor.Supervisor(agent, workers=mode, policy=policy) as server,
        server.connect() as client,
    ):
        turns = [await (await client.open(key)).submit(None) for key in "abc"]
        pids = [await anext(turn.outputs()) for turn in turns]
        assert [(await client.inspect(key)).pid for key in "abc"] == pids
    assert len(set(pids)) == processes
    assert (os.getpid() in pids) == (mode == 0)
