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
        if method != "PUT" and not path.endswith("turns"):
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
    schema, page = response.json(), (ROOT / "docs/web.md").read_text()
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
    page = (ROOT / "docs/web.md").read_text()
    assert [family.name for family in families if family.name not in page] == []
