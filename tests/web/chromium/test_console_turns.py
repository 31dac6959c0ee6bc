"""The console: what it shows of turns and questions, and what its buttons hit."""

import asyncio
import json
import re

import pytest
from playwright.async_api import expect

import remoor.parts
import remoor.testing
from remoor.protocol.client import Answer
from remoor.protocol.values import unpack
from tests.support.proxy import Proxy
from tests.support.waiting import until
from tests.web.chromium.console import (
    approval,
    button,
    record_requests,
    send,
    shop,
    sign_in,
    turn_numbered,
)

pytestmark = pytest.mark.asyncio(loop_scope="module")

CALL = {"type": "tool_call", "id": "1", "name": "pay", "input": {"cents": 2**60 + 1}}


async def statuses(session):
    return [turn.status for turn in await session.turns()]


# Questions.


async def test_two_tabs_follow_one_session_and_an_approval_leaves_both(page):
    async with shop() as (_, url, ann):
        session = await ann.open("chat")
        await sign_in(page, url, "chat", "token-of-bob")
        other = await page.context.new_page()
        await other.goto(f"{url}/#chat")
        turn = await session.submit("ask Delete everything?")
        for tab in (page, other):
            await expect(tab.locator(".question .body")).to_have_text("Delete everything?")
        await button(other, "Approve").click()
        for tab in (page, other):
            await expect(tab.locator(".question")).to_have_count(0)
            await expect(tab.locator(".turn")).to_contain_text("bob answered true")
        assert await turn.result() is True
        assert (await ann.inspect("chat")).owners == 1


@pytest.mark.parametrize("place", ["session", "inbox"])
async def test_the_second_click_of_a_double_click_does_not_answer_the_next_question(page, place):
    sent = record_requests(page)
    async with shop() as (_, url, ann):
        turn = await (await ann.open("chat")).submit({"ask": [approval("A?"), approval("B?")]})
        await sign_in(page, url, "chat")
        if place == "inbox":
            await page.get_by_role("link", name="Inbox").click()
            await expect(page.locator("#inbox .question")).to_be_visible()
        await button(page, "Approve").click()
        await expect(page.locator(".question .body")).to_have_text("B?")
        await expect(button(page, "Approve")).not_to_have_attribute("aria-disabled", "true")
        await button(page, "Approve").hover()
        await page.mouse.down(click_count=2)
        await page.mouse.up(click_count=2)
        await button(page, "Deny").click()
        assert await turn.result() == [True, False]

        def answers():
            return [unpack(message.value) for message in sent if isinstance(message, Answer)]

        await until(lambda: False in answers())  # The browser reports what it has sent a bit later.
    assert answers() == [True, False]


async def test_a_question_that_has_just_appeared_or_moved_ignores_a_click(page):
    click_as_it_appears = """new MutationObserver(() => {
        const card = document.querySelector("#inbox .question");
        if (card?.textContent.includes("Second?") && !window.clicked) {
            window.clicked = true;
            card.querySelector("button").click();
        }
    }).observe(document.body, { childList: true, subtree: true })"""
    async with shop() as (_, url, ann):
        turns = []
        for text in ("First?", "Second?"):
            turns.append(await (await ann.open(text)).submit({"ask": [approval(text)]}))
            await until(lambda key=text: _questions(ann, key))
        await sign_in(page, url)
        await page.keyboard.press("q")
        await expect(page.locator(".question .body")).to_have_text(["First?", "Second?"])
        await page.evaluate(click_as_it_appears)
        await button(page, "Approve").first.click()
        await until(lambda: page.evaluate("window.clicked"))
        await button(page, "Deny").click()
        assert [await turn.result() for turn in turns] == [[True], [False]]


async def _questions(client, key):
    return (await client.inspect(key)).questions


async def test_choices_are_the_only_answers_and_keep_their_types(page):
    questions = [{"value": "Which?", "choices": [1, "1", None]}, approval(CALL)]
    async with shop() as (_, url, ann):
        turn = await (await ann.open("chat")).submit({"ask": questions})
        await sign_in(page, url, "chat")
        await expect(page.locator(".question button")).to_have_text(["1", '"1"', "null"])
        await expect(page.locator(".question input")).to_have_count(0)
        await button(page, '"1"').click()
        asked = re.compile(rf"Run the tool pay\?.*{2**60 + 1}", re.S)
        await expect(page.locator(".question .body")).to_have_text(asked)
        await button(page, "Deny").click()
        assert await turn.result() == ["1", False]


async def test_a_bare_no_is_not_sent_to_an_agent_that_might_take_it_for_a_yes(page):
    async with shop() as (_, url, ann):
        turn = await (await ann.open("chat")).submit({"ask": [{"value": "Delete it all?"}]})
        await sign_in(page, url, "chat")
        for text in ("No", '"no"'):
            await page.get_by_label("Answer", exact=True).fill(text)
            await page.keyboard.press("Enter")
            if text == "No":
                await expect(page.locator(".question")).to_contain_text("for a yes. Press Deny")
        assert await turn.result() == ["no"]


async def test_a_half_typed_answer_is_not_sent_when_someone_else_has_answered(page):
    async with shop() as (_, url, ann):
        session = await ann.open("chat")
        turn = await session.submit("ask Which branch?")
        await sign_in(page, url, "chat")
        await page.get_by_label("Answer").press_sequentially("rele")
        [question] = await _questions(ann, "chat")
        await session.answer(question["id"], "main")
        told = 'ann answered "main". What you typed was not sent.'
        await expect(page.locator(".question .message")).to_have_text(told)
        await page.keyboard.type("ase\n")
        await expect(page.get_by_label("Answer")).to_have_value("release")
        await button(page, "Dismiss").click()
        await expect(page.locator(".question")).to_have_count(0)
        await send(page, "next")
        await expect(page.locator(".asked")).to_have_text(["ask Which branch?", "next"])
        assert await turn.result() == "main"


async def test_the_inbox_is_paged_and_has_only_what_this_user_may_answer(page):
    async with shop() as (_, url, ann):
        for number in range(23):
            users = ["ann"] if number == 0 else ["ann", "bob"]
            session = await ann.open(f"s{number}")
            await session.submit({"ask": [{**approval(f"Number {number}?"), "users": users}]})
            await until(lambda key=session.key: _questions(ann, key))
        await sign_in(page, url, "s0", "token-of-bob")
        await expect(page.locator(".question")).to_contain_text("is for someone else")
        await page.get_by_role("link", name="Inbox 20+").click()
        bodies = page.locator(".question .body")
        await expect(bodies).to_have_text([f"Number {number}?" for number in range(1, 21)])
        await button(page.locator("#inbox"), "Next").click()
        await expect(bodies).to_have_text(["Number 21?", "Number 22?"])
        await page.locator(".question").get_by_role("link", name="s22").click()
        await expect(page.locator("#title")).to_have_text("s22")


# Buttons.


async def test_cancel_hits_the_turn_that_it_names_and_queued_turns_have_their_own(page):
    async with shop() as (_, url, ann):
        session = await ann.open("chat")
        for _ in range(5):
            await session.submit("wait")
        await sign_in(page, url, "chat", "token-of-bob")
        await button(page, "Cancel turn 1").dblclick()
        await expect(page.locator("#cancel")).to_have_text("Cancel turn 2")
        await expect(turn_numbered(page, 1)).to_contain_text("A client cancelled it. (bob)")
        await button(page, "Cancel turn 4").click()
        await button(page, "Cancel 2 queued").click()
        await expect(page.locator("dialog")).to_contain_text("cancels turn 3, turn 5 of “chat”")
        await session.submit("wait")
        await button(page, "Cancel 2 queued turns").click()
        expected = ["cancelled", "running", "cancelled", "cancelled", "cancelled", "queued"]
        await expect(page.locator(".turn .state")).to_have_text(expected)
        assert await statuses(session) == expected


async def test_close_says_what_it_will_erase_and_never_hits_a_later_session_with_the_key(page):
    async with shop() as (_, url, ann):
        old = await ann.open("chat")
        await ann.open("helper", parent="chat")
        await old.schedule(1, after=3600)
        await old.submit("wait")
        await sign_in(page, url, "chat")
        await expect(page.locator("#cancel")).to_be_visible()
        await button(page, "Close").click()
        for words in ("erase “chat”?", "cancels turn 1 and 1 schedule", "with theirs: helper"):
            await expect(page.locator("dialog")).to_contain_text(words)
        await old.close()
        new = await ann.open("chat")
        await new.submit("a new start")
        await expect(page.locator("#ended")).to_contain_text("A new session has its key now.")
        await button(page, "Close and erase").click()
        await expect(page.locator("dialog .error")).to_contain_text(
            "has ended, so nothing was done"
        )
        assert (await ann.inspect("chat")).id == new.id
        await button(page, "Go back").click()
        await expect(button(page, "Close")).to_be_disabled()
        await expect(page.locator(".note").last).to_contain_text("Session closed")
        await expect(page.locator(".note").last).to_be_in_viewport()
        await button(page, "Open the new session").click()
        await expect(page.locator(".asked")).to_have_text(["a new start"])


async def test_a_steer_and_an_interrupt_are_shown_as_they_happened_and_the_choice_resets(page):
    async def send_as(choice, text):
        await page.locator("#if-busy").select_option(choice)
        await expect(page.locator("#send")).to_have_text(f"{choice.title()} turn 1")
        await send(page, text)
        await expect(page.locator("#if-busy")).to_have_value("queue")

    async with shop() as (_, url, ann):
        session = await ann.open("chat")
        await session.submit("listen")
        await sign_in(page, url, "chat", "token-of-bob")
        await send_as("steer", "go left")
        await expect(page.locator(".turn .state")).to_have_text(["running", "steered turn 1"])
        await send_as("interrupt", "wait")
        await expect(page.locator("#cancel")).to_have_text("Cancel turn 3")
        await send(page, "afterwards")
        for _ in ("live", "from the log"):
            states = ["interrupted by a message", "steered turn 1", "running", "queued"]
            await expect(page.locator(".turn .state")).to_have_text(states)
            await expect(turn_numbered(page, 1)).to_contain_text("Steered by bob: go left")
            await page.reload()


async def test_interrupt_spares_a_turn_that_started_while_the_message_was_on_its_way(page):
    def hold_the_message(socket):
        server = socket.connect_to_server()
        socket.on_message(
            lambda frame: (
                held.append((server, frame)) if b"stop it" in frame else server.send(frame)
            )
        )

    held = []
    async with shop() as (_, url, ann):
        session = await ann.open("chat")
        first, _ = await session.submit("wait"), await session.submit("wait")
        await page.route_web_socket("**/v1/ws", hold_the_message)
        await sign_in(page, url, "chat")
        await page.locator("#if-busy").select_option("interrupt")
        await expect(page.locator("#send")).to_have_text("Interrupt turn 1")
        await send(page, "stop it")
        ((server, frame),) = await until(lambda: held)
        await first.cancel()
        await expect(page.locator("#cancel")).to_have_text("Cancel turn 2")
        server.send(frame)
        await expect(page.locator("#composer-note")).to_contain_text("for turn 1, which has ended")
        await expect(page.locator("#input")).to_have_value("stop it")
        assert await statuses(session) == ["cancelled", "running"]


async def test_a_message_whose_reply_was_lost_runs_once_when_it_is_sent_again(page):
    await page.clock.install()
    async with shop() as (_, url, ann), Proxy(url) as network:
        session = await ann.open("chat")

        def lose_the_reply(socket):
            server = socket.connect_to_server()

            def from_page(frame):
                if b"pay once" in frame and not lost:
                    lost.append(True)
                    network.swallow_replies()
                server.send(frame)

            socket.on_message(from_page)

        lost = []
        await page.route_web_socket("**/v1/ws", lose_the_reply)
        await sign_in(page, network.address, "chat")
        await send(page, "pay once")
        await until(session.turns)
        network.refusing = True
        network.cut()
        await expect(page.locator("#offline")).to_be_visible()
        await page.clock.fast_forward(11_000)
        await expect(page.locator("#composer-note")).to_contain_text("cannot be reached")
        network.refusing = False
        await expect(page.locator("#offline")).to_be_hidden()
        await button(page, "Send").click()
        await expect(page.locator("#composer-note")).to_be_empty()
        assert await statuses(session) == ["completed"]


async def test_a_schedule_is_added_listed_with_its_author_and_removed(page):
    async with shop() as (_, url, ann):
        await (await ann.open("chat")).schedule("keep", id="weekly", every=7 * 86400)
        await sign_in(page, url, "chat", "token-of-bob")
        await button(page, "Add").click()
        await page.locator("dialog").get_by_label("Message").fill("report")
        await page.get_by_label("Name").fill("daily")
        await page.get_by_label("cron").fill("now and then")
        await button(page, "Schedule").click()
        await expect(page.locator("dialog .error")).to_contain_text(re.compile("cron", re.I))
        await page.get_by_label("cron").fill("0 0 * * *")
        await button(page, "Schedule").click()
        listed = [re.compile("daily.*Next: .* bob"), re.compile("weekly.*Next: .* ann")]
        await expect(page.locator("#schedules li")).to_have_text(listed)
        await button(page, "Remove the schedule daily").click()
        await button(page, "Remove schedule").click()
        await expect(page.locator("#schedules li")).to_have_count(1)
        assert [each["id"] for each in (await ann.inspect("chat")).schedules] == ["weekly"]


async def test_a_fork_goes_on_from_the_chosen_turn(page):
    async with shop(rewind=2) as (_, url, ann):
        session = await ann.open("chat")
        for text in "abcde":
            await (await session.submit(text)).result()
        await sign_in(page, url, "chat")
        await button(turn_numbered(page, 1), "Fork from here").click()
        await button(page.locator("dialog"), "Fork").click()
        await expect(page.locator("dialog .error")).to_contain_text("too far back")
        await button(page, "Go back").click()
        await button(turn_numbered(page, 4), "Fork from here").click()
        await page.get_by_label("Key", exact=True).fill("chat")
        await button(page.locator("dialog"), "Fork").click()
        await expect(page.locator("dialog .error")).to_contain_text("exists already")
        await page.get_by_label("Key", exact=True).fill("copy")
        await button(page.locator("dialog"), "Fork").click()
        await expect(page.locator("#title")).to_have_text("copy")
        await expect(page.locator(".asked")).to_have_text(list("abcd"))


# What is shown.


async def test_a_turn_that_failed_earlier_has_its_user_time_duration_and_cause(page):
    async with shop() as (_, url, ann):
        session = await ann.open("chat")
        with pytest.raises(remoor.TurnError):
            await (await session.submit("fail the disk is full")).result()
        [info] = await session.turns()
        await sign_in(page, url, "chat")
        clock = await page.evaluate(
            "(at) => new Date(at * 1000).toLocaleTimeString()", info.submitted
        )
        facts = [clock, "ann", f"took {info.ended - info.started:.2f}s"]
        await expect(page.locator(".meta > *")).to_have_text(facts)
        await expect(page.locator(".outcome")).to_contain_text("ValueError: the disk is full")


async def test_parts_are_shown_as_what_they_are_and_other_values_whole(page):
    outputs = [
        *({"type": "reasoning", "text": text} for text in ("Let me ", "see.")),
        *("It is ", "due."),
        CALL,
        {"type": "tool_result", "id": "1", "error": "declined"},
        {"text": "a", "cost": 3},
        [2**64 - 1, float("nan"), b"\xff"],
        "x" * 60_000 + "the end",
    ]
    question = "Start" + " word" * 4000 + " end?"
    async with shop() as (_, url, ann):
        turn = await (await ann.open("chat")).submit(
            {"emit": outputs, "ask": [{"value": question}]}
        )
        await sign_in(page, url, "chat")
        await expect(page.locator(".reasoning")).to_have_text("Let me see.")
        await expect(page.locator(".text").first).to_have_text("It is due.")
        tools = [f'Callpay{{"cents": {2**60 + 1}}}', "Failedpaydeclined"]
        await expect(page.locator(".tool summary")).to_have_text(tools)
        data = ['{"text": "a", "cost": 3}', f"[{2**64 - 1}, NaN, <1 byte: ff>]"]
        await expect(page.locator(".data")).to_have_text(data)
        await page.locator(".output").get_by_role("button", name="Show all").click()
        await expect(page.locator(".text").last).to_have_text(outputs[-1])
        await expect(page.locator(".question .body")).to_have_text(question)
        await page.get_by_label("Answer").fill(str(2**63 + 1))
        await page.keyboard.press("Enter")
        assert await turn.result() == [2**63 + 1]


async def test_the_console_and_python_agree_on_what_is_a_part(page):
    parts = [
        CALL | {"input": None},
        {"type": "reasoning", "text": "t"},
        {"type": "tool_result", "id": "1", "output": None},
        {"type": "tool_result", "id": "1", "error": "e"},
        {"type": "tool_result", "id": "1", "output": 1, "error": None},
    ]
    values = ["text", None, 1, [], *parts, *(part | {"extra": 1} for part in parts)]
    for part in parts:
        values += [part | {key: 5} for key in part]
        values += [{name: part[name] for name in part if name != key} for key in part]
    async with shop() as (_, url, _):
        await page.goto(f"{url}/healthz")
        kinds = await page.evaluate(
            """async (values) => {
                const { readPart } = await import("/console/parts.js");
                return values.map((value) => readPart(value).kind.replace("_", ""));
            }""",
            values,
        )
    assert kinds == [type(remoor.parts.read(value)).__name__.lower() for value in values]


async def test_a_durable_turn_shows_its_attempts_steps_withdrawn_output_and_wait(page):
    async with shop(remoor.testing.Supervisor, client_timeout=None) as (supervisor, url, ann):
        turn = await (await ann.open("order", agent="refund")).submit(None)
        await sign_in(page, url, "order")
        await expect(page.locator(".text")).to_have_text("Found it. Draft 1.")
        await supervisor.crash_agent("order", tenant="acme")
        await supervisor.advance(1)
        await until(lambda: _questions(ann, "order"))
        await supervisor.advance(30)
        for _ in ("live", "from the log"):
            await expect(page.locator(".text")).to_have_text(["Found it.", "Draft 1.", "Draft 2."])
            await expect(page.get_by_role("deletion")).to_have_text("Draft 1.")
            await expect(page.locator(".turn")).to_contain_text("2 began, and withdrew 1 output")
            await expect(page.locator(".turn .state")).to_have_text("waiting")
            await expect(page.locator("#steps li")).to_have_text(["look up", "check"])
            await page.reload()
        await button(page, "Approve").click()
        assert await turn.result() is True
        await expect(page.locator(".meta")).to_contain_text("attempt 3")


async def test_an_edit_marks_the_turns_that_it_replaces(page):
    async with shop() as (_, url, ann):
        session = await ann.open("chat")
        for text in "abc":
            await (await session.submit(text, id=text)).result()
        await sign_in(page, url, "chat")
        await expect(page.locator(".turn")).to_have_count(3)
        await session.submit("d", replaces="b")
        await expect(page.locator(".replaced .asked")).to_have_text(["b", "c"])
        await expect(turn_numbered(page, 4)).to_contain_text("replaces turn 2")


async def test_a_very_long_turn_is_shown_in_part_and_can_be_saved_whole(page):
    async with shop() as (_, url, ann):
        session = await ann.open("chat")
        for input in ("flood 21000 10", "next"):
            await (await session.submit(input)).result()
        await sign_in(page, url, "chat")
        await expect(page.locator(".text").last).to_have_text("next")
        long = turn_numbered(page, 1)
        for words in ("0 ....", "events are not shown here", "20999 "):
            await expect(long).to_contain_text(words)
        assert len(await long.text_content()) < 60_000
        async with page.expect_download() as saving:
            await page.get_by_role("button", name="Save it whole").click()
        text = await asyncio.to_thread((await (await saving.value).path()).read_text)
        assert [json.loads(line)["seq"] for line in text.splitlines()] == list(range(1, 21_003))

        await send(page, "flood 2000 500")
        await expect(page.locator(".result pre").last).to_have_text("2000")
        await expect(page.locator(".result").last).to_be_in_viewport()
        assert len(await turn_numbered(page, 3).text_content()) < 160_000
