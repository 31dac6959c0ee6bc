"""An ACP agent that does as each prompt says, and can misbehave. It has no imports to wait for.

    python scripted.py FOLDER [FLAG]...

FOLDER holds its sessions, and `received`: every message that it was sent. A test may write the file
`loads`, whose words say how to answer the next loads, and `refused`, with the values to refuse.
"""

import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

FOLDER, FLAGS = Path(sys.argv[1]), sys.argv[2:]
OPTIONS = [
    {"optionId": "always", "name": "Always", "kind": "allow_always"},
    {"optionId": "once", "name": "Go ahead", "kind": "allow_once"},
    {"optionId": "deny", "name": "Stop", "kind": "reject_once"},
]
MODES = [{"id": "careful", "name": "Careful"}, {"id": "bold", "name": "Bold"}]
SESSION_FLAGS = ("resume", "delete", "additionalDirectories", "systemPrompt")
LOGINS = [{"id": "sso", "name": "SSO"}, {"id": "tui", "name": "Terminal", "type": "terminal"}]
now = {"session": None, "mode": "careful", "model": "small", "logged_in": False}


class Refusal(Exception):
    pass


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    line = sys.stdin.readline() or sys.exit()
    with (FOLDER / "received").open("a") as file:
        file.write(line)
    return json.loads(line)


def update(kind, **fields):
    params = {"sessionId": now["session"], "update": {"sessionUpdate": kind, **fields}}
    send(method="session/update", params=params)


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def call(method, **params):
    """The client's response, and whether it cancelled the prompt meanwhile."""
    send(id="call", method=method, params={"sessionId": now["session"], **params})
    cancelled = False
    while "method" in (message := receive()):
        cancelled |= message["method"] == "session/cancel"
    return message, cancelled


def wait_for(name):
    deadline = time.monotonic() + 100
    while not (FOLDER / name).exists() and time.monotonic() < deadline:
        time.sleep(0.01)


def words(name):
    return (FOLDER / name).read_text().split() if (FOLDER / name).exists() else []


def load(session):
    how, *later = words("loads") or ["whole"]
    (FOLDER / "loads").write_text(" ".join(later))
    if how == "error":
        raise Refusal(-32603, "the database is locked")
    if how == "crash":
        os._exit(5)
    if how == "forgotten":
        return None
    now["session"] = session
    if not (FOLDER / session).exists():
        raise Refusal(-32002, "Resource not found")
    say("replayed history")  # Some agents do this on resume too.
    if "stale" in FLAGS:
        update("current_mode_update", currentModeId="bold")
    return None if how == "null" else settings()


def settings():
    models = [{"value": name, "name": name} for name in ("small", "large")]
    model = {"id": "model", "name": "Model", "type": "select", "options": models}
    model["category"] = "model" if "category" in FLAGS else None
    return {
        "modes": {"currentModeId": now["mode"], "availableModes": MODES},
        "configOptions": [{**model, "currentValue": now["model"]}],
    }


def prompt(text):
    history = FOLDER / now["session"]
    with history.open("a") as file:
        file.write(text.split()[0] + " ")
    match text.split():
        case ["history"]:
            say(history.read_text().strip())
        case ["settings"]:
            say(f"{now['mode']} {now['model']}")
        case ["switch", mode, *then]:
            now["mode"] = mode
            update("current_mode_update", currentModeId=mode)
            return prompt(" ".join(then) or "switched")
        case ["shrink"]:
            now["model"] = "small"
            update("config_option_update", configOptions=settings()["configOptions"])
        case ["big"]:
            tool = {"toolCallId": "1", "title": "Factor", "rawInput": [2**64, 2**64 - 1, -(2**70)]}
            update("tool_call", **tool)
            call("session/request_permission", toolCall=tool, options=OPTIONS)
        case ["pause"]:
            say("before ")
            wait_for("go")
            say("after")
        case ["ask"]:
            say("asking ")
            tool = {"toolCallId": "1", "title": "Delete it all"}
            reply, cancelled = call("session/request_permission", toolCall=tool, options=OPTIONS)
            outcome = reply["result"]["outcome"]
            say(outcome.get("optionId", outcome["outcome"]))
            if cancelled:
                return "cancelled"
        case ["read"]:
            say(str(call("fs/read_text_file", path="/nothing")[0]["error"]["code"]))
        case ["wait"]:
            say("waiting ")
            while (message := receive()).get("method") != "session/cancel":
                if "busy" not in FLAGS:
                    answer(message)
            say("stopping")
            return "cancelled"
        case ["deaf"]:
            child = subprocess.Popen(["sleep", "100"], start_new_session=True)
            say(f"{os.getpid()} {child.pid}")
            wait_for("never")
        case ["crash"]:
            say("last words")
            os._exit(3)
        case ["abandon"]:
            say(str(subprocess.Popen(["sleep", "100"]).pid))
            os._exit(4)
        case ["refuse"]:
            raise Refusal(-32603, "the model is overloaded")
        case ["garbage"]:
            sys.stdout.buffer.write(b'banner\n\xff\n[1]\n{"method":"session/update"}\n\n')
            say("half \ud83d pair")
            update("from_the_future", _meta={"kept": True})
        case ["flood", count, size]:
            for number in range(int(count)):
                say(f"{number} ".ljust(int(size), "."))
        case ["title"]:
            update("session_info_update", title="A fine title")
        case ["long"]:
            return "max_tokens"
        case _:
            say(text)
    return "end_turn"


def handle(method, params):
    match method:
        case "initialize":
            capabilities = {
                "loadSession": "load" in FLAGS,
                "sessionCapabilities": {name: {} for name in SESSION_FLAGS if name in FLAGS},
                "mcpCapabilities": {"http": "http" in FLAGS},
                "promptCapabilities": {"image": "image" in FLAGS},
            }
            return {
                "protocolVersion": 9 if "v9" in FLAGS else 1,
                "agentCapabilities": capabilities,
                "authMethods": LOGINS if "locked" in FLAGS else [],
            }
        case "authenticate":
            now["logged_in"] = True
            return {}
        case "session/delete":
            if "delete" in words("refused"):
                raise Refusal(-32603, "the disk is read-only")
            (FOLDER / params["sessionId"]).unlink()
            return {}
        case "session/new" | "session/load" if "locked" in FLAGS and not now["logged_in"]:
            raise Refusal(-32000, "Authentication required")
        case "session/new":
            now["session"] = f"s-{uuid.uuid4().hex}"
            return {"sessionId": now["session"], **settings()}
        case "session/load" | "session/resume":
            return load(params["sessionId"])
        case "session/set_mode":
            if params["modeId"] not in [mode["id"] for mode in MODES] or params["modeId"] in words(
                "refused"
            ):
                raise Refusal(-32602, "no such mode")
            now["mode"] = params["modeId"]
            return {}
        case "session/set_config_option":
            if params["value"] in words("refused"):
                raise Refusal(-32602, "no such value")
            now["model"] = params["value"]
            return {"configOptions": settings()["configOptions"]}
        case "session/prompt":
            if params["sessionId"] != now["session"]:
                if "curt" in FLAGS:
                    return {"stopReason": "refusal"}
                raise Refusal(-32603, f"Session {params['sessionId']} not found")
            return {"stopReason": prompt("".join(b.get("text", "") for b in params["prompt"]))}
    raise Refusal(-32601, "Method not found")


def answer(request):
    if "id" in request:
        try:
            send(id=request["id"], result=handle(request["method"], request["params"]))
        except Refusal as refusal:
            send(id=request["id"], error={"code": refusal.args[0], "message": refusal.args[1]})
        if request["method"] == "session/new" and "commands" in FLAGS:
            update("available_commands_update", availableCommands=[])
        if request["method"] == "session/set_mode" and "clamp" in FLAGS:
            now["mode"] = "careful"
            update("current_mode_update", currentModeId="careful")


if "exit" in FLAGS:
    sys.exit(7)
while True:
    answer(receive())
