"""Every stock client, under Node, against a plain durable agent."""

import json
import os
import signal
from contextlib import asynccontextmanager

import pytest

import remoor
import remoor.web
from tests.front_ends.agent import agent
from tests.front_ends.pages import FRONT_ENDS, Reasoning, Text, Tool, User, open_page
from tests.support.parts_agent import parts
from tests.support.waiting import until
from tests.web.support import TOKENS, hosting, supervise

pytestmark = pytest.mark.long

ADDED = Tool("add", {"a": 2, "b": 3}, "5")


def paid(amount):
    return Tool("pay", {"amount": amount}, f"paid {amount}")


def refused(amount):
    return Tool("pay", {"amount": amount}, failed=True)


@pytest.fixture(params=FRONT_ENDS)
def front_end(request):
    return request.param


@pytest.fixture
async def page(front_end, url):
    async with open_page(front_end, url) as page:
        yield page


@asynccontextmanager
async def with_workers(front_end, folder, **policy):
    async with (
        remoor.Supervisor(
            "tests.front_ends.agent:agent",
            workers=1,
            listen="http://127.0.0.1:0",
            auth=TOKENS,
            store=folder / "chats.db",
            policy=remoor.Policy(drain=0, **policy),
        ) as supervisor,
        open_page(front_end, supervisor.addresses[0]) as page,
    ):
        yield supervisor, page


async def inspect(supervisor):
    async with supervisor.connect("acme") as client:
        return await client.inspect("chat")


async def statuses(supervisor):
    async with supervisor.connect("acme") as client:
        return [turn.status for turn in await (await client.open("chat")).turns()]


async def assert_reload_changes_nothing(page):
    before = await page.screen()
    for resume in (False, True):
        after = await page.reload(resume=resume)
        assert (after.items, after.questions, after.error) == (before.items, before.questions, None)


async def test_text_is_streamed_and_the_chat_is_remembered(page):
    assert (await page.send("say héllo\u2028 <b>there</b>")).text == "héllo <b>there</b> "
    screen = await page.send("recall")
    assert screen.text == "say héllo\u2028 <b>there</b>" and screen.error is None
    await assert_reload_changes_nothing(page)


async def test_each_kind_of_part_is_shown_in_order(page):
    screen = await page.send("everything")
    crashed = Tool("crash", {}, failed=True)
    assert screen.reply == [
        Reasoning("Let me think."),
        Text("Adding."),
        ADDED,
        crashed,
        Text("Done."),
    ]
    orphan = {"type": "tool_result", "id": "nobody's", "output": 1}
    assert screen.data == [{"progress": 1}, None, orphan]
    await page.send("say more")
    await assert_reload_changes_nothing(page)


async def test_a_result_is_shown_if_the_agent_emitted_no_text(page):
    assert (await page.send("just_return")).reply == [Text("returned")]
    await assert_reload_changes_nothing(page)


async def answer_as_the_manager(supervisor, value):
    async with supervisor.connect(remoor.Grant("acme", user="manager")) as manager:
        (question,) = [each for each in await manager.questions() if "users" in each]
        await (await manager.open("chat")).answer(question["id"], value)


@pytest.mark.parametrize("amounts", ["500", "5 500", "500 5"])
async def test_an_approval_for_someone_else_is_not_offered(supervisor, page, amounts):
    screen = await page.send(f"pay_with_a_manager {amounts}")
    if amounts != "500":
        assert [question.value for question in screen.questions] == [{"amount": 5}]
        screen = await page.answer(True)
    for shown in (screen, await page.reload(resume=False), await page.reload()):
        assert (shown.text, shown.questions, shown.error) == ("Paying. ", [], None)

    await answer_as_the_manager(supervisor, True)
    screen = await page.reload()
    assert screen.text == "Paying. Done." and screen.error is None
    assert len(screen.tools) == len(amounts.split())
    assert all(paid(int(amount)) in screen.tools for amount in amounts.split())


@pytest.mark.parametrize("amounts", ["5 500", "500 5"])
async def test_a_page_answers_after_someone_else_has(supervisor, page, amounts):
    await page.send(f"pay_with_a_manager {amounts}")
    await answer_as_the_manager(supervisor, False)
    screen = await page.answer(True)
    assert (screen.text, screen.error) == ("Paying. Done.", None)
    assert paid(5) in screen.tools and screen.tools[1].input == {"amount": 500}


async def test_a_result_that_is_not_text_is_shown_after_the_text(page):
    screen = await page.send("return_an_object")
    assert (screen.text, screen.data) == ("Looking.", [{"city": "Oslo"}])
    await assert_reload_changes_nothing(page)


async def test_files_reach_the_agent_and_the_history(page):
    file = {"url": "data:image/png;base64,AAAA", "media_type": "image/png", "name": "cat.png"}
    screen = await page.send("show_input", files=[file])
    assert screen.text == json.dumps({"text": "show_input", "files": [file]})
    await assert_reload_changes_nothing(page)
    assert (await page.regenerate()).items == [User("show_input", [file["url"]]), Text(screen.text)]


@pytest.mark.parametrize("approved", [True, False])
async def test_an_approval_is_given_or_refused(page, probe, approved):
    screen = await page.send(probe.prompt("pay 5"))
    assert [(q.tool, q.value) for q in screen.questions] == [("pay", {"amount": 5})]
    await assert_reload_changes_nothing(page)
    screen = await page.answer(approved)
    assert screen.reply == [Text("Paying. "), paid(5) if approved else refused(5), Text("Done.")]
    assert (screen.questions, screen.error) == ([], None)
    assert probe.calls() == ["turn", "pay"][: 1 + approved]
    await assert_reload_changes_nothing(page)


async def test_two_approvals_are_shown_at_once(page):
    screen = await page.send("pay 5 7")
    assert [question.value for question in screen.questions] == [{"amount": 5}, {"amount": 7}]
    screen = await page.answer(True, False)
    assert screen.reply == [Text("Paying. "), paid(5), refused(7), Text("Done.")]
    await assert_reload_changes_nothing(page)


@pytest.mark.parametrize("reloading", [False, True])
@pytest.mark.parametrize("prompt", ["pay_in_order", "pay_when_all_are_answered"])
async def test_a_call_whose_question_comes_later_does_not_block_the_first(page, prompt, reloading):
    assert (await page.send(f"{prompt} 5 7")).tools == [Tool("pay", {"amount": 5})]
    assert [question.value for question in (await page.answer(True)).questions] == [{"amount": 7}]
    if reloading:
        await page.reload()
    screen = await page.answer(True)
    assert screen.text == "Paying. Done." and screen.error is None
    assert sorted(screen.tools, key=str) == [paid(5), paid(7)]


async def test_a_call_id_may_be_used_again_in_each_turn(front_end):
    async with (
        supervise(parts) as supervisor,
        open_page(front_end, supervisor.addresses[0]) as page,
    ):
        for approved in (True, False, True):
            await page.send("pay a")
            await assert_reload_changes_nothing(page)
            output = '{"paid":"a"}' if approved else None
            screen = await page.answer(approved)
            assert screen.tools == [Tool("pay", {"to": "a"}, output, failed=not approved)]
        await assert_reload_changes_nothing(page)


async def test_a_running_call_does_not_block_an_approval(page, probe):
    screen = await page.send(probe.prompt("pay_beside_a_slow_call"))
    assert screen.tools == [Tool("pay", {"amount": 5})]
    probe.open()
    screen = await page.answer(True)
    assert screen.tools == [paid(5), Tool("slow", {}, "at last")]
    await assert_reload_changes_nothing(page)


async def test_an_approved_call_with_no_result_is_closed(page):
    await page.send("only_ask")
    assert (await page.answer(True)).reply == [Tool("deploy", {}, "null")]


async def test_calls_that_share_an_id_are_both_shown(page):
    assert (await page.send("reuse_an_id")).reply == [
        Tool("count", {}, "1"),
        Tool("count", {}, "2"),
    ]


async def test_other_questions_take_any_value(page):
    [question] = (await page.send("choose")).questions
    assert question[1:] == (None, "Which colour?", ["red", "blue"])
    [question] = (await page.answer("blue")).questions
    assert question[1:] == (None, {"what": "size"}, None)
    await assert_reload_changes_nothing(page)
    screen = await page.answer({"approved": False})
    assert (screen.text, screen.questions) == ('blue, {"approved": false}', [])
    await assert_reload_changes_nothing(page)


async def test_a_reload_in_mid_stream_goes_on_with_the_same_turn(page, probe):
    await page.send("say before")
    await page.send(probe.prompt("stall"), wait=False)
    await page.until(lambda screen: screen.text == "First. Half ")
    await page.reload(wait=False)
    await page.until(lambda screen: screen.text == "First. Half " and screen.busy)
    probe.open()
    screen = await page.idle()
    assert screen.items[:2] == [User("say before"), Text("before ")]
    assert screen.reply == [Text("First. "), ADDED, Reasoning("Try 1."), Text("Half way.")]
    assert probe.calls() == ["turn"]


async def test_an_edit_takes_the_agent_back(page):
    for prompt in ("say a", "say b", "say c"):
        await page.send(prompt)
    screen = await page.edit(1, "recall")
    assert screen.items == [User("say a"), Text("a "), User("recall"), Text("say a")]
    await assert_reload_changes_nothing(page)
    assert (await page.edit(1, "say b")).text == "b "
    assert (await page.send("recall")).text == "say a | say b"


async def test_each_regeneration_runs_again(page, probe):
    await page.send("say a")
    first = await page.send(probe.prompt("recall"))
    for _ in range(2):
        assert (await page.regenerate()).items == first.items
    assert probe.calls() == ["turn"] * 3
    await assert_reload_changes_nothing(page)


@pytest.mark.parametrize("how", ["send", "edit", "regenerate"])
async def test_a_turn_that_waits_is_cancelled_by_what_follows(page, supervisor, probe, how):
    await page.send(probe.prompt("pay 5"))
    if how == "regenerate":
        await page.regenerate()
        screen = await page.answer(False)
    else:
        screen = await (page.send("say no") if how == "send" else page.edit(0, "say no"))
    assert (screen.questions, screen.error) == ([], None)
    assert await statuses(supervisor) == ["cancelled", "completed"]
    assert "pay" not in probe.calls()
    screen = await page.reload()
    assert screen.questions == [] and len(screen.prompts) == 1 + (how == "send")


async def test_an_error_is_shown_and_the_chat_goes_on(page):
    screen = await page.send("fail")
    assert screen.text == "Well, " and "the model is down" in screen.error
    screen = await page.send("say fine")
    assert (screen.text, screen.error) == ("fine ", None)
    await assert_reload_changes_nothing(page)


async def test_a_cancel_ends_the_response_without_an_error(page, http, probe):
    await page.send(probe.prompt("stall_in_a_tool"), wait=False)
    await probe.reached()
    await http.post("/v1/sessions/chat/cancel")
    screen = await page.idle()
    assert screen.reply == [Text("Working. "), Tool("slow", {}, failed=True)]
    assert screen.error is None


async def test_only_copilotkit_s_stop_cancels_the_turn(page, supervisor, probe):
    await page.send(probe.prompt("stall"), wait=False)
    await page.until(lambda screen: screen.text == "First. Half ")
    await page.stop()
    probe.open()

    async def idle():
        return (await inspect(supervisor)).turn is None

    await until(idle)
    expected = "cancelled" if page.front_end == "copilotkit" else "completed"
    assert await statuses(supervisor) == [expected]


async def test_a_refusal_is_shown(front_end, url):
    async with open_page(front_end, url, token="token-to-read") as page:
        assert "forbidden" in (await page.send("say hello")).error


async def test_a_killed_worker_s_words_are_shown_once(front_end, tmp_path, probe):
    async with with_workers(front_end, tmp_path) as (_, page):
        await page.send("everything")
        await page.send(probe.prompt("stall"), wait=False)
        before = await page.until(lambda screen: screen.text == "First. Half ")
        os.kill(await probe.reached(), signal.SIGKILL)
        await probe.reached(2)
        probe.open()
        screen = await page.idle()
        if front_end == "ai-sdk-6":  # It cannot take text back.
            assert screen.error and screen.text == "First. Half "
            screen = await page.reload()
        assert screen.error is None and screen.items[:7] == before.items[:7]
        assert screen.reply == [Text("First. "), ADDED, Reasoning("Try 2."), Text("Half way.")]
        await assert_reload_changes_nothing(page)


async def test_a_kill_during_a_tool_is_not_noticed(front_end, tmp_path, probe):
    async with with_workers(front_end, tmp_path) as (_, page):
        await page.send(probe.prompt("stall_in_a_tool"), wait=False)
        os.kill(await probe.reached(), signal.SIGKILL)
        await probe.reached(2)
        probe.open()
        screen = await page.idle()
        assert screen.reply == [Text("Working. "), Tool("slow", {}, "at last")]
        assert screen.error is None


async def test_an_approval_wakes_a_suspended_turn(front_end, tmp_path, probe):
    async with with_workers(front_end, tmp_path, suspend_after=0.01) as (supervisor, page):
        await page.send(probe.prompt("pay 5 7"))

        async def suspended():
            return (await inspect(supervisor)).state == "waiting"

        await until(suspended)
        await assert_reload_changes_nothing(page)
        screen = await page.answer(True, True)
        assert screen.reply == [Text("Paying. "), paid(5), paid(7), Text("Done.")]
        assert screen.error is None and probe.calls() == ["turn", "pay", "pay"]


async def test_an_app_in_front_of_another_supervisor_serves_several_agents(
    front_end, socket_folder
):
    address = f"ipc://{socket_folder}/socket"
    agents = {"echo": lambda turn: turn.input, "shop": agent}
    grant = remoor.Grant("acme", user="ann", prefix="ann/")
    async with (
        supervise(agents, listen=address) as supervisor,
        hosting(remoor.web.app(address, auth=lambda _: grant)) as url,
        open_page(front_end, url, chat="a/b c", agent="shop") as page,
        supervisor.connect("acme") as client,
    ):
        await page.send("pay 5")
        await assert_reload_changes_nothing(page)
        assert (await page.answer(True)).tools == [paid(5)]
        assert [(info.key, info.agent) for info in await client.sessions()] == [
            ("ann/a/b c", "shop")
        ]


async def test_copilotkit_can_use_a_single_endpoint(url, supervisor, probe):
    async with open_page("copilotkit", url, transport="single") as page:
        await page.send("pay 5")
        await assert_reload_changes_nothing(page)
        assert (await page.answer(True)).tools == [paid(5)]
        await page.send(probe.prompt("stall"), wait=False)
        await probe.reached()
        await page.stop()
        assert await statuses(supervisor) == ["completed", "cancelled"]
