"""A hosted agent never has more permission than its user last gave it."""

import asyncio
import os
import signal

import pytest
from acp import RequestError

import remoor
from remoor.acp import _host
from tests.acp.support import first, say, until

pytestmark = pytest.mark.long  # Each test starts several processes.


def mode(id):
    return {"method": "session/set_mode", "params": {"modeId": id}}


def model(name):
    return {"method": "session/set_config_option", "params": {"configId": "model", "value": name}}


@pytest.mark.parametrize("flags", [("load",), ("load", "stale"), ()])
async def test_what_the_agent_last_reported_outlasts_what_the_user_chose_before(
    rig, scripted, flags
):
    session = await rig.session(scripted.agent(*flags))
    for input in (mode("bold"), model("large"), "switch careful", "shrink"):
        await say(session, input)
    for _ in range(2):
        await session.reload()
        assert (await say(session, "settings")).endswith("careful small")


async def test_a_mode_that_is_reported_right_after_a_change_is_the_newer(rig, scripted):
    session = await rig.session(scripted.agent("clamp"))
    await say(session, mode("bold"))
    await say(session, "hello")
    await session.reload()
    assert [params["modeId"] for params in scripted.received("session/set_mode")] == [
        "bold",
        "careful",
    ]


async def test_a_reported_mode_outlasts_the_death_of_the_worker_in_that_turn(rig, scripted):
    session = await rig.session(scripted.agent("load"), workers=1)
    await say(session, mode("bold"))
    turn = await session.submit("switch careful wait")
    await first(turn, "output")
    os.kill((await rig.client.inspect("chat")).pid, signal.SIGKILL)
    with pytest.raises(remoor.TurnError, match="interrupted"):
        await turn.result()
    assert await say(session, "settings") == "careful small"


async def test_an_edit_or_a_fork_does_not_bring_back_an_earlier_mode(rig, scripted):
    session = await rig.session(scripted.agent("load"))
    await say(session, mode("bold"))
    await say(session, "one")
    edited = await session.submit("two")
    await say(session, mode("careful"))
    fork = await session.fork(at=edited.id)
    assert (await say(fork, "settings")).endswith("starts anew]\ncareful small")
    await (await session.submit("three", replaces=edited.id)).result()
    assert await say(session, "settings") == "careful small"
    assert await say(fork, "history") == "settings history"


async def test_a_change_reaches_the_agent_during_a_prompt_and_other_steers_wait(rig, scripted):
    editor = await rig.opened(scripted.agent())
    prompt = editor.prompt("wait")
    await until(lambda: editor.text)
    session = await rig.client.open(editor.key)
    steer = await session.submit("settings", if_busy="steer")
    assert await editor.set_mode("bold") == {}
    with pytest.raises(RequestError, match="no such mode"):
        await editor.set_mode("wild")
    assert not prompt.done()
    await session.turn((await rig.client.inspect(editor.key)).turn).cancel()
    assert await steer.result() == {"stopReason": "end_turn"}
    await until(lambda: editor.text.endswith("bold small"))


@pytest.mark.parametrize("by", ["the editor", "another client"])
async def test_stop_does_not_discard_a_change_that_is_still_waiting(rig, scripted, by):
    editor = await rig.opened(scripted.agent())
    await editor.set_mode("bold")
    editor.prompt("pause")
    await until(lambda: editor.text)
    session = await rig.client.open(editor.key)
    await session.turn((await rig.client.inspect(editor.key)).turn).cancel()  # It takes no steers.
    change = editor.set_mode("careful")

    async def is_queued():
        return (await rig.client.inspect(editor.key)).queued

    await until(is_queued)
    await (editor.cancel() if by == "the editor" else session.cancel())
    settings = editor.prompt("settings")
    scripted.go()
    await asyncio.gather(change, settings)
    assert editor.text.endswith("careful small")


async def test_a_change_that_the_agent_never_answers_is_given_to_the_next(
    rig, scripted, monkeypatch
):
    monkeypatch.setattr(_host, "SETTER_SECONDS", 0.05)
    editor = await rig.opened(scripted.agent("busy", "load"))
    await editor.set_mode("bold")
    editor.prompt("wait")
    await until(lambda: editor.text)
    change = editor.set_mode("careful")
    await until(lambda: len(scripted.received("session/set_mode")) == 2)
    await editor.cancel()
    with pytest.raises(RequestError, match="during session/set_mode"):
        await change
    await editor.prompt("settings")
    assert editor.text.endswith("careful small")
    assert scripted.received("session/set_mode")[2]["modeId"] == "careful"


async def test_no_prompt_is_sent_until_a_setting_that_was_refused_is_chosen_again(rig, scripted):
    session = await rig.session(scripted.agent())
    await say(session, mode("bold"))
    scripted.order("refused", "bold")
    await session.reload()
    for _ in range(2):
        with pytest.raises(remoor.TurnError, match="no such mode; choose the mode again"):
            await say(session, "hello")
    assert scripted.received("session/prompt") == []
    await say(session, mode("careful"))
    assert await say(session, "hello") == "hello"


async def test_a_retired_model_is_only_remarked_on(rig, scripted):
    session = await rig.session(scripted.agent("category"))
    await say(session, model("large"))
    scripted.order("refused", "large")
    await session.reload()
    assert (await say(session, "settings")).endswith("no such value]\ncareful small")


async def test_a_session_of_the_release_gets_its_conversation_and_its_reported_mode(
    rig, scripted, tmp_path
):
    async def release(turn):
        choices = {
            "session/set_mode ": mode("bold"),
            "session/set_config_option model": model("large"),
        }
        turn.session.state.update(acp_session="s-old", acp_choices=choices)
        await turn.session.report(acp={"modes": {"currentModeId": "careful"}})

    scripted.order("s-old", "earlier ")
    async with remoor.Supervisor(release, store=tmp_path / "db") as old, old.connect() as client:
        await say(await client.open("chat"), "")
    session = await rig.session(scripted.agent("load"), store=tmp_path / "db")
    assert await say(session, "settings") == "careful large"
    assert await say(session, "history") == "earlier settings history"
