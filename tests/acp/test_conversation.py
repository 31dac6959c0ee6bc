"""A hosted agent's own session: opening it, loading it again, logging in, and deleting it."""

import pytest
from acp import RequestError

import remoor
from remoor.acp import _conversation
from tests.acp.support import first, say, until

pytestmark = pytest.mark.long  # Each test starts several processes.

FILES = {"name": "files", "command": "/bin/files", "args": [], "env": []}
WEB = {"type": "http", "name": "web", "url": "http://127.0.0.1:9/mcp", "headers": []}


@pytest.fixture
def restarted(rig, scripted, monkeypatch):
    """Gives a session that has had one turn, and whose new process answered its load as told."""
    monkeypatch.setattr(_conversation, "RETRY_SECONDS", (0,))

    async def restarted(loads, *flags):
        session = await rig.session(scripted.agent("load", *flags))
        await say(session, "one")
        scripted.order("loads", loads)
        await session.reload()
        return session

    return restarted


@pytest.mark.parametrize("loads", ["error", "crash", "null"])
async def test_one_odd_answer_to_a_load_loses_nothing(rig, restarted, loads):
    session = await restarted(loads)
    assert await say(session, "history") == "one history"
    assert "modes" in (await rig.client.inspect("chat")).report["acp"]


async def test_a_failure_that_passes_costs_only_its_turns(restarted, scripted):
    session = await restarted("error " * 100)
    for count in (1, 2):
        with pytest.raises(
            remoor.TurnError, match=f"database is locked; try again.*failure {count}"
        ):
            await say(session, "lost")
    scripted.order("loads", "")
    assert await say(session, "history") == "one history"


async def test_a_lasting_failure_starts_a_new_conversation_and_says_so(restarted):
    session = await restarted("error " * 100)
    for _ in range(2):
        with pytest.raises(remoor.TurnError):
            await say(session, "lost")
    assert (await say(session, "history")).endswith("starts anew]\nhistory")


@pytest.mark.parametrize("flags", [(), ("curt",)])
async def test_a_null_reply_that_loaded_nothing_is_found_out(restarted, flags):
    session = await restarted("forgotten", *flags)
    assert (await say(session, "history")).endswith("starts anew]\nhistory")


async def test_the_editor_is_offered_what_the_agent_offers_and_the_agent_gets_it(rig, scripted):
    await rig.serve(scripted.agent("load", "http", "additionalDirectories"))
    editor = await rig.editor()
    offered = editor.hello["agentCapabilities"]
    assert offered["mcpCapabilities"] == {"http": True, "sse": False}
    assert offered["promptCapabilities"] == {
        "image": False,
        "audio": False,
        "embeddedContext": True,
    }
    assert "additionalDirectories" in offered["sessionCapabilities"]
    assert "systemPrompt" not in offered["sessionCapabilities"]
    assert scripted.received("session/new") == await rig.client.sessions() == []

    more = {"additionalDirectories": ["/lib"], "_meta": {"tools": ["read"]}}
    await editor.new("/project", [WEB, WEB | {"type": "sse"}], **more)
    assert scripted.received("session/new") == [{"cwd": "/project", "mcpServers": [WEB], **more}]
    await editor.prompt("one")
    assert "cannot use the sse MCP server 'web'" in editor.text
    [listed] = (await editor.request("session/list"))["sessions"]
    assert listed["additionalDirectories"] == ["/lib"]


async def test_no_prompt_runs_with_folders_or_servers_that_a_load_took_away(rig, scripted):
    await rig.serve(scripted.agent("load", "additionalDirectories"))
    editor = await rig.editor()
    await editor.new("/project", [FILES], additionalDirectories=["/lib"])
    editor.prompt("pause")
    await until(lambda: editor.text)
    later = await rig.editor()
    await later.load(editor.key, cwd="/moved")
    prompt = later.prompt("history")
    await later.request("session/list")
    scripted.go()
    await prompt
    assert later.text.endswith("pause history")
    [load] = scripted.received("session/load")
    assert load == {"sessionId": load["sessionId"], "cwd": "/moved", "mcpServers": []}

    await later.load(editor.key, cwd="/moved")
    await later.prompt("again")
    assert len(scripted.received("session/load")) == 1


async def test_a_login_is_asked_for_passed_on_and_repeated_for_each_process(rig, scripted):
    await rig.serve(scripted.agent("locked", "load"))
    editor = await rig.editor()
    assert editor.hello["authMethods"] == [{"id": "sso", "name": "SSO"}]
    with pytest.raises(RequestError) as refusal:
        await editor.new()
    assert refusal.value.code == RequestError.auth_required().code
    with pytest.raises(RequestError, match="not one that initialize offered"):
        await editor.request("authenticate", methodId="tui")
    assert await editor.request("authenticate", methodId="sso") == {}
    session = await rig.client.open(await editor.new())
    await say(session, "one")
    await session.reload()
    assert await say(session, "history") == "one history"
    assert scripted.received("authenticate") == [{"methodId": "sso"}] * 3


async def test_a_delete_reaches_the_agent_even_from_hibernation(rig, scripted, tmp_path):
    editor = await rig.opened(scripted.agent("load", "delete"), store=tmp_path / "db", grace=0.01)
    await editor.prompt("one")
    fork = await (await rig.client.open(editor.key, role="caller")).fork()
    await say(fork, "two")
    await editor.request("session/close", sessionId=editor.key)
    await until(lambda: rig.is_hibernated(editor.key))
    assert len(list(tmp_path.glob("s-*"))) == 2
    await editor.request("session/delete", sessionId=editor.key)
    assert [file.read_text() for file in tmp_path.glob("s-*")] == ["two "]

    scripted.order("refused", "delete")
    with pytest.raises(RequestError, match=r"may still have its own copy.*read-only"):
        await editor.request("session/delete", sessionId=fork.key)
    assert await rig.client.sessions() == []


async def test_an_integer_beyond_64_bits_keeps_its_digits(rig, scripted):
    session = await rig.session(scripted.agent())
    turn = await session.submit("big")
    question = await first(turn, "question")
    numbers = [str(2**64), 2**64 - 1, str(-(2**70))]
    assert question["value"]["toolCall"]["rawInput"] == numbers
    assert (await first(turn, "output"))["rawInput"] == numbers
    await session.answer(question["id"], "no")
    assert await turn.result() == {"stopReason": "end_turn"}
