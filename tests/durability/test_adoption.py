"""After `kill -9` of the supervisor its workers run on, and a successor adopts them."""

import asyncio
import os
import signal

import psutil
import pytest

from tests.durability.agents import halves, tally
from tests.support.agents import WHO, forever, script, spin
from tests.support.checks import collect, data, first, history, kinds, logged, raises, run
from tests.support.processes import alive, until_dead
from tests.support.waiting import until


async def inspected(client, key, **fields):
    async def matching():
        info = await client.inspect(key)
        return all(getattr(info, name) == value for name, value in fields.items())

    await until(matching)


@pytest.mark.parametrize("workers", [1, "per-session"])
async def test_a_turn_outlives_two_supervisors(site, gate, journal, workers):
    server = await site.serve(workers=workers)
    async with site.connect() as client:
        session = await client.open("chat")
        pid = (await run(session, WHO))["pid"]
        await run(session, script(tally))
        turn = await session.submit(script(halves(gate, journal)))
        queued = await session.submit(script(tally))
        outputs = asyncio.create_task(collect(turn.outputs()))
        await gate.reached()

        for _ in range(2):
            await server.kill()
            server = await site.serve(workers=workers)
            info = await client.inspect("chat")
            assert (info.state, info.turn, info.pid) == ("running", turn.id, pid)
        gate.open()
        assert await outputs == list(range(20))
        assert await queued.result() == 2
        assert journal.read() == [turn.id]
        await until_dead(pid)
    await server.stop()
    assert not site.processes()


async def test_a_turn_that_ends_with_no_supervisor_keeps_its_result_and_state(site, gate, journal):
    async def work(turn):
        await gate.wait()
        await turn.emit("unheard")
        turn.session.state["turns"] = 41
        journal.write("ended")
        return "result"

    server = await site.serve()
    async with site.connect() as client:
        await (await client.open("chat")).submit(script(work), id="turn")
        await gate.reached()
        await server.kill()
    gate.open()
    await until(journal.read)
    await site.serve()
    async with site.connect() as client:
        session = await client.open("chat")
        assert await session.turn("turn").result() == "result"
        assert data(await history(session), "output") == ["unheard"]
        assert await run(session, script(tally)) == 42


async def test_questions_steers_holds_and_children_survive(site, gate):
    async def ask(turn):
        return [await turn.ask("before"), await turn.ask("after")]

    async def ask_meanwhile(turn):
        await gate.wait()
        return await turn.ask("meanwhile")

    async def steered(turn):
        taken = []
        turn.on_steer(taken.append)
        await until(lambda: "after" in taken)
        return taken

    async def hold(turn):
        async def background(held):
            with held:
                await gate.wait()
                turn.session.state["turns"] = 7
                await turn.session.save()
                await turn.session.emit("background")
                await turn.session.submit("reporting back")

        turn.session.task = asyncio.create_task(background(turn.session.hold("indexing")))

    async def delegate(turn):
        child = await turn.session.client.open("child", parent=turn.session.key)
        outputs = [value async for value in (await child.submit(script(in_child))).outputs()]
        await child.close()
        return outputs

    in_child = halves(gate)
    server = await site.serve()
    async with site.connect() as client:
        works = (ask, ask_meanwhile, steered, hold, delegate)
        sessions = {work: await client.open(work.__name__) for work in works}
        turns = {work: await sessions[work].submit(script(work)) for work in works}
        question = (await logged(sessions[ask], "question")).data
        await logged(sessions[steered], "turn_started")
        steer = await sessions[steered].submit("before", if_busy="steer")
        await logged(sessions[steered], "steered")
        await turns[hold].result()
        await logged(sessions[delegate], "turn_started")
        await inspected(client, "delegate", children=["child"])
        await logged(await client.open("child", role="viewer"), "output")

        async with (await client.open("held by a client")).hold("upload"):
            await server.kill()
            await site.serve()
            assert (await client.inspect("ask")).questions == [question]
            assert (await client.inspect("hold")).holds == ["indexing"]
        gate.open()

        events = sessions[ask].events("start")
        for answer in ("yes", "no"):
            await sessions[ask].answer((await first(events, "question")).data["id"], answer)
        assert await turns[ask].result() == ["yes", "no"]

        asked = await logged(sessions[ask_meanwhile], "question")
        await sessions[ask_meanwhile].answer(asked.data["id"], "fine")
        assert await turns[ask_meanwhile].result() == "fine"

        await sessions[steered].submit("after", if_busy="steer")
        assert await turns[steered].result() == await steer.result() == ["before", "after"]

        await inspected(client, "hold", holds=[], turn=None, queued=[])
        assert await run(sessions[hold], script(tally)) == 8
        assert data(await history(sessions[hold]), "output") == ["background", "reporting back"]

        assert await turns[delegate].result() == list(range(20))
        for session in sessions.values():
            assert await run(session, "alive") == "alive"


async def test_an_answer_a_steer_and_a_cancel_that_were_acknowledged_reach_the_agent(site):
    """The worker is frozen, so the commands overflow its socket and die with the supervisor."""

    async def ask(turn):
        return await turn.ask("proceed?")

    async def steered(turn):
        return await until(turn.steering)

    server = await site.serve()
    async with site.connect() as client:
        works = (ask, steered, forever)
        sessions = [await client.open(work.__name__) for work in works]
        turns = [await s.submit(script(work)) for s, work in zip(sessions, works, strict=True)]
        ballast = await client.open("ballast")
        await run(ballast, "started")
        question = await logged(sessions[0], "question")
        for session in sessions:
            await logged(session, "turn_started")
        (worker,) = site.workers()
        worker.suspend()
        heavy = await ballast.submit(bytes(2_000_000))
        await sessions[0].answer(question.data["id"], "yes")
        await sessions[1].submit("left", if_busy="steer")
        await turns[2].cancel()
        await server.kill()
        worker.resume()
        await site.serve()

        assert await turns[0].result() == "yes"
        assert await turns[1].result() == ["left"]
        with raises("cancelled"):
            await turns[2].result()
        assert await heavy.result() == bytes(2_000_000)


async def test_with_no_supervisor_an_agent_waits_instead_of_piling_up_output(site, gate, journal):
    async def pour(turn):
        await gate.wait()
        for number in range(400):
            emitting = asyncio.ensure_future(turn.emit([number, bytes(10_000)]))
            if not (await asyncio.wait([emitting], timeout=0.2))[0]:
                journal.write(number)
                await emitting

    server = await site.serve()
    async with site.connect() as client:
        turn = await (await client.open("chat")).submit(script(pour))
        await gate.reached()
        await server.kill()
        gate.open()
        assert (await until(journal.read))[0] < 100
        await site.serve()
        assert [number for number, _ in await collect(turn.outputs())] == list(range(400))


@pytest.mark.parametrize("workers", [0, 1])
async def test_a_turn_whose_worker_died_too_is_interrupted_and_not_run_again(
    site, gate, journal, workers
):
    server = await site.serve(workers=workers)
    async with site.connect() as client:
        session = await client.open("chat")
        await run(session, script(tally))
        turn = await session.submit(script(halves(gate, journal)))
        queued = await session.submit(script(tally))
        await gate.reached()
        await server.kill()
        for worker in site.workers():
            worker.kill()
        await until(lambda: not site.processes())
        server = await site.serve(workers=workers)

        with raises("interrupted"):
            await turn.result()
        assert await queued.result() == 2
        await inspected(client, "chat", state="idle", turn=None)
        assert journal.read() == [turn.id]
    await server.stop()
    assert os.listdir(f"{site.store}-run") == ["lock"]


async def test_with_no_successor_in_time_the_keepers_kill_everything(site):
    async def spawn(turn):
        await turn.session.spawn("sh", "-c", "setsid sleep 300 & sleep 300")
        await spin(turn)

    server = await site.serve(successor_timeout=0.3)
    async with site.connect() as client:
        session = await client.open("chat")
        turn = await session.submit(script(spawn))
        await logged(session, "output")
        await server.kill()
        await until(lambda: not site.processes())
        await site.serve(workers=0)
        with raises("interrupted"):
            await turn.result()


async def test_without_a_store_the_workers_die_with_the_supervisor(site):
    server = await site.serve(store="none", successor_timeout="never")
    async with site.connect() as client:
        session = await client.open("chat")
        await session.submit(script(spin))
        await logged(session, "output")
        await server.kill()
        await until(lambda: not site.processes())


async def test_a_successor_kills_an_adopted_agent_that_is_stuck(site):
    server = await site.serve()
    async with site.connect() as client:
        session = await client.open("chat")
        turn = await session.submit(script(spin))
        pid = (await logged(session, "output")).data
        await server.kill()
        await site.serve(kill_after=0.1)
        await turn.cancel()
        with raises("cancelled"):
            await turn.result()
        assert not alive(pid)
        assert await run(session, "next") == "next"


async def test_an_agent_that_was_starting_is_stopped_and_its_turn_runs_once(site, gate, journal):
    server = await site.serve()
    async with site.connect() as client:
        config = {"start": script(gate.wait), "journal": journal.path}
        session = await client.open("chat", config=config)
        turn = await session.submit("hello")
        await gate.reached()
        (worker,) = site.workers()
        await server.kill()
        await site.serve()
        await until_dead(worker.pid)
        gate.open()
        assert await turn.result() == "hello"
        assert journal.steps() == ["start", "start", "started"]


async def test_a_reconfigure_that_is_cut_off_happens_once(site, gate):
    server = await site.serve()
    async with site.connect() as client:
        session = await client.open("chat", config={"model": "small"})
        await run(session, "hello")
        config = {"model": "large", "start": script(gate.wait)}
        switching = asyncio.create_task(session.reconfigure(config))
        await gate.reached()
        await server.kill()
        gate.open()
        await site.serve()
        await switching
        assert (await run(session, WHO))["config"] == config
        assert kinds(await history(session)).count("reloaded") == 1


async def test_a_close_that_is_cut_off_still_closes(site, gate):
    server = await site.serve()
    async with site.connect() as client:
        session = await client.open("chat", config={"close": script(gate.wait)})
        child = await client.open("child", parent="chat")
        events = child.events()
        await run(session, "hello")
        closing = asyncio.create_task(session.close())
        await gate.reached()
        await first(events, "closed")
        await server.kill()
        gate.open()
        await site.serve()
        await closing
        assert await client.sessions() == []


async def test_a_stopped_supervisor_loses_nothing(site, gate):
    server = await site.serve(client_timeout=0.3)
    async with site.connect() as client:
        turn = await (await client.open("chat")).submit(script(halves(gate)))
        await gate.reached()
        server.signal(signal.SIGSTOP)
        await until(lambda: psutil.Process(server.pid).status() == psutil.STATUS_STOPPED)
        gate.open()
        await asyncio.sleep(0.5)  # Past client_timeout, so the client gives the connection up.
        server.signal(signal.SIGCONT)
        assert await collect(turn.outputs()) == list(range(20))
