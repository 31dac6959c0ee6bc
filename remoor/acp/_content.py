"""Translation between remoor's values and ACP's prompts, updates and permission requests."""

from typing import Any

import msgspec
from acp import RequestError

from remoor.acp._lines import Json

SETTERS = ("session/set_mode", "session/set_config_option")
"""The requests that travel as a turn's input, `{"method": ..., "params": ...}`."""

CANCELLED = {"outcome": {"outcome": "cancelled"}}

_NEEDS = {"image": "image", "audio": "audio", "resource": "embeddedContext"}
_YES = ("y", "yes", "true", "allow")


def field(value: Any, *path: str) -> Any:
    """`value[a][b]...`, or None if a peer sent another shape."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def text_of(value: Any) -> str:
    """Any value, for a person to read."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(text := field(value, "text"), str):
        return text
    try:
        return msgspec.json.encode(value).decode() + "\n"
    except TypeError:  # JSON allows fewer kinds of key than MessagePack does.
        return f"{value!r}\n"


# Prompts.


def is_setter(input: Any) -> bool:
    return field(input, "method") in SETTERS and isinstance(field(input, "params"), dict)


def blocks_of(input: Any) -> list[Json]:
    """A turn's input as a prompt."""
    if isinstance(input, list) and input and all(isinstance(field(b, "type"), str) for b in input):
        return input
    return [{"type": "text", "text": text_of(input)}]


def fit(blocks: list[Json], capabilities: Any) -> list[Json]:
    """A prompt with only the kinds of block that an agent said it takes."""
    return [
        {"type": "text", "text": flatten([block])}
        if block["type"] in _NEEDS and not field(capabilities, _NEEDS[block["type"]])
        else block
        for block in blocks
    ]


def flatten(blocks: list[Json]) -> str:
    """A prompt as text, for an agent that takes nothing else."""
    parts = []
    for block in blocks:
        if block["type"] == "text":
            parts.append(block["text"])
        elif block["type"] == "resource_link":
            parts.append(block["uri"])
        elif (text := field(block, "resource", "text")) is not None:
            parts.append(f"\n{field(block, 'resource', 'uri')}:\n{text}\n")
        else:
            raise RequestError(-32602, f"this agent takes no {block['type']} content; send text")
    return "".join(parts)


# Updates.


def update_of(output: Any) -> Json:
    if isinstance(output, dict) and isinstance(output.get("sessionUpdate"), str):
        return output
    content = {"type": "text", "text": text_of(output)}
    return {"sessionUpdate": "agent_message_chunk", "content": content}


def notice(text: str) -> Json:
    """A word from remoor itself, in the one kind of update that every editor shows."""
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
    choices = field(value, "options")
    if isinstance(choices, list) and choices and all(isinstance(c, str) for c in choices):
        table: list[tuple[str, str, Any]] = [(c, "allow_once", c) for c in choices]
    else:
        table = [("Yes", "allow_once", True), ("No", "reject_once", False)]
    request = {
        "toolCall": {"toolCallId": question["id"], "title": text_of(value).strip()},
        "options": [{"optionId": name, "name": name, "kind": kind} for name, kind, _ in table],
    }
    return request, {name: answer for name, _, answer in table}
