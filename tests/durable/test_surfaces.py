"""The testing kit and the command line understand attempts, waiting and withdrawn output."""

import asyncio
import os

import pytest

import remoor
import remoor.testing
from tests.cli.running import User
from tests.support.agents import Journal
from tests.support.waiting import block_until


@remoor.durable
async def two_steps(turn):
    journal = Journal(turn.input)
    await turn.step("outer", turn.step, "a/b", journal.write, "a/b")
    await turn.step("second", journal.write, "second")
    return turn.attempt


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(("recorded", "runs"), [(False, 2), (True, 1)])
async def test_a_test_can_crash_a_turn_at_a_step(journal, workers, recorded, runs):
    async with (
        remoor.testing.Supervisor(two_steps, workers=workers) as supervisor,
        supervisor.connect() as client,
    ):
        crash = supervisor.crash_at_step("chat", "a/b", recorded=recorded)
        turn = await (await client.open("chat")).submit(journal.path)
        await crash
        await supervisor.advance(1)
        assert await turn.result() == 2
    assert journal.read().count("a/b") == runs


@remoor.durable
async def drafts(turn):
    """Its first attempt dies after a draft, once the file that the input names exists."""
    if turn.input == "ask":
        return f"answer={await turn.ask('refund?', choices=[True, False])}"
    await turn.step("greet", turn.emit, "Hello. ")
    await turn.emit(f"Draft {turn.attempt}.")
    while turn.attempt == 1:
        await asyncio.sleep(0.01)
        if os.path.exists(turn.input):
            os._exit(1)
    return None


@pytest.fixture(scope="module")
def user():
    agent = f"{__name__}:drafts"
    yield from User.serving(agent, "--workers", "1", "--suspend-after", "0")


def test_output_that_is_withdrawn_is_said_to_be_and_is_left_out_later(user, tmp_path):
    sending = user.start("send", "drafts", tmp_path / "die")
    assert sending.stdout.read(len("Hello. Draft 1.")) == "Hello. Draft 1."
    (tmp_path / "die").touch()
    assert "attempt 2 withdraws 1 output above" in sending.stderr.read()
    assert sending.wait() == 1
    replay = user.run("tail", "drafts", "--no-follow")
    assert replay.stdout.split() == ["Hello.", "Draft", "2."]
    assert "withdraws" not in replay.stderr


def test_a_waiting_turn_is_explained_and_its_choices_are_offered(user):
    user.run("send", "refund", "ask", "--detach")
    block_until(lambda: user.json("why", "refund")[0]["state"] == "waiting")
    assert "suspended, and waits for an answer" in user.run("why", "refund").stdout
    assert "the turn is waiting" in user.run("tail", "refund", "--no-follow").stderr
    chat = user.run("chat", "refund", input="no\n")
    assert "question: refund? [yes / no]" in chat.stderr
    assert chat.stdout == "answer=False\n"
