"""Translation between remoor's values and ACP's prompts, updates and permission requests."""

from typing import Any

import msgspec
from acp import RequestError

from remoor import parts
from remoor.acp._lines import Json

SETTERS = ("session/set_mode", "session/set_config_option")
"""The requests that travel as a turn's input, `{"method": ..., "params": ...}`."""

LOG_IN = "log it in from the editor, or where the supervisor runs"
"""Ends the error of a program that needs a login. An error reaches clients as text alone, so this
is also how `remoor acp` knows to give the editor the protocol's code for it."""

NO_CONVERSATION = "acp_no_conversation"
"""The key of a config which has the program started only to ask it what it can do, or to log in."""

CANCELLED = {"outcome": {"outcome": "cancelled"}}

_NEEDS = {"image": "image", "audio": "audio", "resource": "embeddedContext"}
_YES = ("y", "yes", "true", "allow")
_NO = ("n", "no", "false", "deny", "reject", "refuse")
_YES_OR_NO = {True: "Yes", False: "No"}


def field(value: Any, *path: str) -> Any:
    """Return `value[a][b]...`, or None if the peer sent a value of another shape."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def text_of(value: Any) -> str:
    """Return any value as text for a person to read."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(text := field(value, "text"), str):
        return text
    return _json_text(value) + "\n"


def _json_text(value: Any) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except TypeError:  # JSON allows fewer kinds of key than MessagePack does.
        return repr(value)


# Prompts.


def is_setter(input: Any) -> bool:
    return is_request(input, *SETTERS)


def is_request(input: Any, *methods: str) -> bool:
    return field(input, "method") in methods and isinstance(field(input, "params"), dict)


def blocks_of(input: Any) -> list[Json]:
    """Return a turn's input as the content blocks of a prompt."""
    if isinstance(input, list) and input and all(isinstance(field(b, "type"), str) for b in input):
        return input
    return [_text_block(text_of(input))]


def fit(blocks: list[Json], capabilities: Any) -> list[Json]:
    """The prompt, with each block of a kind that the agent does not accept turned into text."""
    return [
        _text_block(flatten([block]))
        if block["type"] in _NEEDS and not field(capabilities, _NEEDS[block["type"]])
        else block
        for block in blocks
    ]


def flatten(blocks: list[Json]) -> str:
    """A prompt as text, for an agent that takes nothing else."""
    pieces: list[str] = []
    for text in filter(None, map(_block_text, blocks)):
        if pieces and not (pieces[-1][-1].isspace() or text[0].isspace()):
            pieces.append("\n")
        pieces.append(text)
    return "".join(pieces)


def _block_text(block: Json) -> str:
    if block["type"] == "text":
        return str(block["text"])
    if block["type"] == "resource_link":
        return str(block["uri"])
    if (text := field(block, "resource", "text")) is not None:
        return f"\n{field(block, 'resource', 'uri')}:\n{text}\n"
    raise RequestError(-32602, f"this agent takes no {block['type']} content; send text")


# Updates.


def update_of(output: Any) -> Json:
    match parts.read(output):
        case parts.Reasoning(text):
            return {"sessionUpdate": "agent_thought_chunk", "content": _text_block(text)}
        case parts.ToolCall() as call:
            return {"sessionUpdate": "tool_call", **_tool_call(call)}
        case parts.ToolResult(id, value, None):
            return {**end_of_call(id, "completed", text_of(value)), "rawOutput": _raw(value)}
        case parts.ToolResult(id, _, str(error)):
            return end_of_call(id, "failed", error)
        case parts.Data({"sessionUpdate": str()} as update):
            return dict(update)
    return {"sessionUpdate": "agent_message_chunk", "content": _text_block(text_of(output))}


def end_of_call(id: str, status: str, text: str) -> Json:
    shown = [{"type": "content", "content": _text_block(text)}]
    return {
        "sessionUpdate": "tool_call_update",
        "toolCallId": id,
        "status": status,
        "content": shown,
    }


def _tool_call(call: parts.ToolCall) -> Json:
    return {
        "toolCallId": call.id,
        "title": call.name,
        "status": "pending",
        "rawInput": _raw(call.input),
    }


def _text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def _raw(value: Any) -> Any:
    """Return the value, or its text if JSON cannot hold it."""
    try:
        msgspec.json.encode(value)
    except TypeError:
        return repr(value)
    return value


def notice(text: str) -> Json:
    """Return a message from remoor itself, as the one kind of update that every editor shows."""
    return update_of(f"\n[remoor: {text}]\n")


# Permission requests.


def is_permission(value: Any) -> bool:
    options = field(value, "options")
    return (
        isinstance(field(value, "toolCall"), dict)
        and isinstance(options, list)
        and all(isinstance(field(option, "optionId"), str) for option in options)
    )


def outcome_of(answer: Any, options: list[Json]) -> Json:
    """An owner's answer as the response to a permission request. Only a clear yes allows."""
    word = str(answer).strip().casefold()
    kind = "allow_once" if word in _YES else "reject_once"
    candidates = [
        *(option for option in options if option["optionId"] == answer),
        *(option for option in options if str(option.get("name", "")).casefold() == word != ""),
        *(option for option in options if option.get("kind") == kind),
    ]
    if not candidates:
        return CANCELLED
    return {"outcome": {"outcome": "selected", "optionId": candidates[0]["optionId"]}}


def permission_of(question: Json) -> tuple[Json, dict[str, Any]]:
    """A question as a permission request, and the answer that each option stands for."""
    value = question["value"]
    if is_permission(value):
        return value, {option["optionId"]: option["optionId"] for option in value["options"]}
    if isinstance(call := parts.read(value), parts.ToolCall):
        # Some editors show only the title, and nobody should approve a call without its input.
        subject = {**_tool_call(call), "title": f"{call.name} {_json_text(call.input)}"}
    else:
        subject = {"toolCallId": question["id"], "title": text_of(value).strip()}
    answers, options = {}, []
    for choice in _choices(question):
        id = name = _YES_OR_NO[choice] if isinstance(choice, bool) else text_of(choice).strip()
        while id in answers:  # The choices 1 and "1" look alike.
            id += "'"
        refuses = not choice or name.casefold() in _NO
        options.append(
            {"optionId": id, "name": name, "kind": "reject_once" if refuses else "allow_once"}
        )
        answers[id] = choice
    return {"toolCall": subject, "options": options}, answers


def _choices(question: Json) -> list[Any]:
    if question.get("choices"):
        return list(question["choices"])
    listed = field(question["value"], "options")
    if isinstance(listed, list) and listed and all(isinstance(choice, str) for choice in listed):
        return listed
    return [True, False]
