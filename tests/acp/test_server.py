"""A supervisor, as an editor sees it."""

import asyncio
import tempfile

import pytest
from acp import RequestError

import remoor
from remoor.acp import _server
from tests.acp.support import PATIENCE, Editor, text, until

END_TURN, CANCELLED = {"stopReason": "end_turn"}, {"stopReason": "cancelled"}
IMAGE = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
FILE = {"type": "resource", "resource": {"uri": "file:///a.py", "text": "pass"}}
SERVER = {"name": "files", "command": "/bin/files", "args": [], "env": []}


async def ordinary(turn):
    match turn.input:
        case "confirm":
            return f"got {await turn.ask('Really?')}"
        case "choose":
            return await turn.ask({"text": "Which?", "options": ["red", "blue"]})
        case "values":
            for value in [{"stream": "stdout", "text": "out "}, {"n": 1}, b"\xff"]:
                await turn.emit(value)
        case "fail":
            raise ValueError("no good")
        case "hang":
            await turn.emit("hanging")
            await asyncio.Event().wait()
        case _:
            await turn.emit(turn.input.upper())
    return None


async def test_a_prompt_reaches_a_hosted_agent_and_its_updates_precede_the_response(rig, scripted):
    await rig.serve(scripted.agent("commands", "image"))
    editor = await rig.editor()
    await editor.new("/project", [SERVER])
    await until(lambda: editor.updates)
    assert editor.wire[1]["result"]["sessionId"] == editor.key
    assert editor.updates[0]["sessionUpdate"] == "available_commands_update"
    assert scripted.received("session/new") == [{"cwd": "/project", "mcpServers": [SERVER]}]

    assert await editor.prompt("flood 200 1") == END_TURN
    assert editor.text.split() == [str(n) for n in range(200)]
    assert editor.wire[-1]["result"] == END_TURN
    assert await editor.prompt("long") == {"stopReason": "max_tokens"}

    await editor.prompt("look", IMAGE, FILE)
    assert scripted.received("session/prompt")[-1]["prompt"][1:] == [
        IMAGE,
        {"type": "text", "text": "\nfile:///a.py:\npass\n"},
    ]


async def test_an_editor_quits_mid_turn_and_the_next_loads_all_of_it(rig, scripted):
    editor = await rig.opened(scripted.agent())
    await editor.prompt("one ")
    editor.prompt("pause")
    await until(lambda: editor.text == "one before ")
    await editor.quit()

    later = await rig.editor()
    await later.load(editor.key)
    assert [(u["sessionUpdate"], u["content"]["text"]) for u in later.updates] == [
        ("user_message_chunk", "one "),
        ("agent_message_chunk", "one "),
        ("user_message_chunk", "pause"),
        ("agent_message_chunk", "before "),
    ]
    scripted.go()
    assert await later.prompt(" two") == END_TURN
    assert later.text == "one before after two"


async def test_a_turn_that_ended_unwatched_is_loaded_from_hibernation(rig, scripted, tmp_path):
    editor = await rig.opened(scripted.agent("load"), store=tmp_path / "db", grace=0.01)
    editor.prompt("pause")
    await until(lambda: editor.text)
    await editor.quit()
    scripted.go()
    await until(lambda: rig.is_hibernated(editor.key))

    later = await rig.editor()
    assert (await later.load(editor.key))["modes"]["currentModeId"] == "careful"
    assert later.text == "before after"
    await later.prompt("history")
    assert later.text == "before afterpause history"


@pytest.mark.parametrize("method", ["session/load", "session/resume"])
async def test_an_open_permission_request_is_put_to_the_next_editor_and_a_settled_one_is_not(
    rig, scripted, method
):
    editor = await rig.opened(scripted.agent())
    editor.prompt("ask")
    await editor.choose("deny")
    editor.prompt("ask")
    request, _ = await editor.asked.get()
    await editor.quit()

    later = await rig.editor()
    await later.load(editor.key, method)
    assert await later.choose("once") == request
    await until(lambda: later.text.endswith("asking once"))
    methods = [message.get("method") for message in later.wire]
    assert methods.count("session/request_permission") == 1
    assert None not in methods[methods.index("session/request_permission") :]


async def test_resume_sends_only_what_no_editor_saw_whole_and_only_after_its_response(
    rig, scripted
):
    editor = await rig.opened(scripted.agent())
    await editor.prompt("seen")
    editor.prompt("pause")
    await until(lambda: "before" in editor.text)
    await editor.quit()
    scripted.go()

    later = await rig.editor()
    await later.load(editor.key, "session/resume")
    await later.prompt("!")
    assert "result" in later.wire[1]
    assert later.text == "before after!"
    await later.quit()

    last = await rig.editor()
    await last.load(editor.key, "session/resume")
    await last.prompt("?")
    assert last.text == "?"


async def test_an_answer_in_one_editor_withdraws_the_request_from_the_other(rig, scripted):
    editor = await rig.opened(scripted.agent())
    other = await rig.editor()
    await other.load(editor.key)
    prompt = editor.prompt("ask")
    _, dialog = await editor.asked.get()
    await other.choose("once")
    assert await prompt == END_TURN
    await until(dialog.cancelled)
    assert text(other.updates, "user_message_chunk") == "ask"
    assert text(editor.updates, "user_message_chunk") == ""


@pytest.mark.parametrize("how", ["session/cancel", "$/cancel_request", "session/close"])
async def test_each_way_to_cancel_ends_the_turn_and_keeps_the_session(rig, how):
    editor = await rig.opened(ordinary)
    prompt = editor.prompt("hang")
    await until(lambda: editor.text)
    if how == "$/cancel_request":
        prompt.cancel()
    else:
        await (
            editor.cancel()
            if how == "session/cancel"
            else editor.request(how, sessionId=editor.key)
        )
        assert await prompt == CANCELLED
    await editor.load(editor.key)
    await until(lambda: "the turn ended as cancelled" in editor.text)
    assert await editor.prompt("more") == END_TURN


async def test_a_cancel_right_behind_its_prompt_is_not_lost(rig):
    editor = await rig.opened(ordinary)
    for _ in range(2):
        prompt = editor.prompt("hang")
        await asyncio.sleep(0)
        await editor.cancel()
        assert await prompt == CANCELLED


async def test_modes_and_options_are_shown_set_and_kept(rig, scripted):
    editor = await rig.opened(scripted.agent("load"))
    key = editor.key
    assert editor.opened["modes"]["currentModeId"] == "careful"
    await editor.request("session/set_mode", sessionId=key, modeId="bold")
    await editor.request(
        "session/set_config_option", sessionId=key, configId="model", value="large"
    )
    with pytest.raises(RequestError, match="no such mode"):
        await editor.request("session/set_mode", sessionId=key, modeId="wild")

    later = await rig.editor()
    settings = await later.load(key, servers=[SERVER])
    assert settings["modes"]["currentModeId"] == "bold"
    assert settings["configOptions"][0]["currentValue"] == "large"
    assert later.text == ""
    await later.prompt("settings")
    assert scripted.received("session/new")[-1] == {"cwd": "/project", "mcpServers": [SERVER]}
    assert later.text == "bold large"


async def test_an_agent_that_cannot_start_refuses_the_session_and_leaves_none(rig, scripted):
    with pytest.raises(RequestError, match="Authentication required"):
        await rig.opened(scripted.agent("locked"))
    assert await rig.client.sessions() == []


async def test_an_ordinary_agent_gets_text_and_its_values_are_shown(rig):
    editor = await rig.opened(ordinary)
    link = {"type": "resource_link", "name": "b", "uri": "file:///b"}
    assert await editor.prompt("see ", link, "now") == END_TURN
    await editor.prompt("values")
    assert editor.text == 'SEE FILE:///B\nNOWout {"n":1}\n\N{REPLACEMENT CHARACTER}'
    with pytest.raises(RequestError, match="takes no image"):
        await editor.prompt(IMAGE)
    with pytest.raises(RequestError, match="no good"):
        await editor.prompt("fail")


@pytest.mark.parametrize(
    ("input", "title", "option", "said"),
    [
        ("confirm", "Really?", "Yes", "got True"),
        ("confirm", "Really?", "No", "got False"),
        ("confirm", "Really?", "not on offer", "got False"),
        ("choose", "Which?", "blue", "blue"),
    ],
)
async def test_an_ordinary_question_is_a_permission_request(rig, input, title, option, said):
    editor = await rig.opened(ordinary)
    prompt = editor.prompt(input)
    assert (await editor.choose(option))["toolCall"]["title"] == title
    await prompt
    assert editor.text == said


async def test_a_prompt_is_answered_when_its_session_is_taken_over(rig):
    editor = await rig.opened(ordinary)
    prompt = editor.prompt("hang")
    await until(lambda: editor.text)
    await rig.client.open(editor.key, takeover=True)
    with pytest.raises(RequestError, match="superseded"):
        await prompt


@pytest.mark.parametrize("stored", [True, False])
async def test_a_restart_of_the_supervisor_fails_the_running_prompt_and_the_next_works(
    scripted, tmp_path, stored
):
    with tempfile.TemporaryDirectory() as private:
        address = f"ipc://{private}/socket"

        def supervisor():
            return remoor.Supervisor(
                scripted.agent("load"),
                listen=[address],
                store=tmp_path / "db" if stored else None,
                policy=remoor.Policy(drain=0),
            )

        async with supervisor():
            editor = await Editor().start(await remoor.connect(address, timeout=PATIENCE))
            await editor.new()
            prompt = editor.prompt("wait")
            await until(lambda: editor.text)
        async with supervisor():
            with pytest.raises(RequestError, match="interrupted"):
                await prompt
            await editor.prompt("history")
            await editor.quit()
    assert editor.text.endswith("history")
    assert ("wait history" in editor.text) == stored
    assert ("events are missing" in editor.text) != stored


async def test_a_trimmed_log_is_said_to_be(rig, scripted):
    editor = await rig.opened(scripted.agent(), replay_bytes=64 * 1024)
    await editor.prompt("flood 300 1000")
    later = await rig.editor()
    await later.load(editor.key)
    assert later.text.startswith("\n[remoor: some events are missing")
    assert "299 ." in later.text


async def test_sessions_are_listed_by_folder_in_pages_and_deleted(rig, scripted, monkeypatch):
    monkeypatch.setattr(_server, "PAGE_SESSIONS", 1)
    editor = await rig.opened(ordinary)
    first = editor.key
    await editor.prompt("Fix the\nbuild")
    await editor.new("/elsewhere")
    await rig.client.open("from-a-terminal")

    page = await editor.request("session/list", cwd="/project")
    rest = await editor.request("session/list", cwd="/project", cursor=page["nextCursor"])
    assert "nextCursor" not in rest
    assert {s["sessionId"]: s["title"] for s in page["sessions"] + rest["sessions"]} == {
        first: "Fix the build",
        "from-a-terminal": "from-a-terminal",
    }
    for _ in range(2):
        assert await editor.request("session/delete", sessionId=first) == {}
    assert first not in [info.key for info in await rig.client.sessions()]


async def test_a_hosted_agent_names_its_session(rig, scripted):
    editor = await rig.opened(scripted.agent())
    await editor.prompt("title")
    assert (await editor.request("session/list"))["sessions"][0]["title"] == "A fine title"


async def test_bad_requests_get_the_protocols_errors_and_change_nothing(rig):
    editor = await rig.opened(ordinary)
    for method, params, code in [
        ("session/fork", {}, -32601),
        ("session/new", {"mcpServers": []}, -32602),
        ("session/new", {"cwd": "relative", "mcpServers": []}, -32602),
        ("session/new", {"cwd": "/", "mcp_servers": []}, -32602),
        ("session/load", {"sessionId": "nobody", "cwd": "/", "mcpServers": []}, -32002),
        ("session/load", {"sessionId": "", "cwd": "/", "mcpServers": []}, -32602),
        ("session/list", {"cursor": "made up"}, -32602),
        ("session/prompt", {"sessionId": "nobody", "prompt": []}, -32002),
        ("session/prompt", {"sessionId": editor.key, "prompt": [{"type": "text"}]}, -32602),
        ("session/set_mode", {"sessionId": editor.key, "modeId": "bold"}, -32601),
    ]:
        with pytest.raises(RequestError) as refusal:
            await editor.request(method, **params)
        assert refusal.value.code == code, (method, params)
    editor.writer.write(b"not json\n[]\n" + b"[" * 100_000 + b"\n")
    assert await editor.prompt("fine") == END_TURN
    unaddressed = [m["error"]["code"] for m in editor.wire if m.get("id", 0) is None]
    assert unaddressed == [-32700, -32600, -32700]
    assert len(await rig.client.sessions()) == 1


async def test_an_editor_can_be_given_one_of_several_agents(rig):
    await rig.serve({"first": ordinary, "second": ordinary})
    key = await (await rig.editor(agent="second")).new()
    assert (await rig.client.inspect(key)).agent == "second"
