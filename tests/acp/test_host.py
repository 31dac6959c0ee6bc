"""An ACP agent under a supervisor, as remoor's own clients see it."""

import asyncio
import os
import subprocess
import sys

import pytest

import remoor
import remoor.acp
from remoor.acp import _content, _host, _lines
from tests.acp.support import PATIENCE, first, gone, say, text, until


async def outputs(turn):
    return [event.data async for event in turn if event.kind == "output"]


async def test_text_is_a_prompt_updates_are_outputs_and_the_response_is_the_result(rig, scripted):
    session = await rig.session(scripted.agent())
    turn = await session.submit("hello")
    assert await outputs(turn) == [
        {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "hello"}}
    ]
    assert await turn.result() == {"stopReason": "end_turn"}
    assert await say(session, "history") == "hello history"
    assert scripted.received("session/new") == [{"cwd": os.getcwd(), "mcpServers": []}]


async def test_a_permission_request_is_a_question(rig, scripted):
    session = await rig.session(scripted.agent())
    turn = await session.submit("ask")
    question = await first(turn, "question")
    assert question["value"]["toolCall"]["title"] == "Delete it all"
    await session.answer(question["id"], "always")
    assert text(await outputs(turn)) == "asking always"


@pytest.mark.parametrize(
    ("answer", "chosen"),
    [
        *[(yes, "once") for yes in (True, "y", " Yes", "once", "go ahead")],
        *[(no, "deny") for no in (False, None, "no", "", "yes but", {"yes": 1}, ["yes"])],
    ],
)
def test_only_a_clear_yes_allows_and_never_for_always(answer, chosen):
    options = [
        {"optionId": "always", "name": "Always", "kind": "allow_always"},
        {"optionId": "once", "name": "Go ahead", "kind": "allow_once"},
        {"optionId": "deny", "name": "Stop", "kind": "reject_once"},
    ]
    assert _content.outcome_of(answer, options)["outcome"]["optionId"] == chosen
    assert _content.outcome_of(answer, options[:1]) == _content.CANCELLED


async def test_an_unanswered_permission_request_is_rejected(rig, scripted):
    session = await rig.session(scripted.agent(), question_timeout=0.05)
    assert await say(session, "ask") == "asking deny"


@pytest.mark.parametrize(
    ("prompt", "cue", "said"),
    [("wait", "output", "waiting stopping"), ("ask", "question", "asking cancelled")],
)
async def test_a_cancel_reaches_the_agent_and_its_last_updates_stay_in_the_turn(
    rig, scripted, monkeypatch, prompt, cue, said
):
    monkeypatch.setattr(_host, "CANCEL_SECONDS", 60)
    session = await rig.session(scripted.agent(), kill_after=90)
    turn = await session.submit(prompt)
    await first(turn, cue)
    await turn.cancel()
    assert text(await outputs(turn)) == said
    assert (await turn.status())["status"] == "cancelled"
    assert await say(session, "next") == "next"
    assert len(scripted.received("session/cancel")) == len(scripted.received("initialize")) == 1


async def test_an_agent_that_ignores_a_cancel_is_killed_with_its_children(
    rig, scripted, monkeypatch
):
    monkeypatch.setattr(_host, "CANCEL_SECONDS", 0.05)
    session = await rig.session(scripted.agent("load"), kill_after=90)
    turn = await session.submit("deaf")
    pids = [int(pid) for pid in text([await first(turn, "output")]).split()]
    assert not any(map(gone, pids))
    await turn.cancel()
    await until(lambda: all(map(gone, pids)))
    assert await say(session, "history") == "deaf history"


@pytest.mark.parametrize("method", ["load", "resume"])
async def test_after_a_crash_the_agent_gets_its_session_back_and_nothing_is_doubled(
    rig, scripted, method
):
    session = await rig.session(scripted.agent(method))
    turn = await session.submit("crash")
    assert text(await outputs(turn)) == "last words"
    with pytest.raises(remoor.TurnError, match="exited with status 3 during session/prompt"):
        await turn.result()
    assert await say(session, "history") == "crash history"
    assert len(scripted.received(f"session/{method}")) == 1
    log = [e.data async for e in session.events("start", follow=False) if e.kind == "output"]
    assert "replayed" not in text(log)


async def test_a_crash_is_noticed_although_a_child_keeps_the_pipe_open(rig, scripted):
    session = await rig.session(scripted.agent())
    turn = await session.submit("abandon")
    with pytest.raises(remoor.TurnError, match="exited with status 4"):
        await asyncio.wait_for(turn.result(), PATIENCE)
    child = int(text(await outputs(turn)))
    await until(lambda: gone(child))


async def test_after_hibernation_the_agent_has_its_session_and_its_settings(
    rig, scripted, tmp_path
):
    session = await rig.session(scripted.agent("load"), store=tmp_path / "db", grace=0.01)
    await say(session, "one")
    await say(session, {"method": "session/set_mode", "params": {"modeId": "bold"}})
    await session.detach()
    await until(lambda: rig.is_hibernated("chat"))
    session = await rig.client.open("chat")
    assert await say(session, "settings") == "bold small"
    assert await say(session, "history") == "one settings history"


@pytest.mark.parametrize("flags", [(), ("load",)], ids=["cannot load", "lost its files"])
async def test_an_agent_that_starts_anew_is_said_to(rig, scripted, tmp_path, flags):
    session = await rig.session(scripted.agent(*flags))
    await say(session, "one")
    next(tmp_path.glob("s-*")).unlink()
    await session.reload()
    assert "could not load its session" in await say(session, "two")
    assert await say(session, "history") == "two history"
    assert len(scripted.received("session/load")) == len(flags)


async def test_a_refused_prompt_fails_its_turn_only(rig, scripted):
    session = await rig.session(scripted.agent())
    with pytest.raises(remoor.TurnError, match="refused session/prompt: the model is overloaded"):
        await say(session, "refuse")
    assert await say(session, "history") == "refuse history"


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("exit", "exited with status 7 during initialize"),
        ("v9", "speaks ACP version 9"),
        ("locked", "Authentication required; log it in"),
    ],
)
async def test_an_agent_that_cannot_start_says_why(rig, scripted, flag, cause):
    session = await rig.session(scripted.agent(flag))
    with pytest.raises(remoor.TurnError, match=cause):
        await say(session, "hello")


async def test_odd_output_is_skipped_mended_or_passed_on(rig, scripted):
    session = await rig.session(scripted.agent())
    mended, unknown = await outputs(await session.submit("garbage"))
    assert text([mended]) == "half \N{REPLACEMENT CHARACTER} pair"
    assert unknown == {"sessionUpdate": "from_the_future", "_meta": {"kept": True}}
    assert await say(session, "read") == "-32601"


async def test_a_flood_arrives_whole_and_in_order(rig, scripted):
    session = await rig.session(scripted.agent(), replay_bytes=256 * 1024)
    assert (await say(session, "flood 3000 1")).split() == [str(n) for n in range(3000)]
    assert len(await say(session, "flood 1 3000000")) == 3_000_000


@pytest.mark.parametrize("size", [200_000, 900_000], ids=["over a value", "over a line"])
async def test_an_oversized_update_fails_the_turn_and_the_session_goes_on(
    rig, scripted, monkeypatch, size
):
    monkeypatch.setattr(_lines, "MAX_LINE_BYTES", 300_000)
    session = await rig.session(scripted.agent("load"), max_message_bytes=100_000)
    with pytest.raises(remoor.TurnError, match="too_large"):
        await say(session, f"flood 1 {size}")
    assert await say(session, "history") == "flood history"


@pytest.mark.parametrize(
    ("command", "cause"), [(" ", "empty"), ("a 'b", "split"), ("no-such-agent acp", "PATH")]
)
def test_a_bad_command_is_refused_at_once(command, cause):
    with pytest.raises(remoor.RemoorError, match=cause):
        remoor.acp.agent(command)


def test_without_the_sdk_the_import_says_what_to_install():
    code = "import sys; sys.modules['acp'] = None; import remoor.acp"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'remoor[acp]'" in done.stderr
