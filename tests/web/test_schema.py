"""`/openapi.json`, as schemathesis compares it with what a running server does."""

import os
import subprocess
import sys
from collections import defaultdict

import httpx
import pytest

import remoor
import remoor.blocking
from remoor.web._routes import ROUTES
from tests.support.processes import environment
from tests.support.waiting import PATIENCE, block_until
from tests.web.agents import talk
from tests.web.support import TOKEN, TOKENS, bearer

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

SESSION = "/v1/sessions/{key}"
COPILOTKIT = "/v1/copilotkit/agent/{agent}"


def serve(agent, **policy):
    policy = remoor.Policy(grace=None, drain=0, **policy)
    return remoor.blocking.Supervisor(
        agent, listen="http://127.0.0.1:0", auth=TOKENS, policy=policy
    )


def test_made_up_requests_find_no_mismatch(tmp_path):
    """`SCHEMA_SEED` and `SCHEMA_EXAMPLES` make it search elsewhere, or for longer."""
    options = {
        "header": f"Authorization: Bearer {TOKEN}",
        "seed": os.environ.get("SCHEMA_SEED", 1),
        "max-examples": os.environ.get("SCHEMA_EXAMPLES", 10),
        "phases": "examples,coverage,fuzzing",
        "exclude-checks": "positive_data_acceptance",  # The hooks have a finer one.
        "suppress-health-check": "all",  # These judge the tester's own speed.
        "generation-database": "none",
        "request-timeout": 4 * PATIENCE,
    }
    with serve(lambda turn: turn.input) as supervisor:
        url = f"{supervisor.addresses[0]}/openapi.json"
        command = [sys.executable, "-m", "schemathesis.cli", "run", url, "--no-shrink"]
        done = subprocess.run(
            [*command, *(f"--{name}={value}" for name, value in options.items())],
            cwd=tmp_path,
            env=environment() | {"SCHEMATHESIS_HOOKS": "tests.web.schema_hooks", "no_proxy": "*"},
            capture_output=True,
            text=True,
        )
        paths = httpx.get(url, trust_env=False).json()["paths"]
    assert done.returncode == 0, done.stdout + done.stderr
    # The tester leaves out the route that gave it the schema.
    assert f"Tested: {sum(map(len, paths.values())) - 1}\n" in done.stdout


class Caller:
    """Makes requests, checks each response against the schema, and notes the statuses."""

    def __init__(self, url):
        import schemathesis

        self.schema = schemathesis.openapi.from_url(f"{url}/openapi.json")
        self.statuses = defaultdict(set)

    def __call__(self, route, expected, body=None, *, query=None, headers=None, **segments):
        from schemathesis.specs.openapi import checks

        method, path = route.split()
        defaults = {"key": "chat", "agent": "default"}
        named = {name: v for name, v in (defaults | segments).items() if f"{{{name}}}" in path}
        case = self.schema[path][method].Case(
            path_parameters=named,
            query=query,
            headers=bearer(TOKEN) | (headers or {}),
            **({} if body is None else {"body": body}),
        )
        conformance = [
            checks.status_code_conformance,
            checks.content_type_conformance,
            checks.response_headers_conformance,
            checks.response_schema_conformance,
        ]
        response = case.call(timeout=PATIENCE)
        case.validate_response(response, checks=conformance)
        assert response.status_code == expected, response.text
        self.statuses[method, path].add(expected)
        return response


class Picky:
    def __init__(self, session):
        if session.config == "bad":
            raise ValueError("a bad config")

    async def turn(self, turn):
        return await talk(turn)


def test_every_success_and_every_kind_of_refusal_is_as_described(monkeypatch):
    """Made-up requests seldom reach a question, a finished turn or a full queue."""
    monkeypatch.setenv("no_proxy", "*")
    with serve(Picky, max_queue=0, max_message_bytes=1000, rewind=1) as supervisor:
        call = Caller(supervisor.addresses[0])
        use_a_session(call)
        use_the_chat_routes(call)
        for route in ("GET /v1/login", "POST /v1/login", "GET /metrics", "GET /readyz"):
            call(route, 200)
        call("DELETE /v1/login", 204)
        call("POST /v1/purge", 200, {"prefix": ""})
    for route in ROUTES:
        assert set(route.statuses) <= call.statuses[route.method, route.path], route
    seen = set().union(*call.statuses.values())
    assert seen >= {400, 401, 403, 404, 409, 410, 413, 429, 502}


def use_a_session(call):
    call(f"PUT {SESSION}", 201, {})
    call(f"PUT {SESSION}", 200, {})
    call(f"POST {SESSION}/schedules", 201, {"input": 1, "after": 3600, "id": "later"})
    for id, input in enumerate(("odd", "fail now", "hello")):
        call(f"POST {SESSION}/turns", 202, {"input": input, "id": str(id)})
        call(f"GET {SESSION}/turns/{{id}}", 200, query={"wait": PATIENCE}, id=str(id))
    call(f"POST {SESSION}/fork", 201, {"key": "copy"})
    call(f"POST {SESSION}/fork", 410, {"at": "0"})
    call(f"POST {SESSION}/reload", 204, {})
    call(f"POST {SESSION}/reconfigure", 204, {"config": {"model": "small"}})
    call(f"POST {SESSION}/reconfigure", 502, {"config": "bad"})

    call(f"POST {SESSION}/turns", 202, {"input": "ask Go on?"})
    [question] = block_until(lambda: call("GET /v1/questions", 200).json())
    assert "link" in call("GET /v1/sessions", 200, query={"limit": 1}).headers
    call(f"GET {SESSION}", 200)
    call(f"GET {SESSION}/turns", 200)
    call(f"POST {SESSION}/turns", 409, {"input": 1, "if_busy": "reject"})
    call(f"POST {SESSION}/turns", 429, {"input": 1})
    call(f"POST {SESSION}/turns", 413, {"input": "x" * 2000})
    call(f"POST {SESSION}/turns", 403, {"input": 1}, headers=bearer("token-to-read"))
    call(f"POST {SESSION}/turns", 401, {"input": 1}, headers=bearer("wrong"))
    call(f"POST {SESSION}/turns", 400, {})
    call(f"POST {SESSION}/answers", 204, {"id": question["id"], "value": True})
    call(f"POST {SESSION}/cancel", 204, {})

    so_far = {"after": "start", "follow": "false"}
    for accept in ("*/*", "text/event-stream"):
        call(f"GET {SESSION}/events", 200, query=so_far, headers={"accept": accept})
    call(f"GET {SESSION}/events", 204, headers={"last-event-id": "end"})
    call(f"DELETE {SESSION}/schedules/{{id}}", 204, id="later")
    call(f"DELETE {SESSION}", 204)
    call(f"GET {SESSION}", 404)


def use_the_chat_routes(call):
    message = {"id": "m1", "role": "user", "parts": [{"type": "text", "text": "Hello"}]}
    call("GET /v1/ai-sdk/chat/{id}/stream", 204, id="sdk")
    call("POST /v1/ai-sdk/chat", 200, {"id": "sdk", "messages": [message]})
    call("GET /v1/ai-sdk/chat/{id}/stream", 200, id="sdk")
    assert call("GET /v1/ai-sdk/chat/{id}/messages", 200, id="sdk").json()

    run = {"runId": "r1", "messages": [{"id": "m1", "role": "user", "content": "Hello"}]}
    call("POST /v1/ag-ui", 200, {"threadId": "ag-ui", **run})
    call("GET /v1/copilotkit/info", 200)
    call(f"POST {COPILOTKIT}/run", 200, {"threadId": "kit", **run})
    call(f"POST {COPILOTKIT}/connect", 200, {"threadId": "kit", **run})
    call(f"POST {COPILOTKIT}/stop/{{thread}}", 204, {}, thread="kit")
    thread = {"params": {"threadId": "kit"}, "body": {"threadId": "kit", **run}}
    for method, status in (("info", 200), ("agent/connect", 200), ("agent/stop", 204)):
        call("POST /v1/copilotkit", status, {"method": method, **thread})
