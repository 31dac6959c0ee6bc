"""What an agent can do with its `turn` and its `session`."""

import asyncio
import contextlib
import sys
import threading

from tests.contract.rig import KEY, serving, stored
from tests.support.agents import WHO, fail, forever, script
from tests.support.checks import collect, data, history, raises, run
from tests.support.waiting import until


async def test_an_agent_knows_its_turn_and_its_session(rig):
    async def agent(turn):
        return [turn.id, turn.session.key, turn.session.tenant, turn.session.config, turn.cancelled]

    session = await rig.open(config={"model": "small"})
    told = await run(session, script(agent), id="t1")
    assert told == ["t1", KEY, rig.tenant, {"model": "small"}, False]


async def test_emit_nowait_works_from_callbacks_and_threads_and_not_after_the_turn(rig):
    async def agent(turn):
        turn.emit_nowait(1)
        await turn.emit(2)
        asyncio.get_running_loop().call_soon(turn.emit_nowait, 3)
        await asyncio.sleep(0)
        thread = threading.Thread(target=turn.emit_nowait, args=[4])
        thread.start()
        thread.join()
        asyncio.get_running_loop().call_later(0.01, turn.emit_nowait, "late")

    async def outlast(_turn):
        await asyncio.sleep(0.02)

    session = await rig.open()
    turn = await session.submit(script(agent))
    await run(session, script(outlast))
    assert await collect(turn.outputs()) == [1, 2, 3, 4]
    assert data(await history(session), "output") == [1, 2, 3, 4]


async def test_overflowing_emit_nowait_fails_the_turn_and_not_the_session(rig):
    async def agent(turn):
        for _ in range(1024):
            turn.emit_nowait(bytes(1024 * 1024))

    session = await rig.open()
    with raises("failed", match="emit_nowait"):
        await run(session, script(agent))
    assert await run(session, "next") == "next"


async def test_a_cancelled_agent_is_told_three_ways_and_cannot_complete(rig, journal):
    async def agent(turn):
        turn.on_cancel(lambda: journal.write("callback"))
        await turn.emit("running")
        try:
            await forever(turn)
        except asyncio.CancelledError:
            journal.write(f"cancelled={turn.cancelled}")
        return "a result all the same"

    async def raise_instead(turn):
        await turn.emit("running")
        try:
            await forever(turn)
        finally:
            raise ValueError("cleanup failed")

    session = await rig.open()
    for function in (agent, raise_instead):
        turn = await session.submit(script(function))
        await anext(turn.outputs())
        await turn.cancel()
        with raises("cancelled"):
            await turn.result()
    assert sorted(journal.read()) == ["callback", "cancelled=True"]


async def test_an_agent_that_raises_anything_fails_its_turn_only(rig):
    async def exit_(_turn):
        sys.exit(3)

    async def interrupt(_turn):
        raise KeyboardInterrupt

    async def cancel_itself(_turn):
        raise asyncio.CancelledError

    async def unprintable(_turn):
        raise ValueError("lone \udc80 surrogate")

    session = await rig.open()
    before = await run(session, WHO)
    with raises("failed", match="ValueError.*the agent broke"):
        await run(session, script(fail))
    for function in (exit_, interrupt, cancel_itself, unprintable):
        with raises("failed"):
            await run(session, script(function))
    assert await run(session, WHO) == before


async def test_state_is_saved_with_every_end_of_a_turn_and_survives_a_reload(rig):
    def noting(name, then):
        async def agent(turn):
            turn.session.state[name] = [name.encode()]
            await turn.emit("noted")
            return await then(turn) if then else turn.session.state

        return script(agent)

    session = await rig.open()
    with raises("failed"):
        await run(session, noting("failed", fail))
    turn = await session.submit(noting("cancelled", forever))
    await anext(turn.outputs())
    await turn.cancel()
    with raises("cancelled"):
        await turn.result()
    await session.reload()
    state = await run(session, noting("completed", None))
    assert state == {name: [name.encode()] for name in ("failed", "cancelled", "completed")}


async def test_state_that_cannot_be_encoded_fails_the_turn_and_says_so(rig):
    async def spoil(turn):
        turn.session.state["lock"] = threading.Lock()

    with raises("failed", match="state"):
        await run(await rig.open(), script(spoil))


async def test_background_work_reports_back_without_becoming_an_owner(rig, gate):
    async def agent(turn):
        session = turn.session

        async def background():
            await gate.wait()
            await session.emit("aside")
            await session.report(title="researched")
            await session.emit({"submitted": await session.submit("findings")})

        asyncio.create_task(background())  # noqa: RUF006

    session = await rig.open()
    await run(session, script(agent))
    gate.open()
    outside = []
    async with contextlib.aclosing(session.events()) as events:
        async for event in events:
            if event.kind == "output" and event.turn is None:
                outside.append(event.data)
            if len(outside) == 2:
                break
    assert outside[0] == "aside"
    assert await session.turn(outside[1]["submitted"]).result() == "findings"
    info = await rig.info()
    assert (info.owners, info.report) == (1, {"title": "researched"})


async def test_close_is_told_why_the_agent_stops(rig, journal):
    session = await rig.open(config={"journal": journal.path}, on_disconnect="close")
    await run(session, "hello")
    await session.reload()
    await session.detach()
    await rig.until_gone()
    assert journal.steps() == ["start", "started", "close", "closed"] * 2
    reasons = [entry["reason"] for entry in journal.read() if entry["step"] == "close"]
    assert reasons == ["reload", "disconnected"]


@stored
@serving(grace=0.2)
async def test_a_hibernated_session_keeps_its_log_config_state_and_handles(rig, journal):
    async def tally(turn):
        turn.session.state["n"] = turn.session.state.get("n", 0) + 1
        return turn.session.state["n"]

    config = {"journal": journal.path}
    session = await rig.open(role="caller", config=config)
    assert await run(session, script(tally)) == 1
    await rig.until_reaped()
    await until(lambda: "closed" in journal.steps())
    assert journal.read()[-1]["reason"] == "hibernate"
    info = await rig.info()
    assert (info.id, info.pid, info.config) == (session.id, None, config)
    assert await run(session, script(tally)) == 2
    assert [ended["value"] for ended in data(await history(session), "turn_ended")] == [1, 2]


async def test_spawn_gives_an_asyncio_subprocess(rig, socket_folder):
    async def agent(turn):
        pipe = asyncio.subprocess.PIPE
        process = await turn.session.spawn(
            *("sh", "-c", 'cat; pwd; echo "$GREETING" >&2; exit 7'),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            cwd=socket_folder,
            env={"GREETING": "hello", "PATH": "/usr/bin:/bin"},
        )
        out, err = await process.communicate(b"in\n")
        sleeper = await turn.session.spawn("sleep", "600")
        sleeper.terminate()
        return [out, err, process.returncode, await sleeper.wait()]

    async def missing(turn):
        try:
            await turn.session.spawn("/no/such/program")
        except FileNotFoundError:
            return "not found"

    session = await rig.open()
    out = f"in\n{socket_folder}\n".encode()
    assert await run(session, script(agent)) == [out, b"hello\n", 7, -15]
    assert await run(session, script(missing)) == "not found"


async def test_tracebacks_reach_the_log_and_payloads_do_not(rig, caplog):
    caplog.set_level("DEBUG", "remoor")
    session = await rig.open(config={"password": "secret-config"})
    await run(session, "secret-input")
    with raises("failed"):
        await run(session, script(fail))
    await until(lambda: "Traceback" in caplog.text)
    assert "the agent broke" in caplog.text
    await session.close()
    assert any(KEY in line and "requested" in line for line in caplog.messages)
    assert "secret-" not in caplog.text
    assert f"{rig.tenant}/False" not in caplog.text, "the token was logged"
