"""Parts, approvals, edits and new attempts, as the SDK's own client sees them."""

import asyncio
import socket

import acp
import pytest
from acp import schema

import remoor
import remoor.acp
import remoor.testing
from tests.acp.support import Editor, text, until
from tests.support.parts_agent import call, parts


class TypedClient:
    """Picks the option of the next kind in `kinds` for each request. None dismisses it."""

    def __init__(self, kinds):
        self.kinds, self.updates, self.asked = kinds, [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append(tool_call)
        if (kind := self.kinds[tool_call.tool_call_id]) is None:
            return acp.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        [id] = [option.option_id for option in options if option.kind == kind]
        outcome = schema.AllowedOutcome(outcome="selected", option_id=id)
        return acp.RequestPermissionResponse(outcome=outcome)

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]


async def test_each_approval_belongs_to_its_call_and_only_allowing_approves(rig):
    await rig.serve(parts)
    ours, theirs = [await asyncio.open_connection(sock=end) for end in socket.socketpair()]
    serving = asyncio.create_task(remoor.acp.serve(rig.client, *theirs))
    client = TypedClient({"a": "allow_once", "b": "reject_once", "c": None})
    agent = acp.connect_to_agent(client, ours[1], ours[0])
    await agent.initialize(protocol_version=1)
    key = (await agent.new_session(cwd="/", mcp_servers=[])).session_id
    await agent.prompt(
        session_id=key, prompt=[schema.TextContentBlock(type="text", text="pay a b c")]
    )
    await until(lambda: len(client.of("agent_message_chunk")) >= 3)
    await agent.close()
    ours[1].close()
    await serving

    assert [u.content.text for u in client.of("agent_thought_chunk")] == ["Money ", "is owed."]
    assert [u.content.text for u in client.of("agent_message_chunk")] == [
        "Paying.",
        "All ",
        "done.",
    ]
    calls = [(u.tool_call_id, u.title, u.raw_input) for u in client.of("tool_call")]
    assert calls == [(id, "pay", {"to": id}) for id in "abc"]
    assert (client.asked[0].title, client.asked[0].raw_input) == ('pay {"to":"a"}', {"to": "a"})
    ends = {u.tool_call_id: (u.status, u.raw_output) for u in client.of("tool_call_update")}
    assert ends == {"a": ("completed", {"paid": "a"}), "b": ("failed", None), "c": ("failed", None)}


@pytest.mark.parametrize(("place", "answer"), [(0, "1"), (1, "'1'"), (2, "'no'")])
async def test_the_options_are_the_questions_choices(rig, place, answer):
    editor = await rig.opened(parts)
    prompt = editor.prompt("choose")
    request, reply = await editor.asked.get()
    assert [o["kind"] for o in request["options"]] == ["allow_once", "allow_once", "reject_once"]
    chosen = request["options"][place]["optionId"]
    reply.set_result({"outcome": {"outcome": "selected", "optionId": chosen}})
    await prompt
    assert editor.text == answer


async def test_a_question_for_someone_else_is_not_put_to_the_editor(rig):
    editor = await rig.opened(parts)
    prompt = editor.prompt("escalate")
    assert (await editor.choose("No"))["toolCall"]["title"] == "Wait?"
    async with rig.supervisor.connect(remoor.Grant("default", user="manager")) as manager:
        [question, *_] = await manager.questions()
        await (await manager.open(editor.key)).answer(question["id"], True)
    await prompt
    assert editor.text == "[True, False]" and editor.asked.empty()


async def test_a_call_id_that_is_used_again_is_a_new_call_to_the_editor(rig):
    editor = await rig.opened(parts)
    for id in ("a", "a~2"):
        prompt = editor.prompt("pay a")
        assert (await editor.choose("Yes"))["toolCall"]["toolCallId"] == id
        await prompt
    assert [u["toolCallId"] for u in editor.updates if "toolCallId" in u] == [
        "a",
        "a",
        "a~2",
        "a~2",
    ]


async def test_a_call_ends_with_its_turn_and_a_result_that_was_not_streamed_is_shown(rig):
    editor = await rig.opened(parts)
    await editor.prompt("silent")
    assert [update.get("status") for update in editor.updates] == ["pending", "failed", None]
    assert editor.text == "Only a result."


async def test_an_edit_is_pointed_out_live_and_a_load_leaves_out_what_it_replaced(rig):
    editor = await rig.opened(parts)
    session = await rig.client.open(editor.key)
    _, edited, last = [await session.submit(input) for input in ("a", "b", "silent")]
    await last.result()
    await session.submit("d", replaces=edited.id)
    await until(lambda: editor.text.endswith("all since]\nD"))

    later = await rig.editor()
    await later.load(editor.key)
    assert [update["content"]["text"] for update in later.updates] == ["a", "A", "d", "D"]


@remoor.durable
async def drafts(turn):
    await turn.step("greet", turn.emit, "Hello. ")
    await turn.emit(call(f"call {turn.attempt}"))
    await turn.emit(f"Draft {turn.attempt}.")
    if turn.attempt == 1:
        await asyncio.Event().wait()


async def test_withdrawn_output_is_pointed_out_live_and_left_out_of_a_load():
    async with remoor.testing.Supervisor(drafts) as supervisor:
        editor = await Editor().start(await supervisor.connect())
        await editor.new()
        prompt = editor.prompt("go")
        await until(lambda: "Draft 1." in editor.text)
        await supervisor.crash_agent(editor.key)
        await supervisor.advance(1)
        await prompt
        assert editor.text.endswith("unfinished part again]\nDraft 2.")
        calls = [(u["toolCallId"], u["status"]) for u in editor.updates if "toolCallId" in u]
        assert calls[:3] == [("call 1", "pending"), ("call 1", "failed"), ("call 2", "pending")]

        seen = len(editor.updates)
        await editor.load(editor.key)
        assert text(editor.updates[seen:]) == "Hello. Draft 2."
        assert "call 1" not in str(editor.updates[seen:])
        await editor.quit()
