"""The chat routes on the wire: repeats, refusals, bounds and costs, which no page shows."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

import remoor
from remoor.protocol.policy import MIB
from remoor.web import _converter, _stream_memory
from remoor.web._front_ends import reading
from tests.front_ends.agent import agent
from tests.support.waiting import until
from tests.web.support import TOKENS, bearer, http_client, refusal, stalling, supervise

CHAT, AG_UI, COPILOTKIT = "/v1/ai-sdk/chat", "/v1/ag-ui", "/v1/copilotkit/agent/default"


def user(text, id="m1"):
    """A user message that both protocols accept."""
    return {"id": id, "role": "user", "content": text, "parts": [{"type": "text", "text": text}]}


def reply(*parts, id="m1~reply"):
    return {"id": id, "role": "assistant", "parts": list(parts)}


def responded(id, approved):
    approval = {"id": id, "approved": approved}
    return {"type": "tool-pay", "state": "approval-responded", "approval": approval}


def chat(http, *messages, **fields):
    return http.post(CHAT, json={"id": "chat", "messages": messages, **fields})


def run(http, run_id, *messages, **fields):
    body = {"threadId": "chat", "runId": run_id, "messages": messages, **fields}
    return http.post(AG_UI, json=body)


def events(response):
    assert response.status_code == 200, response.text
    lines = response.text.split("\n")
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


def values(response, field):
    return [event[field] for event in events(response) if field in event]


def text(response):
    return "".join(values(response, "delta"))


def interrupts(response):
    return [interrupt["id"] for interrupt in events(response)[-1]["outcome"]["interrupts"]]


async def turns(http):
    listed = (await http.get("/v1/sessions/chat/turns")).json()
    return [(turn["status"], turn["replaced"]) for turn in listed]


@asynccontextmanager
async def serving(agent, **options):
    async with (
        supervise(agent, **options) as supervisor,
        http_client(supervisor.addresses[0]) as http,
    ):
        yield http


# Repeats.


@pytest.mark.parametrize("id", ["m1", "looks-like-a-version~1"])
async def test_copies_of_a_message_or_an_edit_run_once(http, probe, id):
    for prompt in ("say a", "say b", "say a"):
        message = user(probe.prompt(prompt), id)
        copies = [*await asyncio.gather(chat(http, message), chat(http, message))]
        copies.append(await chat(http, message))
        assert [text(copy) for copy in copies] == [prompt[-1] + " "] * 3
    assert probe.calls() == ["turn"] * 3
    history = (await http.get(f"{CHAT}/chat/messages")).json()
    assert [message["id"] for message in history] == [id, *values(copies[0], "messageId")]


async def test_a_late_retry_of_a_run_leaves_later_turns_alone(http):
    first, second = user("say a"), user("say b", "m2")
    await run(http, "r1", first)
    await run(http, "r2", first, second)
    assert text(await run(http, "r1", first)) == "a "
    assert await turns(http) == [("completed", False)] * 2


async def test_a_page_may_send_only_its_last_message(http):
    for number in range(20):
        await chat(http, user(f"say {number}", f"m{number}"))
    assert text(await chat(http, user("say 0", "m0"))) == "0 "
    assert refusal(await chat(http, user("say edited", "m0"))) == (410, "gap")
    assert await turns(http) == [("completed", False)] * 20


async def test_a_message_that_was_edited_away_cancels_nothing(http):
    await chat(http, user("say a"))
    await chat(http, user("say a"), user("say b", "m2"))
    await chat(http, user("pay 5"))
    assert refusal(await chat(http, user("say c", "m2"))) == (409, "conflict")
    assert (await turns(http))[-1] == ("running", False)


async def test_a_reply_that_the_page_has_is_not_sent_to_be_appended(http):
    await chat(http, user("say a"))
    again = await chat(http, user("say a"), reply({"type": "text", "text": "a "}))
    assert values(again, "type") == ["start", "finish"]


# Answers.


async def test_the_same_answer_runs_once_and_another_is_refused(http, probe):
    message = user(probe.prompt("pay 5"))
    [id] = values(await chat(http, message), "approvalId")
    for _ in range(2):
        response = await chat(http, message, reply(responded(id, True)))
        assert text(response) == "Done." and "tool-input-available" not in values(response, "type")
    assert refusal(await chat(http, message, reply(responded(id, False)))) == (409, "conflict")
    assert refusal(await chat(http, message, reply(responded("?", True)))) == (404, "not_found")
    assert probe.calls() == ["turn", "pay"]

    cut = await chat(http, message, reply(responded(id, True), {"type": "text", "text": "Do"}))
    assert values(cut, "type")[:2] == ["start", "reset-step"] and text(cut) == "Paying. Done."


async def test_one_of_two_approvals_can_be_answered_first(http):
    first, second = values(await chat(http, user("pay 5 7")), "approvalId")
    waiting = {"type": "tool-pay", "state": "approval-requested", "approval": {"id": second}}
    partly = await chat(http, reply(responded(first, False), waiting))
    assert values(partly, "type") == ["start", "tool-output-denied", "finish"]
    history = (await http.get(f"{CHAT}/chat/messages")).json()
    states = [part.get("state") for part in history[-1]["parts"][2:]]
    assert states == ["output-denied", "approval-requested"]
    rest = await chat(http, reply(responded(first, False), responded(second, True)))
    assert (values(rest, "output"), text(rest)) == (["paid 7"], "Done.")


@pytest.mark.parametrize(
    ("entry", "calls"),
    [
        ({"status": "resolved", "payload": {"approved": True}}, ["turn", "pay"]),
        ({"status": "resolved", "payload": {"approved": False}}, ["turn"]),
        ({"status": "cancelled"}, ["turn"]),
    ],
)
async def test_the_forms_of_an_approval_in_ag_ui(http, probe, entry, calls):
    message = user(probe.prompt("pay 5"))
    resume = [{"interruptId": id, **entry} for id in interrupts(await run(http, "r1", message))]
    assert text(await run(http, "r2", message, resume=resume)) == "Done."
    again = await run(http, "r3", message, reply(), resume=resume)
    assert values(again, "type")[1] == "MESSAGES_SNAPSHOT" and text(again).endswith("Done.")
    assert probe.calls() == calls


async def test_a_resume_that_comes_with_a_new_message_answers_nothing(http, probe):
    first, second = user(probe.prompt("pay 5")), user("say b", "m2")
    resume = [
        {"interruptId": id, "payload": True} for id in interrupts(await run(http, "r", first))
    ]
    for _ in range(2):
        assert text(await run(http, "r", first, reply(), second, resume=resume)) == "b "
    assert await turns(http) == [("cancelled", False), ("completed", False)]
    assert probe.calls() == ["turn"]


async def test_a_resume_may_have_the_id_of_the_run_that_asked(http):
    [id] = interrupts(await run(http, "r", user("pay 5")))
    resume = [{"interruptId": id, "payload": True}]
    assert text(await run(http, "r", user("pay 5"), resume=resume)) == "Done."


async def test_a_wrong_choice_leaves_the_question_open_and_dismissing_it_cancels(http):
    [id] = interrupts(await run(http, "r1", user("choose")))
    wrong = await run(http, "r2", resume=[{"interruptId": id, "payload": "green"}])
    assert refusal(wrong) == (400, "invalid") and "blue" in wrong.text
    dismissed = await run(http, "r3", resume=[{"interruptId": id, "status": "cancelled"}])
    assert events(dismissed)[-1]["outcome"] == {"type": "cancelled"}


async def test_the_request_reaches_the_agent_without_its_messages(http):
    first = await chat(http, user("show_request"), model="small")
    assert values(first, "data") == [{"id": "chat", "model": "small"}]
    [id] = values(first, "toolCallId")
    answer = {"type": "tool-ask", "toolCallId": id, "state": "output-available", "output": None}
    second = await chat(http, reply(answer), model="large")
    assert values(second, "data") == [{"id": "chat", "model": "large"}]


async def test_a_stop_for_an_earlier_run_spares_the_present_one(http):
    await run(http, "r1", user("say a"))
    await run(http, "r2", user("say a"), user("pay 5", "m2"))
    await http.post(f"{COPILOTKIT}/stop/chat", json={"runId": "r1"})
    assert (await turns(http))[-1] == ("running", False)
    assert (await http.post(f"{COPILOTKIT}/stop/chat")).status_code == 204
    connected = await http.post(f"{COPILOTKIT}/connect", json={"threadId": "chat", "runId": "r"})
    assert events(connected)[0]["type"] == "RUN_STARTED"

    async def cancelled():
        return (await turns(http))[-1] == ("cancelled", False)

    await until(cancelled)


# Refusals and permissions.


@pytest.mark.parametrize(
    ("path", "body", "advice"),
    [
        (CHAT, "hello", "Send a body like"),
        (CHAT, {"messages": [user("a")]}, "`id`"),
        (CHAT, {"id": "chat", "messages": []}, "no user message"),
        (CHAT, {"id": "chat", "messages": [{"id": "m", "role": "user"}]}, 'needs "parts"'),
        (CHAT, {"id": "chat", "messages": [user("")]}, "no text or file"),
        (CHAT, {"id": "chat", "messages": [user("a", "m" * 201)]}, "1 to 200"),
        (CHAT, {"id": "chat", "messages": [user("a")], "extra": 2**70}, "64 bits"),
        (CHAT, {"id": "chat", "messages": [reply(responded("q", None))]}, "true or false"),
        (f"{CHAT}?agent=other", {"id": "chat", "messages": [user("a")]}, "other"),
        (AG_UI, {"threadId": "chat", "messages": [user("a")]}, "`runId`"),
        (AG_UI, {"threadId": "chat", "runId": "r"}, "no user message"),
        (AG_UI, {"threadId": "chat", "runId": "r", "messages": [user(5)]}, 'needs "content"'),
        (AG_UI, {"threadId": "c", "runId": "r", "messages": [user([{"type": "image"}])]}, "source"),
    ],
)
async def test_a_malformed_request_is_told_what_to_send(http, path, body, advice):
    response = await http.post(path, json=body, headers={"accept": "text/event-stream"})
    assert refusal(response) == (400, "invalid") and advice in response.json()["message"]
    assert (await http.get("/v1/sessions")).json() == []


async def test_looking_at_an_unknown_chat_creates_nothing(http):
    assert (await http.get(f"{CHAT}/chat/stream")).status_code == 204
    assert (await http.get(f"{CHAT}/chat/messages")).json() == []
    thread = {"threadId": "chat", "runId": "r", "messages": [user("say a")]}
    assert events(await http.post(f"{COPILOTKIT}/connect", json=thread)) == []
    assert (await http.post(f"{COPILOTKIT}/stop/chat")).status_code == 204
    late = await run(http, "r", user("pay 5"), reply(), resume=[{"interruptId": "q"}])
    assert refusal(late) == (404, "not_found")
    assert (await http.get("/v1/sessions")).json() == []


async def test_grants_hold_on_these_routes():
    tokens = {
        "ann": remoor.Grant("acme", prefix="ann/", agents=["shop"], answer=False, errors=False),
        "bob": remoor.Grant("acme", prefix="bob/"),
        "viewer": remoor.Grant("acme", prefix="ann/", readonly=True),
    }
    agents = {"shop": agent, "admin": agent}
    async with (
        remoor.Supervisor(agents, listen="http://127.0.0.1:0", auth=tokens) as supervisor,
        http_client(supervisor.addresses[0], "ann") as http,
    ):
        assert list((await http.get("/v1/copilotkit/info")).json()["agents"]) == ["shop"]
        thread = {"threadId": "t", "runId": "r", "messages": [user("say a")]}
        assert refusal(await http.post(f"{AG_UI}?agent=admin", json=thread)) == (403, "forbidden")
        other = await http.post("/v1/copilotkit/agent/admin/run", json=thread)
        assert refusal(other) == (404, "not_found") and "'shop'" in other.text

        failed = await chat(http, user("fail"))
        [id] = values(await chat(http, user("pay 5", "m2")), "approvalId")
        answered = await chat(http, reply(responded(id, True), id="m2~reply"))
        assert refusal(answered) == (403, "forbidden")
        history = await http.get(f"{CHAT}/chat/messages", headers=bearer("ann"))
        assert values(failed, "errorText") and "is down" not in failed.text + history.text
        for token, count in (("viewer", 4), ("bob", 0)):
            seen = await http.get(f"{CHAT}/chat/messages", headers=bearer(token))
            assert len(seen.json()) == count
        await http.post("/v1/sessions/ann%2Fchat/cancel")


async def test_origins_admits_another_site_s_pages():
    options = {"listen": "http://127.0.0.1:0", "auth": TOKENS, "origins": "http://Localhost:5173/"}
    async with (
        remoor.Supervisor(agent, **options) as supervisor,
        http_client(supervisor.addresses[0]) as http,
    ):
        for origin, status in (("http://localhost:5173", 200), ("http://localhost:5174", 403)):
            response = await http.get(f"{CHAT}/chat/messages", headers={"origin": origin})
            assert response.status_code == status
            assert ("access-control-allow-origin" in response.headers) == (status == 200)
    with pytest.raises(remoor.RemoorError, match="an origin is like"):
        remoor.Supervisor(agent, origins=["localhost:5173"])


# What the log has.


async def test_turns_from_other_clients_are_in_the_history_and_can_be_edited():
    async with serving(lambda turn: turn.input) as http:
        await http.post("/v1/sessions/chat/turns", json={"input": {"n": 1}, "id": "job"})
        assert values(await http.get(f"{CHAT}/chat/stream"), "data") == [{"n": 1}]
        assert (await http.get(f"{CHAT}/chat/messages")).json()[0] == {
            "id": "job",
            "role": "user",
            "parts": [{"type": "text", "text": '{"n":1}'}],
        }
        assert text(await chat(http, user("edited", "job"))) == "edited"
        assert await turns(http) == [("completed", True), ("completed", False)]


async def test_a_trimmed_log_keeps_its_open_question_and_admits_the_gap():
    async def wordy(turn):
        asking = asyncio.create_task(turn.ask("Go on?"))
        for _ in range(20):
            await asyncio.sleep(0)
            await turn.emit("." * 1000)
        return await asking

    async with serving(wordy, replay_bytes=4000) as http:
        await http.post("/v1/sessions/chat/turns", json={"input": "", "id": "m1"})

        async def trimmed():
            log = await http.get("/v1/sessions/chat/events?after=start&follow=false&role=viewer")
            return "event: gap" in log.text and "event: question" not in log.text

        await until(trimmed)
        [id] = values(await http.get(f"{CHAT}/chat/stream"), "toolCallId")
        answer = {"type": "tool-ask", "toolCallId": id, "state": "output-available", "output": 1}
        assert values(await chat(http, reply(answer)), "errorText") == [
            "some of this reply is no longer kept"
        ]


async def test_a_stream_lasts_through_a_suspended_sleep(tmp_path):
    @remoor.durable
    async def sleepy(turn):
        await turn.emit("Good night. ")
        await turn.sleep(0.3)
        await turn.emit("Good morning.")

    async with serving(sleepy, store=tmp_path / "chats.db", suspend_after=0.01) as http:
        response = await chat(http, user("sleep"))
        assert text(response) == "Good night. Good morning."
        assert values(response, "type")[-1] == "finish"


async def test_a_slow_call_is_announced_and_a_stopping_server_says_so(probe, monkeypatch):
    monkeypatch.setattr(reading, "RUNNING_SECONDS", 0)
    body = {"id": "chat", "messages": [user(probe.prompt("stall_in_a_tool"))]}
    async with supervise(agent) as supervisor, http_client(supervisor.addresses[0]) as http:
        [listener] = supervisor._server.listeners._http.values()
        async with http.stream("POST", CHAT, json=body) as response:
            kinds = []
            async for line in response.aiter_lines():
                if line.startswith("data: {"):
                    kinds.append(json.loads(line[6:])["type"])
                    if kinds[-1] == "data-tool-running":
                        listener._web.end_streams()
        assert kinds[-2:] == ["data-tool-running", "error"]
        assert await turns(http) == [("running", False)]


# Costs and bounds.


async def test_tokens_that_are_ready_together_are_one_chunk():
    async with serving(lambda turn: (yield from ["word "] * 5000)) as http:
        await chat(http, user("go"))
        replayed = await http.get(f"{CHAT}/chat/stream")
        assert text(replayed) == "word " * 5000 and len(values(replayed, "delta")) < 10


async def test_a_long_history_is_neither_built_nor_searched(http, monkeypatch):
    listed, list_turns = [], remoor.Session.turns
    monkeypatch.setattr(_converter, "_run_child", None)
    monkeypatch.setattr(
        remoor.Session, "turns", lambda self, **k: listed.append(k["last"]) or list_turns(self, **k)
    )
    messages = [reply({"type": "data-output", "data": [[]] * 200_000})]
    for number in range(5):
        messages.append(user(f"say {number}", f"m{number}"))
        assert text(await chat(http, *messages)) == f"{number} "
    assert listed == [2] * 4


@pytest.mark.long
@pytest.mark.parametrize(
    "fields", [{"state": "." * MIB}, {"messages": [{"id": "", "role": ""}] * 100_001}]
)
async def test_a_request_beyond_the_bounds_is_too_large(http, fields):
    body = {"threadId": "chat", "runId": "r", "messages": [user("say a")], **fields}
    assert refusal(await http.post(AG_UI, json=body)) == (413, "too_large")


@pytest.mark.long
async def test_large_parts_arrive_whole(monkeypatch):
    monkeypatch.setattr(reading, "RUNNING_SECONDS", 3600)  # A slow machine would announce the call.
    rows, long = [[number] for number in range(20_000)], "é" * MIB

    async def large(turn):
        call = {"type": "tool_call", "id": "c", "name": "load", "input": rows}
        for part in (long, {"type": "reasoning", "text": long}, rows, call):
            await turn.emit(part)
        await turn.ask(call)
        await turn.emit({"type": "tool_result", "id": "c", "output": rows})

    async with serving(large, replay_bytes=None) as http:
        asked = await chat(http, user(long))
        assert text(asked) == 2 * long and values(asked, "data") == values(asked, "input") == [rows]
        [id] = values(asked, "approvalId")
        assert values(await chat(http, reply(responded(id, True))), "output") == [rows]
        question, answer = (await http.get(f"{CHAT}/chat/messages")).json()
        assert question["parts"][0]["text"] == long and answer["parts"][-1]["output"] == rows
        replayed = await run(http, "r", user(long), reply())
        assert json.loads(values(replayed, "content")[0]) == rows


@pytest.mark.long
async def test_stalled_streams_stay_within_the_total(monkeypatch):
    monkeypatch.setattr(_stream_memory, "MAX_BYTES", 30 * MIB)
    monkeypatch.setattr(_stream_memory, "STALLED_SECONDS", 0)
    async with (
        stalling(CHAT + "/{}/stream") as (memory, url, client, stall),
        http_client(url) as http,
    ):
        await (await (await client.open("chat")).submit(f"flood 1 {8 * MIB}")).result()
        for _ in range(6):
            stall("chat")
        await until(lambda: memory.total > 24 * MIB and len(memory._holders) == 2)
        assert memory.total <= 30 * MIB

        async def read_whole():
            return len(text(await http.get(f"{CHAT}/chat/stream"))) == 8 * MIB

        await until(read_whole)


async def test_a_reader_that_falls_behind_slows_the_agent_and_misses_nothing():
    async def flood(turn):
        for _ in range(100):
            await turn.emit("." * 20_000)

    async with serving(flood, replay_bytes=MIB // 2) as http:
        assert len(text(await chat(http, user("go")))) == 2_000_000


async def test_a_question_for_other_users_ends_the_response_and_is_only_described(http):
    message = user("pay_with_a_manager 500")
    *_, part, _, finish = events(streamed := await chat(http, message))
    assert (part["type"], finish["type"]) == ("data-waiting", "finish")
    assert part["data"]["users"] == ["manager"] and part["data"]["value"]["name"] == "pay"
    assert "approval" not in streamed.text
    assert (await http.get(f"{CHAT}/chat/messages")).json()[-1]["parts"][-1] == part

    *_, custom, finished = events(await run(http, "run", message, reply()))
    assert (custom["name"], custom["value"]) == ("waiting", part["data"])
    assert finished["type"] == "RUN_FINISHED" and "outcome" not in finished


@pytest.mark.parametrize(
    ("kind", "link", "media_type"),
    [
        ("image", "https://example.com/cat.PNG?size=1.5", "image/png"),
        ("image", "https://example.com/cat", "image/*"),
        ("document", "https://example.com/cat", "application/octet-stream"),
    ],
)
async def test_a_link_without_a_media_type_gets_one_that_fits(http, kind, link, media_type):
    part = {"type": kind, "source": {"type": "url", "value": link}}
    message = user("") | {"content": [{"type": "text", "text": "show_input"}, part]}
    [file] = json.loads(text(await run(http, "r1", message)))["files"]
    assert file == {"url": link, "media_type": media_type, "name": None}


async def test_copilotkits_single_endpoint_says_what_to_send(http):
    response = await http.post("/v1/copilotkit", json={"query": "{}"})
    assert response.status_code == 400 and '{"method": "info"}' in response.json()["message"]
