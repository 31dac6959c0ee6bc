"""The same agents in `remoor chat` and in an editor."""

import pytest

import remoor
from tests.acp.support import Editor

pytestmark = pytest.mark.long


def test_chat_shows_each_reply_once_and_its_no_refuses(server, chat, probe):
    lines = f"think\n{probe.prompt('pay')}\nno\npay\nyes\n"
    done = server.user.run("chat", chat, "--connect", server.address, input=lines)
    assert done.stdout == "Done.\nWorking. \nResults: refused\nWorking. \nResults: paid 5\n"
    assert "thinking: Let me think." in done.stderr and "pay returned: paid 5" in done.stderr
    assert probe.calls() == ["model", "model"]


async def test_an_editor_approves_one_of_two_calls(server):
    editor = await Editor().start(await remoor.connect(server.address))
    await editor.new()
    prompt = editor.prompt("pay twice")
    for _ in range(2):
        request, reply = await editor.asked.get()
        option = "Yes" if request["toolCall"]["rawInput"] == {"amount": 7} else "No"
        reply.set_result({"outcome": {"outcome": "selected", "optionId": option}})
    assert await prompt == {"stopReason": "end_turn"}
    await editor.quit()
    assert editor.text == "Working. Results: refused, paid 7"
    ends = [u["status"] for u in editor.updates if u["sessionUpdate"] == "tool_call_update"]
    assert sorted(ends) == ["completed", "failed"]
