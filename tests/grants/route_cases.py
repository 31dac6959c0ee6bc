"""A use of every route of the web app. `test_matrix.py` tries each with each kind of grant.

A case's `act` gets the scene and the grant's prefix, and returns the path and the JSON body.
"""

import json
from urllib.parse import quote

from remoor.web._front_ends.ai_sdk_views import REPLY_SUFFIX
from tests.grants.scene import KEY, Case

SESSION = "/v1/sessions/{key}"
CHAT, NEW = (f"/v1/sessions/{quote(key, safe='')}" for key in (KEY, "ann/new"))

OPEN_TO_ALL = {"GET /healthz", "GET /readyz", "GET /openapi.json", "GET /v1/ws", "DELETE /v1/login"}
"""These need no token, and tell of no session. So do the console's files."""
AS_REQUESTS = {"WEBSOCKET /v1/ws"}
"""It carries the requests of `cases.py`."""


def to(path, body=None, **expected):
    return Case(lambda scene, prefix: (path, body), **expected)


def chat(path, body=None, **expected):
    """A chat's id is its key without the grant's prefix, so a stranger gets a chat of its own.

    In `path` and in what `body(scene)` returns, the text CHAT_ID stands for that id.
    """

    def act(scene, prefix):
        id = KEY.removeprefix(prefix)
        filled = json.loads(json.dumps(body and body(scene)).replace("CHAT_ID", id))
        return path.replace("CHAT_ID", quote(id, safe="")), filled

    return Case(act, **{"outside": "ok"} | expected)


def ai_sdk(*parts, role="user", id="m1"):
    return {"id": "CHAT_ID", "messages": [{"id": id, "role": role, "parts": parts}]}


def ag_ui(text):
    message = {"id": "m1", "role": "user", "content": text}
    return lambda scene: {"threadId": "CHAT_ID", "runId": "r1", "messages": [message]}


def ai_sdk_answer(scene):
    call = {"type": "tool-ask", "toolCallId": scene.question, "state": "output-available"}
    return ai_sdk({**call, "output": True}, role="assistant", id="asking" + REPLY_SUFFIX)


def ag_ui_answer(scene):
    resume = [{"interruptId": scene.question, "payload": True}]
    return {"threadId": "CHAT_ID", "runId": "r1", "resume": resume}


def enveloped(method, body, **expected):
    """A call of CopilotKit's single endpoint."""
    head = {"method": f"agent/{method}", "params": {"agentId": "chat", "threadId": "CHAT_ID"}}
    return chat(
        "/v1/copilotkit", lambda scene: {**head, "body": body(scene)}, names_agent=True, **expected
    )


SUBMITS = {"needs": "write agent", "names_user": True}
ANSWERS = {"needs": "write answer", "asking": True, "names_user": True, "outside": "not_found"}
COPILOTKIT = "/v1/copilotkit/agent/{agent}"


ROUTE_CASES: dict[str, list[Case]] = {
    "GET /v1/login": [to("/v1/login", outside="ok")],
    "POST /v1/login": [to("/v1/login", outside="ok")],
    "GET /metrics": [to("/metrics", needs="no-prefix", outside="forbidden")],
    "GET /v1/sessions": [
        to("/v1/sessions", outside="ok", asking=True),
        to("/v1/sessions?prefix=ann&limit=1", outside="ok"),
    ],
    "GET /v1/questions": [to("/v1/questions?limit=2", outside="ok", asking=True)],
    "POST /v1/purge": [to("/v1/purge", {"prefix": "ann/"}, needs="write", outside="ok")],
    f"PUT {SESSION}": [
        to(CHAT, {}, needs="write", outside="forbidden"),
        to(NEW, {}, needs="write agent", outside="forbidden"),
        to(NEW, {"config": {"a": 1}}, needs="write agent configure", outside="forbidden"),
    ],
    f"GET {SESSION}": [to(CHAT, asking=True)],
    f"DELETE {SESSION}": [to(CHAT, needs="write")],
    f"POST {SESSION}/turns": [
        to(
            f"{CHAT}/turns",
            {"input": "wait"},
            needs="write agent",
            outside="forbidden",
            names_user=True,
        )
    ],
    f"GET {SESSION}/turns": [to(f"{CHAT}/turns")],
    f"GET {SESSION}/turns/{{id}}": [to(f"{CHAT}/turns/broken?wait=30")],
    f"GET {SESSION}/events": [
        to(f"{CHAT}/events?after=start&follow=false&create=false", asking=True),
        to(f"{NEW}/events?follow=false&role=owner", needs="write agent", outside="forbidden"),
    ],
    f"POST {SESSION}/fork": [to(f"{CHAT}/fork", {}, needs="write agent")],
    f"POST {SESSION}/cancel": [
        to(f"{CHAT}/cancel", {}, needs="write", asking=True, names_user=True)
    ],
    f"POST {SESSION}/reload": [to(f"{CHAT}/reload", {}, needs="write agent")],
    f"POST {SESSION}/reconfigure": [
        to(
            f"{CHAT}/reconfigure",
            {"config": {"start": "fail"}},
            needs="write agent configure",
            fails="failed",
        )
    ],
    f"POST {SESSION}/answers": [
        Case(
            lambda scene, _: (f"{CHAT}/answers", {"id": scene.question, "value": True}),
            needs="write answer",
            asking=True,
            names_user=True,
        )
    ],
    f"POST {SESSION}/schedules": [
        to(
            f"{CHAT}/schedules",
            {"input": "hello", "after": 3600},
            needs="write agent",
            outside="forbidden",
            names_user=True,
        )
    ],
    f"DELETE {SESSION}/schedules/{{id}}": [to(f"{CHAT}/schedules/later", needs="write")],
    "POST /v1/ai-sdk/chat": [
        chat("/v1/ai-sdk/chat", lambda _: ai_sdk({"type": "text", "text": "fail"}), **SUBMITS),
        chat("/v1/ai-sdk/chat", ai_sdk_answer, **ANSWERS),
    ],
    "GET /v1/ai-sdk/chat/{id}/stream": [
        chat("/v1/ai-sdk/chat/CHAT_ID/stream"),
        chat("/v1/ai-sdk/chat/CHAT_ID/stream", asking=True),
    ],
    "GET /v1/ai-sdk/chat/{id}/messages": [chat("/v1/ai-sdk/chat/CHAT_ID/messages", asking=True)],
    "POST /v1/ag-ui": [
        chat("/v1/ag-ui", ag_ui("fail"), **SUBMITS),
        chat("/v1/ag-ui", ag_ui_answer, **ANSWERS),
    ],
    "POST /v1/copilotkit": [
        enveloped("run", ag_ui("fail"), **SUBMITS),
        enveloped("connect", ag_ui("hello"), needs="agent"),
        enveloped("stop", lambda _: {}, needs="write agent", asking=True, names_user=True),
    ],
    "GET /v1/copilotkit/info": [to("/v1/copilotkit/info", outside="ok")],
    f"POST {COPILOTKIT}/run": [
        chat("/v1/copilotkit/agent/chat/run", ag_ui("fail"), names_agent=True, **SUBMITS)
    ],
    f"POST {COPILOTKIT}/connect": [
        chat("/v1/copilotkit/agent/chat/connect", ag_ui("hello"), needs="agent", names_agent=True)
    ],
    f"POST {COPILOTKIT}/stop/{{thread}}": [
        chat(
            "/v1/copilotkit/agent/chat/stop/CHAT_ID",
            lambda _: {},
            needs="write agent",
            asking=True,
            names_user=True,
            names_agent=True,
        )
    ],
}
