"""Which outputs are parts."""

import pytest

from remoor.parts import Data, Reasoning, Text, ToolCall, ToolResult, read

CALL = {"type": "tool_call", "id": "1", "name": "add", "input": [1, 2]}
RESULT = {"type": "tool_result", "id": "1"}


@pytest.mark.parametrize(
    ("value", "part"),
    [
        ("", Text("")),
        ({"type": "reasoning", "text": "hm"}, Reasoning("hm")),
        (CALL, ToolCall("1", "add", [1, 2])),
        (CALL | {"input": None}, ToolCall("1", "add", None)),
        (RESULT | {"output": None}, ToolResult("1")),
        (RESULT | {"output": 3, "error": None}, ToolResult("1", 3)),
        (RESULT | {"error": ""}, ToolResult("1", error="")),
        (RESULT | {"output": 3, "error": "late"}, ToolResult("1", 3, "late")),
    ],
)
def test_a_part_is_recognised(value, part):
    assert read(value) == part


@pytest.mark.parametrize(
    "value",
    [
        None,
        b"text",
        ["text"],
        {"text": "a", "cost": 3},
        {"type": ["reasoning"], "text": "hm"},
        {"type": "reasoning", "text": 1},
        {"type": "reasoning", "text": "hm", "cost": 3},
        {"type": "tool_call", "id": "1", "name": "add"},
        CALL | {"id": 1},
        CALL | {"name": None},
        CALL | {"cost": 3},
        RESULT,
        RESULT | {"error": None},
        RESULT | {"output": 3, "error": 500},
        RESULT | {"error": "late", "cost": 3},
    ],
)
def test_a_near_miss_is_data(value):
    assert read(value) == Data(value)
