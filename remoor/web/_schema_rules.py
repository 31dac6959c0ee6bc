"""What the OpenAPI document says of request bodies, beyond the types of their fields."""

import json
from typing import Any

from remoor.protocol.timing import MAX_AHEAD_SECONDS, MIN_EVERY_SECONDS
from remoor.protocol.values import MAX_KEY_CHARS
from remoor.web._front_ends import ag_ui, ai_sdk, copilotkit
from remoor.web._routes import Scheduling

REFERENCE = "#/components/schemas/{name}"

_NULL = {"type": "null"}
_TIMINGS = {
    "after": {"type": "number", "maximum": MAX_AHEAD_SECONDS},
    "at": {"type": "number"},
    "every": {"type": "number", "minimum": MIN_EVERY_SECONDS, "maximum": MAX_AHEAD_SECONDS},
    "cron": {"type": "string"},
}


def _with(required: dict[str, Any], optional: dict[str, Any] | None = None) -> dict[str, Any]:
    return {"required": list(required), "properties": (optional or {}) | required}


def _reference(shape: type) -> dict[str, str]:
    return {"$ref": REFERENCE.format(name=shape.__name__)}


_ONE_TIMING = [
    _with({name: rule}, dict.fromkeys(_TIMINGS, _NULL)) for name, rule in _TIMINGS.items()
]
_THREAD = _with({"threadId": {"minLength": 1, "maxLength": MAX_KEY_CHARS}})
_COPILOTKIT_METHODS = [
    _with({"method": {"const": "info"}}),
    _with(
        {"method": {"enum": ["agent/run", "agent/connect"]}, "body": _reference(ag_ui.RunRequest)}
    ),
    _with(
        {"method": {"const": "agent/stop"}, "params": _THREAD},
        {"body": {"anyOf": [_reference(copilotkit.StopRequest), _NULL]}},
    ),
]

BODY_RULES: dict[type, dict[str, Any]] = {
    Scheduling: {"oneOf": _ONE_TIMING},
    copilotkit.Envelope: {"oneOf": _COPILOTKIT_METHODS},
    ai_sdk.ChatRequest: {"examples": [json.loads(ai_sdk.EXAMPLE)]},
    ag_ui.RunRequest: {"examples": [json.loads(ag_ui.EXAMPLE)]},
}
