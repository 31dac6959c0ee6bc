"""With `errors=False`, a client is shown no exception's message, and the log has it."""

import logging
import sqlite3

import pytest

import remoor
import remoor.testing
from remoor.actors.session.parts.settings import Settings
from remoor.supervisor.store import listing
from tests.grants.scene import AGENTS, KEY, SECRET
from tests.support.agents import Scripted, fail, script
from tests.support.checks import data, history, raises, run

CUSTOMER = remoor.Grant("default", errors=False)


@pytest.fixture
def in_the_log(caplog):
    """Checks that a message hides the secret, and refers to a line of the log that has it."""
    caplog.set_level(logging.INFO, "remoor")

    def check(message):
        assert SECRET not in message
        reference = message.rpartition(", at ")[2]
        assert any(reference in line and SECRET in line for line in caplog.messages), message

    return check


def broken(*_, **__):
    raise sqlite3.OperationalError(f"cannot reach {SECRET}")


async def test_a_turns_error_is_the_same_reference_wherever_it_is_shown(scene, in_the_log):
    session = await (await scene.connect(errors=False)).open(KEY)
    turn = await session.submit("fail")
    with raises("failed") as live:
        await turn.result()
    in_the_log(message := live.value.message)
    with raises("failed") as later:
        await session.turn(turn.id).result()
    (ended,) = data(await history(await session.fork()), "turn_ended")
    (listed,) = await session.turns()
    assert message == later.value.message == ended["error"] == listed.error
    assert SECRET in (await (await scene.admin.open(KEY)).turn(turn.id).status())["error"]


async def test_an_agent_that_cannot_start_is_hidden_in_a_turn_and_in_a_reload(scene, in_the_log):
    session = await (await scene.connect(errors=False)).open(KEY, config={"start": "fail"})
    for call in (run(session, "hello"), session.reload()):
        with raises("failed") as caught:
            await call
        in_the_log(caught.value.message)


async def test_what_quotes_no_exception_is_still_explained(scene):
    session = await (await scene.connect(errors=False)).open(KEY)
    turn = await session.submit("wait")
    with raises("busy", match="is running a turn"):
        await session.submit("hello", if_busy="reject")
    await turn.cancel()
    with raises("cancelled", match="a client cancelled it"):
        await turn.result()


async def test_a_durable_turn_that_gives_up_hides_why(in_the_log):
    agent = remoor.durable(type("Durable", (AGENTS["chat"],), {}), attempts=1)
    async with remoor.testing.Supervisor(agent) as supervisor, supervisor.connect(CUSTOMER) as me:
        with raises("interrupted") as caught:
            await run(await me.open(KEY, config={"start": "fail"}), "hello")
        in_the_log(caught.value.message)


async def test_a_failing_store_is_hidden_and_logged_once(tmp_path, monkeypatch, caplog, in_the_log):
    async with (
        remoor.Supervisor(AGENTS, store=tmp_path / "store.db") as supervisor,
        supervisor.connect(CUSTOMER) as client,
    ):
        monkeypatch.setattr(listing, "starting_with", broken)
        for _ in range(3):
            with raises("unavailable") as caught:
                await client.sessions()
            in_the_log(caught.value.message)
    assert sum(line.startswith("error hidden") for line in caplog.messages) == 1


async def test_a_bug_in_a_session_is_hidden(monkeypatch, in_the_log):
    async with remoor.Supervisor(AGENTS) as supervisor, supervisor.connect(CUSTOMER) as client:
        session = await client.open(KEY)
        monkeypatch.setattr(Settings, "_changed", broken)
        with raises("unavailable") as caught:
            await session.report(title="Refund")
        in_the_log(caught.value.message)


async def test_the_error_of_a_tools_result_is_hidden_and_no_other_output_changes():
    result = {"type": "tool_result", "id": "call-1"}
    others = ["tool_result", {**result, "output": {"error": "none"}}, {**result, "error": None}]

    async def use_tools(turn):
        for output in (*others, {**result, "error": SECRET}, *others):
            turn.emit_nowait(output)

    async with remoor.Supervisor(Scripted) as supervisor, supervisor.connect(CUSTOMER) as client:
        await run(session := await client.open(KEY), script(use_tools))
        outputs = data(await history(session), "output")
        hidden = outputs.pop(len(others))
        assert outputs == others * 2
        assert hidden == {**result, "error": hidden["error"]} and SECRET not in hidden["error"]
        async with supervisor.connect() as admin:
            seq = int(hidden["error"].rpartition("seq=")[2])
            assert (await history(await admin.open(KEY)))[seq - 1].data["error"] == SECRET


async def test_an_ending_that_has_left_the_log_is_hidden_too():
    async def flood(turn):
        for _ in range(8):
            await turn.emit("." * 1000)

    async with (
        remoor.Supervisor(Scripted, policy=remoor.Policy(replay_bytes=2000)) as supervisor,
        supervisor.connect(CUSTOMER) as client,
    ):
        session = await client.open(KEY)
        failed = await session.submit(script(fail))
        await run(session, script(flood))
        gap, ended = [event async for event in session.turn(failed.id)]
        assert gap.kind == "gap" and failed.id in ended.data["error"]
        assert "the agent broke" not in ended.data["error"]
