"""A question as a line for a terminal, and a typed line as its answer."""

import json
from typing import Any

from remoor import RemoorError, parts
from remoor._cli.values import as_text, call_text

_WORDS = {True: ("y", "yes", "true"), False: ("n", "no", "false")}


def question_text(question: dict[str, Any]) -> str:
    """Return a question with its choices and users. `question` is the data of its event."""
    offered = [choice_text(choice) for choice in _choices(question)]
    match parts.read(question["value"]):
        case parts.ToolCall() as call:
            text = f"allow {call_text(call)}?"
        case parts.Data({"toolCall": {"title": str(text)}, "options": list(options)}):  # From ACP.
            offered = [as_text(o.get("name") if isinstance(o, dict) else o) for o in options]
        case _:
            text = as_text(question["value"])
    if offered:
        text += f" [{' / '.join(offered)}]"
    if users := question.get("users"):
        text += f" (for {', '.join(users)})"
    return f"question: {text}"


def choice_text(choice: object) -> str:
    return ("yes" if choice else "no") if isinstance(choice, bool) else as_text(choice)


def parse_answer(line: str, question: dict[str, Any], *, scripted: bool = False) -> Any:
    """Return the choice that a line names. With no choices, return the line, parsed if it is JSON.

    Raises:
        RemoorError: `invalid` if there are choices and the line names none of them. With no
            choices, a bare "no" is refused unless the line is `scripted`: an agent that only tests
            the truth of its answer would take that text for a yes.
    """
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        value = line
    choices, word = _choices(question), line.strip()
    if not choices:
        is_bare_no = value is not False and word.casefold() in _WORDS[False]
        if is_bare_no and not (scripted or _is_acp_permission(question["value"])):
            why = f'the agent might take the text {word!r} for a yes; give false, or "{word}"'
            raise RemoorError("invalid", f"{why} in double quotes")
        return value
    named = [
        *(choice for choice in choices if word == choice_text(choice)),
        *(choice for choice in choices if type(choice) is type(value) and choice == value),
        *(choice for choice in choices if word.casefold() in _spellings(choice)),
    ]
    if not named:
        offered = " / ".join(map(choice_text, choices))
        raise RemoorError("invalid", f"{word!r} is not one of the choices: {offered}")
    return named[0]


def _is_acp_permission(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() >= {"toolCall", "options"}


def _spellings(choice: object) -> tuple[str, ...]:
    return _WORDS[choice] if isinstance(choice, bool) else (as_text(choice).casefold(),)


def _choices(question: dict[str, Any]) -> list[Any]:
    # An approval that names no choices still gets a boolean, because the string "no" is truthy.
    is_approval = isinstance(parts.read(question["value"]), parts.ToolCall)
    return question.get("choices") or ([True, False] if is_approval else [])
