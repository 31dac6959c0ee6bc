"""What a user does in a chat page, and what can happen to the worker meanwhile."""

import pytest

from tests.front_ends.pages import FRONT_ENDS, Reasoning, Text, Tool, User, open_page

pytestmark = pytest.mark.long

WORKING = Text("Working. ")
ADDED = Tool("add", {"a": 2, "b": 3}, "5")


def payment(amount, approved=True):
    output = f"paid {amount}" if approved else None
    return Tool("pay", {"amount": amount}, output, failed=not approved)


@pytest.fixture(params=FRONT_ENDS)
async def page(request, server, chat):
    async with open_page(request.param, server.url, chat=chat) as page:
        yield page


async def assert_reply(page, *items):
    """The last reply is this, with no error and no question, and so it is after a reload."""
    screen = await page.idle()
    assert (screen.reply, screen.questions, screen.error) == (list(items), [], None)
    reloaded = await page.reload()
    assert (reloaded.items, reloaded.questions, reloaded.error) == (screen.items, [], None)


async def test_text_and_reasoning_are_shown_and_the_chat_is_remembered(page):
    await page.send("say héllo <b>there</b>")
    await assert_reply(page, Text("héllo <b>there</b>"))
    await page.send("think")
    await assert_reply(page, Reasoning("Let me think."), Text("Done."))
    await page.send("recall")
    await assert_reply(page, Text("Earlier: say héllo <b>there</b> | think"))


async def test_a_file_reaches_the_model(page):
    file = {"url": "data:image/png;base64,iVBORw0KGgo=", "media_type": "image/png", "name": "a.png"}
    await page.send("files", files=[file])
    await assert_reply(page, Text("Files: image/png"))


async def test_a_tool_is_shown_with_its_result_or_its_failure(page, probe):
    await page.send(probe.prompt("add"))
    await assert_reply(page, WORKING, ADDED, Text("Results: 5"))
    assert probe.calls() == ["model", "add", "model"]
    await page.send("crash")
    await assert_reply(page, WORKING, Tool("crash", {}, failed=True), Text("Results: failed"))


@pytest.mark.parametrize("approved", [True, False], ids=["given", "refused"])
async def test_an_approval(page, probe, approved):
    [question] = (await page.send(probe.prompt("pay"))).questions
    assert (question.tool, question.value) == ("pay", {"amount": 5})
    assert (await page.reload()).questions == [question]
    assert probe.calls() == ["model"]
    await page.answer(approved)
    said = "Results: paid 5" if approved else "Results: refused"
    await assert_reply(page, WORKING, payment(5, approved), Text(said))
    assert probe.calls() == (["model", "pay", "model"] if approved else ["model", "model"])


async def test_two_approvals_at_once_each_get_their_own_answer(page, probe):
    amounts = [q.value["amount"] for q in (await page.send(probe.prompt("pay twice"))).questions]
    assert sorted(amounts) == [5, 7]
    await page.answer(*(amount == 7 for amount in amounts))
    payments = [payment(amount, amount == 7) for amount in amounts]
    await assert_reply(page, WORKING, *payments, Text("Results: refused, paid 7"))
    assert probe.calls() == ["model", "pay", "model"]


async def test_a_call_beside_an_approval_does_not_block_it(page, probe):
    await page.send(probe.prompt("add and pay"))
    screen = await page.answer(True)
    assert sorted(screen.tools, key=str) == [ADDED, payment(5)]
    await assert_reply(page, WORKING, *screen.tools, Text("Results: 5, paid 5"))
    assert sorted(probe.calls()) == ["add", "model", "model", "pay"]


async def test_a_new_message_instead_of_an_answer_pays_nothing(page, probe):
    await page.send(probe.prompt("pay"))
    screen = await page.send("results")
    assert (screen.text, screen.questions, screen.error) == ("Earlier: unfinished", [], None)
    assert probe.calls() == ["model"]


async def test_text_is_streamed_and_a_reload_in_mid_stream_goes_on(page, probe):
    def halfway(screen):
        return screen.busy and screen.reply == [WORKING, ADDED, Text("Results: ")]

    await page.send(probe.prompt("stall model"), wait=False)
    await page.until(halfway)
    await page.reload(wait=False)
    await page.until(halfway)
    probe.open()
    await assert_reply(page, WORKING, ADDED, Text("Results: 5"))
    assert probe.calls() == ["model", "add", "model"]


async def test_an_edit_takes_the_conversation_back(page):
    for prompt in ("say a", "add", "say c"):
        await page.send(prompt)
    screen = await page.edit(1, "recall")
    assert screen.items[:3] == [User("say a"), Text("a"), User("recall")]
    await assert_reply(page, Text("Earlier: say a"))
    assert (await page.send("recall")).text == "Earlier: say a | recall"


async def test_a_regeneration_runs_again_and_asks_again(page, probe):
    await page.send("say a")
    await page.send(probe.prompt("pay"))
    await page.answer(True)
    assert len((await page.regenerate()).questions) == 1
    await page.answer(False)
    await assert_reply(page, WORKING, payment(5, False), Text("Results: refused"))
    assert probe.calls() == ["model", "pay", "model", "model", "model"]
    assert (await page.send("results")).text == "Earlier: refused"


async def test_a_model_error_is_shown_and_the_chat_goes_on(page, probe):
    await page.send("say a")
    for screen in (await page.send(probe.prompt("fail")), await page.regenerate()):
        assert screen.reply == [Text("Well, ")] and "the model is down" in screen.error
    assert probe.calls() == ["model", "model"]
    await page.send("recall")
    await assert_reply(page, Text("Earlier: say a"))


async def test_a_tool_of_an_mcp_server(page):
    screen = await page.send("mcp")
    tool = screen.tools[-1]  # One agent first hands off to another, which has the server.
    assert (tool.name, tool.input, tool.failed) == ("multiply", {"a": 2, "b": 3}, False)
    assert "6" in tool.output  # Some frameworks give the protocol's list of content blocks.
    await assert_reply(page, *screen.reply[:-3], WORKING, tool, Text("Results: 6"))


async def test_a_handoff(page, probe):
    screen = await page.send(probe.prompt("handoff"))
    assert screen.text.endswith("Expert: 5") and screen.text.count("Expert") == 1
    assert [tool for tool in screen.tools if tool.output is None] == []
    await assert_reply(page, *screen.reply)
    assert probe.calls() == ["model", "model", "add", "model"]


async def test_a_kill_during_a_model_call_shows_each_word_once(server, page, probe):
    await page.send(probe.prompt("stall model"), wait=False)
    await page.until(lambda screen: screen.text == "Working. Results: ")
    await server.kill_worker(await probe.reached())
    await probe.reached(times=2)
    probe.open()
    if page.front_end == "ai-sdk-6":  # It cannot take text back, so its response ends in an error.
        screen = await page.idle()
        assert screen.error and screen.text == "Working. Results: "
        await page.reload()
    await assert_reply(page, WORKING, ADDED, Text("Results: 5"))
    assert probe.calls() == ["model", "add", "model", "model"]


async def test_a_kill_during_a_tool_repeats_only_that_tool(server, chat, page, probe):
    await page.send(probe.prompt("stall tool"), wait=False)
    await page.until(lambda screen: screen.tools == [ADDED])
    await server.until(chat, has_recorded_a_result)
    await server.kill_worker(await probe.reached())
    await probe.reached(times=2)
    probe.open()
    stalled = Tool("stall", {}, "released")
    await assert_reply(page, WORKING, ADDED, stalled, Text("Results: 5, released"))
    assert sorted(probe.calls()) == ["add", "model", "model", "stall", "stall"]


async def test_a_kill_during_a_question_is_not_noticed(server, chat, page, probe):
    screen = await page.send(probe.prompt("pay"))
    await server.kill_worker((await server.until(chat, lambda info: info.pid)).pid)
    assert (await page.reload()).questions == screen.questions
    await page.answer(True)
    await assert_reply(page, WORKING, payment(5), Text("Results: paid 5"))
    assert probe.calls() == ["model", "pay", "model"]


def has_recorded_a_result(info):
    """A result is on the screen a moment before its step is committed. LangGraph's adapter has one
    such step for each node that says anything, and the first is the model's."""
    kinds = [name.split()[0] for name in info.steps]
    return "tool_result" in kinds or kinds.count("output") == 2
