import asyncio
import os
import re
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families

from remoor.web._routes import ROUTES
from tests.support.waiting import until
from tests.web.support import ROOT, TOKEN, bearer, http_client, refusal, supervise

CHAT = "/v1/sessions/chat"


async def run(http, input, session=CHAT):
    accepted = await http.post(f"{session}/turns", json={"input": input})
    assert accepted.status_code == 202
    return (await http.get(f"{session}/turns/{accepted.json()['id']}?wait=30")).json()


async def test_curl_alone_holds_the_conversation_in_the_docs(tmp_path):
    page = (ROOT / "docs/web.md").read_text().partition("## A conversation with curl")[2]
    agent, script = re.findall(r"```(?:python|sh)\n(.*?)```", page, re.DOTALL)[:2]
    exec(agent, module := {})
    async with supervise(module["agent"]) as supervisor, supervisor.connect("acme") as client:
        shell = await asyncio.create_subprocess_exec(
            *("bash", "-eo", "pipefail", "-c", script),
            cwd=tmp_path,
            env={"PATH": os.environ["PATH"], "TOKEN": TOKEN, "URL": supervisor.addresses[0]},
            stdout=asyncio.subprocess.PIPE,
        )
        printed = (await shell.communicate())[0].decode()
        assert shell.returncode == 0
        assert await client.sessions() == []
    kinds = re.findall(r"^event: (\w+)", printed, re.MULTILINE)
    assert kinds == ["turn_started", "output", "question", "question_settled", "turn_ended"]
    assert '"key":"team/web"' in printed
    assert printed.endswith('"status":"completed","value":"deployed","error":null}\n')


async def test_a_session_is_created_once_listed_and_closed(http):
    first = await http.put(CHAT, json={"config": {"model": "a"}})
    again = await http.put(CHAT, json={"config": {"model": "b"}})
    assert (first.status_code, again.status_code) == (201, 200)
    assert again.json()["config"] == {"model": "a"}
    assert again.headers["etag"] == f'"{first.json()["id"]}"'
    assert [info["key"] for info in (await http.get("/v1/sessions")).json()] == ["chat"]
    assert (await http.delete(CHAT)).status_code == 204
    assert refusal(await http.get(CHAT)) == (404, "not_found")


async def test_plain_requests_own_nothing_and_leave_nothing(supervisor, http):
    await http.put(CHAT, json={"on_disconnect": "close"})
    assert (await run(http, "hello"))["value"] == "hello"
    info = (await http.get(CHAT)).json()
    assert (info["owners"], info["viewers"]) == (0, 0)
    await until(lambda: supervisor.stats().connections == 0)


async def test_a_repeated_submit_runs_once(http, client):
    for _ in range(2):
        response = await http.post(f"{CHAT}/turns", json={"input": "hello", "id": "a/b"})
        assert response.json() == {"id": "a/b"}
    assert (await http.get(f"{CHAT}/turns/a%2Fb?wait=30")).json()["status"] == "completed"
    other = await http.post(f"{CHAT}/turns", json={"input": "other", "id": "a/b"})
    assert refusal(other) == (409, "conflict")
    session = await client.open("chat")
    kinds = [event.kind async for event in session.events("start", follow=False)]
    assert kinds.count("turn_started") == 1


async def test_turns_are_refused_queued_and_cancelled(http):
    async def status(turn, wait=0):
        return (await http.get(f"{CHAT}/turns/{turn}?wait={wait}")).json()["status"]

    for turn in ("first", "second"):
        await http.post(f"{CHAT}/turns", json={"input": "wait", "id": turn})
    busy = await http.post(f"{CHAT}/turns", json={"input": "x", "if_busy": "reject"})
    assert (*refusal(busy), busy.json()["retryable"]) == (409, "busy", True)
    assert refusal(await http.post(f"{CHAT}/reload")) == (409, "busy")
    assert await status("second", wait=0.01) == "queued"
    await http.post(f"{CHAT}/cancel", json={"turn": "second"})
    assert (await status("first"), await status("second")) == ("running", "cancelled")
    await http.post(f"{CHAT}/cancel")
    assert await status("first", wait=30) == "cancelled"
    assert refusal(await http.get(f"{CHAT}/turns/third")) == (404, "not_found")


async def test_a_failed_turn_is_a_status_not_a_refusal(http):
    outcome = await run(http, "fail on purpose")
    assert outcome["status"] == "failed"
    assert "on purpose" in outcome["error"]


async def test_reconfigure_merges_and_reload_keeps_the_config(http):
    await http.put(CHAT, json={"config": {"a": 1}})
    await http.post(f"{CHAT}/reconfigure", json={"config": {"b": 2}, "merge": True})
    assert (await http.post(f"{CHAT}/reload")).status_code == 204
    assert (await run(http, "config"))["value"] == {"a": 1, "b": 2}


async def test_a_schedule_is_listed_fires_and_can_be_removed(http):
    for bad in ({}, {"cron": "61 * * * *"}, {"after": 1, "every": 1}, {"after": -1}):
        refused = await http.post(f"{CHAT}/schedules", json={"input": 1} | bad)
        assert refusal(refused) == (400, "invalid")
    assert (await http.get("/v1/sessions")).json() == []
    body = {"input": 1, "id": "a/b", "cron": "0 9 1 1 *", "tz": "Asia/Tokyo"}
    made = await http.post(f"{CHAT}/schedules", json=body)
    assert (made.status_code, made.json()) == (201, {"id": "a/b"})
    [listed] = (await http.get(CHAT)).json()["schedules"]
    assert (listed["id"], listed["next"] % 86400, listed["user"]) == ("a/b", 0, None)
    assert (await http.delete(f"{CHAT}/schedules/a%2Fb")).status_code == 204
    assert (await http.get(CHAT)).json()["schedules"] == []
    await http.post(f"{CHAT}/schedules", json={"input": "wait", "id": "now", "after": 0})

    async def running():
        return (await http.get(CHAT)).json()["turn"]

    assert (await until(running)).startswith("now.")


async def test_if_match_keeps_every_route_off_a_namesake(http):
    old = (await http.put(CHAT)).headers["etag"]
    await http.delete(CHAT)
    aimed = await http.post(f"{CHAT}/turns", json={"input": 1}, headers={"if-match": old})
    assert refusal(aimed) == (404, "not_found")
    assert (await http.get("/v1/sessions")).json() == []
    new = (await http.put(CHAT)).json()["id"]
    await http.post(f"{CHAT}/turns", json={"input": "wait", "id": "t"})
    for method, path, body in requests_about("chat"):
        response = await http.request(method, path, json=body, headers={"if-match": old})
        assert refusal(response) == (404, "not_found"), path
    assert (await http.get(CHAT, headers={"if-match": new})).json()["turn"] == "t"


async def test_another_tenants_session_looks_missing(http):
    await http.post(f"{CHAT}/turns", json={"input": "wait", "id": "t"})
    http.headers.update(bearer("token-of-rival"))
    assert (await http.get("/v1/sessions")).json() == []
    for method, path, body in requests_about("chat"):
        if method != "PUT" and not path.endswith(("turns", "schedules")):  # Those create one.
            response = await http.request(method, path, json=body, params={"role": "viewer"})
            assert refusal(response) == (404, "not_found"), path


async def test_a_grant_limits_what_a_request_may_do(http):
    await http.post(f"{CHAT}/turns", json={"input": "wait", "id": "t"})
    http.headers.update(bearer("token-to-read"))
    for method, path, body in requests_about("chat"):
        response = await http.request(method, path, json=body, params={"follow": "false"})
        assert response.status_code == (200 if method == "GET" else 403), path
    http.headers.update(bearer("token-to-chat"))
    assert refusal(await http.put("/v1/sessions/new", json={"config": 1})) == (403, "forbidden")


def requests_about(key):
    bodies = {
        "submit": {"input": 1},
        "reconfigure": {"config": 1},
        "answer": {"id": "q", "value": 1},
        "schedule": {"input": 1, "after": 3600},
    }
    return [
        (route.method, route.path.format(key=key, id="t"), bodies.get(route.handler.__name__))
        for route in ROUTES
        if "{key}" in route.path
    ]


async def test_any_text_is_a_key(http):
    keys = ["a/b", "a%2Fb", "100%", "x/turns", "/", "né 🚢?#", "a\r\nb", "k" * 256]
    for key in keys:
        assert (await run(http, key, f"/v1/sessions/{quote(key, safe='')}"))["value"] == key
    assert {info["key"] for info in (await http.get("/v1/sessions")).json()} == set(keys)
    for key in ("%FF", "k" * 257):
        assert refusal(await http.put(f"/v1/sessions/{key}")) == (400, "invalid")


async def test_values_that_json_lacks_follow_the_stated_rule(http):
    keyed = {"1": "a", "null": "b", "[1,2]": "c"}
    assert (await run(http, "odd"))["value"] == ["AP8=", None, None, keyed, 2**63]


async def test_a_bad_body_is_refused_by_name_and_creates_nothing(http):
    for body, expected, cause in [
        (b"", 400, "input"),
        (b'{"input": ', 400, "truncated"),
        (b"[1]", 400, "object"),
        (b'{"input": "\xff"}', 400, "utf-8"),
        (b'{"input": 1, "if_bussy": "steer"}', 400, "if_bussy"),
        (b'{"input": 1, "if_busy": "shout"}', 400, "shout"),
        (b'{"input": 1, "id": ""}', 400, "id"),
        (b'{"input": 99999999999999999999999}', 400, "encoded"),
        (b'{"input": %b}' % (b"[" * 200 + b"]" * 200), 413, "nests"),
        (b'{"input": %b}' % (b"[" * 100_000), 413, "nests"),
    ]:
        response = await http.post(f"{CHAT}/turns", content=body)
        assert response.status_code == expected
        assert cause in response.json()["message"].lower()
    assert (await http.get("/v1/sessions")).json() == []


@pytest.mark.parametrize("declared", [True, False])
async def test_a_body_is_bounded_whether_or_not_it_declares_its_length(declared):
    async def chunks():
        for _ in range(32):
            yield b" " * 65536

    async with (
        supervise(max_message_bytes=1000) as supervisor,
        http_client(supervisor.addresses[0]) as http,
    ):
        response = await http.put(CHAT, content=b" " * 2**21 if declared else chunks())
        assert refusal(response) == (413, "too_large")


async def test_unknown_routes_and_methods_are_refused_in_json(http):
    assert refusal(await http.get("/v1/nothing")) == (404, "not_found")
    assert refusal(await http.get("/..%2F_app.py")) == (404, "not_found")
    assert refusal(await http.patch(CHAT)) == (405, "invalid")
    assert (await http.patch(CHAT)).headers["allow"] == "DELETE, GET, HEAD, PUT"


async def test_a_websocket_that_lost_its_upgrade_is_told_so(http):
    response = await http.get("/v1/ws")
    assert refusal(response) == (400, "invalid")
    assert "upgrade" in response.json()["message"]


async def test_the_schema_and_the_docs_have_every_route(http):
    response = await http.get("/openapi.json")
    schema, page = response.json(), (ROOT / "docs/reference/http.md").read_text()
    for route in ROUTES:
        assert schema["paths"][route.path][route.method.lower()]["summary"]
        assert f"`{route.method} {route.path}`" in page
    named = set(re.findall(r"#/components/schemas/(\w+)", response.text))
    assert {"Submission", "SessionInfo", "Problem"} <= named <= set(schema["components"]["schemas"])


async def test_metrics_count_what_happened_and_name_no_tenant_or_key(http):
    await run(http, "hello")
    await run(http, "fail now")
    text = (await http.get("/metrics")).text
    families = list(text_string_to_metric_families(text))
    values = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert values["remoor_sessions", "idle"] == 1
    assert values["remoor_turns_total", "completed"] == values["remoor_turns_total", "failed"] == 1
    assert values["remoor_reaps_total", "grace"] == 0
    assert values["remoor_queue_delay_seconds_count",] == 2
    assert "acme" not in text and "chat" not in text
    page = (ROOT / "docs/reference/http.md").read_text()
    assert [family.name for family in families if family.name not in page] == []


async def test_each_route_that_creates_a_session_can_name_its_agent():
    agents = {"chat": lambda turn: "chat", "research": lambda turn: "research"}
    async with supervise(agents) as supervisor, http_client(supervisor.addresses[0]) as http:
        put = await http.put("/v1/sessions/put", json={"agent": "research"})
        assert (put.status_code, put.json()["agent"]) == (201, "research")
        await http.post("/v1/sessions/post/turns", json={"input": 1, "agent": "research"})
        await http.get("/v1/sessions/get/events?follow=false&agent=research")
        for key in ("put", "post", "get"):
            assert (await run(http, None, f"/v1/sessions/{key}"))["value"] == "research"

        other = await http.post("/v1/sessions/put/turns", json={"input": 1, "agent": "chat"})
        assert refusal(other) == (409, "conflict")
        assert refusal(await http.put(CHAT, json={"agent": "nobody"})) == (400, "invalid")


async def test_a_listing_links_to_its_next_page_and_a_purge_counts(http, client):
    keys = [f"ann &é/<{number}>" for number in range(5)]
    for key in (*keys, "bob"):
        await client.open(key)
    for order, expected in (("key", keys), ("recent", keys[::-1])):
        query = {"prefix": "ann &é/", "limit": 2, "order": order}
        pages = [await http.get("/v1/sessions", params=query)]
        while link := pages[-1].links.get("next"):
            pages.append(await http.get(link["url"]))
        listed = [[info["key"] for info in page.json()] for page in pages]
        assert listed == [expected[:2], expected[2:4], expected[4:]]
    for query in ("limit=0", "limit=x", "order=size", "state=asleep", "order=recent&after=x"):
        assert refusal(await http.get(f"/v1/sessions?{query}")) == (400, "invalid")

    assert refusal(await http.post("/v1/purge")) == (400, "invalid")
    assert (await http.post("/v1/purge", json={"prefix": "ann"})).json() == {"count": 5}
    assert [info.key for info in await client.sessions()] == ["bob"]


async def test_turns_are_listed_to_a_reader_and_replaced(http):
    large = {"text": "x" * 100_000}
    first, second = await run(http, large), await run(http, "second")
    edit = {"input": "edited", "id": "edit", "replaces": second["id"]}
    assert (await http.post(f"{CHAT}/turns", json=edit)).status_code == 202
    await http.get(f"{CHAT}/turns/edit?wait=30")
    turns = (await http.get(f"{CHAT}/turns", headers=bearer("token-to-read"))).json()
    assert [(turn["input"], turn["value"], turn["replaced"]) for turn in turns] == [
        (large, large, False),
        ("second", "second", True),
        ("edited", "edited", False),
    ]
    assert turns[0]["id"] == first["id"]
    assert (await http.get(f"{CHAT}/turns?last=1&before=edit")).json() == turns[1:2]
    assert refusal(await http.get(f"{CHAT}/turns?last=0")) == (400, "invalid")
    assert refusal(await http.post("/v1/sessions/gone/turns", json=edit)) == (404, "not_found")
    assert refusal(await http.get("/v1/sessions/gone/turns")) == (404, "not_found")


async def test_a_fork_is_created_once(http):
    first, _ = await run(http, "first"), await run(http, "second")
    body = {"key": "a/fork", "at": first["id"]}
    created = await http.post(f"{CHAT}/fork", json=body)
    assert (created.status_code, created.json()["key"]) == (201, "a/fork")
    turns = (await http.get("/v1/sessions/a%2Ffork/turns")).json()
    assert [turn["input"] for turn in turns] == ["first"]
    assert refusal(await http.post(f"{CHAT}/fork", json=body)) == (409, "conflict")
    refused = await http.post(f"{CHAT}/fork", headers=bearer("token-to-read"))
    assert refusal(refused) == (403, "forbidden")
