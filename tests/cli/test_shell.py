"""The built-in shell agent, through the Python client."""

import psutil
import pytest

import remoor
from remoor.agents import Shell
from tests.keeper.trees import WAITING_FAMILY
from tests.support.checks import collect, first, raises, run
from tests.support.processes import alive
from tests.support.waiting import until


@pytest.fixture
async def session():
    async with remoor.Supervisor(Shell) as supervisor, supervisor.connect() as client:
        yield await client.open()


async def execute(session, command):
    """Its stdout, stderr and status."""
    turn = await session.submit(command)
    outputs = await collect(turn.outputs())
    out, err = (
        "".join(o["text"] for o in outputs if o["stream"] == s) for s in ("stdout", "stderr")
    )
    return out, err, await turn.result()


async def test_streams_and_status(session):
    assert await execute(session, "echo out $#; cat; echo err >&2; false") == (
        "out 0\n",
        "err\n",
        1,
    )
    assert (await execute(session, "kill -9 $$"))[2] == 137
    assert (await execute(session, "kill -9 0"))[2] == 137
    _, error, status = await execute(session, "if")
    assert "syntax error" in error.lower() and status == 2
    with raises("failed", match="command line"):
        await run(session, ["ls"])


@pytest.mark.parametrize("ending", ["", "; exit 3", "; trap true EXIT", " # comment"])
async def test_the_working_directory_survives_a_reload(session, tmp_path, ending):
    (folder := tmp_path / "a b\nc").mkdir()
    await execute(session, f"cd '{folder}'{ending}")
    await session.reload()
    assert await execute(session, "pwd") == (f"{folder}\n", "", 0)


async def test_a_command_is_not_run_elsewhere_when_its_directory_is_gone(session, tmp_path):
    await execute(session, f"cd {tmp_path}; mkdir gone; cd gone; rmdir ../gone")
    with raises("failed", match="is gone"):
        await run(session, f"touch {tmp_path}/ran")
    assert not (tmp_path / "ran").exists()
    assert await run(session, "true") == 0


async def test_a_line_of_megabytes_bad_bytes_and_a_flood_on_stderr(session):
    line = "yes € | tr -d '\\n' | head -c 18000000"  # more than one message may hold
    out, err, status = await execute(session, f"seq 300000 >&2; {line}; printf '\\377\\342'")
    assert out == "€" * 6_000_000 + "\ufffd\ufffd"
    assert err == "".join(f"{number}\n" for number in range(1, 300_001))
    assert status == 0


async def test_cancel_takes_the_commands_tree_but_not_earlier_jobs(session):
    job = int((await execute(session, "sleep 100 & echo $!"))[0])
    turn = await session.submit(WAITING_FAMILY)
    text = ""
    with raises("cancelled"):
        async for output in turn.outputs():
            text += output["text"]
            if text.count("\n") == 4:
                await turn.cancel()
    assert not any(alive(int(pid)) for pid in text.split())
    assert alive(job)
    await session.close()
    assert not alive(job)


async def test_a_background_job_does_not_hold_the_turn_and_is_still_heard(session, tmp_path):
    descriptors = psutil.Process().num_fds()
    job = f"until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo later"
    assert await execute(session, f"({job}) &") == ("", "", 0)
    (tmp_path / "go").touch()
    event = await first(session.events(), "output")
    assert (event.turn, event.data) == (None, {"stream": "stdout", "text": "later\n"})
    await until(lambda: psutil.Process().num_fds() <= descriptors)


async def test_a_background_flood_does_not_hold_the_turn(session):
    assert await run(session, "timeout 60 yes & sleep 0.05") == 0


async def test_a_quiet_command_has_not_stalled():
    policy = remoor.Policy(stall=1.5)
    async with (
        remoor.Supervisor(Shell, policy=policy) as supervisor,
        supervisor.connect() as client,
    ):
        assert await run(await client.open(), "sleep 2") == 0
