"""The objects of the standard library and of real third-party libraries, as values."""

import array
import collections
import dataclasses
import enum
import ipaddress
import math
import subprocess
import sys
import types
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from unittest import mock
from uuid import UUID

import attrs
import msgspec
import numpy as np
import pandas as pd
import pydantic
import pydantic.v1
import pytest

from remoor.protocol.values import pack, unpack
from tests.support.checks import raises


class Colour(enum.Enum):
    RED = "red"
    HOME = Path("/home")


class Secretive(str):
    def __str__(self):
        return "hidden"


@dataclasses.dataclass(frozen=True)
class Point:
    x: object


@attrs.define
class Job:
    file: object
    _lock: object = attrs.Factory(object)


class Call(msgspec.Struct, tag=True, rename="camel", omit_defaults=True):
    tool_input: object
    retries: int = 0


class Order(pydantic.BaseModel):
    sender: str = pydantic.Field(alias="from")
    at: datetime
    token: pydantic.SecretStr


class Holder(pydantic.BaseModel):
    item: object


class OldModel(pydantic.v1.BaseModel):
    file: Path


class Converts:
    def __init__(self, to_dict):
        self._to_dict = to_dict

    def to_dict(self):
        return self._to_dict(self)


def subclass(base, *arguments):
    return type("Special", (base,), {})(*arguments)


def arrives(value):
    return unpack(pack(value))


NOON = datetime(2024, 5, 6, 12)
CASES = [
    (Secretive("text"), "text"),
    (subclass(int, 3), 3),
    (subclass(float, 1.5), 1.5),
    (subclass(bytes, b"\xff"), b"\xff"),
    (subclass(Decimal, "1.10"), "1.10"),
    (subclass(date, 2024, 5, 6), "2024-05-06"),
    (subclass(time, 7, 8), "07:08:00"),
    (memoryview(b"abcd")[::2], b"ac"),
    ([Colour.RED, Colour.HOME], ["red", "/home"]),
    ({Path("a"): 1, Colour.RED: 2, np.int8(3): 3}, {"a": 1, "red": 2, 3: 3}),
    (types.MappingProxyType({"a": 1}), {"a": 1}),
    (collections.ChainMap({"a": 1}, {"a": 2}), {"a": 1}),
    (collections.defaultdict(list, a=[1]), {"a": [1]}),
    (types.SimpleNamespace(a=1), {"a": 1}),
    (collections.UserString("text"), "text"),
    (collections.namedtuple("Pair", "a b")(1, 2), [1, 2]),
    ([collections.deque([1]), range(2), {3}, array.array("i", [4])], [[1], [0, 1], [3], [4]]),
    ([{"a": 1}.keys(), {"a": 1}.values(), {"a": 1}.items()], [["a"], [1], [["a", 1]]]),
    ([NOON, timedelta(1), UUID(int=0)], ["2024-05-06T12:00:00", "P1D", str(UUID(int=0))]),
    (NOON.replace(tzinfo=UTC), NOON.replace(tzinfo=UTC)),
    (ipaddress.ip_network("10.0.0.0/8"), "10.0.0.0/8"),
    (Point(Path("a")), {"x": "a"}),
    (Job(Path("a")), {"file": "a"}),
    (Call([Path("a")]), {"type": "Call", "toolInput": ["a"]}),
    (Converts(lambda _: {"a": Point(1)}), {"a": {"x": 1}}),
    (
        Order(**{"from": "me"}, at=NOON, token="hunter2"),
        {"from": "me", "at": "2024-05-06T12:00:00", "token": "**********"},
    ),
    (Holder(item=b"\xff"), {"item": b"\xff"}),
    (Holder(item=np.arange(2)), {"item": [0, 1]}),
    (pydantic.RootModel[list[int]]([1]), [1]),
    (pydantic.AnyUrl("https://example.com/a"), "https://example.com/a"),
    (OldModel(file="a"), {"file": "a"}),
    ([np.float32(0.5), np.float64(1), np.longdouble(2), np.uint64(3)], [0.5, 1.0, 2.0, 3]),
    ([np.True_, np.str_("a"), np.array(7)], [True, "a", 7]),
    (np.arange(4).reshape(2, 2).T, [[0, 2], [1, 3]]),
    (np.array([NOON, None], dtype="datetime64[ns]"), ["2024-05-06T12:00:00", None]),
    (np.timedelta64(10**9, "ns"), "PT1S"),
    (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
    ([pd.NA, pd.NaT, pd.Period("2024-05")], [None, None, "2024-05"]),
    ([pd.Timestamp(NOON), pd.Timedelta(days=1)], ["2024-05-06T12:00:00", "P1D"]),
    (pd.Timestamp(NOON, tz="Europe/Paris"), datetime(2024, 5, 6, 10, tzinfo=UTC)),
    ([pd.Index(["a"]), pd.Categorical(["b"]), pd.array([1, None])], [["a"], ["b"], [1, None]]),
    (pd.Series(["a", "a"]).value_counts(), {"a": 2}),
    (pd.DataFrame({"n": [1, 2], "x": [0.5, math.nan]})[1:], [{"n": 2, "x": math.nan}]),
    (pd.DataFrame({"k": ["a", "a"], "n": [1, 2]}).groupby("k").sum(), [{"k": "a", "n": 3}]),
    (pd.DataFrame({"at": [NOON, None]}), [{"at": "2024-05-06T12:00:00"}, {"at": None}]),
]


@pytest.mark.parametrize(("value", "plain"), CASES, ids=[type(v).__name__ for v, _ in CASES])
def test_an_object_arrives_as_its_plain_value_wherever_it_is(value, plain):
    # A short value, a long one and one that msgspec refuses are each encoded in a different way.
    for beside, plain_beside in ((0, 0), ("x" * 200, "x" * 200), (Path("p"), "p")):
        assert repr(arrives({"a": [value, beside]})) == repr({"a": [plain, plain_beside]})
    assert repr(arrives(value)) == repr(plain)


def test_an_openai_message_arrives_as_the_server_sent_it():
    from openai.types.chat import ChatCompletionMessage

    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    sent = {"role": "assistant", "content": None, "tool_calls": [call], "newer_field": 1}
    assert arrives(ChatCompletionMessage.construct(**sent)) == sent


def test_an_anthropic_message_arrives_as_the_server_sent_it():
    from anthropic.types import Message

    blocks = [
        {"type": "text", "text": "hi"},
        {"type": "tool_use", "id": "t", "name": "f", "input": {"q": 1}},
    ]
    sent = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": blocks}
    message = Message.construct(**sent)
    assert arrives(message) == sent
    assert arrives(message.content) == blocks


def test_langchain_reads_back_the_plain_form_of_its_messages():
    from langchain_core import messages as m

    history = [
        m.HumanMessage("hi", id="1"),
        m.AIMessage("", tool_calls=[{"id": "c", "name": "f", "args": {"q": 1}}]),
        m.ToolMessage("done", tool_call_id="c"),
    ]
    plain = arrives(history)
    assert m.messages_from_dict([{"type": item["type"], "data": item} for item in plain]) == history


def test_pydantic_ai_reads_back_the_plain_form_of_its_messages():
    from pydantic_ai import messages as m

    history = [
        m.ModelRequest([m.UserPromptPart("hi")]),
        m.ModelResponse([m.TextPart("hello"), m.ToolCallPart("f", {"q": 1})]),
    ]
    assert m.ModelMessagesTypeAdapter.validate_python(arrives(history)) == history


def test_no_library_is_imported_to_convert_a_value():
    program = """
import pathlib, sys
from remoor.protocol.values import pack
pack([pathlib.Path("a"), range(3)])
assert not {"numpy", "pandas", "pydantic", "attr", "attrs"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


BAD = [
    (object(), "is of type object, which cannot be encoded"),
    (Point, "is of type type"),
    (mock.Mock(), "is of type unittest.Mock"),
    (iter([1]), "is of type list_iterator, which can be read only once"),
    (2**64, "is an int of more than 64 bits"),
    ("\udc80", "is a str with a lone surrogate"),
    (datetime.max.replace(tzinfo=timezone.min), "cannot be encoded"),
    (Point([1j]), "['x'][0] is of type complex"),
    (Call(1j), "['toolInput'] is of type complex"),
    (Call(2**64), "['tool_input'] is an int"),
    (Holder(item=object()), "['item'] is of type object"),
    (np.array([1j]), "[0] is of type complex"),
    ({Point(1): 1}, "[Point(x=1)] has a key of type tests.Point"),
    ({"\udc80": 1}, "['\\udc80'] has a key of type str"),
    ({Path("a"): 1, "a": 2}, "['a'] has a key that becomes the same as another"),
    (msgspec.Raw(b"\xc1"), "is of type msgspec.Raw, and converting it raised DecodeError"),
    (Converts(lambda _: 1 / 0), "is of type tests.Converts, and converting it raised ZeroDivision"),
    (Converts(lambda self: self), "is of type tests.Converts, which converts only to objects"),
    (pd.Series([1, 2], index=["a", "a"]), "is a Series in which two items have one label"),
    (pd.DataFrame([[1, 2]], columns=["a", "a"]), "is a DataFrame in which two columns"),
]


@pytest.mark.parametrize(("value", "problem"), BAD, ids=[type(v).__name__ for v, _ in BAD])
def test_a_bad_member_is_named_with_its_place_and_cause(value, problem):
    for padding in ("", "x" * 200):
        with raises("invalid") as caught:
            pack({"padding": padding, "rows": [*range(40), value]})
        place = "value['rows'][40]" + ("" if problem.startswith("[") else " ")
        assert caught.value.message.startswith(place + problem)


def test_an_error_stays_short_and_can_itself_be_sent():
    def fail(_):
        raise ValueError("\udc80" * 10_000)

    value = Converts(fail)
    for _ in range(100):
        value = {"k" * 10_000: value}
    with raises("invalid") as caught:
        pack(value)
    assert len(caught.value.message.encode()) < 4096


def test_a_value_that_contains_itself_is_refused_where_the_cycle_closes():
    root = {"children": []}
    root["children"] += [Point(root), Point(root)]
    with raises("too_large") as caught:
        pack(root)
    assert caught.value.message.startswith("value['children'][0]['x'] contains itself")


def test_a_member_may_appear_many_times():
    assert arrives([[[1]]] * 1000) == [[[1]]] * 1000
    assert arrives([[Path("a")]] * 2) == [["a"], ["a"]]


@pytest.mark.parametrize("wrap", [Point, lambda v: (v,), lambda v: collections.deque([v])])
def test_objects_count_towards_the_nesting_limit(wrap):
    value = 0
    for _ in range(128):
        value = wrap(value)
    pack(value)
    with raises("too_large", match="128 levels"):
        pack(wrap(value))


@pytest.mark.parametrize("huge", [range(10**30), np.broadcast_to(0.0, (10**6, 10**6))])
def test_an_array_that_cannot_fit_is_refused_before_it_becomes_a_list(huge):
    with raises("too_large", match=r"value\['a'\] is over max_message_bytes"):
        pack({"a": huge})
