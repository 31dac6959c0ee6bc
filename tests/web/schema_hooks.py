"""What schemathesis must know beyond the schema. It loads this file in a process of its own."""

import schemathesis

BEYOND_A_SCHEMA = (
    "there is no agent",
    "there is no time zone",
    "after must be the `next` of a page",
    "cron '",
    'cron "',
    "an int of more than 64 bits",
    "context must be a dict of values that can be sent",
    "a schedule must fire within 100 years",
    "the request has no user message",
    "the user message has no text or file",
    "the user message is empty",
    'A message needs "parts"',
    "this route is a WebSocket",
)
"""The causes for which a request that fits the schema may still be `invalid`."""


@schemathesis.hook
def before_call(context, case, kwargs):
    """The tester reads each response to its end, and a stream that follows has none."""
    if case.path.endswith("/events"):
        follow = case.query.get("follow", True)
        values = follow if isinstance(follow, list) else [follow]
        if not values or str(values[-1]).lower() in ("true", "1", "none"):
            case.query["follow"] = "false"


@schemathesis.check
def only_known_causes_refuse_valid_data(context, response, case):
    if response.status_code == 400 and case.meta.generation.mode.is_positive:
        message = response.json()["message"]
        assert any(cause in message for cause in BEYOND_A_SCHEMA), message
